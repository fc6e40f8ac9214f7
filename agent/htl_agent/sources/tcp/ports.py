"""The sockets in TIME-WAIT, read only when there are enough to use up the local ports."""

import math

from htl_agent.core.tcp_stats import State
from htl_agent.sources.tcp.counters import PortRange, port_range, socket_count
from htl_agent.sources.tcp.netlink import SocketDumper
from htl_agent.sources.tcp.sockets import NO_SOCKETS, Ends

_CHECK_SECONDS = 3
_CROWDED = 0.8
_USUAL_RANGE = PortRange(32768, 60999, 2)


class PortUse:
    def __init__(self) -> None:
        self.range = _USUAL_RANGE
        self.time_wait: Ends = NO_SOCKETS.ends
        self._due = -math.inf

    def refresh(self, monotonic: float) -> None:
        if monotonic < self._due:
            return
        self.range, self.time_wait = port_range() or _USUAL_RANGE, NO_SOCKETS.ends
        if socket_count() >= _CROWDED * self.range.size:
            dumper = SocketDumper([State.time_wait, State.fin_wait_2], from_port=self.range.first)
            self.time_wait = dumper.dump().ends
        self._due = monotonic + _CHECK_SECONDS - 0.1
