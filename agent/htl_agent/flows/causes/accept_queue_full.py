"""A listener that does not accept connections as fast as they come."""

from collections.abc import Iterator

import numpy as np

from htl_agent.core.findings import Cause, Observation
from htl_agent.core.tcp_stats import Stat, State
from htl_agent.core.wording import duration, plural
from htl_agent.flows.counts import Count
from htl_agent.flows.scene import Scene

CAUSE = Cause(
    "accept_queue_full",
    "The accept queue is full",
    """The server does not accept connections as fast as they come, so the kernel drops new ones and
their clients wait a second or more to try again.

See whether the process is stopped, stuck or out of workers or descriptors. If it only falls behind
in bursts, raise its backlog and `net.core.somaxconn`.""",
    explains=(
        *("connect_timeout", "not_answering", "slow_responses", "loss", "unreachable", "reset"),
        *("not_reading", "peer_not_reading", "close_wait_leak"),
    ),
)

_LEAST_DROPS = 3


def find(scene: Scene) -> Iterator[Observation]:
    listeners = np.flatnonzero(scene.states == State.listen)
    waiting, backlog = scene.stat(Stat.recv_q), scene.stat(Stat.send_q)
    is_full = waiting[listeners] > backlog[listeners]
    has_dropped = scene.ledger.recent_totals[Count.overflows] >= _LEAST_DROPS
    for hit, rows in scene.hits(scene.flows.sockets.ends, listeners[is_full | has_dropped]):
        tally, lately = hit.tally(), hit.tally(5)
        drops, is_full_now = tally.total(Count.overflows), (waiting[rows] > backlog[rows]).any()
        polls = scene.ledger.polls_with(Count.overflows, hit.key)
        if not is_full_now and (drops < _LEAST_DROPS or polls < min(2, scene.least_snapshots)):
            continue
        opened = tally.total(Count.opened)
        stops_most = drops >= opened or (is_full_now and not lately.total(Count.opened))
        limit = f"the backlog of {backlog[rows].max():,.0f}"
        evidence = f"The queue holds {plural(waiting[rows].max(), 'connection')}, more than {limit}"
        if drops:
            span = duration(round(tally.seconds))
            evidence = f"{plural(drops, 'packet')} of new connections found {limit} full in {span}"
        yield hit.observe(
            CAUSE,
            "critical" if stops_most else "warning",
            evidence,
            f"find the server with `ss -ltnp {hit.selector}`, and see why it does not accept",
            waiting=waiting[rows].max(),
            backlog=backlog[rows].max(),
            dropped=drops,
        )
