"""A send buffer that limits a flow."""

from collections.abc import Iterator

import numpy as np

from htl_agent.core.findings import Cause, Observation
from htl_agent.core.tcp_stats import Stat
from htl_agent.core.wording import plural, size
from htl_agent.flows.scene import Scene, mostly, typical

CAUSE = Cause(
    "send_buffer_small",
    "The send buffer is too small",
    """The send buffer is full of data in flight, so the program must wait for an ACK before each
write, though the path and the receiver could take more.

Raise `net.ipv4.tcp_wmem`, and stop the program from setting `SO_SNDBUF`, which turns the kernel's
own tuning off.""",
    opens_after=3,
)

_FULL = 0.6  # the kernel wakes a writer only once a third is free


def find(scene: Scene) -> Iterator[Observation]:
    buffer = scene.window(Stat.sndbuf)
    # The kernel's own count of this limit stays near zero for a very small buffer.
    is_full = scene.window(Stat.wmem) > _FULL * buffer
    is_all_sent = scene.window(Stat.notsent) < scene.window(Stat.mss)
    # With offloads, one large write may overshoot a buffer that is smaller than the window.
    is_small = buffer < scene.window(Stat.cwnd) * scene.window(Stat.mss)
    is_counted = 2 * scene.growth(Stat.sndbuf_limited) > np.maximum(scene.growth(Stat.busy), 1e6)
    is_limited = scene.mature & (mostly(is_full & (is_all_sent | is_small)) | is_counted)
    is_limited &= ~(scene.window(Stat.backoff)[:, -1] > 0)
    for hit, rows in scene.hits(scene.flows.senders, is_limited):
        bytes_ = typical(buffer[rows, -1])
        named = "The send buffer" if np.isnan(bytes_) else f"A send buffer of {size(bytes_)}"
        yield hit.observe(
            CAUSE,
            "info",
            f"{named} is full of data in flight on {plural(len(hit), 'flow')}",
            f"read `sysctl net.ipv4.tcp_wmem`, and `tb` in `ss -tm {hit.selector}`",
            buffer_bytes=bytes_,
        )
