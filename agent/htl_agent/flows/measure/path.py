"""What the path does to packets: it loses, copies, reorders or queues them."""

from collections.abc import Iterator

import numpy as np

from htl_agent.core.rows import Mask
from htl_agent.core.tcp_stats import Stat
from htl_agent.flows.diagnosis.verdicts import Diagnosis, Measure
from htl_agent.flows.measure.context import Context, mostly, typical, without_stats
from htl_agent.flows.measure.counts import Count, is_queue
from htl_agent.flows.measure.openings import look_random
from htl_agent.flows.measure.signs import Sign, Signal
from htl_agent.flows.measure.subjects import grouped, is_local, is_public, shares_a_peer
from htl_agent.flows.measure.window import Tally
from htl_agent.sources.tcp.sockets import Ends, chosen

_DIAGNOSED = {
    Diagnosis.loss: Signal.lossy,
    Diagnosis.duplicate: Signal.duplicated,
    Diagnosis.reorder: Signal.reordered,
    Diagnosis.jitter: Signal.jittery,
}
_SURE = 0.9  # a finding makes a ticket, so it takes surer verdicts than a flow's need be
_PROVEN, _TRIVIAL = 0.03, 0.002  # of the segments, out of order
_OTHERS = 0.3  # of the faulty flows' traffic
_CROWD = 8
_FRESH_SECONDS = 3
_LASTING_LOSS, _NEVER_USUAL, _LOSS_RISE = 0.03, 0.1, 2

_PUBLIC_LOSS = 0.015  # the internet's clients lose this much on a good day
_HEAVY_LOSS = 0.25  # more than a full queue drops, unless a flow is seen to fill it
_BURST_SEGMENTS = 60

DAMAGED_PACKETS = 5  # the internet sends every host a few
SEGMENTS_A_HOLE = 200  # at most, that arrive out of order behind one that is missing
_BUSY_SEGMENTS, _LONG_QUEUE_SEGMENTS = 3.5, 20  # that wait in a link's queue
_GAP_SECONDS = 6
_GAP_SHARE = 0.02  # of the segments; each loss puts the rest of its flight out of order
_STEADY_GAPS = 0.6  # of the seconds; a queue overflows only now and then

_BULK_QUEUE_US = 5_000
HARMFUL_QUEUE_US = 100_000
_SLOWEST_ACK_US = 250_000  # a stack may hold an ACK back for 200 ms
_OWN_QUEUE_US = 500_000  # a subject that fills its own link is only as fast as that allows
_QUEUE_SECONDS = 3


def diagnosed(poll: Context) -> Iterator[Sign]:
    """The subjects on which most flows have one diagnosis."""
    verdicts, senders = poll.verdicts, poll.flows.senders
    if verdicts.diagnosis.max(initial=0) <= Diagnosis.normal.value:
        return
    is_fine, is_remote = verdicts.diagnosis == Diagnosis.normal, ~is_local(senders)
    for diagnosis, signal in _DIAGNOSED.items():
        # A busy CPU delays and reorders packets on loopback.
        faulty = (verdicts.diagnosis == diagnosis) & (is_remote | (diagnosis is Diagnosis.loss))
        for key, rows, sockets in poll.each_sender(faulty):
            own, sums = poll.sender_keys == key, np.nansum(verdicts.measures[rows], axis=0)
            beside = shares_a_peer(chosen(senders, own & is_fine), sockets.ends).sum()
            overtaken = sums[Measure.reordered] / max(sums[Measure.segments], 1)
            # The model may be torn between jitter and reordering, and still be sure of a fault.
            is_proven = diagnosis is not Diagnosis.loss and overtaken > _PROVEN
            is_sure = is_proven or verdicts.confidence[rows].mean() >= _SURE
            is_known = key in poll.suspects.get(signal, ())
            if not ((is_sure and len(rows) > beside) or (is_known and 3 * len(rows) > beside)):
                continue
            if diagnosis is Diagnosis.loss and poll.seconds and not _is_new_loss(poll, key):
                continue
            if diagnosis is Diagnosis.reorder and 0 < overtaken < _TRIVIAL:
                continue
            if is_proven or not _is_shared_queue(poll, sockets.ends, diagnosis):
                facts = {it.name: float(sums[it]) for it in Measure}
                facts["judged"] = int((own & (verdicts.diagnosis != Diagnosis.unknown)).sum())
                is_lone = verdicts.measures[rows, Measure.snapshots].max() == 1
                facts["seconds"] = 0 if is_lone else verdicts.measures[rows, Measure.seconds].max()
                yield Sign(signal, key, sockets, facts=facts)


