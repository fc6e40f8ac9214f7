"""Validates other hosts' records, drops repeats, and shifts them to this agent's clock."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from math import ceil, inf
from typing import Any, Protocol

import msgspec
import numpy as np

from htl_agent.core.grid import FilledSlots, Grid
from htl_agent.core.records import (
    WIRE_VERSION,
    DamageRecord,
    FlowRecord,
    HostRecord,
    Record,
    any_record,
)
from htl_agent.core.rows import HostRow
from htl_agent.core.sharing import MAX_RECORD_BYTES
from htl_agent.sources.fleet.clock import MAX_AHEAD_SECONDS, HostClock
from htl_agent.sources.fleet.reception import Reception

MAX_HOSTS = 2000
MAX_FEATURES = 50_000  # of one host
MAX_ALL_FEATURES = 2_000_000
MAX_NAME_LENGTH = 253
MAX_LOSS_STEPS = 100  # of a flow's window
MAX_LATE_SECONDS = 3600  # behind the same host's newest row
FORGET_SECONDS = 600
SPARE_ROWS = 100  # a second, of all the hosts that belong to no service
_RECENT_RECORDS = 50_000  # among which a repeat is noticed, at least
OUTCOMES = (
    "accepted",
    "other_host",
    "other_kind",
    "repeated",
    "too_old",
    "ahead",
    "malformed",
    "newer_version",
    "too_large",
    "too_many_hosts",
    "passed_over",
)


class Subscriber(Protocol):
    """Called on the reader's thread, so it should only queue what it gets.

    With `[fleet]` it gets every host. Without, the services' hosts and any host's path faults.
    """

    def host_row(self, host: str, row: HostRow) -> None:
        """Once for each accepted row, with its time on this agent's clock."""

    def other_record(self, host: str, record: Record) -> None:
        """Every other kind, also once and on this agent's clock. Never of this agent's own host."""


class _Head(msgspec.Struct):
    version: int
    host: str = ""
    kind: str = ""
    time: Any = None


_UNREADABLE = msgspec.DecodeError, UnicodeError, RecursionError
_head = msgspec.json.Decoder(_Head)
_record = msgspec.json.Decoder(any_record())
_PATH_KINDS = ("flow", "damage")  # taken from any host, since either end may be of no service
_KINDS = {it.__struct_config__.tag for it in Record.__subclasses__()}


@dataclass(slots=True)
class _Host:
    filled: FilledSlots
    last_seen: float
    clock: HostClock = field(default_factory=HostClock)
    names: tuple[str, ...] = ()
    lag: float | None = None
    row_time: float = -inf  # of the last one that was decoded, by the host's clock


