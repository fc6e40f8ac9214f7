"""Who calls whom: both ends of each call, joined by address and port."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from ipaddress import ip_address, ip_network
from typing import Literal, NamedTuple

from htl_agent.core.calls import Call, Figures, ServedPort
from htl_agent.core.findings import Finding
from htl_agent.incidents.reports import Report

# A `front` is one address for several ports, as a Kubernetes Service. The last four are faults.
Kind = Literal["port", "client", "leaf", "front", "service", "caller", "path", "link", "host"]
_ON_A_HOST = ("port", "caller", "client")
_ALIKE_RATES, _ALIKE_TIMES = 2.5, 6
SHORTEST = 0.004  # seconds; shorter times are mostly the rounding to kernel ticks
_MAX_KINDS = 20  # of calls that one host makes to one port
PlaceKey = tuple[str, str, str]
NO_FIGURES = Figures()


class Seen(NamedTuple):
    """A finding, and the host whose agent has it."""

    host: str
    finding: Finding

    @property
    def key(self) -> tuple[str, str, str]:
        return self.host, self.finding.cause, self.finding.subject


@dataclass(eq=False, slots=True)
class Place:
    """A port, or anything else in which a fault can lie."""

    kind: Kind
    host: str  # an agent's name, or else the peer's name or address
    subject: str
    port: int | None = None
    served: ServedPort | None = None
    in_container: bool = False
    is_behind_nat: bool = False  # some of its callers were joined to it by their figures alone
    callers: list["Dependency"] = field(default_factory=list)
    calls: list["Dependency"] = field(default_factory=list)

    @property
    def figures(self) -> Figures:
        return self.served or NO_FIGURES

    @property
    def name(self) -> str:
        if self.kind in ("link", "host") or not self.subject:
            return self.host
        if self.subject.startswith(":"):
            return self.host + self.subject
        return f"{self.subject} on {self.host}" if self.kind in _ON_A_HOST else self.subject


@dataclass(eq=False, slots=True)
class Dependency:
    """The calls of one host to one place."""

    host: str
    call: Call
    callee: Place
    callers: list[Place]
    waiters: list[Place]

    def move_to(self, callee: Place) -> None:
        self.callee.callers.remove(self)
        self.callee = callee
        callee.callers.append(self)

    @property
    def is_local(self) -> bool:
        return self.host == self.callee.host or self.callers[0].kind == "front"


def causes_of(findings: Iterable[Seen]) -> set[str]:
    return {it.finding.cause for it in findings}


def key_of(place: Place) -> PlaceKey:
    """The same in each graph."""
    return place.kind, place.host, place.subject


def rise(figures: Figures) -> float | None:
    """How much longer than usual an answer takes."""
    return None if figures.mean is None or figures.usual is None else figures.mean - figures.usual


class Graph:
    def __init__(self, reports: Iterable[Report]) -> None:
        self.reports = {it.host: it for it in reports}
        self.places: dict[tuple[Kind, str, str], Place] = {}
        self.dependencies: list[Dependency] = []
        self._by_subject: dict[tuple[str, str], list[Dependency]] = defaultdict(list)
        self._hosts: dict[str, list[str]] = defaultdict(list)  # by address
        self._guests: dict[tuple[str, int | None], list[Place]] = defaultdict(list)
        self._fronts: dict[tuple[str, int | None], list[Place]] = defaultdict(list)
        self._published: dict[tuple[str, int | None], list[Place]] = defaultdict(list)
        self._by_networks: dict[tuple[tuple[str, ...], int | None], list[Place]] = {}
        self._names: dict[str, str] = {}  # of addresses, from any host's `[peers]`
        records = {it.host: it.calls for it in self.reports.values() if it.calls}
        ports = {host: [self._add_port(host, it) for it in records[host].ports] for host in records}
        for host, record in records.items():
            for address in record.addresses:
                self._hosts[address].append(host)
            for call in record.calls:
                if call.address not in call.subject and not call.subject.startswith(":"):
                    self._names.setdefault(call.address, _without_port(call.subject, call.port))
        for host, record in records.items():
            own = dict(enumerate(ports[host]))
            for call in record.calls:
                callers = [own[it] for it in call.callers if it in own]
                self._add_call(host, call, callers, [own[it] for it in call.waiters if it in own])

    def place(self, kind: Kind, host: str, subject: str, port: int | None = None) -> Place:
        if (key := (kind, host, subject)) not in self.places:
            self.places[key] = Place(kind, host, subject, port)
        return self.places[key]

    def calls_to(self, host: str, subject: str) -> list[Dependency]:
        return self._by_subject.get((host, subject), [])

    def add_call(self, host: str, finding: Finding) -> Dependency:
        """For a peer that has never answered, so that only a finding tells of it."""
        call = Call(
            subject=finding.subject,
            address=finding.peer or "",
            port=finding.port,
            container=finding.container,
        )
        return self._add_call(host, call, [], [])

    def redirect(self, end: Place, servers: Sequence[Place]) -> None:
        """The calls that seemed to end at `end` go on to these. Call it before `pool`."""
        callee = servers[0] if len(servers) == 1 else self._front(end.callers[0].call, [*servers])
        if callee.kind == "front":
            callee.in_container = end.in_container
        for it in end.callers[:]:
            it.move_to(callee)
        for server in servers:
            server.is_behind_nat = True

    def is_silent(self, host: str) -> bool:
        return host in self.reports and self.reports[host].silent_since is not None

    def pool(self, place: Place) -> list[Place]:
        """The places, itself too, among which a caller splits like calls to one port."""
        return self._pools.get(place) or [place]

    def crossing(self, host: str) -> list[Dependency]:
        """The calls between this host and any other."""
        return self._crossing.get(host, [])

    @cached_property
    def _crossing(self) -> dict[str, list[Dependency]]:
        found = defaultdict(list)
        for it in self.dependencies:
            if not it.is_local:
                found[it.host].append(it)
                found[it.callee.host].append(it)
        return found

    @cached_property
    def _pools(self) -> dict[Place, list[Place]]:
        pools: dict[Place, list[Place]] = {}
        for first, other in self._siblings():
            one, two = pools.setdefault(first, [first]), pools.setdefault(other, [other])
            if one is not two:
                one, two = (one, two) if len(one) >= len(two) else (two, one)
                one += two
                pools |= dict.fromkeys(two, one)
        return pools

    def _siblings(self) -> Iterator[tuple[Place, Place]]:
        firsts: dict[object, Place] = {}
        kinds: dict[tuple[str, int], list[Dependency]] = defaultdict(list)  # the first of each
        # A member that has never worked has no usual calls, and joins any that has.
        for it in sorted(self.dependencies, key=lambda it: not it.call.usual_rate):
            if (callee := it.callee).port and callee.kind != "front" and not is_pod(callee):
                known = kinds[it.host, callee.port]
                if first := next((one for one in known if _are_alike(one, it)), None):
                    yield first.callee, callee
                elif len(known) < _MAX_KINDS:
                    known.append(it)
        # Behind a balancer with no agent, hosts are alike if they call the same things.
        for place in self.places.values():
            if is_pod(place):
                yield firsts.setdefault(place.subject, place), place
            elif place.kind == "port" and place.calls and not place.callers:
                callees = frozenset(it.callee for it in place.calls if it.call.usual_rate)
                like = firsts.setdefault((place.subject, callees), place) if callees else place
                if _is_within(like.figures.usual_rate, place.figures.usual_rate, _ALIKE_RATES):
                    yield like, place

    def _add_port(self, host: str, served: ServedPort) -> Place:
        place = self.place("port", host, served.subject, served.port)
        place.served, place.in_container = served, bool(served.container or served.workload)
        for address in served.addresses:
            self._guests[address, served.port].append(place)
        if place.in_container and not is_pod(place):  # as by `docker run -p 5432:5432`
            self._published[host, served.port].append(place)
        for front in served.fronts:
            self._fronts[front].append(place)
        return place

    def _add_call(
        self, host: str, call: Call, callers: list[Place], waiters: list[Place]
    ) -> Dependency:
        if not (callers := callers or waiters):
            callers = [self.place("client", host, call.workload or "")]
            callers[0].in_container |= bool(call.workload)
        made = self._join(host, call, self._callee(host, call), callers, waiters)
        self._by_subject[host, call.subject].append(made)
        return made

    def _join(
        self, host: str, call: Call, callee: Place, callers: list[Place], waiters: list[Place]
    ) -> Dependency:
        self.dependencies.append(made := Dependency(host, call, callee, callers, waiters))
        callee.callers.append(made)
        for caller in callers:
            caller.calls.append(made)
        return made

    def _callee(self, host: str, call: Call) -> Place:
        end = call.address, call.port
        if behind := self._fronts.get(end):
            return behind[0] if len(behind) == 1 else self._front(call, behind)
        # Every Docker host has the same few addresses, while a pod's is the cluster's.
        for guest in sorted(self._guests.get(end, ()), key=lambda it: it.host != host):
            if guest.host == host or is_pod(guest):
                return guest
        if call.networks and (behind := self._served_in(tuple(call.networks), call.port)):
            return behind[0] if len(behind) == 1 else self._front(call, behind)
        if call.container and _is_loopback(call.address):
            guest = self.place("port", host, call.subject, call.port)
            guest.in_container = True
            return guest
        name = _without_port(call.subject, call.port)
        if owner := self._owner(host, call, name):
            subject, guests = f":{call.port or ''}", self._published.get((owner, call.port), [])
            if len(guests) == 1 and ("port", owner, subject) not in self.places:
                return guests[0]
            return self.place("port", owner, subject, call.port)
        name = self._names.get(call.address, call.address) if name == call.address else name
        subject = f"[{name}]" if ":" in name and call.port else name
        leaf = self.place("leaf", name, subject + f":{call.port}" * bool(call.port), call.port)
        leaf.in_container = bool(call.container) and (leaf.in_container or not leaf.callers)
        return leaf

    def _served_in(self, networks: tuple[str, ...], port: int | None) -> list[Place]:
        if (key := (networks, port)) not in self._by_networks:
            inside = _addresses_in(networks, tuple(self._hosts))
            hosts = {host for it in inside for host in self._hosts[it]}
            ports = (self.places.get(("port", it, f":{port}")) for it in sorted(hosts))
            self._by_networks[key] = [it for it in ports if it and it.served]
        return self._by_networks[key]

    def _owner(self, host: str, call: Call, name: str) -> str | None:
        """The host that has the address. One that several have, as behind NAT, is nobody's."""
        owners = self._hosts.get(call.address, ())
        if host in owners or _is_loopback(call.address):
            return host
        if len(owners) > 1:  # as when a new host has taken over an old one's address
            owners = [it for it in owners if not self.is_silent(it)]
        if len(owners) > 1:
            owners = [it for it in owners if ("port", it, f":{call.port}") in self.places]
        if len(owners) == 1:
            return owners[0]
        return name if name in self.reports else None

    def _front(self, call: Call, behind: list[Place]) -> Place:
        front = self.place("front", _without_port(call.subject, call.port), call.subject, call.port)
        front.in_container = not call.networks
        for it in () if front.calls else behind:
            onward = Call(
                subject=it.subject, address=call.address, port=it.port, rate=it.figures.rate
            )
            self._join(front.host, onward, it, [front], [front])
        return front


