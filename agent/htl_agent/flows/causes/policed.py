"""A rate limit that drops what exceeds it."""

from collections.abc import Iterator

import numpy as np

from htl_agent.core.findings import Cause, Observation
from htl_agent.core.tcp_stats import Stat
from htl_agent.core.wording import bit_rate
from htl_agent.flows.counts import Count
from htl_agent.flows.scene import Scene
from htl_agent.sources.tcp.sockets import chosen

CAUSE = Cause(
    "policed",
    "A rate limit drops packets",
    """Bulk flows lose runs of segments, no queue stands, and yet what arrives keeps a flat rate.
That rate is the limit.

Look for a policer on the way: a cloud instance's allowance, a provider's contract, or a firewall's
`limit rate`. Raise it, or pace the sender just under it, as the `fq` qdisc's `maxrate` does.""",
    explains=("loss", "congested", "inbound_loss", "reorder", "jitter", "unreachable"),
)

_LEAST_SHARE = 0.02
_FLAT = 0.25  # the spread of the rate from second to second, over its mean
_RUN_SEGMENTS = 4


def find(scene: Scene) -> Iterator[Observation]:
    if not scene.ledger.recent_totals[Count.resent] or scene.least_snapshots < 4:
        return
    resent, sent = scene.growth(Stat.retrans), scene.growth(Stat.data_segs_out)
    is_dropping = scene.bulk & (resent - scene.growth(Stat.dsack_dups) > _LEAST_SHARE * sent)
    windows = scene.flows.windows
    for hit, rows in scene.hits(scene.flows.senders, is_dropping):
        last = slice(-int(windows.snapshots[rows].min()), None)
        stats, times = windows.stats[rows, last], windows.times[rows[0], last]
        rates = np.diff(stats[..., Stat.bytes_acked].sum(axis=0)) / np.diff(times)
        is_flat = rates.min() > 0 and rates.std() <= _FLAT * rates.mean() * (
            1 + hit.was_seen(CAUSE) / 2
        )
        # Random loss takes a segment here and there. An empty bucket takes most of a flight.
        lost, flight = stats[..., Stat.lost], stats[..., Stat.unacked]
        runs = ((lost >= _RUN_SEGMENTS) & (5 * lost >= 2 * flight)).mean()
        if is_flat and runs >= (0.1 if hit.was_seen(CAUSE) else 0.25):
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