def _is_new_loss(poll: Context, key: int) -> bool:
    """A verdict outlasts its fault by a window, and a flow that keeps overflowing a short queue
    loses about as much whether the model calls it healthy or not."""
    if not poll.window.last(_FRESH_SECONDS).of(key).total(Count.lost):
        return False
    if not (usual := poll.baselines.usual(key)) or usual.resent < _LASTING_LOSS:
        return True
    recent = poll.window.last().of(key)
    share = recent.total(Count.lost) / max(recent.total(Count.sent), 1)
    # A fault that came before its first finding is learned as usual. But no queue holds a packet.
    is_heavy = share > _NEVER_USUAL and poll.links.to(recent.ends).outbound.queued_segments < 1
    return is_heavy or share > _LOSS_RISE * usual.resent


def _is_shared_queue(poll: Context, ends: Ends, diagnosis: Diagnosis) -> bool:
    """Whether a queue that other flows fill too explains it. The model sees each flow alone."""
    if diagnosis not in (Diagnosis.loss, Diagnosis.jitter):
        return False
    verdicts, link = poll.verdicts, poll.links.to(ends)
    alongside = shares_a_peer(poll.flows.senders, ends)
    is_faulty = alongside & (verdicts.diagnosis > Diagnosis.normal)
    is_fine = alongside & (verdicts.diagnosis == Diagnosis.normal) & (verdicts.confidence >= 0.5)
    if diagnosis is Diagnosis.loss:  # a flow that loses nothing may take another route
        is_fine &= verdicts.measures[:, Measure.retransmitted] > 0
    faulty, fine = (np.nansum(verdicts.measures[it], axis=0) for it in (is_faulty, is_fine))
    are_others_fine = bool(fine[Measure.bytes] > _OTHERS * faulty[Measure.bytes])
    if diagnosis is Diagnosis.jitter:
        is_filled = are_others_fine and link.outbound.queue > 0
        return is_filled or link.inbound.is_saturated or link.inbound.is_full
    queued = link.outbound.queued_segments
    if (are_others_fine and queued >= 1) or (alongside.sum() > 1 and queued > _LONG_QUEUE_SEGMENTS):
        return True
    is_shared = (alongside & ~is_faulty).any() or is_faulty.sum() >= _CROWD or link.inbound.is_full
    share = faulty[Measure.retransmitted] / max(faulty[Measure.segments], 1)
    return bool(is_shared and link.explains_loss(share))


def light_losses(poll: Context) -> Iterator[Sign]:
    """Short and quiet flows, which are too thin for a diagnosis of their own."""
    if not poll.seconds:
        return  # a lone snapshot does not say when they lost what they did
    for key, now in poll.each_counted(Signal.lost, Count.light_losses, Count.opening_resent):
        recent, sent = poll.window.last().of(key), now.total(Count.light_sent)
        lost = now.total(Count.light_losses) + now.total(Count.opening_resent) * look_random(recent)
        expected = 0.0
        if lost and _is_behind_a_queue(poll, recent):
            lost = 0
        elif len(now) and is_public(now.ends):
            usual = poll.baselines.usual(key)
            expected = sent * max(_PUBLIC_LOSS, 1.5 * usual.resent if usual else 0)
        affected = chosen(recent.ends, recent[Count.light_lost] + recent[Count.opening_resent] > 0)
        yield Sign(Signal.lost, key, without_stats(affected), lost, sent, expected)
    for key, now in poll.each_counted(Signal.dropped_here, Count.dropped_here):
        is_full = len(now) and poll.links.to(now.ends).outbound.queue > 0
        dropped = 0 if is_full else now.total(Count.dropped_here)
        yield Sign(
            Signal.dropped_here, key, without_stats(now.ends), dropped, now.total(Count.sent)
        )


def _is_behind_a_queue(poll: Context, recent: Tally) -> bool:
    losses, sent = recent[Count.light_losses], recent.total(Count.light_sent)
    share = recent.total(Count.light_lost, Count.opening_resent) / max(sent, 1)
    # A short flow through a standing queue never sees the empty path, but another did.
    least = recent[Count.minrtt_at_loss] / np.maximum(losses, 1)
    unqueued = recent[Count.unqueued_losses] * ~is_queue(least - recent.best_rtt, recent.best_rtt)
    # Long bursts overflow a short queue, and leave no trace of it in the round trip.
    in_long_bursts = sent > _BURST_SEGMENTS * max(recent.total(Count.moving_seconds), 1)
    if (share < _HEAVY_LOSS or in_long_bursts) and unqueued.sum() < 0.4 * losses.sum():
        return True
    in_bursts = sent > 3 * recent.total(Count.received)
    return poll.links.to(recent.ends).explains_loss(share, in_bursts=in_bursts)


