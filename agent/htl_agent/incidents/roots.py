"""Grouping findings by their root.

Harm travels from a callee to its callers. A root is a harmed place whose own dependencies do not
explain it, and its victims are the harmed places that wait for it, directly or through others.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from math import inf

import numpy as np

from htl_agent.core.findings import Finding
from htl_agent.core.findings.precedence import EXPLAINS
from htl_agent.core.severity import SEVERITIES
from htl_agent.incidents.graph import (
    Dependency,
    Graph,
    Place,
    PlaceKey,
    Seen,
    causes_of,
    key_of,
    rise,
)
from htl_agent.incidents.paths import PATH_CAUSES, PathFault, path_faults
from htl_agent.incidents.symptoms import Services, Symptoms

_HOST_SLOWS = ("host_memory", "host_cpu", "host_disk", "host_network")
_WAITING = {"slow_responses", "not_answering"}
_OF_STUCK_PROGRAMS = {"not_reading", "close_wait_leak"}
_BRIEF = {"slow_responses", "connect_refused", "answers_changed", "reset"}  # whose time is known
_SPREAD_SECONDS = 120  # in which a milder fault has reached the callers that it will harm
_MAIN_SHARE, _SAME_TIME = 0.2, (0.6, 1.6)  # of the waiting that a port has gained
_UNLIKE, _STILL_UNLIKE = 2.5, 1.6
_SLOW_MEMBER = 2  # times the others' median


@dataclass(eq=False)
class Group:
    root: Place
    at_root: list[Seen]  # the one that names the cause first
    victims: list[Place] = field(default_factory=list)  # the nearest to the root first
    witnesses: list[Place] = field(default_factory=list)  # whose calls alone show the harm
    of_victims: list[Seen] = field(default_factory=list)
    of_host: list[Seen] = field(default_factory=list)
    older: set[tuple[str, str, str]] = field(default_factory=set)  # that earlier roots caused
    rank: int = len(SEVERITIES)
    fault: PathFault | None = None
    alternative: Place | None = None
    stands_out: bool = False  # from its pool, by more than its dependencies explain

    @property
    def findings(self) -> list[Seen]:
        return list({it.key: it for it in self.at_root + self.of_victims + self.of_host}.values())

    @property
    def start(self) -> float:
        own = [it for it in self.of_victims if it.key not in self.older]
        return _first_start(self.at_root + own)


def find_groups(
    graph: Graph, services: Services, known_roots: Collection[PlaceKey]
) -> tuple[list[Group], Symptoms]:
    symptoms = Symptoms(graph, services)
    return _Search(symptoms, known_roots).groups(), symptoms


class _Search:
    def __init__(self, symptoms: Symptoms, known_roots: Collection[PlaceKey]) -> None:
        self._known_roots = known_roots
        self._symptoms, self._graph = symptoms, symptoms.graph
        self._faults = {it.place: it for it in path_faults(symptoms, known_roots)}
        self._crossed = {calls: it.place for it in self._faults.values() for calls in it.calls}
        harmed = [*symptoms.of_places, *(it.callee for it in symptoms.of_calls)]
        self._harm = {it: symptoms.at(it) for it in harmed}
        self._harm |= {place: it.findings for place, it in self._faults.items()}
        self._harm = {place: it for place, it in self._harm.items() if it}
        self._onsets = {  # the start and the rank of each
            place: (_first_start(own), _rank(own)) for place, own in self._harm.items()
        }
        self._needs: dict[Place, dict[Place, None]] = defaultdict(dict)  # what each waits for
        self._stands_out: set[Place] = set()

    def groups(self) -> list[Group]:
        self._tie_callers()
        self._tie_to_faults()
        self._tie_services()
        self._tie_to_hosts()
        needed_by: dict[Place, list[Place]] = defaultdict(list)
        for place, needs in self._needs.items():
            for it in needs:
                needed_by[it].append(place)
        explained = {it for place in _behind(self._harm, needed_by) for it in needed_by[place]}
        roots = [it for it in self._harm if it not in explained or self._is_unlike_its_pool(it)]
        reached = set(_behind(roots, needed_by))
        # What is left waits in a circle, or for one. The first to be harmed is the likeliest root.
        for place in sorted(self._harm, key=self._start):
            if place not in reached and place in _behind(needed_by[place], needed_by):
                roots.append(place)
                reached.update(_behind([place], needed_by))
        stops = set(roots)
        groups = [self._group(it, needed_by, stops) for it in roots]
        _share_severity(groups)
        _mark_older(groups)
        return groups

    def _tie_callers(self) -> None:
        symptoms = self._symptoms
        for calls in self._graph.dependencies:
            needed, waiters = self._crossed.get(calls, calls.callee), calls.waiters
            if calls in symptoms.of_calls or calls in self._crossed:
                waiters = waiters + [it for it in calls.callers if self._may_wait(it, needed)]
            # Where its agent has looked and seen no tie, it takes a close match of their times.
            least, most = _SAME_TIME if calls in symptoms.of_calls else (_MAIN_SHARE, inf)
            waiters = waiters + [it for it in calls.callers if least < _share(calls, it) < most]
            for it in (it for it in waiters if not self._is_ruled_out(it, calls)):
                self._needs[it][needed] = None
                if calls in self._crossed and calls.callee in self._harm:
                    self._needs[it][calls.callee] = None
        for place, calls in symptoms.of_callers.items():
            # A program that is stuck stops reading and closing all of its sockets.
            is_stuck = causes_of(symptoms.of_places[place]) <= _OF_STUCK_PROGRAMS
            for it in calls.callers:
                if is_stuck and it in self._harm:
                    self._needs[place][it] = None
                else:
                    self._needs[it][place] = None
        for place, own in symptoms.of_places.items():
            if all(it.finding.cause == "peer_not_reading" for it in own):
                for it, calls in symptoms.of_callers.items():
                    if calls.callee is place:
                        self._needs[place][it] = None

    def _is_ruled_out(self, port: Place, calls: Dependency) -> bool:
        """Programs with one owner seem to make each other's calls, until they fail differently."""
        is_hung = calls.call.unanswered or calls.callee.figures.unanswered
        others = (it for it in port.calls if it is not calls and it in self._symptoms.of_calls)
        if not port.figures.unanswered:  # then a slow peer that accounts for its time has it
            slow = (it for it in others if not it.call.unanswered)
            return is_hung and any(_SAME_TIME[0] < _share(it, port) < _SAME_TIME[1] for it in slow)
        if is_hung:
            return False
        if port not in calls.waiters:
            return any(it.call.unanswered and port in it.waiters for it in others)
        # A call that fails at once holds up no port but those that make it.
        same = self._graph.calls_to(calls.host, calls.call.subject)
        makers = [maker for it in same if it.call.callers for maker in it.callers]
        is_refused = causes_of(self._symptoms.of_calls.get(calls, ())) == {"connect_refused"}
        return is_refused and bool(makers) and port not in makers

    def _may_wait(self, port: Place, callee: Place) -> bool:
        """A port's own agent knows best what it waits for, once it has a finding on it."""
        if port in self._symptoms.of_places or (port.served and port.served.closed_at):
            return False
        if port not in self._harm or callee not in self._harm:
            return True
        is_recent = self._start(port) - self._start(callee) < _SPREAD_SECONDS
        return is_recent or self._onsets[callee][1] <= self._onsets[port][1]

    def _tie_to_faults(self) -> None:
        """Answers that are sent again take longer at the server too, so a path can harm a port."""
        of_calls = self._symptoms.of_calls
        for fault in self._faults.values():
            near = {it.callee for it in fault.calls} | set(fault.ports)
            if fault.place.kind == "link":
                ports = (it for it in self._harm if it.host in fault.ends and it.kind == "port")
                near |= {it for it in ports if self._uses_its_link(it)}
            for port in near:
                if not any(it in of_calls and not it.is_local for it in port.callers):
                    self._needs[port][fault.place] = None

    def _uses_its_link(self, port: Place) -> bool:
        """Connections within one host cross no link."""
        own = [it.finding for it in self._harm[port]]
        is_stuck = {it.cause for it in own} <= _OF_STUCK_PROGRAMS | {"peer_not_reading"}
        if not is_stuck and any(it in self._crossed for it in port.calls):
            return True
        if port.callers:
            local = sum(it.call.rate or 0 for it in port.callers if it.host == port.host)
            is_remote = any(it.host != port.host for it in port.callers)
            return is_remote or 2 * local < (port.figures.rate or 0)
        return not all(_shows_a_local_client(it, port) for it in own)

    def _tie_services(self) -> None:
        for service, ports in self._symptoms.services.items():
            self._needs[service] |= dict.fromkeys(ports)
            is_explained = any(it in self._harm or self._needs.get(it) for it in ports)
            if not is_explained and (slowest := _slow_member(ports)):
                # It may have been slow from its start, so that it has no finding of its own.
                self._harm[slowest] = self._harm[service]
                self._onsets[slowest] = self._onsets[service]
                self._stands_out.add(slowest)

    def _tie_to_hosts(self) -> None:
        """Several ports of a host that fail by themselves, all at once, have a common cause."""
        graph, alone = self._graph, defaultdict(list)
        for place in self._harm:
            is_own = not any(it in self._harm for it in self._needs.get(place, ()))
            if is_own and place.kind in ("port", "path", "link"):
                alone[place.host].append(place)
        for host in {*alone, *self._symptoms.of_hosts}:
            places, own = alone[host], self._symptoms.of_hosts.get(host, [])
            short = [it for it in own if it.finding.cause in _HOST_SLOWS]
            slowed = [it for it in places if causes_of(self._harm[it]) <= _WAITING]
            if graph.is_silent(host):
                places.sort(key=lambda it: (it.kind != "link", self._start(it)))
                for it in places[1:]:
                    self._needs[it][places[0]] = None
            elif short and (len(slowed) > 1 or _rank(short) == 0):
                short.sort(key=lambda it: (it.finding.rank, _HOST_SLOWS.index(it.finding.cause)))
                place = graph.place("host", host, short[0].finding.subject)
                self._harm[place] = short
                self._onsets[place] = short[0].finding.start or 0, _rank(short)
                for it in slowed:
                    self._needs[it][place] = None

    def _is_unlike_its_pool(self, place: Place) -> bool:
        """It is far slower than others that share its troubled dependencies, and those do not
        account for its time. Then it has a fault of its own as well."""
        own, rate = rise(place.figures), place.figures.rate
        causes = causes_of(self._symptoms.of_places.get(place, ()))
        if not (own and rate and "slow_responses" in causes) or place not in self._needs:
            return False
        if any(it.kind in ("link", "path") and it.host == place.host for it in self._needs[place]):
            return False  # that delays its own answers too
        needs, of_calls = self._needs[place], self._symptoms.of_calls
        troubled = [
            it
            for it in place.calls
            if it in of_calls or it.callee in needs or (it in self._crossed and it.call.mean)
        ]
        if not troubled or any(not self._takes_known_time(it) for it in troubled):
            return False
        # A few seconds' figures are noisy, so one that stands out stays so on less.
        factor = _STILL_UNLIKE if key_of(place) in self._known_roots else _UNLIKE
        if factor * sum(_share(it, place) for it in troubled) > 1:
            return False
        callees = {it.callee for it in troubled}
        others = [
            rise(it.figures) or 0
            for it in self._graph.pool(place)[:20]
            if it is not place and it.figures.rate and callees <= {c.callee for c in it.calls}
        ]
        if others and factor * max(others) < own:
            self._stands_out.add(place)
        return place in self._stands_out

    def _takes_known_time(self, calls: Dependency) -> bool:
        if calls in self._crossed:
            return bool(calls.call.mean and calls.call.rate and not calls.call.unanswered)
        return causes_of(self._harm.get(calls.callee, ())) <= _BRIEF

    def _group(
        self, root: Place, needed_by: Mapping[Place, list[Place]], roots: set[Place]
    ) -> Group:
        own = self._harm[root]
        group = Group(root, own if root.kind == "host" else _in_order(own, root))
        group.fault, group.stands_out = self._faults.get(root), root in self._stands_out
        for place in _behind([root], needed_by, roots)[1:]:
            if place in self._harm or place.kind == "client":
                group.victims.append(place)
                group.of_victims += self._harm.get(place, ())
        group.witnesses = self._witnesses(group)
        if root.kind != "host":
            of_host = self._symptoms.of_hosts.get(root.host, [])
            group.of_host = [it for it in of_host if it.finding.rank]  # a critical one pages apart
        group.alternative = group.fault.alternative if group.fault else self._suspect(root)
        return group

    def _witnesses(self, group: Group) -> list[Place]:
        """The callers that have a finding on the root, where no victim makes those calls."""
        seeing = {(it.host, it.finding.subject) for it in group.at_root}
        known = {group.root, *group.victims}
        found = (
            caller
            for it in (group.fault.calls if group.fault else group.root.callers)
            if (it.host, it.call.subject) in seeing and known.isdisjoint(it.callers)
            for caller in it.waiters or it.callers
            if it.call.subject[:1] != ":" and caller not in known
        )
        return sorted(set(found), key=lambda it: it.name)

    def _suspect(self, root: Place) -> Place | None:
        """What the root waits for, though no agent has a finding on it, or waits for it in turn."""
        if root in self._stands_out:
            return None
        needs = self._needs.get(root, {})
        likely = [it.callee for it in root.calls if it.callee in needs and 2 * _share(it, root) > 1]
        return next((it for it in needs if it in self._harm), next(iter(likely), None))

    def _start(self, place: Place) -> float:
        return self._onsets[place][0]


