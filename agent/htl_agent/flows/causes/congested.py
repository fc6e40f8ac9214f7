"""A queue that stands on the path."""

from collections.abc import Iterator

import numpy as np

from htl_agent.core.findings import Cause, Observation
from htl_agent.core.tcp_stats import Stat
from htl_agent.core.wording import bit_rate, duration, plural
from htl_agent.flows.counts import Count
from htl_agent.flows.scene import Hit, Scene, typical
from htl_agent.flows.subjects import is_local
from htl_agent.sources.tcp.sockets import chosen

CAUSE = Cause(
    "congested",
    "A queue stands on the path",
    """Round trips are well over the path's best. It is `info` where a bulk flow only fills its
link, and a `warning` once requests wait 100 ms or more behind the queue.

Find what fills the link, and slow it or move it. On the bottleneck, a shorter queue or `fq_codel`
lets requests pass a bulk flow.""",
    explains=("nagle_delay", "slow_responses"),
    opens_after=3,
)

_BULK_QUEUE_US = 5_000
_HARMFUL_US = 100_000
_SLOWEST_ACK_US = 250_000  # some clients' stacks hold an ACK back for 200 ms
_SECONDS = 5


def find(scene: Scene) -> Iterator[Observation]:
    rtts, best = scene.window(Stat.rtt), scene.window(Stat.minrtt)[:, -1]
    queues = rtts.mean(axis=1) - best
    filling = scene.bulk & (queues > np.maximum(_BULK_QUEUE_US, best / 2))
    yield from _delayed_requests(scene, bool((queues[filling] > _HARMFUL_US).any()))
    for hit, rows in scene.hits(scene.flows.senders, filling):
        if (CAUSE.name, hit.subject.name) in scene.samples:
            continue
        rtt, queue = typical(rtts[rows, -1]) / 1e6, typical(queues[rows]) / 1e6
        acked, busy = scene.growth(Stat.bytes_acked)[rows], scene.growth(Stat.busy)[rows]
        rate = np.nansum(acked[busy > 0] / busy[busy > 0]) * 1e6
        at_rate = f" at about {bit_rate(rate)}" if rate else ""
        yield hit.observe(
            CAUSE,
            "info",
            f"The link is full{at_rate}, from {plural(len(hit), 'bulk flow')}, "
            f"with {duration(queue)} of queueing",
            f"nothing, unless it should be faster; `ss -tin {hit.selector}` shows each flow's rate",
            rtt_seconds=rtt,
            queue_seconds=queue,
        )


def _delayed_requests(scene: Scene, is_filled_here: bool) -> Iterator[Observation]:
    if scene.ledger.recent_totals[Count.request_rtt] < _HARMFUL_US:
        return
    tally = scene.ledger.last(_SECONDS)
    rtts = tally[Count.request_rtt] / np.maximum(tally[Count.request_steps], 1)
    for hit, rows in scene.hits(tally.ends, (rtts > _HARMFUL_US) & ~is_local(tally.ends)):
        # Under a standing queue a socket's own minimum rises, and a new one never saw the best.
        usual = scene.baselines.usual(hit.subject.name) if hit.subject.peer else None
        best = np.fmin(tally.best_rtt[rows], usual.rtt * 1e6 if usual else np.nan)
        least = _SLOWEST_ACK_US if hit.is_server and not is_filled_here else _HARMFUL_US
        delayed = rtts[rows] - best > np.maximum(least, best)
        if tally[Count.request_steps][rows[delayed]].sum() < min(2, scene.least_snapshots):
            continue
        own = hit.tally(_SECONDS)
        hit = Hit(scene, chosen(hit.ends, delayed), hit.key)
        rtt, queue = typical(rtts[rows[delayed]]), typical((rtts[rows] - best)[delayed])
        sender = "a bulk flow of this host" if is_filled_here else "others' traffic"
        yield hit.observe(
            CAUSE,
            hit.severity(chosen(own.ends, own[Count.acked_steps] > 0)),
            f"{hit.rtt_words(rtt / 1e6)}: requests wait {duration(queue / 1e6)} in a queue, "
            f"behind {sender}",
            "find the sender with the largest Send-Q in `ss -tinp`"
            if is_filled_here
            else f"find the hop where the delay starts with `mtr -rw {hit.peer}`",
            rtt_seconds=rtt / 1e6,
            queue_seconds=queue / 1e6,
        )
