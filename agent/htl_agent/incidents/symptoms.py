"""Putting each finding where it shows: on a port, on a host's calls to a peer, or on a host."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from htl_agent.incidents.graph import Dependency, Graph, Place, Seen

SERVICE_CAUSES = ("service_down", "over_objective")
# These tell of the program that holds the socket, whichever end that is.
_OF_THE_CALLER = {"ports_exhausted", "nagle_delay", "send_buffer_small"}
_OF_THE_CALLER |= {"not_reading", "close_wait_leak"}


class Service(NamedTuple):
    has: Callable[[str], object]  # whether a host is one of its own
    port: int | None


Services = Mapping[tuple[str, str], Service]  # by the agent that judges it, and its name


class PoolState(NamedTuple):
    size: int
    harmed: int
    median_mean: float | None
    last_changed: list[str]  # the hosts that joined or left last


class Symptoms:
    def __init__(self, graph: Graph, services: Services) -> None:
        self.graph = graph
        self.of_places: dict[Place, list[Seen]] = defaultdict(list)
        self.of_calls: dict[Dependency, list[Seen]] = defaultdict(list)
        self.of_hosts: dict[str, list[Seen]] = defaultdict(list)
        self.of_callers: dict[Place, Dependency] = {}  # the calls that a caller's own fault harms
        self.between: list[tuple[str, str, Seen]] = []  # a sender and a receiver
        self.services: dict[Place, list[Place]] = {}  # with the ports that serve each
        self._services = services
        self._pools: dict[Place, PoolState] = {}
        portless = []
        for report in graph.reports.values():
            for finding in report.findings:
                seen = Seen(report.host, finding)
                if finding.peer and not finding.port:
                    portless.append(seen)
                else:
                    self._add(seen)
        if portless:
            self._add_portless(portless)

    def at(self, place: Place) -> list[Seen]:
        """As its own agent and its callers see it."""
        own = self.of_places.get(place, [])
        return own + [it for calls in place.callers for it in self.of_calls.get(calls, ())]

    def is_harmed(self, place: Place) -> bool:
        return place in self._harmed

    def pool(self, place: Place) -> PoolState:
        members, reports = self.graph.pool(place), self.graph.reports
        if members[0] not in self._pools:
            means = [it.figures.mean for it in members if it.figures.mean]
            hosts = [reports[it.host] for it in members if it.host in reports]
            times = {it.host: at for it in hosts if (at := it.left_at or it.joined_at)}
            self._pools[members[0]] = PoolState(
                sum(bool(it.callers or it.calls) for it in members),
                sum(map(self.is_harmed, members)),
                sorted(means)[(len(means) - 1) // 2] if means else None,
                sorted(times, key=lambda it: -times[it])[:3],
            )
        return self._pools[members[0]]

    @cached_property
    def _harmed(self) -> set[Place]:
        """Ask only once the paths have taken their findings."""
        return {*self.of_places, *(it.callee for it in self.of_calls)}

    def _add(self, seen: Seen) -> None:
        graph, (host, finding) = self.graph, seen
        subject = finding.subject.partition(" from ")[0]
        if finding.cause.startswith("host_"):
            self.of_hosts[host].append(seen)
        elif finding.cause in SERVICE_CAUSES:
            self._add_service(seen)
        elif finding.cause == "near_capacity":  # nobody is harmed yet
            pass
        elif finding.cause == "corrupt" and " to " in subject:
            sender, _, receiver = subject.partition(" to ")
            self.between.append((sender, receiver, seen))
        elif not finding.peer or subject[:1] == ":" or ("port", host, subject) in graph.places:
            place = graph.place("port", host, subject, finding.port)
            place.in_container |= bool(finding.container)
            self.of_places[place].append(seen)
        else:
            self._add_to_calls(seen, graph.calls_to(host, subject) or [graph.add_call(*seen)])

    def _add_to_calls(self, seen: Seen, calls: Iterable[Dependency]) -> None:
        graph, finding = self.graph, seen.finding
        for it in calls:
            if finding.cause in _OF_THE_CALLER:
                place = graph.place("caller", seen.host, finding.subject, finding.port)
                place.in_container |= bool(finding.container)
                self.of_callers[place] = it
                self.of_places[place].append(seen)
                return
            # What a silent host last saw of a peer is outdated by what that peer's agent says now.
            is_known = it.callee.kind == "port" and not graph.is_silent(it.callee.host)
            if not (graph.is_silent(seen.host) and is_known):
                self.of_calls[it].append(seen)

    def _add_portless(self, findings: list[Seen]) -> None:
        """The kernel forgets the port of a connection that fails at once."""
        graph, places = self.graph, self.graph.places.values()
        closed = {it.host: it for it in places if it.served and it.served.closed_at}
        alike = {
            (it.callee.host, seen.finding.cause): it.callee
            for it, own in self.of_calls.items()
            for seen in own
            if it.callee.port
        }
        for seen in findings:
            calls = graph.calls_to(seen.host, seen.finding.subject) or [graph.add_call(*seen)]
            host = calls[0].callee.host
            if likely := alike.get((host, seen.finding.cause)) or closed.get(host):
                for it in calls:
                    it.move_to(likely)
            self._add_to_calls(seen, calls)

    def _add_service(self, seen: Seen) -> None:
        graph, (host, finding) = self.graph, seen
        has, port = self._services.get((host, finding.subject), Service(host.__eq__, finding.port))
        place = graph.place("service", host, finding.subject, port)
        self.of_places[place].append(seen)
        self.services[place] = [
            it
            for it in graph.places.values()
            if it.kind in ("port", "client")
            and has(f"{it.served.workload}/" if it.served and it.served.workload else it.host)
            and port in (None, it.port)
        ]
