"""Which of a service's hosts are still there, though unread: by discovery, and by their callers."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from math import inf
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
    time: float
    served: Counter[int]
    called: dict[int, list[tuple[str, float]]]  # by port: the address and its answers a second


class FleetView:
    """Shared by all services. Any thread may write to it."""

    def __init__(self) -> None:
        self.listing: Listing | None = None
        self._rates: dict[str, _Rates] = {}

    def take_calls(self, host: str, record: CallsRecord) -> None:
        rates = _Rates(record.time, Counter(), {})
        for port in record.ports:
            rates.served[port.port] += round(port.rate or 0)
        for it in record.calls:
            if it.port and it.rate and not it.networks:
                rates.called.setdefault(it.port, []).append((it.address, it.rate))
        self._rates[host] = rates

    def rates(self, now: float) -> dict[str, _Rates]:
        for host, it in self._rates.copy().items():
            if abs(now - it.time) > _FRESH_SECONDS:
                self._rates.pop(host, None)
        return self._rates.copy()


class UnreadHosts:
    def __init__(self, service: ServiceSettings, fleet: FleetView) -> None:
        self._has = host_matcher(service.hosts)
        self._has_pods = bool(service.workload)
        self._fleet = fleet
        self._found, self._found_at = Unread(), -inf

    def find(self, now: float, reporting: Collection[str], port: int | None) -> Unread:
        if (listing := self._fleet.listing) and abs(now - self._found_at) >= _LOOK_SECONDS:
            self._found, self._found_at = self._look(now, listing, reporting, port), now
        return self._found

    def _look(
        self, now: float, listing: Listing, reporting: Collection[str], port: int | None
    ) -> Unread:
        owners = {it: host for host, own in listing.addresses.copy().items() for it in own}
        listed, unknown = set(), {}
        read = {it.host for it in listing.agents or () if it.state == "up"}
        for agent in listing.agents or ():
            url, _, address = agent.url.partition(" at ")
            name = urlsplit(url).hostname or url
            host = agent.host or owners.get(address or name)
            if agent.state in ("up", "spare") or host in read:
                continue
            if host is None or self._has_pods:  # any node may have a pod
                unknown[address or name] = host or (f"{name} at {address}" if address else name)
            elif self._has(host):
                listed.add(host)
        names = {it: host for it, host in owners.items() if self._has(host)} | unknown
        called, knows_callers = self._called(now, names, reporting, port)
        strangers = sorted(unknown.values()) + ["A part of the fleet"] * (not listing.is_complete)
        lists_all = listing.agents is not None and listing.is_complete
        misses_none = (lists_all and not (self._has_pods and unknown)) or knows_callers
        return Unread(called, listed, [it for it in strangers if it not in called], misses_none)

    def _called(
        self, now: float, names: Mapping[str, str], reporting: Collection[str], port: int | None
    ) -> tuple[set[str], bool]:
        """The unread hosts that take requests, and whether most of the callers have agents."""
        rates = self._fleet.rates(now)
        if port is None or self._has_pods:  # pods are called by their Service's address
            return set(), False
        calls: dict[str, float] = {}
        for caller in rates.values():
            for address, rate in caller.called.get(port, ()):
                if host := names.get(address):
                    calls[host] = calls.get(host, 0) + rate
        to_read = [calls.pop(host) for host in reporting if host in calls]
        least = _CHECKS_SHARE * max(to_read or calls.values(), default=0)
        served = sum(rates[host].served[port] for host in reporting if host in rates)
        knows_callers = sum(to_read) > _SEEN_SHARE * served > 0
        return {host for host, rate in calls.items() if rate >= least}, knows_callers
