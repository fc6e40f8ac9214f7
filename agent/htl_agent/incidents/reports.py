"""What each host last said: what it serves and calls, and its open findings."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from htl_agent.core.findings import Finding
from htl_agent.core.findings.tracker import MAX_FINDINGS
from htl_agent.core.records import REMINDER_SECONDS, CallsRecord, FindingRecord, Record
from htl_agent.core.rows import HostRow
from htl_agent.incidents.backlog import Backlog, Past
from htl_agent.sinks.journal import PastFinding

if TYPE_CHECKING:
    from htl_agent.sources.fleet.reception import HostReception

SILENT_SECONDS = 10  # or two and a half polls
_HELD_SECONDS = 3600  # for which a silent host's findings stand, as long as its page would
_LEFT_SECONDS = 600  # for which a host that said goodbye can still be named
_MEETING_SECONDS = 12  # in which every host that is there has sent its calls
_FIRST_SECONDS = 90  # in which a fleet's agent meets the hosts that were there before it


class Report(NamedTuple):
    host: str
    calls: CallsRecord | None
    findings: Sequence[Finding]  # above info
    silent_since: float | None = None
    joined_at: float | None = None
    left_at: float | None = None


@dataclass(slots=True)
class _Host:
    joined_at: float | None
    calls: CallsRecord | None = None
    findings: dict[tuple[str, str], tuple[float, Finding]] = field(default_factory=dict)
    current: Report | None = None  # as it was when all that it had sent had last been read


class FleetReports:
    """The reader's thread gives it records, and the poll's thread takes the reports."""

    def __init__(self) -> None:
        self._hosts: dict[str, _Host] = {}
        self._addresses: dict[str, list[str]] = {}
        self._backlog = Backlog()
        self._lock = threading.Lock()
        self._listening_since: float | None = None

    def host_row(self, host: str, row: HostRow) -> None:
        pass

    def other_record(self, host: str, record: Record) -> None:
        if isinstance(record, CallsRecord):
            with self._lock:
                known = self._host(host, record.time)
                if not known.calls or not 0 < known.calls.time - record.time < _HELD_SECONDS:
                    known.calls = record
                self._backlog.add_calls(host, record)
        elif isinstance(record, FindingRecord):
            finding = msgspec.convert(record, Finding, from_attributes=True)
            self._note(host, finding, record.time, has_ended=record.event == "end")

    def recall(self, findings: Iterable[PastFinding], addresses: dict[str, list[str]]) -> None:
        """What was known before this agent's restart. The reader keeps `addresses` up to date."""
        self._addresses = addresses
        for it in findings:
            self._note(it.host, it, it.as_of or 0, has_ended=False)
            with self._lock:
                self._backlog.mark_seen(it.host, [it])

    def _note(self, host: str, finding: Finding, time: float, *, has_ended: bool) -> None:
        with self._lock:
            self._backlog.add_finding(host, finding, time, has_ended=has_ended)
            findings, key = self._host(host, time).findings, (finding.cause, finding.subject)
            if key in findings and findings[key][0] > time:  # read a second time
                return
            if has_ended or finding.severity == "info":
                findings.pop(key, None)
            elif key in findings or len(findings) < 3 * MAX_FINDINGS:
                findings[key] = time, finding

    def reports(self, reception: Mapping[str, "HostReception"], now: float) -> list[Report]:
        """A backlog tells of the past, so a host that is behind stays as it last was."""
        if self._listening_since is None and any(it.is_caught_up for it in reception.values()):
            self._listening_since = now
        with self._lock:
            for name, host in list(self._hosts.items()):
                heard = reception.get(name)
                heard_at = heard.heard_at if heard else self._listening_since or now
                if now - heard_at > (_LEFT_SECONDS if heard and heard.has_left else _HELD_SECONDS):
                    del self._hosts[name]
                elif heard and heard.is_caught_up:
                    host.current = _report(name, host, heard)
            found = [it.current for it in self._hosts.values() if it.current]
        # With only a part of the map, a victim would be taken for a root.
        is_whole = sum(bool(it.calls) for it in found) >= max(len(self._hosts), len(reception))
        if not is_whole and 0 <= now - (self._listening_since or now) < _MEETING_SECONDS:
            return [it._replace(findings=()) for it in found]
        return found + self._absent(found, reception, now)

    def missed(
        self, reports: Iterable[Report], reception: Mapping[str, "HostReception"], now: float
    ) -> Past | None:
        """The findings that ended before they were in any `reports`, once all have been read."""
        with self._lock:
            for it in reports:
                self._backlog.mark_seen(it.host, it.findings)
            return self._backlog.take(reception, now)

    def _absent(
        self, present: list[Report], reception: Mapping[str, "HostReception"], now: float
    ) -> list[Report]:
        """Hosts that have long been silent, and that others still fail to reach."""
        wanted = {finding.peer for it in present for finding in it.findings}
        for report in present if wanted else ():
            wanted.difference_update(report.calls.addresses if report.calls else ())
        found, names = [], {it.host for it in present}
        for name, addresses in reversed(self._addresses.copy().items()) if wanted else ():
            if name not in names and not wanted.isdisjoint(addresses):
                wanted.difference_update(addresses)
                since = reception[name].heard_at if name in reception else self._listening_since
                found.append(Report(name, CallsRecord(now, addresses, [], []), (), since))
        return found

    def _host(self, name: str, time: float) -> _Host:
        if name not in self._hosts:
            since = self._listening_since
            self._hosts[name] = _Host(time if since and time > since + _FIRST_SECONDS else None)
        return self._hosts[name]


def _report(name: str, host: _Host, heard: "HostReception") -> Report:
    poll = host.calls.poll_seconds if host.calls else 1
    # One whose end was lost, as when its agent was killed, is no longer brought to mind.
    oldest = heard.heard_at - 1.25 * REMINDER_SECONDS - poll
    if host.findings:
        host.findings = {key: it for key, it in host.findings.items() if it[0] > oldest}
    is_silent = heard.silent_seconds > max(SILENT_SECONDS, 2.5 * poll)
    return Report(
        name,
        host.calls,
        [it for _, it in host.findings.values()],
        heard.heard_at if is_silent else None,
        host.joined_at,
        heard.heard_at if heard.has_left else None,
    )


def above_info(findings: Iterable[Finding]) -> list[Finding]:
    return [it for it in findings if it.severity != "info"]