def _share(calls: Dependency, caller: Place) -> float:
    """The part of the caller's added waiting that goes into these calls, by Little's law."""
    call, own = calls.call, (rise(caller.figures) or 0) * (caller.figures.rate or 0)
    # A caller that first met the callee in its trouble takes that for usual.
    added = max(rise(call) or 0, min(rise(calls.callee.figures) or 0, call.mean or 0))
    return added * (call.rate or 0) / own if own > 0 else 0


def _shows_a_local_client(finding: Finding, port: Place) -> bool:
    """Where a host calls its own port, the findings of both ends have the port's subject."""
    has_both_ends = {"not_reading", "peer_not_reading"} <= {finding.cause, *finding.also_seen}
    return finding.subject == port.subject and bool(finding.peer or has_both_ends)


def _behind(
    starts: Iterable[Place], needed_by: Mapping[Place, list[Place]], stops: Iterable[Place] = ()
) -> list[Place]:
    """The starts, and all that wait for them, the nearest first."""
    found = dict.fromkeys(starts)
    queue = deque(found)
    while queue:
        for it in needed_by.get(queue.popleft(), ()):
            if it not in found and it not in stops:
                found[it] = None
                queue.append(it)
    return list(found)


def _share_severity(groups: list[Group]) -> None:
    """A victim of two roots raises the severity of the worse one alone, so that one fault pages."""
    worst: dict[tuple[str, str, str], int] = {}
    for group in groups:
        group.rank = _rank(group.at_root)
        for it in group.of_victims:
            worst[it.key] = min(worst.get(it.key, group.rank), group.rank)
    for group in groups:
        own = [it for it in group.of_victims if worst[it.key] == group.rank]
        group.rank = _rank(group.at_root + own + group.of_host)


