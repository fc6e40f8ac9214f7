"""A local application that does not close what its peers have closed."""

from collections.abc import Iterator

import numpy as np

from htl_agent.core.findings import Cause, Observation
from htl_agent.core.tcp_stats import Stat, State
from htl_agent.core.wording import duration, plural
from htl_agent.flows.scene import Scene

CAUSE = Cause(
    "close_wait_leak",
    "Closed connections are never let go",
    """Peers have closed their end, and the local process has not closed its own for seconds. Each
such socket keeps a descriptor, so the process will fail with "Too many open files". A pool of idle
connections that stays small does not count.

Look for a missing `close()` on an error path, or for workers that hang. A restart buys time.""",
)

_IDLE_US = 4e6
_GROWING_US = 30e6
_GROWING_SOCKETS = 15
_MANY_SOCKETS = 100


def find(scene: Scene) -> Iterator[Observation]:
    rows = np.flatnonzero(scene.states == State.close_wait)
    if len(rows) < _GROWING_SOCKETS:
        return
    idle = np.fmin(scene.stat(Stat.lastsnd), scene.stat(Stat.lastack))
    rows = rows[~(idle[rows] < _IDLE_US) & (scene.stat(Stat.send_q)[rows] == 0)]
    for hit, own in scene.hits(scene.flows.sockets.ends, rows):
        ages = idle[own]
        # A client's pool is closed by its server all at once, and then stays as it is.
        is_growing = ages.min() < _GROWING_US and np.ptp(ages) > (0 if hit.is_server else _IDLE_US)
        if len(hit) < (_GROWING_SOCKETS * (2 - hit.is_server) if is_growing else _MANY_SOCKETS):
            continue
        oldest = "" if np.isnan(ages.max()) else f", the oldest for {duration(ages.max() / 1e6)}"
        yield hit.observe(
            CAUSE,
            "warning",
            f"{plural(len(hit), 'connection')} are stuck in CLOSE-WAIT{oldest}",
            f"find the process with `ss -tnp state close-wait {hit.selector}`",
            sockets=len(hit),
        )
