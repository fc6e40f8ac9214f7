"""The map as it is shown and stored: pools folded, roots and victims marked, and a cap."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

from htl_agent.core.calls import Figures, ServedPort
from htl_agent.core.incidents import Edge, HostSummary, Node, NodeKind, Role
from htl_agent.core.records import MapRecord
from htl_agent.core.severity import SEVERITIES, Severity
from htl_agent.core.units import three_digits
from htl_agent.incidents.graph import Dependency, Graph, Place, key_of
from htl_agent.incidents.reports import Report
from htl_agent.incidents.tracker import Incident

MAX_NODES, MAX_EDGES = 150, 600
_LARGEST_UNFOLDED = 5
_MAX_ROOTS_APART = 3  # of one pool; more are folded into a node of their own
_LISTED_HOSTS = 20
_KINDS: dict[str, NodeKind] = {"port": "port", "client": "client", "leaf": "leaf"}
_KINDS["front"] = "service"


class _Marks:
    """The incidents that each place has a part in."""

    def __init__(self, incidents: Sequence[Incident]) -> None:
        self.roots: dict[tuple[str, int | str | None], list[Incident]] = defaultdict(list)
        self.victims: dict[tuple[str, str, str], list[Incident]] = defaultdict(list)
        self.paths: dict[tuple[str, str], list[Incident]] = defaultdict(list)  # by their findings
        for it in incidents:
            kind, host, subject = it.root
            is_whole = kind in ("link", "host", "caller")
            self.roots[host, None if is_whole else subject.partition(" from ")[0]].append(it)
            for key in it.victims | it.witnesses:
                self.victims[key].append(it)
            for member in it.members if kind == "path" else ():
                if member.at_root:
                    self.paths[member.host, member.subject].append(it)

    def of(self, place: Place) -> tuple[Role | None, list[Incident]]:
        own = self.roots.get((place.host, place.subject), [])
        if roots := own + self.roots.get((place.host, None), []):
            return "root", roots
        victim_of = self.victims.get(key_of(place), [])
        return "victim" if victim_of else None, victim_of

    def of_path(self, calls: Dependency) -> list[Incident]:
        if calls.is_local:
            return []
        callee = calls.callee
        ends = (calls.host, None), (callee.host, None), (callee.host, callee.subject)
        return self.paths.get((calls.host, calls.call.subject), []) + [
            it
            for end in ends
            for it in self.roots.get(end, ())
            if it.root[0] in ("link", "path")
            and it.root[2].partition(" from ")[2] in ("", calls.host)
        ]


def draw(graph: Graph, incidents: Sequence[Incident], now: float) -> MapRecord:
    marks = _Marks(incidents)
    roles = {it: marks.of(it) for it in graph.places.values() if it.kind in _KINDS}
    places = [it for it in roles if roles[it][0] or _is_in_use(it, graph)]
    folded = _folded(places, graph, {place: it[0] for place, it in roles.items()})
    nodes = [(_node(it, roles, graph), it) for it in folded]
    nodes.sort(key=lambda it: (not it[0].role, -it[0].members, -(it[0].rate or 0), it[0].id))
    node_of = {place: node for node, members in nodes[:MAX_NODES] for place in members}
    between: dict[tuple[str, str], list[Dependency]] = defaultdict(list)
    for it in graph.dependencies:
        for caller in it.callers if it.callee in node_of else ():
            if caller in node_of:
                between[node_of[caller].id, node_of[it.callee].id].append(it)
    by_id = {node.id: node for node, _ in nodes[:MAX_NODES]}
    edges = [_edge(by_id[a], by_id[b], calls, marks) for (a, b), calls in between.items()]
    edges.sort(key=lambda it: (not it.role, -(it.rate or 0)))
    host_roles: dict[str, Role | None] = {it.host: "victim" for it in places if roles[it][0]}
    host_roles |= dict.fromkeys((host for host, _ in marks.roots), "root")
    hosts = [_host(it, host_roles.get(it.host)) for it in graph.reports.values() if _is_there(it)]
    return MapRecord(
        now,
        sorted(by_id.values(), key=lambda it: it.id),
        sorted(edges[:MAX_EDGES], key=lambda it: (it.caller, it.callee)),
        sorted(hosts, key=lambda it: it.host),
        max(len(nodes) - MAX_NODES, 0),
    )


def _is_there(report: Report) -> bool:
    return not (report.left_at and report.silent_since)


def _is_in_use(place: Place, graph: Graph) -> bool:
    report = graph.reports.get(place.host)
    if report and _is_there(report) and place.served:
        return True
    return any(it.call.rate and not graph.is_silent(it.host) for it in place.callers + place.calls)


def _folded(
    places: list[Place], graph: Graph, roles: dict[Place, Role | None]
) -> Iterable[list[Place]]:
    alike: dict[object, list[Place]] = defaultdict(list)
    for it in places:
        if len(pool := graph.pool(it)) > 1:
            alike[pool[0]].append(it)
        elif it.kind == "client":
            callees = frozenset(graph.pool(calls.callee)[0] for calls in it.calls)
            alike[it.subject, callees].append(it)
        else:  # many hosts' ports that no agent calls, and that call nothing
            alike[it.subject if it.kind == "port" and not it.callers + it.calls else it].append(it)
    for members in alike.values():
        if len(members) <= _LARGEST_UNFOLDED:
            yield from ([it] for it in members)
            continue
        by_role: dict[Role | None, list[Place]] = defaultdict(list)
        for it in members:
            by_role[roles[it]].append(it)
        if len(by_role.get("root", ())) <= _MAX_ROOTS_APART:
            yield from ([it] for it in by_role.pop("root", ()))
        yield from by_role.values()


def _node(
    members: list[Place], roles: dict[Place, tuple[Role | None, list[Incident]]], graph: Graph
) -> Node:
    first = min(members, key=lambda it: it.host)
    hosts = sorted({it.host for it in members})
    incidents = [*dict.fromkeys(it for place in members for it in roles[place][1])]
    name, kind = first.name, _KINDS[first.kind]
    if len(members) > 1:
        port = f":{first.port}" if first.port else ""
        is_shared = first.kind != "leaf" and first.subject[:1] not in ("", ":")
        name = first.subject if is_shared else f"{_stem(hosts)}*{port}"
        kind = "pool"
    figures: list[Figures] = [
        _present(it.served) for it in members if it.served and not graph.is_silent(it.host)
    ]
    figures = figures or [calls.call for it in members for calls in it.callers]  # as for a leaf
    return Node(
        id=" ".join(key_of(first)) + " pool" * (len(members) > 1),
        kind=kind,
        name=name,
        hosts=hosts[:_LISTED_HOSTS],
        members=len(members),
        port=first.port,
        **_together(figures),
        role=roles[first][0],
        severity=_worst(incidents),
        incidents=[it.record.incident for it in incidents[:_LISTED_HOSTS]],
        is_silent=all(graph.is_silent(it) for it in hosts),
        unknown=_unknown(members),
        in_container=any(it.in_container for it in members),
    )


def _present(port: ServedPort) -> Figures:
    """A closed port's last figures only fade, unless it still serves its open connections."""
    is_over = port.closed_at and 4 * (port.rate or 0) < (port.usual_rate or 0)
    return Figures(rate=0) if is_over else port


