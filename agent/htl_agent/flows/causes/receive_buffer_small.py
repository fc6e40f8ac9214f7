"""A receive buffer that limits a flow."""

from collections.abc import Iterator

import numpy as np

from htl_agent.core.findings import Cause, Observation
from htl_agent.core.tcp_stats import Stat
from htl_agent.core.wording import bit_rate, duration, plural, size
from htl_agent.flows.causes.peer_not_reading import window_limited
from htl_agent.flows.scene import Mask, Scene, mostly, typical

CAUSE = Cause(
    "receive_buffer_small",
    "The receive buffer is too small",
    """The receiver reads all that it gets, but its window is less than the path could carry. Or a
socket on this host has no memory left for the segment that would fill a gap, and drops it.

On the receiver, raise `net.ipv4.tcp_rmem`, and stop the program from setting `SO_RCVBUF`, which
turns the kernel's own tuning off.""",
    explains=("congested", "send_buffer_small", "inbound_loss"),
    opens_after=3,
)

_NEXT_STEP = "on the receiver, read `sysctl net.ipv4.tcp_rmem`, and `rb` in `ss -tm`"


def find(scene: Scene) -> Iterator[Observation]:
    limited = window_limited(scene) & mostly(scene.window(Stat.unacked) > 0)
    for hit, rows in scene.hits(scene.flows.senders, limited & ~_is_slow_reader(scene)):
        last = scene.flows.windows.stats[rows, -1].T
        window = typical(np.fmax(last[Stat.snd_wnd], last[Stat.send_q] - last[Stat.notsent]))
        rtt = max(typical(last[Stat.rtt]), 1) / 1e6
        flows = plural(len(hit), "flow")
        evidence = (
            f"The peer's window holds {flows} back"
            if np.isnan(window + rtt)  # trimmed from saved text
            else f"The peer's window of {size(window)} holds {flows} to about "
            f"{bit_rate(window / rtt)} each, at an RTT of {duration(rtt)}"
        )
        yield hit.observe(CAUSE, "info", evidence, _NEXT_STEP, window_bytes=window)
    memory, buffer = scene.stat(Stat.rmem), scene.stat(Stat.rcvbuf)
    is_jammed = (memory > 0.9 * buffer) & (scene.stat(Stat.recv_q) == 0)
    for hit, rows in scene.hits(scene.flows.sockets.ends, is_jammed & (scene.stat(Stat.drops) > 0)):
        dropped = scene.stat(Stat.drops)[rows].sum()
        yield hit.observe(
            CAUSE,
            "info",
            f"A receive buffer of {size(buffer[rows].max())} is full of out-of-order data on "
            f"{plural(len(hit), 'connection')}, and has dropped {plural(dropped, 'packet')}",
            _NEXT_STEP,
            dropped=dropped,
        )


def _is_slow_reader(scene: Scene) -> Mask:
    """Its window shrinks as data piles up, where a small buffer's stays the same."""
    windows = scene.window(Stat.snd_wnd)
    shrinks: Mask = 4 * windows.min(axis=1) < windows.max(axis=1)
    return shrinks
