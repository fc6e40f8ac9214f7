"""The requests that each of a service's hosts takes: a counter in its row, and pooled labels."""

import math
import threading
from collections import Counter, deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from htl_agent.core.records import (
    REMINDER_SECONDS,
    CollectorsRecord,
    PortRequests,
    Record,
    RequestsRecord,
    ResponsesRecord,
)
from htl_agent.core.resources import requests_counter
from htl_agent.core.rows import HostRow
from htl_agent.latency.settings import ServiceSettings
from htl_agent.sources.labels.source import Measured

_KEPT_POLLS = 8  # a row may be held for some while its host's clock is judged
_SUMMARY_SECONDS = 15  # for which a `responses` record stands in
_FORGET_SECONDS = 600
_MIN_RATE = 1.0  # of a port that the config does not name
_CHOICE_POLLS = 5


class _Poll(NamedTuple):
    time: float
    ports: Mapping[int, PortRequests]


class _Host:
    def __init__(self) -> None:
        self.polls: deque[_Poll] = deque(maxlen=_KEPT_POLLS)
        self.summary = _Poll(-math.inf, {})
        self.labelled = -math.inf  # the time of the last poll or summary that went into a label
        self.blind_until = -math.inf
        self.heard = -math.inf
        self.names: tuple[tuple[str, ...], tuple[str, ...]] = (
            (),
            (),
        )  # as given, and extended


class HostRequests:
    """May be called from any thread.

    A host with busy ports sends each poll's figures before that poll's row. For a quieter one, the
    30 s means of its `responses` records stand in.
    """

    def __init__(self, service: ServiceSettings) -> None:
        self.counter = requests_counter(service.name)
        self._named = service.own_port
        self._likely = service.own_port or (service.labels.address[1] if service.labels else None)
        self._may_be_balancers = bool(service.hosts)
        self._port: int | None = None
        self._is_counted = False
        self._busiest: Counter[int] = Counter()
        self._hosts: dict[str, _Host] = {}
        self._lock = threading.Lock()

    @property
    def port(self) -> int | None:
        """The service's port on its hosts. Unless the config names it, that is their busiest."""
        return self._port or self._likely

    def take(self, name: str, record: Record) -> None:
        with self._lock:
            if isinstance(record, RequestsRecord):
                self._host(name, record.time).polls.append(self._poll(record.time, record.ports))
            elif isinstance(record, ResponsesRecord):
                ports = [
                    PortRequests(
                        it.port, it.rate or 0.0, it.rate is not None, it.mean, it.unanswered
                    )
                    for it in record.endpoints
                    if it.side == "server"
                ]
                self._host(name, record.time).summary = self._poll(record.time, ports)
            elif isinstance(record, CollectorsRecord):
                is_blind = "tcp" in record.down or "tcp" in record.off
                until = record.time + 2 * REMINDER_SECONDS if is_blind else -math.inf
                self._host(name, record.time).blind_until = until

    def added_to(self, name: str, row: HostRow) -> HostRow:
        """The counter is always there, so that a port's silence changes no layout."""
        with self._lock:
            host = self._host(name, row.time)
            if host.names[0] is not row.names:
                has_it = self.counter in row.names  # from the same service on that host's agent
                host.names = row.names, row.names if has_it else (*row.names, self.counter)
            if host.names[1] is row.names:
                return row
            rate = math.nan
            if self._is_counted and row.time > host.blind_until:
                found = _standing(host, row.time).ports.get(self._port or 0)
                rate = found.rate if found else 0.0
            return HostRow(row.time, host.names[1], np.append(row.values, rate))

    def response_times(self, rows: Mapping[str, HostRow]) -> dict[str, float]:
        """Of the hosts that answered requests at the time of their rows."""
        with self._lock:
            found = {name: self._at(name, row, self._port) for name, row in rows.items()}
        return {name: it.mean for name, it in found.items() if it and it.mean}

    def label(self, time: float, rows: Mapping[str, HostRow], port: int) -> Measured | None:
        """The mean over all hosts' requests. Those that wait count, or a hang would not."""
        with self._lock:
            is_new, ports = False, []
            for name, row in rows.items():
                if (it := self._at(name, row, port)) and it.mean is not None:
                    host = self._hosts[name]
                    polled = _standing(host, row.time).time
                    is_new, host.labelled = is_new or polled != host.labelled, polled
                    ports.append(it)
        if not is_new:
            return None
        weights = [max(it.rate + it.unanswered, 0.01) for it in ports]
        mean = float(np.average([it.mean or 0.0 for it in ports], weights=weights))
        return Measured(time, mean, any(it.unanswered for it in ports))

    def _at(self, name: str, row: HostRow, port: int | None) -> PortRequests | None:
        host = self._hosts.get(name)
        return _standing(host, row.time).ports.get(port or 0) if host else None

    def _host(self, name: str, time: float) -> _Host:
        if name not in self._hosts:
            known = self._hosts.items()
            self._hosts = {key: it for key, it in known if time - it.heard < _FORGET_SECONDS}
            self._hosts[name] = _Host()
        self._hosts[name].heard = time
        return self._hosts[name]

    def _poll(self, time: float, reported: list[PortRequests]) -> _Poll:
        ports = {it.port: it for it in reported if _is_usable(it)}
        if self._likely in ports:
            self._choose(self._likely)
        elif self._port is None and (self._named is None or self._may_be_balancers):
            busiest = max(ports.values(), key=lambda it: it.rate, default=None)
            if busiest and busiest.rate >= _MIN_RATE:
                self._busiest[busiest.port] += 1
                if self._busiest[busiest.port] >= _CHOICE_POLLS:
                    self._choose(busiest.port)
        # Whether requests can be counted depends on the protocol, which all hosts share.
        if chosen := ports.get(self._port or 0):
            self._is_counted |= chosen.is_counted
        return _Poll(time, ports)

    def _choose(self, port: int | None) -> None:
        if port != self._port:
            self._port, self._is_counted = port, False


def _standing(host: _Host, time: float) -> _Poll:
    nearest = min(host.polls, key=lambda it: abs(it.time - time), default=None)
    if nearest and abs(nearest.time - time) <= 1.5:
        return nearest
    return host.summary if abs(time - host.summary.time) < _SUMMARY_SECONDS else _Poll(time, {})


def _is_usable(it: PortRequests) -> bool:
    return all(0 <= number < 1e12 for number in (it.rate, it.mean or 0, it.unanswered))