class Intake:
    """Not thread-safe."""

    def __init__(
        self,
        grid: Grid,
        wanted: Callable[[str], object],
        subscriber: Subscriber,
        reception: Reception | None = None,
    ) -> None:
        self.reception = reception or Reception()
        self.in_service: Callable[[str], object] = wanted  # hosts whose every row is needed
        self.outcomes = dict.fromkeys(OUTCOMES, 0)
        self._grid = grid
        self._wanted = wanted
        self._subscriber = subscriber
        self._hosts: dict[str, _Host] = {}
        self._features = 0
        self._spare_seconds = 0.0  # from one row to the next, of a host in no service
        self._recent: tuple[set[int], set[int]] = set(), set()

    def remember(self, name: str, time: float, now: float) -> None:
        """A row that was accepted before this agent's restart."""
        self._host(name, now).filled.add(self._grid.slot(time))

    def is_repeat(self, name: str, record: Record) -> bool:
        """Notes the record, which is on this agent's clock."""
        digest, (older, newer) = hash((name, msgspec.json.encode(record))), self._recent
        if digest in newer or digest in older:
            return True
        newer.add(digest)
        if len(newer) >= _RECENT_RECORDS:
            self._recent = newer, set()
        return False

    def measure_clock(self, name: str, least: float, most: float, now: float) -> None:
        if name in self._hosts or len(self._hosts) < MAX_HOSTS:
            self._host(name, now).clock.measure(least, most, now)

    def set_clock(self, name: str, offset: float, now: float) -> None:
        self._host(name, now).clock.offset = offset

    def clocks(self) -> dict[str, float]:
        """The clock offset of each host that needs one."""
        return {name: it.clock.offset for name, it in self._hosts.items() if it.clock.offset}

    def lag(self) -> float | None:
        lags = [host.lag for host in self._hosts.values() if host.lag is not None]
        return max(0.0, statistics.median(lags)) if lags else None

    def take(self, key: bytes | None, value: bytes | None, now: float, *, caught_up: bool) -> None:
        self.reception.contact(now)
        if outcome := self._take(key, value or b"", now, caught_up):
            self.outcomes[outcome] += 1

    def tidy(self, now: float) -> None:
        self.reception.tidy(now)
        for name, host in list(self._hosts.items()):
            offset = host.clock.offset
            self._accept(name, host, host.clock.overdue(now), offset, now)
            if now - host.last_seen > FORGET_SECONDS and self._may_forget(name, now):
                self._features -= len(self._hosts.pop(name).names)
        spare = sum(not self.in_service(name) for name in self._hosts)
        self._spare_seconds = ceil(spare / SPARE_ROWS) - 0.5 if spare > SPARE_ROWS else 0.0

    def _may_forget(self, name: str, now: float) -> bool:
        """Not for the reader's own outage: the backlog needs each host's clock and last rows."""
        heard = self.reception.host(name, now)
        return not heard or heard.is_caught_up or len(self._hosts) >= MAX_HOSTS

    def _take(self, key: bytes | None, value: bytes, now: float, caught_up: bool) -> str | None:
        if key and not self._wanted(key.decode(errors="replace")) and not _is_of_a_path(value):
            return "other_host"
        if len(value) > MAX_RECORD_BYTES:
            return "too_large"
        try:
            head = _head.decode(value)
            if head.version > WIRE_VERSION:
                return "newer_version"
            name = head.host
            if not is_host_name(name) or not head.kind or (key and key != name.encode()):
                return "malformed"
            if not self._wanted(name) and head.kind not in _PATH_KINDS:
                return "other_host"
            if head.kind not in _KINDS:
                return "other_kind"
            if head.kind == "host" and self._is_spared(name, head.time, now):
                return "other_host"
            record = _record.decode(value)
        except _UNREADABLE:
            return "malformed"
        if not (0 < record.time < 1e11 and _has_usable_counts(record)):
            return "malformed"
        if isinstance(record, HostRecord):
            return self._take_row(name, record, now, caught_up)
        if self._wanted(name):
            if name not in self._hosts and len(self._hosts) >= MAX_HOSTS:
                return "too_many_hosts"
            clock = self._host(name, now).clock
            record.time += clock.offset
            if hasattr(record, "start"):
                record.start = clock.start(record.start, record.time)
            self.reception.record(name, head.kind, record.time, now)
        if self.is_repeat(name, record):
            return "repeated"
        self._subscriber.other_record(name, record)
        return "other_kind"

    def _is_spared(self, name: str, time: object, now: float) -> bool:
        """In a large fleet, most rows of a host in no service only show that it is alive."""
        host = self._hosts.get(name)
        if not (
            host and isinstance(time, float) and abs(time - host.row_time) < self._spare_seconds
        ):
            return False
        if self.in_service(name):
            return False
        self.reception.record(name, "host", time + host.clock.offset, now, host.clock.delay)
        return True

    def _take_row(self, name: str, record: HostRecord, now: float, caught_up: bool) -> str | None:
        if name not in self._hosts and len(self._hosts) >= MAX_HOSTS:
            return "too_many_hosts"
        host = self._host(name, now)
        names = tuple(record.features)
        if not names:
            return "malformed"
        if names != host.names:  # otherwise the old tuple stays, since consumers cache on it
            features = self._features + len(names) - len(host.names)
            if len(names) > MAX_FEATURES or max(map(len, names)) > MAX_NAME_LENGTH:
                return "too_large"
            if features > MAX_ALL_FEATURES:
                return "too_many_hosts"
            host.names, self._features = names, features
        values = np.fromiter(record.features.values(), float, len(names))
        row = HostRow(record.time, host.names, values)
        host.last_seen, host.row_time, offset = now, row.time, host.clock.offset
        self._accept(name, host, host.clock.place(row, now, caught_up=caught_up), offset, now)
        host.lag = now - row.time - host.clock.offset
        self.reception.record(name, "host", now - host.lag, now, host.clock.delay)
        return None

    def _accept(
        self, name: str, host: _Host, rows: list[HostRow], old_offset: float, now: float
    ) -> None:
        if rows and host.clock.offset < old_offset:  # slots that late rows took will come again
            host.filled.forget_after(self._grid.slot(min(it.time for it in rows)) - 1)
        for row in rows:
            slot = self._grid.slot(row.time)
            host.filled.forget_after(self._grid.slot(now + 2 * MAX_AHEAD_SECONDS))
            if row.time > now + MAX_AHEAD_SECONDS:
                self.outcomes["ahead"] += 1
            elif host.filled.is_too_old(slot):
                self.outcomes["too_old"] += 1
            elif slot in host.filled:
                self.outcomes["repeated"] += 1
            else:
                host.filled.add(slot)
                self.outcomes["accepted"] += 1
                self._subscriber.host_row(name, row)

    def _host(self, name: str, now: float) -> _Host:
        if name not in self._hosts:
            self._hosts[name] = _Host(FilledSlots(self._grid.slots_in(MAX_LATE_SECONDS)), now)
        return self._hosts[name]


def _is_of_a_path(value: bytes) -> bool:
    try:
        return len(value) <= MAX_RECORD_BYTES and _head.decode(value).kind in _PATH_KINDS
    except _UNREADABLE:
        return False


def _has_usable_counts(record: Record) -> bool:
    """The poll's thread adds and divides these to join a flow's two ends: none may overflow."""
    if isinstance(record, DamageRecord):
        counts = [record.seconds, record.errors, record.segments]
    elif isinstance(record, FlowRecord):
        if len(record.losses) > MAX_LOSS_STEPS:
            return False
        counts = [*record.losses, *(record.measures.get(it, 0) for it in ("seconds", "segments"))]
    else:
        return True
    return all(1e-9 <= abs(count) <= 1e15 for count in counts if count)


def is_host_name(name: str) -> bool:
    return 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable() and ":" not in name
