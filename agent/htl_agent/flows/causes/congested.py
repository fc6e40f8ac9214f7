"""A queue that stands on the path."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from htl_agent.core.findings import Cause, Observation
from htl_agent.core.tcp_stats import Stat
from htl_agent.core.wording import bit_rate, duration, plural
from htl_agent.flows.causes import unreachable
from htl_agent.flows.counts import Count
from htl_agent.flows.scene import Hit, Scene, typical
from htl_agent.flows.subjects import is_local
from htl_agent.sources.tcp.sockets import chosen

CAUSE = Cause(
    "congested",
    "A queue stands on the path",
    """Round trips are well over the path's best. It is `info` where a bulk flow only fills its
link. It is a `warning` once requests wait 100 ms behind other traffic or 500 ms behind the
subject's own, or once most of its connections get nothing through.

Find what fills the link, and slow it or move it. On the bottleneck, a shorter queue or `fq_codel`
lets requests pass a bulk flow.""",
    explains=("nagle_delay", "slow_responses"),
    opens_after=3,
)

_BULK_QUEUE_US = 5_000
_HARMFUL_US = 100_000
_SLOWEST_ACK_US = 250_000  # some clients' stacks hold an ACK back for 200 ms
_OWN_QUEUE_US = 500_000  # a subject that fills its own link is only as fast as that allows
_GROWTH = 4
_SECONDS = 5
_STARVED_SECONDS = 10


def find(scene: Scene) -> Iterator[Observation]:
    rtts, best = scene.window(Stat.rtt), scene.window(Stat.minrtt)[:, -1]
    queues = rtts.mean(axis=1) - best
    filling = scene.bulk & (queues > np.maximum(_BULK_QUEUE_US, best / 2))
    yield from _delayed_requests(scene, bool((queues[scene.bulk] > _HARMFUL_US).any()))
    yield from _starved(scene)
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


def _starved(scene: Scene) -> Iterator[Observation]:
    for hit, rows in scene.hits(scene.flows.sockets.ends, unreachable.silent(scene)):
        if not unreachable.is_crowded_out(hit):
            continue
        if (seconds := typical(scene.stat(Stat.lastack)[rows]) / 1e6) >= _STARVED_SECONDS:
            rate = max(hit.path.outbound.rate, hit.path.inbound.rate)
            stops_most = hit.stall_severity(seconds) == "critical"
            yield hit.observe(
                CAUSE,
                "warning" if stops_most else "info",
                f"The link is so full, at about {bit_rate(rate)}, that "
                f"{plural(len(hit), 'connection')} got nothing through for {duration(seconds)}",
                f"see which flows fill it with `ss -tin {hit.selector}`",
                sockets=len(hit),
                silent_seconds=seconds,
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
        filler = _filler(hit, is_filled_here)
        delayed = rtts[rows] - best > np.maximum(filler.harmful_us, best)
        if tally[Count.request_steps][rows[delayed]].sum() < min(2, scene.least_snapshots):
            continue
        own = hit.tally(_SECONDS)
        hit = Hit(scene, chosen(hit.ends, delayed), hit.key)
        rtt, queue = typical(rtts[rows[delayed]]), typical((rtts[rows] - best)[delayed])
        yield hit.observe(
            CAUSE,
            hit.severity(chosen(own.ends, own[Count.acked_steps] > 0)),
            f"{hit.rtt_words(rtt / 1e6)}: requests wait {duration(queue / 1e6)} in a queue, "
            f"behind {filler.name}",
            filler.next_step,
            rtt_seconds=rtt / 1e6,
            queue_seconds=queue / 1e6,
        )


class _Filler(NamedTuple):
    name: str
    next_step: str
    harmful_us: float = _HARMFUL_US


def _filler(hit: Hit, is_filled_here: bool) -> _Filler:
    tally = hit.tally(_SECONDS)
    outbound, inbound, _ = hit.path
    for way, count in (outbound, Count.streamed_out), (inbound, Count.streamed_in):
        # Traffic that once passed as fast with no queue is not what made this one.
        is_filling = 0 < way.queue < _GROWTH * way.shortest_queue
        if is_filling and 2 * tally.total(count) > way.rate * tally.seconds:
            step = f"give the link more room; `ss -tin {hit.selector}` shows each flow's rate"
            return _Filler("the subject's own traffic", step, _OWN_QUEUE_US)
    if is_filled_here:
        step = "find the sender with the largest Send-Q in `ss -tinp`"
        return _Filler("a bulk flow of this host", step)
    is_other_port = 2 * tally.total(Count.streamed_in) < inbound.rate * tally.seconds
    if is_other_port and 2 * inbound.queue > _HARMFUL_US:
        step = "find the socket whose bytes_received grows fastest in `ss -tinp`"
        return _Filler("a download to this host", step)
    step = f"find the hop where the delay starts with `mtr -rw {hit.peer}`"
    return _Filler("others' traffic", step, _SLOWEST_ACK_US if hit.is_server else _HARMFUL_US)
