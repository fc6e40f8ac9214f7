"""Opening, holding and ending incidents, so that one outage keeps one name and pages once."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import sha256

import msgspec

from htl_agent.core.findings.magnitude import GROWTH, magnitude
from htl_agent.core.incidents import Member, Root
from htl_agent.core.records import REMINDER_SECONDS, FindingEvent, IncidentRecord
from htl_agent.core.severity import SEVERITIES
from htl_agent.incidents import words
from htl_agent.incidents.graph import Graph, Place, Seen, key_of
from htl_agent.incidents.roots import Group
from htl_agent.incidents.symptoms import Symptoms

log = logging.getLogger(__name__)

MAX_INCIDENTS = 2000  # the worst first; the findings of the rest page by themselves
MAX_LISTED = 100  # findings in a record
_MAX_VICTIMS = 20
_SETTLES_SECONDS = 35  # from its start or its worsening; a page goes out after 45
_DOUBT_SECONDS = 15  # for which a new root must then last
_TRAIL_SECONDS = 40  # for which victims may outlast their root
_CHANGE_SECONDS = 10  # between records, if only its findings or their harm have changed

_Key = tuple[str, str, str]  # a place's kind, host and subject; or a finding's host, cause, subject
_Page = tuple[str, str]  # the cause and the host that it names


@dataclass(eq=False)
class Incident:
    record: IncidentRecord
    root: _Key
    settles_at: float
    members: list[Member] = field(default_factory=list)
    victims: set[_Key] = field(default_factory=set)
    witnesses: set[_Key] = field(default_factory=set)  # shown as victims, but not held as such
    remnants: set[_Key] = field(default_factory=set)
    stands_out: bool = False
    recorded: IncidentRecord | None = None
    strays: dict[_Key, float] = field(default_factory=dict)  # since when a part has had this root


class IncidentTracker:
    def __init__(self, hostname: str, *, is_live: bool = True) -> None:
        self._hostname, self._is_live = hostname, is_live
        self.open: list[Incident] = []  # the worst first

    def update(self, groups: list[Group], symptoms: Symptoms, now: float) -> list[IncidentRecord]:
        groups = sorted(groups, key=lambda it: (it.rank, it.start, key_of(it.root)))[:MAX_INCIDENTS]
        by_root = {it.root: it for it in self.open}
        own = {by_root[key]: it for it in groups if (key := key_of(it.root)) in by_root}
        held: dict[Incident, list[Group]] = {}
        containing = {(m.host, m.cause, m.subject): it for it in self.open for m in it.members}
        fresh, recovering = [], [it for it in self.open if it not in own]
        for group in (it for it in groups if key_of(it.root) not in by_root):
            keys = (it.key for it in group.at_root + group.of_victims)
            earlier = [*dict.fromkeys(containing[it] for it in keys if it in containing)]
            # A victim's findings can change their cause as it recovers.
            earlier += [it for it in recovering if key_of(group.root) in it.victims]
            if holder := next((it for it in earlier if _holds(it, group, it in own, now)), None):
                held.setdefault(holder, []).append(group)
            elif heir := next((it for it in earlier if it not in own and it not in held), None):
                own[heir] = group
            else:
                fresh.append(group)
        own |= {self._new(it, now): it for it in fresh}
        ended = [it for it in self.open if it not in own and it not in held]
        pages = _Pages(symptoms, own)
        for incident, group in own.items():
            self._describe(incident, group, symptoms, pages, now)
        self.open = [*dict.fromkeys([*own, *held])]
        for incident in self.open:
            self._list(incident, own.get(incident), held.get(incident, []), now)
        self.open.sort(key=lambda it: (SEVERITIES.index(it.record.severity), it.record.start))
        still = _names(m for it in self.open for m in it.members) if ended else ()
        records = [self._end(it, now, _why_ended(it, still, symptoms.graph)) for it in ended]
        return records + [record for it in self.open if (record := self._due(it, now))]

    def end_all(self, now: float, reason: str) -> list[IncidentRecord]:
        ended, self.open = self.open, []
        return [self._end(it, now, reason) for it in ended]

    def _new(self, group: Group, now: float) -> Incident:
        key = key_of(group.root)
        name = sha256(repr((self._hostname, key, now)).encode()).hexdigest()[:12]
        root = Root(group.root.host, "", "", "server", "")
        record = IncidentRecord(now, "start", name, group.start, "info", "", root, "", [], [])
        return Incident(record, key, now + _SETTLES_SECONDS)

    def _describe(
        self, incident: Incident, group: Group, symptoms: Symptoms, pages: "_Pages", now: float
    ) -> None:
        before, graph, key = incident.record, symptoms.graph, key_of(group.root)
        if key != incident.root or group.rank < SEVERITIES.index(before.severity):
            incident.root, incident.settles_at = key, now + _SETTLES_SECONDS
        cause, (page_cause, page) = pages.of(incident, group, is_settled=now >= incident.settles_at)
        root = words.root_of(group.root, cause, graph, group.at_root)
        other, incident.stands_out = group.alternative, group.stands_out
        victims = words.nearest_to_users(group)
        incident.victims |= {key_of(it) for it in victims}
        incident.witnesses = {key_of(it) for it in group.witnesses}
        victims += group.witnesses
        private = [it for it in (group.root, other, *victims) if it and it.in_container]
        private += [it.callee for it in group.root.calls if it.callee.in_container]
        for calls in (*group.root.callers, *(group.fault.calls if group.fault else ())):
            private += [it for it in (calls.callee, *calls.callers) if it.in_container]
        names = {it.subject for it in private}
        names |= {it.finding.subject for it in group.findings if it.finding.container}
        of_cause = [it for _, it in group.at_root if cause in (it.cause, *it.also_seen)]
        incident.record = msgspec.structs.replace(
            before,
            summary=words.summary(group, root, symptoms),
            root=root,
            page=page,
            page_cause=page_cause,
            evidence=words.evidence(group, root, symptoms),
            ruled_out=words.ruled_out(group, root, symptoms),
            alternative=other and words.root_of(other, cause, graph),
            changes=words.changes(group, symptoms),
            magnitude=max((magnitude(it.measures) for it in of_cause), default=0.0),
            victims=[it.name for it in victims[:_MAX_VICTIMS]],
        )
        record = incident.record
        text = " ".join([record.summary, *record.evidence, *record.changes, *record.victims])
        text += f" {root.subject} {root.next_step} {other.name if other else ''}"
        record.private_names = sorted(it for it in names if it and it[0] != ":" and it in text)

    def _list(self, incident: Incident, own: Group | None, held: list[Group], now: float) -> None:
        groups = [own, *held] if own else held
        strays = {key_of(it.root) for it in held}
        incident.strays = {it: at for it, at in incident.strays.items() if it in strays}
        at_root = {it.key for it in own.at_root} if own else set()
        findings = {it.key: it for group in groups for it in group.findings}
        members = [_member(it, it.key in at_root) for it in findings.values()]
        members.sort(key=lambda it: (not it.at_root, SEVERITIES.index(it.severity), it.start))
        incident.members = members
        incident.record = msgspec.structs.replace(
            incident.record,
            time=now,
            severity=SEVERITIES[min(it.rank for it in groups)],
            findings=members[:MAX_LISTED],
            more_findings=max(len(members) - MAX_LISTED, 0),
        )

    def _due(self, incident: Incident, now: float) -> IncidentRecord | None:
        record, before = incident.record, incident.recorded
        if before and _headline(before) == _headline(record):
            is_same = _names(before.findings) == _names(record.findings)
            is_same &= record.magnitude <= GROWTH * before.magnitude
            if 0 <= now - before.time < (REMINDER_SECONDS if is_same else _CHANGE_SECONDS):
                return None
        elif self._is_live:
            log.warning("incident (%s): %s", record.severity, record.summary)
        event: FindingEvent = "ongoing" if before else "start"
        incident.record = incident.recorded = msgspec.structs.replace(record, event=event)
        return incident.record

    def _end(self, incident: Incident, now: float, reason: str) -> IncidentRecord:
        if self._is_live:
            log.info("incident ended: %s: %s", incident.record.summary, reason)
        return msgspec.structs.replace(incident.record, time=now, event="end", reason=reason)


class _Pages:
    """The members of a pool that fail alike take one cause, and page in the first one's name."""

    def __init__(self, symptoms: Symptoms, groups: dict[Incident, Group]) -> None:
        self._graph = symptoms.graph
        self._leaders: dict[tuple[Place, int], Counter[_Page]] = {}  # by pool and rank
        for incident, group in groups.items():
            record = incident.record
            is_as_before = SEVERITIES.index(record.severity) == group.rank
            if record.page and is_as_before and incident.root == key_of(group.root):
                self._of_pool(group)[record.page_cause, record.page] += 1

    def of(self, incident: Incident, group: Group, *, is_settled: bool) -> tuple[str, _Page]:
        """Its cause and its page. A page that may have gone out stays, though the cause changes."""
        record, leaders = incident.record, self._of_pool(group)
        cause, before = group.at_root[0].finding.cause, (record.page_cause, record.page)
        shown = {it for _, f in group.at_root for it in (f.cause, *f.also_seen)}
        if is_settled:
            return record.root.cause if record.root.cause in shown else cause, before
        if SEVERITIES.index(record.severity) == group.rank:
            leaders -= Counter([before])
        alike = [it for it in leaders if it[0] == cause] or [it for it in leaders if it[0] in shown]
        page = alike[0] if alike else (cause, group.root.host)
        leaders[page] += 1
        return page[0], page

    def _of_pool(self, group: Group) -> Counter[_Page]:
        return self._leaders.setdefault((self._graph.pool(group.root)[0], group.rank), Counter())


