"""All that the collector of sockets asks of the kernel. A recording can stand in for it."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from htl_agent.core.tcp_stats import State
from htl_agent.sources.namespaces.client import OtherNamespaces
from htl_agent.sources.tcp.closed import TCP_GROUPS, UDP_GROUPS, ClosedSockets, drain_all
from htl_agent.sources.tcp.counters import USUAL_PORTS, PortRange, StackCounters, port_range
from htl_agent.sources.tcp.netlink import SocketDumper, UdpDumper
from htl_agent.sources.tcp.owners import Owners, own_inodes
from htl_agent.sources.tcp.reader import Snapshot, SocketReader
from htl_agent.sources.tcp.routes import route_to
from htl_agent.sources.tcp.sockets import NO_SOCKETS, Address, Ends, Sockets
from htl_agent.sources.tcp.table import Rows
from htl_agent.sources.tcp.tracker import FlowTracker

_CROWDED, _NEGLIGIBLE = 0.8, 0.005  # of the range of local ports


class Changes(NamedTuple):
    sockets: Sockets  # those that are new, have changed or are being followed closely
    gone: Rows | None  # of the tracker's table; None if `sockets` are all that there are
    closed: Sockets | None
    missed_closes: Mapping[int, int]  # by namespace, where there were any


class Kernel:
    def __init__(self) -> None:
        self.tracker = FlowTracker()
        self.namespaces = OtherNamespaces()
        self.owners = Owners()
        self._counters = StackCounters()
        self._reader = SocketReader(self.tracker, self._counters)
        self._udp = UdpDumper()
        self.search: threading.Thread | None = None
        self._closed: dict[int, ClosedSockets] = {}

    def changes(self, time: float, helper: Path) -> Changes:
        self.namespaces.refresh(helper, time)
        channels = self.namespaces.channels.values()
        queues = {0: self._subscribed(TCP_GROUPS), **{it.number: it.closed for it in channels}}
        closed = drain_all(queues.values())
        missed = {number: it.missed for number, it in queues.items() if it.missed}
        found, gone = self._reader.read(time, self.namespaces.channels, closed, missed)
        return Changes(found, gone, closed, missed)

    def snapshot(self, time: float) -> Snapshot | None:
        """In place of `changes`, where that can wait."""
        return None if self.namespaces.channels else self._reader.snapshot(time)

    def changes_in(self, snapshot: Snapshot) -> Changes:
        return Changes(*self._reader.decode(snapshot), None, {})

    def counters(self, *names: str) -> list[float]:
        return self._counters.read(*names)

    def ports(self) -> tuple[PortRange, Ends]:
        """With the sockets in TIME-WAIT, if there are enough to use up the range."""
        ports = port_range() or USUAL_PORTS
        waiting, others = self._counters.sockets()
        if waiting + others < _CROWDED * ports.size or waiting < _NEGLIGIBLE * ports.size:
            return ports, NO_SOCKETS.ends
        return ports, SocketDumper([State.time_wait], from_port=ports.first).dump().ends

    def half_open(self) -> Sockets:
        return SocketDumper([State.syn_recv]).dump()

    def udp(self) -> Sockets:
        with suppress(FileNotFoundError):  # udp_diag is a module of its own
            return self._udp.dump()
        return NO_SOCKETS

    def closed_udp(self) -> Sockets:
        return self._subscribed(UDP_GROUPS).drain() or NO_SOCKETS

    def own_inodes(self) -> set[int]:
        return own_inodes()

    def route(self, peer: Address, local: Address, uid: int) -> str:
        return route_to(peer, local, uid)

    def in_background(self, search: Callable[[], None]) -> None:
        """For owners and routes, which are slow to find. It is dropped while another one runs."""
        if not (self.search and self.search.is_alive()):
            self.search = threading.Thread(target=search, name="owners", daemon=True)
            self.search.start()

    def restart(self) -> None:
        """Read every socket in the next poll."""
        self._reader.restart()

    def close(self) -> None:
        """Let go of the kernel, until the next poll."""
        self.namespaces.close()
        self._reader.restart()
        self._counters.close()
        while self._closed:
            self._closed.popitem()[1].close()

    def _subscribed(self, groups: int) -> ClosedSockets:
        if groups not in self._closed:
            self._closed[groups] = ClosedSockets(groups)
        return self._closed[groups]
