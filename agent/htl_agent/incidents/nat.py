"""Joining calls to their server where the address or port is changed on the way.

A published Docker port, NAT or a balancer with no agent leaves two loose ends: calls that reach no
known server, and a port whose clients are not known. Their usual rates and times tell that they are
one. Across hosts that could be chance, so there both must also be harmed alike, from the same time.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from htl_agent.core.findings import Finding
from htl_agent.incidents.graph import SHORTEST, Graph, Place, is_pod
from htl_agent.incidents.paths import PATH_CAUSES

_SAME_RATE, _SAME_TIME = 1.5, 2  # factors
_UNKNOWN_SHARE = 0.3  # of a port's requests, at least
_TOGETHER_SECONDS = 30
_MAX_PAIRS = 2500  # among more, some would match by chance
_OF_A_STALL = {"slow_responses", "not_answering", "accept_queue_full", "connect_timeout"}
_OF_A_STALL |= {"not_reading", "peer_not_reading"}

_Servers = tuple[Place, ...]


def join_loose_ends(graph: Graph) -> None:
    ends = [it for it in graph.places.values() if it.port and _is_loose(it)]
    if ends:
        _join_published(graph, [it for it in ends if it.kind == "port"])
        _join_harmed(graph, [it for it in ends if it.callers])


def _join_published(graph: Graph, ends: list[Place]) -> None:
    """As by `docker run -p 15432:5432`."""
    guests: dict[str, list[Place]] = defaultdict(list)
    for it in graph.places.values() if ends else ():
        if it.in_container and not is_pod(it) and _unknown_rate(it):
            guests[it.host].append(it)
    pairs = [
        (end, (guest,))
        for end in ends
        for guest in guests[end.host]
        if _fits(end, [guest]) and all(it.callee is not end for it in guest.calls)
    ]
    _join_unambiguous(graph, pairs)


def _join_harmed(graph: Graph, ends: list[Place]) -> None:
    findings: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for report in graph.reports.values():
        for it in report.findings:
            findings[report.host, it.subject.partition(" from ")[0]].append(it)
    seen = {
        end: own
        for end in (ends if findings else ())
        if (own := [it for by in end.callers for it in findings[by.host, by.call.subject]])
    }
    harmed = {
        servers: own
        for servers in (_with_unknown_clients(graph) if seen else ())
        if (own := [it for at in servers for it in findings[at.host, at.subject]])
    }
    pairs = []
    for end, own in seen.items() if len(seen) * len(harmed) <= _MAX_PAIRS else ():
        likely = [it for it in harmed if _fits(end, it) and _is_same_harm(own, harmed[it])]
        victims = _upstream(graph, end) if likely else set()
        pairs += [(end, it) for it in likely if victims.isdisjoint(at.host for at in it)]
    _join_unambiguous(graph, pairs)


def _join_unambiguous(graph: Graph, pairs: Sequence[tuple[Place, _Servers]]) -> None:
    claims = Counter(it for end, servers in pairs for it in (end, *servers))
    for end, servers in pairs:
        if all(claims[it] == 1 for it in (end, *servers)):
            graph.redirect(end, servers)


def _is_loose(place: Place) -> bool:
    return place.kind == "leaf" or (place.kind == "port" and not place.served)


def _with_unknown_clients(graph: Graph) -> Iterator[_Servers]:
    """Each such port, and each set of them that may share one balancer."""
    alike: dict[object, list[Place]] = defaultdict(list)
    for it in graph.places.values():
        if _unknown_rate(it):
            alike[it.subject, frozenset(calls.callee for calls in it.calls)].append(it)
            yield (it,)
    yield from (tuple(it) for it in alike.values() if len(it) > 1)


def _usual_calls(place: Place) -> float:
    return sum(it.call.usual_rate or 0 for it in place.callers)


def _unknown_rate(port: Place) -> float:
    rate = port.figures.usual_rate or 0
    unknown = rate - _usual_calls(port)
    return unknown if unknown > _UNKNOWN_SHARE * rate else 0


def _fits(end: Place, servers: Sequence[Place]) -> bool:
    asked, served = _usual_calls(end), sum(map(_unknown_rate, servers))
    if max(asked, served) > _SAME_RATE * min(asked, served):
        return False
    call = max((it.call for it in end.callers), key=lambda it: it.usual_rate or 0)
    if call.usual is None or (theirs := servers[0].figures.usual) is None:
        return False
    ours, theirs = max(call.usual - (call.usual_network or 0), SHORTEST), max(theirs, SHORTEST)
    return max(ours, theirs) <= _SAME_TIME * min(ours, theirs)


def _is_same_harm(ours: list[Finding], theirs: list[Finding]) -> bool:
    starts = [min(it.start or 0 for it in side) for side in (ours, theirs)]
    one, other = ({it.cause for it in side} for side in (ours, theirs))
    is_alike = one & other or any(one & it and other & it for it in (_OF_A_STALL, PATH_CAUSES))
    return bool(is_alike) and max(starts) - min(starts) <= _TOGETHER_SECONDS


def _upstream(graph: Graph, end: Place) -> set[str]:
    """The hosts whose work leads to these calls. They are harmed alike too, but as victims."""
    found: set[str] = set()
    new = {it.host for it in end.callers}
    while new:
        found |= new
        new = {it.host for it in graph.dependencies if it.callee.host in new} - found
    return found