def _mark_older(groups: list[Group]) -> None:
    """A victim of two roots that was harmed before the later one began tells nothing of it."""
    claimed: set[tuple[str, str, str]] = set()
    for group in sorted(groups, key=lambda it: _first_start(it.at_root)):
        began = _first_start(group.at_root)
        group.older = claimed & {it.key for it in group.of_victims if _first_start([it]) < began}
        claimed.update(it.key for it in group.of_victims)


def _first_start(findings: Iterable[Seen]) -> float:
    return min(it.finding.start or 0 for it in findings)


def _slow_member(ports: list[Place]) -> Place | None:
    means = {it: it.figures.mean for it in ports if it.figures.mean and it.figures.rate}
    if len(means) < 2 or len({it.port for it in means}) > 1:
        return None
    slowest = max(means, key=lambda it: means[it])
    others = np.median([mean for it, mean in means.items() if it is not slowest])
    return slowest if means[slowest] > _SLOW_MEMBER * others else None


def _in_order(findings: list[Seen], root: Place) -> list[Seen]:
    """A path is named by what it does to packets. Else the worst, and what explains the rest."""
    telling = causes = causes_of(findings)
    if root.kind in ("path", "link"):
        # Heavy loss silences some connections, but a path that loses packets is not cut.
        is_lossy = causes & {"loss", "mtu_black_hole"}
        telling = PATH_CAUSES - {"unreachable", "connect_timeout"} if is_lossy else PATH_CAUSES
    elif causes_of(it for it in findings if it.host == root.host) == {"slow_responses"}:
        # Callers that give up early see no answer, where the server sees a late one.
        is_as_bad = _rank(it for it in findings if it.host == root.host) == _rank(findings)
        telling = causes - {"not_answering"} - PATH_CAUSES if is_as_bad else causes

    def order(seen: Seen) -> tuple[object, ...]:
        it = seen.finding
        explained = len(EXPLAINS.get(it.cause, ()))
        return it.cause not in telling, it.rank, -explained, seen.host != root.host, seen.key

    return sorted(findings, key=order)


def _rank(findings: Iterable[Seen]) -> int:
    return min(it.finding.rank for it in findings)
