"""Small writes that wait for a delayed ACK."""

from collections.abc import Iterator

import numpy as np

from htl_agent.core.findings import Cause, Observation
from htl_agent.core.tcp_stats import Stat
from htl_agent.core.wording import duration, plural
from htl_agent.flows.counts import DELAYED_ACK_US
from htl_agent.flows.scene import Scene, typical
from htl_agent.sources.tcp.sockets import chosen

CAUSE = Cause(
    "nagle_delay",
    "Each call waits for a delayed ACK",
    """The program sends a message in two small writes. Nagle's algorithm holds the second until the
first is acknowledged, and the peer delays that ACK by 40 ms because it has nothing to say yet.

Set `TCP_NODELAY` on the socket, or send each message in one write.""",
    explains=("slow_responses", "jitter"),
    opens_after=3,
)

_STALL_US = (30_000, 70_000)
_LEAST_CALLS = 4
_LEAST_EXCESS_US = 5_000


def find(scene: Scene) -> Iterator[Observation]:
    last = scene.flows.windows.stats[:, -1].T
    # The first write's ACK is late and the second's prompt, so the RTT swings between the two.
    excess = last[Stat.rtt] - last[Stat.minrtt]
    rows = np.flatnonzero(scene.mature & (excess > _LEAST_EXCESS_US) & (excess < DELAYED_ACK_US))
    if not len(rows):
        return
    calls, sent = scene.growth(Stat.data_segs_in)[rows], scene.growth(Stat.data_segs_out)[rows]
    bare_acks = scene.growth(Stat.segs_in)[rows] - calls
    stall = scene.growth(Stat.busy)[rows] / np.maximum(calls, 1) - 2 * last[Stat.minrtt, rows]
    is_call = (calls >= _LEAST_CALLS) & (sent > 1.5 * calls) & (2 * bare_acks > calls)
    is_call &= (stall > _STALL_US[0]) & (stall < _STALL_US[1])
    is_call &= (scene.growth(Stat.retrans) - np.fmax(scene.growth(Stat.dsack_dups), 0))[
        rows
    ] < 0.02 * sent

    stats = scene.flows.windows.stats[rows]
    unsent, flight = stats[..., Stat.notsent], stats[..., Stat.unacked]
    is_held = (unsent > 0) & (unsent < stats[..., Stat.mss]) & (flight < stats[..., Stat.cwnd])
    # A rare call is seldom caught in the act.
    swings = (last[Stat.rttvar, rows] > 0.8 * excess[rows]) & (np.abs(sent - 2 * calls) <= 2)
    is_rare = scene.growth(Stat.busy)[rows] < 0.5e6 * np.ptp(
        scene.flows.windows.times[rows], axis=1
    )
    is_caught = (is_held & (flight > 0)).mean(axis=1) >= 0.25
    found = is_call & (is_caught | (is_rare & swings & (last[Stat.rtt, rows] < 30_000)))
    for hit, own in scene.hits(chosen(scene.flows.senders, rows), found):
        if hit.path.outbound.queue > _LEAST_EXCESS_US or hit.path.is_full:
            continue  # a queue that other flows keep on the path delays each call alike
        seconds = typical(stall[own]) / 1e6
        yield hit.observe(
            CAUSE,
            "warning",
            f"Each call waits about {duration(seconds)} between two small writes, on "
            f"{plural(len(hit), 'connection')} whose path takes "
            f"{duration(typical(last[Stat.minrtt, rows[own]]) / 1e6)}",
            f"set TCP_NODELAY in the program that `ss -tnp {hit.selector}` shows",
            sockets=len(hit),
            delay_seconds=seconds,
        )
