"""One sample of the sockets for each poll. What seldom tells anything is read only when it may."""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import Stat
from htl_agent.sources.namespaces.names import Names
from htl_agent.sources.tcp.counters import OWN_RESETS, Failures, PortRange
from htl_agent.sources.tcp.filter import SocketFilter
from htl_agent.sources.tcp.kernel import Changes, Kernel
from htl_agent.sources.tcp.reader import Snapshot
from htl_agent.sources.tcp.sockets import NO_SOCKETS, Ends, Sockets, chosen
from htl_agent.sources.tcp.steps import Steps
from htl_agent.sources.tcp.tracker import Flows

DNS_PORT = 53
_CHECK_SECONDS = 2.9
_FOLLOW_SECONDS = 30  # for which UDP is read in every poll, after a look-up was seen to wait
_FAILURES = ("TcpAttemptFails", "TcpEstabResets", "TcpExtListenOverflows", *OWN_RESETS)
_UDP = ("OutDatagrams", "RcvbufErrors", "InDatagrams")
_DATAGRAMS = (
    *(f"Udp{family}{name}" for name in _UDP for family in ("", "6")),
    *("IcmpInDestUnreachs", "Icmp6InDestUnreachs"),
)


class Datagrams(NamedTuple):
    """UDP since it was last read."""

    seconds: float
    sockets: Sockets
    closed: Ends
    received: float
    overflows: float  # of receive buffers
    unreachable: float  # ICMP errors that came back


@dataclass(slots=True)
class Sample:
    """Saved text has no ports, failures or datagrams."""

    flows: Flows
    time_wait: Ends = field(default_factory=lambda: NO_SOCKETS.ends)
    half_open: Sockets = NO_SOCKETS
    ports: PortRange | None = None
    failures: Mapping[int, Failures] = field(default_factory=dict)  # by namespace, if it has news
    datagrams: Datagrams | None = None
    closed_weights: Mapping[int, float] = field(default_factory=dict)  # where closes were missed
    own_inodes: frozenset[int] = frozenset()  # of the agent's connections
    names: Names = field(default_factory=Names)
    spellings: Mapping[bytes, str] = field(default_factory=dict)  # of addresses, in saved text

    def weights(self, steps: Steps) -> Floats | float:
        """How many each stands for. A close that was reported stands for those that were not."""
        if not self.closed_weights:
            return 1
        weights, is_sampled = np.ones(len(steps)), steps.is_closed & steps.is_new
        for namespace, weight in self.closed_weights.items():
            weights[is_sampled & (steps.ends["namespace"] == namespace)] = weight
        return weights


