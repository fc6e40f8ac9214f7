"""A rate limit that drops what exceeds it."""

from collections.abc import Iterator

import numpy as np

from htl_agent.core.findings import Cause, Observation
from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import WRAP, Stat
from htl_agent.core.wording import bit_rate
from htl_agent.flows.counts import Count, is_queue
from htl_agent.flows.scene import Scene, mostly
from htl_agent.sources.tcp.sockets import chosen

CAUSE = Cause(
    "policed",
    "A rate limit drops packets",
    """Bulk flows lose runs of segments and stall, no queue stands, and yet what arrives keeps a
flat rate. That rate is the limit.

Look for a policer on the way: a cloud instance's allowance, a provider's contract, or a firewall's
`limit rate`. Raise it, or pace the sender just under it, as the `fq` qdisc's `maxrate` does.""",
    explains=("loss", "congested", "inbound_loss", "reorder", "jitter", "unreachable"),
)

_LEAST_SHARE = 0.02
_FLAT = 0.22  # the spread of the rate from second to second, over its mean
_RUN_SEGMENTS = 4
_STALL_US = 30_000
_STRUGGLING = 0.6  # of the snapshots
_LEAST_SNAPSHOTS = 6


def find(scene: Scene) -> Iterator[Observation]:
    if not scene.ledger.recent_totals[Count.resent] or scene.least_snapshots < _LEAST_SNAPSHOTS:
        return
    resent, sent = scene.growth(Stat.retrans), scene.growth(Stat.data_segs_out)
    is_waiting = mostly(scene.window(Stat.notsent) > scene.window(Stat.mss))
    is_dropping = (
        scene.mature & is_waiting & (resent - scene.growth(Stat.dsack_dups) > _LEAST_SHARE * sent)
    )
    windows = scene.flows.windows
    for hit, rows in scene.hits(scene.flows.senders, is_dropping):
        last = slice(-int(windows.snapshots[rows].min()), None)
        stats, times = windows.stats[rows, last], windows.times[rows[0], last]
        delivered = np.diff(stats[..., Stat.delivered]) % WRAP * stats[:, 1:, Stat.mss]
        rates = delivered.sum(axis=0) / np.diff(times)
        slack = 1.5 if hit.was_seen(CAUSE) else 1
        is_flat = rates.min() > 0 and rates.std() <= _FLAT * slack * rates.mean()
        if is_flat and _struggles(stats, slack):
            words = hit.resent_words(resent[rows].sum(), sent[rows].sum(), times[-1] - times[0])
            own = (scene.sender_keys == hit.key) & ~is_dropping
            yield hit.observe(
                CAUSE,
                hit.severity(chosen(scene.flows.senders, own)),
                f"Delivery is flat at {bit_rate(rates.mean())}, and {words}",
                f"look for a limit of about {bit_rate(rates.mean())} on the way to {hit.peer}",
                bytes_per_second=rates.mean(),
                retransmitted=resent[rows].sum(),
                segments=sent[rows].sum(),
            )


def _struggles(stats: Floats, slack: float) -> bool:
    """Random loss takes a segment here and there, and a full link keeps a steady queue.

    An empty bucket takes most of a flight, and leaves the sender waiting for its timer.
    """
    lost, flight, rtt = stats[..., Stat.lost], stats[..., Stat.unacked], stats[..., Stat.rtt]
    runs = (lost >= _RUN_SEGMENTS) & (5 * lost >= 2 * flight)
    stalls = stats[..., Stat.lastack] > np.maximum(_STALL_US, 2 * rtt)
    best = stats[..., Stat.minrtt]
    stands = is_queue(rtt - best - 3 * slack * stats[..., Stat.rttvar], best)
    # A slow link after the policer can hold a short queue. No full queue stalls a flow so often.
    least = _STRUGGLING if stands.mean() <= 0.5 else 2 * _STRUGGLING
    return bool(runs.mean() + stalls.mean() >= least / slack**2)
