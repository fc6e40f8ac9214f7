"""Which of a service's hosts are still there, though unread: by discovery, and by their callers."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from htl_agent.core.records import CallsRecord
from htl_agent.core.sharing import AgentStatus
from htl_agent.latency.settings import ServiceSettings, host_matcher

_FRESH_SECONDS = 30  # three of a host's records
_LOOK_SECONDS = 3
_CHECKS_SHARE = 0.15  # of another host's calls: so few are health checks
_SEEN_SHARE = 0.5  # of a service's requests, for its callers to count as known


class Listing(NamedTuple):
    """What a fleet's reader knows of the hosts."""

    agents: Sequence[AgentStatus] | None  # None through Kafka, which lists none
    is_complete: bool  # discovery works
    addresses: dict[str, list[str]]  # of every host that was ever heard, the latest last


class Unread(NamedTuple):
    called: Collection[str] = ()  # they take requests
    listed: Collection[str] = ()  # they may
    unknown: Collection[str] = ()  # agents that may or may not have hosts of the service
    misses_none: bool = True  # any other silent host is gone


class _Rates(NamedTuple):
    """Of one host, in answers a second."""

    time: float
    served: Counter[int]  # by port
    called: list[tuple[int, str, float]]  # with the port and the address


class _Picture:
    """Of the whole fleet, at one time."""

    def __init__(self, time: float, listing: Listing, rates: Mapping[str, _Rates]) -> None:
        self.time, self.listing, self.rates = time, listing, rates
        self.owners = {it: host for host, own in listing.addresses.copy().items() for it in own}
        self.calls: dict[int, dict[str, float]] = {}  # by port and address
        for caller in rates.values():
            for port, address, rate in caller.called:
                to_port = self.calls.setdefault(port, {})
                to_port[address] = to_port.get(address, 0) + rate
        self.unread: dict[str, str | None] = {}  # the agents' addresses, with their hosts' names
        read = {it.host for it in listing.agents or () if it.state == "up"}
        for agent in listing.agents or ():
            if agent.state not in ("up", "spare"):
                url, _, address = agent.url.partition(" at ")
                address = address or urlsplit(url).hostname or url
                if (host := agent.host or self.owners.get(address)) not in read:
                    self.unread[address] = host


class FleetView:
    """Shared by all services. Any thread may give it calls."""

    def __init__(self) -> None:
        self._listing: Listing | None = None
        self._rates: dict[str, _Rates] = {}
        self._picture: _Picture | None = None

    def take_listing(self, listing: Listing, now: float) -> None:
        self._listing = listing
        for host, it in self._rates.copy().items():
            if abs(now - it.time) > _FRESH_SECONDS:
                del self._rates[host]

    def take_calls(self, host: str, record: CallsRecord) -> None:
        served = Counter[int]()
        for port in record.ports:
            served[port.port] += round(port.rate or 0)
        called = [
            (it.port, it.address, it.rate)
            for it in record.calls
            if it.port and it.rate and not it.networks
        ]
        self._rates[host] = _Rates(record.time, served, called)

    def picture(self, now: float) -> _Picture | None:
        if self._listing and not (self._picture and abs(now - self._picture.time) < _LOOK_SECONDS):
            self._picture = _Picture(now, self._listing, self._rates.copy())
        return self._picture


class UnreadHosts:
    def __init__(self, service: ServiceSettings, fleet: FleetView) -> None:
        self._has = host_matcher(service.hosts)
        self._has_pods = bool(service.workload)
        self._fleet = fleet
        self._seen: _Picture | None = None
        self._found = Unread()

    def find(self, now: float, reporting: Collection[str], port: int | None) -> Unread:
        if (fleet := self._fleet.picture(now)) and fleet is not self._seen:
            self._seen, self._found = fleet, self._look(fleet, reporting, port)
        return self._found

    def _look(self, fleet: _Picture, reporting: Collection[str], port: int | None) -> Unread:
        if self._has_pods:  # any node may have one, and they are called by their Service's address
            called, knows_callers = set[str](), False
            unknown = [host or address for address, host in fleet.unread.items()]
        else:
            called, knows_callers = self._called(fleet, reporting, port or 0)
            unknown = [it for it, host in fleet.unread.items() if not (host or it in called)]
        listed = [host for host in fleet.unread.values() if host and self._has(host)]
        agents, is_complete, _ = fleet.listing
        lists_all = agents is not None and is_complete and not (self._has_pods and unknown)
        unknown += ["A part of the fleet"] * (not is_complete)
        return Unread(called, listed, unknown, misses_none=lists_all or knows_callers)

    def _called(
        self, fleet: _Picture, reporting: Collection[str], port: int
    ) -> tuple[set[str], bool]:
        """The unread hosts that take requests, and whether most of the callers have agents."""
        calls: dict[str, float] = {}
        for address, rate in fleet.calls.get(port, {}).items():
            host = fleet.owners.get(address)
            if self._has(host) if host else address in fleet.unread:
                calls[host or address] = calls.get(host or address, 0) + rate
        to_read = [calls.pop(host) for host in reporting if host in calls]
        least = _CHECKS_SHARE * max(to_read or calls.values(), default=0)
        served = sum(fleet.rates[host].served[port] for host in reporting if host in fleet.rates)
        knows_callers = sum(to_read) > _SEEN_SHARE * served > 0
        return {host for host, rate in calls.items() if rate >= least}, knows_callers
