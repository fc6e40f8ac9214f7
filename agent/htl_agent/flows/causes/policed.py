"""A rate limit that drops what exceeds it."""

from collections.abc import Iterator

import numpy as np

from htl_agent.core.findings import Cause, Observation
from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import Stat
from htl_agent.core.wording import bit_rate
from htl_agent.flows.counts import Count, is_queue
from htl_agent.flows.paths import spread
from htl_agent.flows.scene import Hit, Mask, Scene, mostly
from htl_agent.flows.subjects import shares_a_peer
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
_LEAST_POLLS = 6
_CUT = 0.7  # of the earlier rate
_AS_FAST = 0.9
_MOST = 0.6
_WAVERING = 0.07
_FEW_SEGMENTS, _MANY_SEGMENTS = 4, 20
_FLAT = 0.23  # the spread of the rate from second to second, over its mean
_RUN_SEGMENTS = 4
_STALL_US = 30_000
_STRUGGLING = 0.6  # of the snapshots
_ALL_STALLED = 0.25  # likewise
_LEAST_SNAPSHOTS = 6


def find(scene: Scene) -> Iterator[Observation]:
    if not scene.ledger.recent_totals[Count.resent] or scene.least_snapshots < _LEAST_SNAPSHOTS:
        return
    resent, sent = scene.growth(Stat.retrans), scene.growth(Stat.data_segs_out)
    is_waiting = mostly(scene.window(Stat.notsent) > scene.window(Stat.mss))
    is_dropping = (
        scene.mature & is_waiting & (resent - scene.growth(Stat.dsack_dups) > _LEAST_SHARE * sent)
    )
    # A slow reader's pace is flat too.
    is_dropping &= ~(4 * scene.growth(Stat.rwnd_limited) > scene.growth(Stat.busy))
    windows = scene.flows.windows
    for hit, rows in scene.hits(scene.flows.senders, is_dropping):
        alongside = shares_a_peer(scene.flows.senders, hit.ends)
        if sent[alongside & is_dropping].sum() < _MOST * sent[alongside].sum():
            continue  # flows that send all they have are flat if their load is
        rates, slack = _rates_under_loss(hit), 1.5 if hit.was_seen(CAUSE) else 1
        last = slice(-min(int(windows.snapshots[rows].min()), len(rates) + 1), None)
        # The sum of many flows is flatter, whatever they lose to.
        flat = _FLAT * slack / np.sqrt(len(hit)).clip(max=3)
        is_all_known = len(rates) == len(hit.path.outbound.rates) >= _LEAST_POLLS / 2
        is_flat = (len(rates) >= _LEAST_POLLS or is_all_known) and spread(rates) <= flat
        if not is_flat or (not hit.was_seen(CAUSE) and _peaks_as_before(hit, rates)):
            continue
        if not _is_links_speed(hit) and _struggles(windows.stats[rows, last], slack):
            words = hit.resent_words(
                resent[rows].sum(), sent[rows].sum(), np.ptp(windows.times[rows[0]])
            )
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


def is_too_early_to_tell(hit: Hit) -> bool:
    """Whether loss has just begun, and has cut the rate to one that is flat so far."""
    if not hit.scene.is_live or hit.path.outbound.drop_share < _LEAST_SHARE / 2:
        return False  # no later poll will tell, or it is too little for a policer
    rates, before = _rates_under_loss(hit), hit.path.outbound.rates
    is_young = 0 < len(rates) < _LEAST_POLLS and len(before) > len(rates) + 1
    return is_young and rates.mean() < _CUT * before.max() and spread(rates) <= _FLAT


def _rates_under_loss(hit: Hit) -> Floats:
    """Of the polls since drops began, but for one in which the bucket ran empty."""
    out = hit.path.outbound
    if hit.was_seen(CAUSE) or not len(out.rates):
        return out.rates[-_LEAST_POLLS:]
    # BBR finds the limit, and then drops nothing for a poll or two.
    lately = np.convolve(out.drops > _LEAST_SHARE / 2 * out.segments, np.ones(3))[: len(out.rates)]
    polls = int(np.logical_and.accumulate(lately[::-1] > 0).sum())
    rates = out.rates[len(out.rates) - polls :][polls < len(out.rates) :]
    # A link that was dropping before the limit came ran faster.
    while len(rates) and rates[0] > np.median(rates[-_LEAST_POLLS:]) / _CUT:
        rates = rates[1:]
    return rates


def _peaks_as_before(hit: Hit, rates: Floats) -> bool:
    """Between its stalls, a flow under random loss still reaches the rate that it had."""
    before = hit.path.outbound.rates[: -len(rates)].max(initial=0)
    return bool(rates.mean() < before < rates.max() / _AS_FAST)


def _is_links_speed(hit: Hit) -> bool:
    """A policer ahead of a slow link leaves a short queue there too. But its rate wavers, and it
    stalls every flow at once, while a full link always carries some flow's packets."""
    stats = hit.scene.flows.windows.stats[shares_a_peer(hit.scene.flows.senders, hit.ends)]
    if _stalls(stats).all(axis=0).mean() >= _ALL_STALLED:
        return False
    out = hit.path.outbound
    is_steady = spread(out.rates[-_LEAST_POLLS:]) < _WAVERING
    return out.queued_segments >= (_FEW_SEGMENTS if is_steady else _MANY_SEGMENTS)


def _struggles(stats: Floats, slack: float) -> bool:
    """Random loss takes a segment here and there, and a full link keeps a steady queue.

    An empty bucket takes most of a flight, and leaves the sender waiting for its timer.
    """
    lost, flight, rtt = stats[..., Stat.lost], stats[..., Stat.unacked], stats[..., Stat.rtt]
    runs = (lost >= _RUN_SEGMENTS) & (5 * lost >= 2 * flight)
    best = stats[..., Stat.minrtt]
    stands = is_queue(rtt - best - 3 * slack * stats[..., Stat.rttvar], best)
    # A slow link after the policer can hold a short queue. No full queue stalls a flow so often.
    least = _STRUGGLING if stands.mean() <= 0.5 else 2 * _STRUGGLING
    return bool(runs.mean() + _stalls(stats).mean() >= least / slack**2)


def _stalls(stats: Floats) -> Mask:
    stalls: Mask = stats[..., Stat.lastack] > np.maximum(_STALL_US, 2 * stats[..., Stat.rtt])
    return stalls