def _stem(hosts: list[str]) -> str:
    """What the sorted names begin with, as `web` of `web10` and `web12`."""
    same = takewhile(lambda it: it[0] == it[1], zip(hosts[0], hosts[-1], strict=False))
    return "".join(it for it, _ in same).rstrip("0123456789")


def _unknown(members: list[Place]) -> str | None:
    if members[0].kind == "leaf":
        return "It has no agent, so its own times and what it calls are not known."
    rate = sum(it.figures.rate or 0 for it in members)
    known = sum(calls.call.rate or 0 for it in members for calls in it.callers)
    if rate > 1 and 3 * known < rate:
        return "Most of its clients have no agent, or come through NAT or a balancer without one."
    return None


def _edge(caller: Node, callee: Node, calls: list[Dependency], marks: _Marks) -> Edge:
    faults = [it for each in calls for it in marks.of_path(each)] if marks.roots else []
    # The root of one incident may be a victim of another.
    callers = (place for it in calls for place in it.callers) if caller.role == "root" else ()
    others = (
        it.record.incident for place in callers for it in marks.victims.get(key_of(place), ())
    )
    shared = {*caller.incidents, *others} & set(callee.incidents)
    role: Role | None = "root" if faults else "victim" if shared and caller.role else None
    return Edge(
        caller=caller.id,
        callee=callee.id,
        **_together([it.call for it in calls]),
        server_mean=callee.mean if calls[0].callee.served and not callee.unanswered else None,
        network=_mean((it.call.network, it.call.rate) for it in calls),
        role=role,
        severity=_worst(faults) or (callee.severity if role else None),
        in_container=any(it.call.container or it.call.workload for it in calls),
    )


def _host(report: Report, role: Role | None) -> HostSummary:
    calls = report.calls
    summary = HostSummary(
        host=report.host,
        findings=len(report.findings),
        severity=min((it.severity for it in report.findings), key=SEVERITIES.index, default=None),
        role=role,
        silent_since=report.silent_since,
    )
    if calls and not report.silent_since:
        summary.cpu = calls.cpu
        if port := max(calls.ports, key=lambda it: it.usual_rate or it.rate or 0, default=None):
            summary.subject, summary.in_container = port.subject, bool(port.container)
            summary.rate, summary.mean, summary.usual = port.rate, port.mean, port.usual
            summary.unanswered = port.unanswered
    return summary


def _together(figures: Sequence[Figures]) -> dict[str, Any]:
    rates = [it.rate for it in figures if it.rate is not None]
    return {
        "rate": three_digits(sum(rates)) if rates else None,
        "mean": _mean((it.mean, it.rate) for it in figures),
        "usual": _mean((it.usual, it.usual_rate) for it in figures),
        "unanswered": any(it.unanswered for it in figures),
    }


def _mean(weighted: Iterable[tuple[float | None, float | None]]) -> float | None:
    pairs = [(value, max(weight or 0, 1e-3)) for value, weight in weighted if value is not None]
    return three_digits(sum(a * b for a, b in pairs) / sum(b for _, b in pairs)) if pairs else None


def _worst(incidents: Iterable[Incident]) -> Severity | None:
    return min((it.record.severity for it in incidents), key=SEVERITIES.index, default=None)
