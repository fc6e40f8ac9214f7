"""Bulk flows that lose runs of segments, and yet deliver at a flat rate."""

from collections.abc import Iterator

import numpy as np

from htl_agent.core.rows import Floats, Mask
from htl_agent.core.tcp_stats import Stat
from htl_agent.flows.measure.context import Context, mostly
from htl_agent.flows.measure.counts import Count, is_queue
from htl_agent.flows.measure.link import Direction, spread
from htl_agent.flows.measure.signs import Sign, Signal
from htl_agent.flows.measure.subjects import shares_a_peer

_LEAST_SHARE = 0.02
_SECONDS, _LEAST_POLLS = 5, 3
_CUT = 0.7  # of the earlier rate
_MOST = 0.6
_WAVERING, _FLAT = 0.07, 0.23  # the spread of the rate from second to second, over its mean
_FEW_SEGMENTS, _MANY_SEGMENTS = 4, 20
_RUN_SEGMENTS = 4
_STALL_US = 30_000
_STRUGGLING, _ALL_STALLED = 0.6, 0.25  # of the snapshots


def policers(poll: Context) -> Iterator[Sign]:
    if not poll.window.has_any(Count.lost) or poll.least_snapshots < _LEAST_POLLS:
        return
    resent, sent = poll.growth(Stat.retrans), poll.growth(Stat.data_segs_out)
    is_dropping = poll.mature & mostly(poll.snapshots(Stat.notsent) > poll.snapshots(Stat.mss))
    is_dropping &= resent - poll.growth(Stat.dsack_dups) > _LEAST_SHARE * sent
    # A slow reader's pace is flat too.
    is_dropping &= ~(4 * poll.growth(Stat.rwnd_limited) > poll.growth(Stat.busy))
    windows, polls = poll.flows.windows, max(round(_SECONDS / max(poll.seconds, 1)), _LEAST_POLLS)
    for key, rows, sockets in poll.each_sender(is_dropping):
        alongside = shares_a_peer(poll.flows.senders, sockets.ends)
        if sent[alongside & is_dropping].sum() < _MOST * sent[alongside].sum():
            continue  # flows that send all they have are flat if their load is
        out, is_known = poll.links.to(sockets.ends).outbound, key in poll.suspects[Signal.policed]
        rates = out.rates[-polls - 1 :] if is_known else _rates_under_loss(out, polls)
        slack = 1.5 if is_known else 1
        # The sum of many flows is flatter, whatever they lose to, and so is a longer poll.
        flat = _FLAT * slack / np.sqrt(len(rows) * max(poll.seconds, 1)).clip(max=3)
        if len(rates) < min(polls, max(len(out.rates), _LEAST_POLLS)) or spread(rates) > flat:
            continue
        stats = windows.stats[rows, -min(int(windows.snapshots[rows].min()), len(rates) + 1) :]
        if not _is_links_speed(out, windows.stats[alongside], polls) and _struggles(stats, slack):
            facts = {"retransmitted": resent[rows].sum(), "segments": sent[rows].sum()}
            facts |= {"bytes_per_second": rates.mean(), "seconds": np.ptp(windows.times[rows[0]])}
            yield Sign(Signal.policed, key, sockets, facts=facts)


def _rates_under_loss(out: Direction, least: int) -> Floats:
    """Of the polls since drops began, but for one in which the bucket ran empty."""
    if not len(out.rates):
        return out.rates
    # BBR finds the limit, and then drops nothing for a poll or two.
    lately = np.convolve(out.drops > _LEAST_SHARE / 2 * out.segments, np.ones(3))[: len(out.rates)]
    polls = int(np.logical_and.accumulate(lately[::-1] > 0).sum())
    rates = out.rates[len(out.rates) - polls :][polls < len(out.rates) :]
    # A link that was dropping before the limit came ran faster.
    while len(rates) and rates[0] > np.median(rates[-least:]) / _CUT:
        rates = rates[1:]
    return rates


def _is_links_speed(out: Direction, stats: Floats, polls: int) -> bool:
    """A policer ahead of a slow link leaves a short queue there too. But its rate wavers, and it
    stalls every flow at once, while a full link always carries some flow's packets."""
    if _stalls(stats).all(axis=0).mean() >= _ALL_STALLED:
        return False
    is_steady = spread(out.rates[-polls - 1 :]) < _WAVERING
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