class SocketCollector:
    def __init__(self, sockets: SocketFilter, kernel: Kernel | None = None) -> None:
        self.filter, self.kernel = sockets, kernel or Kernel()
        self.names = Names()
        self.missed_closes = 0  # since the start
        self._last: dict[tuple[str, ...], list[float]] = {}
        self._ports: PortRange | None = None
        self._time_wait = NO_SOCKETS.ends
        self._half_open = NO_SOCKETS
        self._own: frozenset[int] = frozenset()
        self._put_off: list[Snapshot] = []
        self._checked_at = self._udp_at = self._udp_followed_until = -math.inf

    def put_off(self, time: float, most_segments: float) -> bool:
        """Keep the sockets' statistics undecoded, if no more segments have moved since the last
        sample and nothing else has happened. Decoding several polls at once costs far less."""
        if self._half_open or time < self._udp_followed_until:
            return False
        snapshot = self.kernel.snapshot(time)
        if not (snapshot and snapshot.segments <= most_segments):
            return False
        self._put_off.append(snapshot)
        return True

    def samples(self, time: float) -> Iterator[Sample]:
        """Those that were put off, and then this poll's."""
        while self._put_off:
            snapshot = self._put_off.pop(0)
            yield self._sample(snapshot.time, self.kernel.changes_in(snapshot), is_due=False)
        changes = self.kernel.changes(time, self.filter.settings.namespaces_socket)
        yield self._sample(time, changes, is_due=time - self._checked_at >= _CHECK_SECONDS)

    def _sample(self, time: float, changes: Changes, *, is_due: bool) -> Sample:
        kernel, keep = self.kernel, self.filter.apply
        found, gone, closed, missed = changes
        flows = kernel.tracker.update(keep(found), time, keep(closed) if closed else None, gone)
        self.missed_closes += sum(missed.values())
        self.names.update(kernel.namespaces, time)
        if is_due:
            self._checked_at = time
            self._check_ports_and_handshakes()
        if has_news := bool(flows.steps or not flows.seconds):
            self._note_own(flows, found if not flows.seconds else None)
        return Sample(
            flows,
            self._time_wait,
            self._half_open,
            self._ports,
            self._failures(flows) if has_news else {},
            self._datagrams(time) if is_due or time < self._udp_followed_until else None,
            _weights(closed, missed) if closed else {},
            self._own,
            self.names,
        )

    def refilter(self, sockets: SocketFilter) -> None:
        table = self.kernel.tracker.table
        table.close(np.flatnonzero(~sockets.keeps(table.ends)), -np.inf)
        self.filter = sockets
        self.kernel.restart()

    def _growth(self, *names: str) -> list[float]:
        """Since the last call with these names. Zero where that is not known."""
        now = self.kernel.counters(*names)
        before, self._last[names] = self._last.get(names, now), now
        return [max(0, it - old) if it == it else 0 for old, it in zip(before, now, strict=True)]

    def _check_ports_and_handshakes(self) -> None:
        self._ports, waiting = self.kernel.ports()
        self._time_wait = chosen(waiting, self.filter.keeps(waiting)) if len(waiting) else waiting
        may_pile_up = self._growth("TcpRetransSegs")[0] and self._growth("TcpExtTCPSynRetrans")[0]
        if may_pile_up or self._half_open:
            self._half_open = self.filter.apply(self.kernel.half_open())

    def _failures(self, flows: Flows) -> dict[int, Failures]:
        steps, channels = flows.steps, self.kernel.namespaces.channels
        before, now = steps.before.T, steps.now.T
        # A FIN counts as a byte, and so does a client's SYN.
        unfinished = ~(now[Stat.bytes_acked] > now[Stat.bytes_sent] - now[Stat.bytes_retrans] + 1)
        has_news = np.where(steps.is_closed, unfinished, now[Stat.drops] > before[Stat.drops])
        namespaces = set(steps.ends["namespace"][has_news].tolist())
        failures = {it: channels[it].counters.failures() for it in namespaces & channels.keys()}
        if 0 in namespaces or not flows.seconds:
            connects, resets, overflows, *own = self._growth(*_FAILURES)
            failures[0] = Failures(connects, max(resets - sum(own), 0), overflows)
        return failures

    def _datagrams(self, time: float) -> Datagrams | None:
        seconds, self._udp_at = time - self._udp_at, time
        closed = self.filter.apply(self.kernel.closed_udp())
        sent, dropped, received, unreachable = np.reshape(self._growth(*_DATAGRAMS), (4, 2)).sum(1)
        is_followed = time < self._udp_followed_until
        if not (sent or dropped or is_followed or math.isinf(seconds)):
            return None
        sockets = self.filter.apply(self.kernel.udp())
        if dropped or (closed and (sockets.ends["peer_port"] == DNS_PORT).any()):
            self._udp_followed_until = time + _FOLLOW_SECONDS
        seconds = 0 if math.isinf(seconds) else seconds
        return Datagrams(seconds, sockets, closed.ends, received, dropped, unreachable)

    def _note_own(self, flows: Flows, first: Sockets | None) -> None:
        ends = first.ends if first else flows.steps.ends
        is_new = (ends["uid"] == os.getuid()) & (ends["inode"] > 0) & (ends["namespace"] == 0)
        if (is_new if first else is_new & flows.steps.is_new).any():
            self._own = frozenset(self.kernel.own_inodes())


def _weights(closed: Sockets, missed: Mapping[int, int]) -> dict[int, float]:
    return {
        namespace: 1 + count / max(int((closed.ends["namespace"] == namespace).sum()), 1)
        for namespace, count in missed.items()
    }
