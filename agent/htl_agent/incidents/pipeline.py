"""The agent's work on incidents, for its own host or for a fleet."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from math import inf
from typing import TYPE_CHECKING

from htl_agent.core.findings import Finding, Observation
from htl_agent.core.records import CallsRecord, IncidentRecord, MapRecord
from htl_agent.incidents.graph import Graph
from htl_agent.incidents.map import draw
from htl_agent.incidents.nat import join_loose_ends
from htl_agent.incidents.reports import FleetReports, Report, above_info
from htl_agent.incidents.roots import find_groups
from htl_agent.incidents.status import IncidentsStatus
from htl_agent.incidents.symptoms import SERVICE_CAUSES, Services
from htl_agent.incidents.tracker import IncidentTracker

if TYPE_CHECKING:
    from htl_agent.sources.fleet.reception import HostReception

_CALM_SECONDS, _TROUBLED_SECONDS = 10, 3  # between looks, while no finding opens or ends
_CALM_MAP_SECONDS, _TROUBLED_MAP_SECONDS = 30, 10  # between the maps that are kept
_PAST_HOSTS = 200  # over all the looks at a missed outage that one poll takes
_NOTHING = IncidentsStatus()


class IncidentPipeline:
    def __init__(self, hostname: str) -> None:
        self.fleet = FleetReports()
        self.status = _NOTHING
        self._hostname = hostname
        self._tracker = IncidentTracker(hostname)
        self._calls: CallsRecord | None = None
        self._missed: list[Iterator[list[IncidentRecord | MapRecord]]] = []
        self._state: object = None
        self._looked_at = self._mapped_at = -inf

    def poll(
        self,
        calls: CallsRecord | None,
        findings: Sequence[Finding],
        reception: Mapping[str, "HostReception"] | None,
        services: Services,
        wall: float,
    ) -> list[IncidentRecord | MapRecord]:
        """`calls` is this host's record, if it has a new one. Only a fleet has `reception`."""
        self._calls = calls or self._calls
        own = Report(self._hostname, self._calls, above_info(findings))
        if reception is None and not (own.findings or self._tracker.open):
            self.status, self._state = _NOTHING, None
            return []
        reports = [own] if _has_content(own) else []
        if reception is None:
            return self._look(reports, services, wall, is_fleet=False, is_news=bool(calls))
        reports += self.fleet.reports(reception, wall)
        if past := self.fleet.missed(reports, reception, wall):
            from htl_agent.incidents.missed import missed_incidents

            latest = {it.host: it.calls for it in reports}
            self._missed.append(missed_incidents(self._hostname, past, latest))
        missed = self._look_back(1 + _PAST_HOSTS // (len(reports) + 1)) if self._missed else []
        return missed + self._look(reports, services, wall, is_fleet=True, is_news=False)

    def _look_back(self, count: int) -> list[IncidentRecord | MapRecord]:
        looks = [*islice(self._missed[0], count)]
        if len(looks) < count:
            del self._missed[0]
        return [it for records in looks for it in records]

    def _look(
        self,
        reports: list[Report],
        services: Services,
        wall: float,
        *,
        is_fleet: bool,
        is_news: bool,
    ) -> list[IncidentRecord | MapRecord]:
        state = len(reports), [_news(it) for it in reports if it.findings or it.silent_since]
        period = _TROUBLED_SECONDS if self._tracker.open else _CALM_SECONDS
        if not is_news and state == self._state and 0 <= wall - self._looked_at < period - 0.5:
            return []
        self._state, self._looked_at = state, wall
        graph, records = Graph(reports), list[IncidentRecord | MapRecord]()
        join_loose_ends(graph)
        if self._tracker.open or any(it.findings for it in reports):
            roots = {it.root for it in self._tracker.open if it.stands_out or it.root[0] == "path"}
            records += self._tracker.update(*find_groups(graph, services, roots), wall)
        incidents = self._tracker.open
        if not (is_fleet or incidents):  # a lone host's map shows only with an incident
            self.status = _NOTHING
            return records
        picture = draw(graph, incidents, wall)
        self.status = IncidentsStatus(
            [it.record for it in incidents],
            {it.record.incident: it.members for it in incidents},
            picture,
            is_fleet=is_fleet,
        )
        period = _TROUBLED_MAP_SECONDS if incidents else _CALM_MAP_SECONDS
        has_turned = any(it.event != "ongoing" for it in records if isinstance(it, IncidentRecord))
        if has_turned or not 0 <= wall - self._mapped_at < period - 1:
            self._mapped_at = wall
            records.append(picture)
        return records

    def with_roots(self, observed: Iterable[Observation]) -> list[Observation]:
        """A service's findings, with the host or dependency that their incident blames."""
        return [self._with_root(it) if it.cause.name in SERVICE_CAUSES else it for it in observed]

    def last_records(self, wall: float, reason: str) -> list[IncidentRecord]:
        self.status = IncidentsStatus(is_fleet=self.status.is_fleet)
        return self._tracker.end_all(wall, reason)

    def _with_root(self, seen: Observation) -> Observation:
        key = "service", self._hostname, seen.subject.name
        for incident in self._tracker.open:
            record = incident.record
            if key in incident.victims and key != incident.root and not record.root.container:
                evidence = f"{seen.evidence}. The root: {record.summary.partition(' because ')[2]}"
                return replace(seen, evidence=evidence, next_step=record.root.next_step)
        return seen


def _has_content(report: Report) -> bool:
    calls = report.calls
    return bool(report.findings or (calls and (calls.addresses or calls.listening or calls.calls)))


def _news(report: Report) -> object:
    findings = [(it.cause, it.subject, it.severity) for it in report.findings]
    return report.host, report.silent_since, findings
