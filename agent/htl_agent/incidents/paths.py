"""Telling a fault of the network from one of a server, and finding whose link it is.

Each harmed pair of hosts votes for both of its ends. A host that many pairs share has a bad link.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import inf

from htl_agent.incidents.graph import Dependency, Place, PlaceKey, Seen, causes_of, rise
from htl_agent.incidents.symptoms import Symptoms

PATH_CAUSES = {"loss", "inbound_loss", "corrupt", "policed", "congested", "jitter", "reorder"}
PATH_CAUSES |= {"duplicate", "mtu_black_hole", "unreachable", "connect_timeout"}
PATH_CAUSES |= {"handshakes_unfinished"}
_DELAYS = {"congested", "jitter", "reorder"}
_SERVER_DROPS = {"accept_queue_full"}  # which callers take for the path's
_PROVE_THE_PATH = {"connect_refused", "answers_changed"}  # since something came back
_BUSY_RATE = 1  # calls a second; fewer may just have been lucky
_LEAST_DELAY = 0.002  # seconds that the network's part must have gained

_Address = tuple[str, ...]


@dataclass(eq=False)
class PathFault:
    place: Place
    ends: set[str]  # one host for a link, and both ends of a path
    calls: list[Dependency] = field(default_factory=list)
    ports: list[Place] = field(default_factory=list)  # whose own agents see it
    findings: list[Seen] = field(default_factory=list)
    peers: int = 0  # hosts that it harms the way to
    sound_peers: int = 0
    alternative: Place | None = None


def network_rise(calls: Dependency) -> float | None:
    now, usual = calls.call.network, calls.call.usual_network
    return None if now is None or usual is None else now - usual


def is_delayed(calls: Dependency) -> bool:
    return (network_rise(calls) or 0) > _LEAST_DELAY + 2 * (calls.call.usual_network or 0)


def is_server_as_usual(calls: Dependency) -> bool:
    """Whether the server's own agent sees little of the time that its caller has lost."""
    server, ours = calls.callee.figures, rise(calls.call)
    if (theirs := rise(server)) is None or not ours or not server.rate:
        return False
    share = min((calls.call.rate or 0) / server.rate, 1)  # the server's mean is over all callers
    is_quicker = 2 * (server.mean or 0) < (calls.call.mean or 0)
    return is_quicker and share > 0.2 and 3 * theirs < ours * share


def path_faults(symptoms: Symptoms, known_roots: Iterable[PlaceKey]) -> list[PathFault]:
    """Their findings are taken out of `symptoms`."""
    return _Votes(symptoms, known_roots).count()