def _holds(incident: Incident, group: Group, has_root: bool, now: float) -> bool:
    """Whether the group stays in an incident that had its findings, though its root differs."""
    key = key_of(group.root)
    is_settled = now >= incident.settles_at
    if key in incident.victims:  # as while all recover, each in its own time
        limit = _TRAIL_SECONDS * (is_settled or not has_root)
    elif not has_root and (key in incident.remnants or _is_remnant(group, incident)):
        incident.remnants.add(key)
        limit = _TRAIL_SECONDS
    else:
        was_inside = _names(incident.members)
        # With a few seconds of luck, a lossy link looks like a path to one of its ports.
        is_narrower = (incident.root[0], *key[:2]) == ("link", "path", incident.root[1])
        limit = _DOUBT_SECONDS * (
            (is_settled or is_narrower) and group.at_root[0].key in was_inside
        )
    return bool(limit) and now - incident.strays.setdefault(key, now) < limit


def _is_remnant(group: Group, incident: Incident) -> bool:
    """The last of a link's findings would point at the far end, if taken by themselves."""
    return {it.key for it in group.findings} < _names(incident.members) and bool(group.fault)


def _headline(it: IncidentRecord) -> tuple[object, ...]:
    return it.severity, it.root.host, it.root.subject, it.root.cause, it.root.is_silent


def _names(members: Iterable[Member]) -> set[_Key]:
    return {(it.host, it.cause, it.subject) for it in members}


def _why_ended(incident: Incident, still_open: Iterable[_Key], graph: Graph) -> str:
    if all(it.host not in graph.reports or graph.is_silent(it.host) for it in incident.members):
        return "its hosts are no longer heard, and it may go on"
    is_merged = not _names(incident.members).isdisjoint(still_open)
    return "another incident explains it" if is_merged else "its findings have ended"


def _member(seen: Seen, at_root: bool) -> Member:
    it = seen.finding
    place = at_root, bool(it.container), it.served_port
    return Member(seen.host, it.cause, it.severity, it.subject, it.start or 0, *place)
