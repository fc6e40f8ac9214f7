"""Finding the incidents that came and went while a fleet's agent was cut off, for its history."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping

from htl_agent.core.findings import Finding
from htl_agent.core.records import CallsRecord, IncidentRecord, MapRecord
from htl_agent.incidents.backlog import Past
from htl_agent.incidents.graph import Graph
from htl_agent.incidents.map import draw
from htl_agent.incidents.nat import join_loose_ends
from htl_agent.incidents.reports import Report
from htl_agent.incidents.roots import find_groups
from htl_agent.incidents.tracker import IncidentTracker

_QUICK_SECONDS, _SLOW_SECONDS = 5, 30  # between looks: while roots settle, and after that
_SETTLES_SECONDS = 45
_MAX_MAPS = 200

_Records = list[IncidentRecord | MapRecord]


def missed_incidents(
    hostname: str, past: Past, calls: Mapping[str, CallsRecord | None]
) -> Iterator[_Records]:
    """One look at a time, so that the polls go on. The last gives all the records.

    `calls` are each host's latest. An incident whose root was seen in time is known already.
    """
    tracker = IncidentTracker(hostname, is_live=False)
    records: list[IncidentRecord] = []
    maps: list[tuple[MapRecord, set[str]]] = []
    known, time = set[str](), 0.0
    for time in _moments(past):
        graph = Graph(_reports(past, calls, time))
        join_loose_ends(graph)
        roots = {it.root for it in tracker.open if it.stands_out}
        records += (new := tracker.update(*find_groups(graph, {}, roots), time))
        for it in tracker.open:
            at_root = {(m.host, m.cause, m.subject, m.start) for m in it.members if m.at_root}
            if not at_root <= past.unseen:
                known.add(it.record.incident)
        shown = {it.incident for it in new} | {it.record.incident for it in tracker.open}
        is_due = not maps or time - maps[-1][0].time >= _SLOW_SECONDS
        if shown - known and (new or is_due) and len(maps) < _MAX_MAPS:
            maps.append((draw(graph, tracker.open, time), shown))
        yield []
    records += tracker.end_all(time, "its findings have ended")
    kept: _Records = [it for it in records if it.incident not in known]
    yield kept + [it for it, shown in maps if shown - known]


def _moments(past: Past) -> Iterator[float]:
    """While an unseen finding was open, and just after."""
    courses = [past.courses[it] for it in past.unseen]
    changes = sorted({at for it in courses for at in (*(at for at, _ in it.steps), it.until)})
    time = changes[0]
    while True:
        yield time
        place = bisect_right(changes, time)
        is_open = any(it.since <= time < it.until for it in courses)
        if time - changes[place - 1] < _SETTLES_SECONDS:
            time += _QUICK_SECONDS
        elif place == len(changes):
            return
        else:
            time = min(changes[place], time + _SLOW_SECONDS) if is_open else changes[place]


def _reports(past: Past, calls: Mapping[str, CallsRecord | None], time: float) -> list[Report]:
    findings: dict[str, list[Finding]] = defaultdict(list)
    for (host, *_), course in past.courses.items():
        if finding := course.at(time):
            findings[host].append(finding)
    return [
        Report(host, past.calls_at(host, time) or calls.get(host), findings[host])
        for host in sorted({*calls, *findings})
    ]