def gaps(poll: Context) -> Iterator[Sign]:
    now = poll.window.now
    # Where packets are known to arrive damaged, a queue excuses no gap.
    for key in set(
        now.keys[now[Count.out_of_order if poll.damage else Count.gap_seconds] > 0].tolist()
    ):
        recent = poll.window.last(_GAP_SECONDS).of(key)
        late, received = recent[Count.out_of_order], recent[Count.received]
        is_hit = recent[Count.gap_seconds] >= _STEADY_GAPS * recent[Count.stream_seconds]
        is_damaged = poll.damage and poll.damage.errors > max(
            late.sum() / SEGMENTS_A_HOLE, DAMAGED_PACKETS
        )
        is_hit |= bool(is_damaged)
        is_hit &= (late > _GAP_SHARE * received) & ~is_local(recent.ends)
        if not is_hit.any():
            continue
        outbound, inbound, _ = poll.links.to(ends := chosen(recent.ends, is_hit))
        # A queue on the way out lengthens the same round trip, but makes no gaps.
        is_full = (
            inbound.is_saturated
            or inbound.overflows_unseen
            or (
                not outbound.is_saturated
                and (inbound.is_full or inbound.queued_segments > _BUSY_SEGMENTS)
            )
        )
        if is_damaged or not is_full:
            facts = {"out_of_order": late[is_hit].sum(), "segments": received[is_hit].sum()}
            yield Sign(
                Signal.gaps, key, without_stats(ends), facts=facts | {"seconds": recent.seconds}
            )


def bulk_senders(poll: Context) -> Mask:
    """Those that mostly have data waiting for the network."""
    waiting = poll.snapshots(Stat.notsent) > poll.snapshots(Stat.mss)
    return poll.mature & mostly(waiting & (poll.snapshots(Stat.unacked) > 0))


def full_links(poll: Context) -> Iterator[Sign]:
    rtts, best = poll.snapshots(Stat.rtt), poll.snapshots(Stat.minrtt)[:, -1]
    queues = rtts.mean(axis=1) - best
    is_filling = (queues > _BULK_QUEUE_US) & is_queue(queues, best)
    for key, rows, sockets in poll.each_sender(
        is_filling & bulk_senders(poll) if is_filling.any() else is_filling
    ):
        acked, busy = poll.growth(Stat.bytes_acked)[rows], poll.growth(Stat.busy)[rows]
        rate = np.nansum(acked[busy > 0] / busy[busy > 0]) * 1e6
        facts = {"queue_seconds": typical(queues[rows]) / 1e6, "bytes_per_second": rate}
        yield Sign(Signal.filling, key, sockets, facts=facts)


def queued_requests(poll: Context) -> Iterator[Sign]:
    if not (
        poll.window.now[Count.request_rtt]
        > HARMFUL_QUEUE_US * poll.window.now[Count.request_seconds]
    ).any():
        return
    recent = poll.window.last(_QUEUE_SECONDS)
    rtts = recent[Count.request_rtt] / np.maximum(recent[Count.request_seconds], 1e-9)
    queues = poll.snapshots(Stat.rtt)[:, -1] - poll.snapshots(Stat.minrtt)[:, -1]
    is_filled_here = (queues[bulk_senders(poll)] > HARMFUL_QUEUE_US).any()
    slow = np.flatnonzero((rtts > HARMFUL_QUEUE_US) & ~is_local(recent.ends))
    for key, places in grouped(recent.keys[slow]):
        own, rtt = recent.take(slow[places]), rtts[slow[places]]
        is_server = bool(poll.subjects.is_server(own.ends[:1])[0])
        # Under a standing queue a socket's own minimum rises, and a new one never saw the best.
        usual = None if is_server else poll.baselines.usual(key)
        queue = rtt - np.fmin(own.best_rtt, usual.rtt * 1e6 if usual else np.nan)
        link = poll.links.to(own.ends)
        harmful = HARMFUL_QUEUE_US if link.queue or is_filled_here else _SLOWEST_ACK_US
        harmful = _OWN_QUEUE_US if link.is_filled_by(recent.of(key)) else harmful
        if (delayed := queue > np.maximum(harmful, rtt - queue)).any():
            facts = {"rtt_seconds": typical(rtt[delayed]) / 1e6}
            facts["queue_seconds"] = typical(queue[delayed]) / 1e6
            yield Sign(Signal.queued, key, without_stats(chosen(own.ends, delayed)), facts=facts)