def _are_alike(one: Dependency, other: Dependency) -> bool:
    """Many unrelated services share a port such as 8080."""
    times = (it.call.usual and max(it.call.usual, SHORTEST) for it in (one, other))
    if not _is_within(one.call.usual_rate, other.call.usual_rate, _ALIKE_RATES):
        return False
    if not _is_within(next(times), next(times), _ALIKE_TIMES):
        return False
    ours, theirs = ({each.callee for each in it.callee.calls} for it in (one, other))
    if other.callee in ours or one.callee in theirs:
        return False
    return not (ours and theirs and ours.isdisjoint(theirs))


def _is_within(one: float | None, other: float | None, factor: float) -> bool:
    return not (one and other) or max(one, other) <= factor * min(one, other)


def is_pod(place: Place) -> bool:
    workload = place.served.workload if place.served else None
    return bool(workload and not workload.startswith("container/"))


@lru_cache(maxsize=256)
def _addresses_in(networks: tuple[str, ...], addresses: tuple[str, ...]) -> list[str]:
    try:
        known = [ip_network(it, strict=False) for it in networks]
        return [it for it in addresses if any(ip_address(it) in each for each in known)]
    except ValueError:
        return []


def _without_port(subject: str, port: int | None) -> str:
    return subject.removesuffix(f":{port}").strip("[]")


@lru_cache(maxsize=16384)
def _is_loopback(address: str) -> bool:
    try:
        return ip_address(address).is_loopback
    except ValueError:
        return False
