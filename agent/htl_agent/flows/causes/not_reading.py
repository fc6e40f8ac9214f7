"""A local application that leaves its data unread."""

from collections.abc import Iterator

import numpy as np

from htl_agent.core.findings import Cause, Observation
from htl_agent.core.tcp_stats import Stat, State
from htl_agent.core.wording import duration, plural, size
from htl_agent.flows.causes.peer_not_reading import STALLED_SECONDS
from htl_agent.flows.scene import Scene

CAUSE = Cause(
    "not_reading",
    "A local process is not reading",
    """Data has piled up in sockets' receive queues, which holds their senders back. It is `info`
while the process still reads, only slowly, and a `warning` after 8 s without a read.

See whether the process is stopped (state `T`), waiting for its disk (`D`), or deadlocked.""",
    explains=("peer_not_reading", "inbound_loss", "receive_buffer_small", "loss"),
    opens_after=3,
)

_PILE_BYTES = 32_000
_LEAST_BYTES = 1000  # a smaller queue is a TLS ticket or a goodbye, whatever the buffer


def find(scene: Scene) -> Iterator[Observation]:
    unread = scene.stat(Stat.recv_q)
    if not len(rows := np.flatnonzero(unread >= _LEAST_BYTES)):
        return
    rows = rows[(scene.states[rows] != State.listen) & (scene.states[rows] != State.close_wait)]
    is_full = 2 * scene.stat(Stat.rmem)[rows] > scene.stat(Stat.rcvbuf)[rows]
    is_large = unread[rows] >= _PILE_BYTES
    is_stalled = scene.flows.unread_since <= scene.flows.time - STALLED_SECONDS
    is_slow = is_full | (is_large & np.isnan(scene.stat(Stat.rcvbuf)[rows]))
    rows = rows[is_slow | (is_large & is_stalled[rows])]
    for hit, own in scene.hits(scene.flows.sockets.ends, rows):
        stalled = own[is_stalled[own]]
        own = stalled if len(stalled) else own
        seconds = scene.flows.time - scene.flows.unread_since[own].min()
        pile = f"{size(unread[own].sum())} lie unread on {plural(len(own), 'connection')}"
        yield hit.observe(
            CAUSE,
            "warning" if len(stalled) else "info",
            f"{pile}, and nothing has been read for {duration(seconds)}"
            if len(stalled)
            else f"{pile}: the process reads more slowly than its peer sends",
            f"find it with `ss -tnp {hit.selector}`, and see what it waits for",
            sockets=len(own),
            unread_bytes=unread[own].sum(),
        )