class _Votes:
    def __init__(self, symptoms: Symptoms, known_roots: Iterable[PlaceKey]) -> None:
        self._symptoms, self._graph = symptoms, symptoms.graph
        self._calls = {it: None for it in symptoms.of_calls if self._is_of_the_path(it)}
        self._ports = {
            place: None
            for place, findings in symptoms.of_places.items()
            if place.kind == "port"
            and _shown(findings) & PATH_CAUSES
            and not _shown(findings) & _SERVER_DROPS
            and not (place.callers and all(it.is_local for it in place.callers))
        }
        self._faults: list[PathFault] = []
        self._named = {
            (host, subject.partition(" from ")[0])
            for kind, host, subject in known_roots
            if kind == "path"
        }
        self._calls_at: dict[_Address, list[Dependency]] = defaultdict(list)
        for it in self._graph.dependencies if self._calls or self._ports else ():
            if not it.is_local:
                self._calls_at[_address(it.callee)].append(it)

    def count(self) -> list[PathFault]:
        ballots = {host: self._ballot(host) for host in self._candidates()}
        for host in sorted(ballots, key=lambda it: (-len(ballots[it][0]), len(ballots[it][1]), it)):
            bad, sound = self._ballot(host)  # without the votes that an earlier link has taken
            if len(bad) >= 2 and 2 * len(bad) >= len(sound) and host in self._candidates():
                self._add(self._link_or_port(host), len(bad), len(sound))
        of_calls, of_places = self._symptoms.of_calls, self._symptoms.of_places
        for calls in sorted(self._calls, key=lambda it: self._order(it.callee, of_calls[it])):
            if calls in self._calls:
                self._add_pair(calls)
        for port in sorted(self._ports, key=lambda it: self._order(it, of_places[it])):
            if port in self._ports:
                self._add_lone_port(port)
        for sender, receiver, seen in self._symptoms.between:
            self._add_between(sender, receiver, seen)
        return self._faults

    def _order(self, port: Place, findings: list[Seen]) -> tuple[int, bool, float]:
        """A path to several ports is named after the first. A new name would page again."""
        is_new = (port.host, port.subject) not in self._named
        return min(it.finding.rank for it in findings), is_new, port.port or inf

    def _is_of_the_path(self, calls: Dependency) -> bool:
        causes = _shown(self._symptoms.of_calls[calls])
        at_server = _shown(self._symptoms.of_places.get(calls.callee, ()))
        if calls.is_local or at_server & _SERVER_DROPS:
            return False
        if calls.callee.kind == "front" and self._has_harmed_member(calls.callee):
            return False
        if causes & PATH_CAUSES <= _DELAYS and at_server and not at_server & PATH_CAUSES:
            ours, theirs = rise(calls.call), rise(calls.callee.figures)
            if ours and theirs and 2 * theirs > ours:  # the server accounts for the time
                return False
        if causes & PATH_CAUSES:
            return True
        if at_server & {"mtu_black_hole", "unreachable"} and "not_answering" in causes:
            return True  # it is the answers that do not arrive
        if causes_of(self._symptoms.of_calls[calls]) != {"slow_responses"}:
            return False
        if is_delayed(calls) and 3 * (network_rise(calls) or 0) > (rise(calls.call) or 0):
            return True
        is_heard = not self._graph.is_silent(calls.callee.host)
        return is_heard and not at_server - PATH_CAUSES and is_server_as_usual(calls)

    def _has_harmed_member(self, front: Place) -> bool:
        return any(it.callee in self._symptoms.of_places for it in front.calls)

    def _candidates(self) -> set[str]:
        ends = {host for it in self._calls for host in (it.host, it.callee.host)}
        return ends | {it.host for it in self._ports}

    def _ballot(self, host: str) -> tuple[set[str], set[str]]:
        """The hosts to which the way is bad, and those to which it is sound."""
        bad, sound = set(), set()
        taken = {end for it in self._faults if it.place.kind == "link" for end in it.ends}
        for it in self._graph.crossing(host):
            other = it.callee.host if it.host == host else it.host
            if other in taken:
                continue
            if it in self._calls or is_delayed(it):
                bad.add(other)
            elif self._is_sound(it):
                sound.add(other)
        if any(it.host == host and not it.callers for it in self._ports):
            bad.add("its clients")
        return bad, sound - bad

    def _is_sound(self, calls: Dependency) -> bool:
        is_busy = (calls.call.rate or 0) >= _BUSY_RATE and not self._graph.is_silent(calls.host)
        return is_busy and calls not in self._calls and not is_delayed(calls)

    def _link_or_port(self, host: str) -> PathFault:
        """A fault on the way to one port alone, as a firewall's rule, is not the link's."""
        crossing = self._graph.crossing(host)
        bad = [it for it in crossing if it in self._calls]
        callees, callers = {it.callee for it in bad}, {it.host for it in bad}
        if len(callees) == 1 and (callee := bad[0].callee).host == host:
            others = [it for it in crossing if it.callee is not callee and it.host in callers]
            is_spared = any(map(self._is_sound, others)) and not any(map(is_delayed, others))
            if is_spared or callee.kind != "port":
                return PathFault(self._path(callee, callee.subject), {host} | callers, bad)
        return self._link(host)

    def _link(self, host: str) -> PathFault:
        place = self._graph.place("link", host, "link")
        return PathFault(place, {host}, self._graph.crossing(host))

    def _path(self, callee: Place, subject: str) -> Place:
        place = self._graph.place("path", callee.host, subject, callee.port)
        place.in_container = callee.in_container
        return place

    def _add_pair(self, first: Dependency) -> None:
        """Two hosts are harmed only between each other. Others that reach one of them clear it."""
        caller, callee = first.host, first.callee
        between = [
            it
            for it in self._graph.crossing(caller)
            if {it.host, it.callee.host} == {caller, callee.host}
        ]
        alike = self._calls_at[_address(callee)]
        callers = {caller} | {it.host for it in alike if it in self._calls}
        same = [it for it in alike if it.host in callers and self._shares_the_fault(it)]
        ends = callers | {callee.host}
        if len(callers) > 1 or callee.kind != "port":  # several, as with one bad leg of a bond
            fault = PathFault(self._path(callee, callee.subject), ends, same)
        else:
            fault = PathFault(self._path(callee, f"{callee.subject} from {caller}"), ends, between)
        if len(callers) == 1 and not any(map(self._is_sound, between)):
            clear = [it for it in (caller, callee.host) if self._ballot(it)[1] - ends]
            if len(clear) == 1 and callee.kind == "port":
                path, fault = fault, self._link(callee.host if caller in clear else caller)
                fault.alternative = path.place
            elif caller not in clear:
                fault.alternative = self._link(caller).place
        self._add(fault, len(callers), 0)

    def _shares_the_fault(self, calls: Dependency) -> bool:
        return calls in self._calls or (is_delayed(calls) and calls not in self._symptoms.of_calls)

    def _add_lone_port(self, port: Place) -> None:
        """Only the server sees it. Its callers' own round trips may tell whose way it is."""
        delayed = [it for it in port.callers if is_delayed(it) and not it.is_local]
        share = sum(it.call.rate or 0 for it in delayed) / (port.figures.rate or 1)
        if len({it.host for it in delayed}) == 1 and share > 0.2:
            self._add_pair(delayed[0])
        if port in self._ports:
            ports = [it for it in self._ports if _address(it) == _address(port)]
            calls = [each for it in ports for each in it.callers]
            fault = PathFault(self._path(port, port.subject), {port.host}, calls)
            fault.alternative = None if self._ballot(port.host)[1] else self._link(port.host).place
            self._add(fault, len(delayed), 0, *ports)

    def _add_between(self, sender: str, receiver: str, seen: Seen) -> None:
        for fault in self._faults:
            if fault.ends <= {sender, receiver}:
                fault.findings.append(seen)
                return
        place = self._graph.place("path", receiver, seen.finding.subject)
        self._faults.append(PathFault(place, {sender, receiver}, findings=[seen], peers=1))

    def _add(self, fault: PathFault, peers: int, sound_peers: int, *ports: Place) -> None:
        symptoms, fault.peers, fault.sound_peers = self._symptoms, peers, sound_peers
        fault.calls = list(self._harmed(fault))
        for it in fault.calls:
            found = symptoms.of_calls.pop(it, [])
            is_closed = it.callee.served and it.callee.served.closed_at
            if is_closed and (
                refused := [s for s in found if s.finding.cause == "connect_refused"]
            ):
                symptoms.of_calls[it] = refused  # which is a second fault
            fault.findings += [s for s in found if s not in symptoms.of_calls.get(it, ())]
            self._calls.pop(it, None)
        near = [it.callee for it in fault.calls]
        near += [it for it in self._ports if fault.place.kind == "link" and it.host in fault.ends]
        for port in dict.fromkeys([*ports, *near]):
            if port in self._ports:
                del self._ports[port]
                own = symptoms.of_places.pop(port)
                fault.ports.append(port)
                fault.findings += [it for it in own if it.finding.cause in PATH_CAUSES]
                if rest := [it for it in own if it.finding.cause not in PATH_CAUSES]:
                    symptoms.of_places[port] = rest
        for known in self._faults:
            if known.place is fault.place:
                known.calls += fault.calls
                known.findings += fault.findings
                return
        self._faults.append(fault)

    def _harmed(self, fault: PathFault) -> Iterator[Dependency]:
        """Of the calls that cross it, all but those that fail for a reason of the server's."""
        for it in fault.calls:
            causes = _shown(self._symptoms.of_calls.get(it, ()))
            is_touched = fault.place.kind == "link" or causes or not self._is_sound(it)
            # Where large answers vanish, those that are left look changed.
            proofs = {"connect_refused"} if it.callee in self._ports else _PROVE_THE_PATH
            if it in self._calls or (is_touched and not causes & proofs):
                yield it


def _address(place: Place) -> _Address:
    """Equal for the ports that one path leads to. A pod has an address of its own."""
    return place.host, *(place.served.addresses if place.served else ())


def _shown(findings: Iterable[Seen]) -> set[str]:
    """Their causes, and those that they explain."""
    return {cause for _, it in findings for cause in (it.cause, *it.also_seen)}
