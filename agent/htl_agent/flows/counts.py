"""What each socket's step counts for, with retransmissions sorted by what they prove."""

from enum import IntEnum, auto

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import Stat, State
from htl_agent.sources.tcp.counters import Failures
from htl_agent.sources.tcp.steps import Steps

FULL_SEGMENT_BYTES = 1200  # a smaller one fits any tunnel
DELAYED_ACK_US = 45_000
_FIRST_FLIGHT_SEGMENTS = 3
_SILENT_US = 2e6
_OWN_SEGMENTS, _OWN_WAIT_US = 4, 10_000
_STREAM_SEGMENTS = 20
_TIMED_SEGMENTS = 10  # from which a receiver's estimate of the round trip is fresh
_SMALL_SEGMENT_BYTES = 500
_BURST_DROPS = 8
_MESSAGE_SEGMENTS, _FULL_SHARE = 3, 0.7


class Count(IntEnum):
    """A name that ends in `steps` counts each socket once a poll. Times are sums, in µs."""

    acked_steps = 0
    rtt = auto()  # over acked_steps
    full_acked_steps = auto()  # in which full-sized segments got through
    sent = auto()
    resent = auto()  # data, to a peer that answers and has room for it
    needless = auto()  # of those, as the peer reported

    # Flows that have nothing waiting to be sent: requests, replies and small transfers.
    light_sent = auto()
    lost = auto()
    loss_steps = auto()
    unqueued_loss_steps = auto()
    minrtt_at_loss = auto()
    request_steps = auto()
    request_rtt = auto()

    received = auto()
    stream_steps = auto()
    out_of_order = auto()
    out_of_order_steps = auto()
    unqueued_out_of_order_steps = auto()

    # Bytes in runs of full segments, whose ACKs are not delayed, and those times the round trip.
    streamed_out = auto()
    streamed_out_rtt = auto()
    streamed_in = auto()
    streamed_in_rtt = auto()

    opened = auto()
    syn_retried = auto()
    opening_resent = auto()  # connections whose first request was
    opening_stalled = auto()  # those that took a second retransmission, of that or of the SYN
    refused = auto()
    abandoned = auto()  # with no answer to their SYN
    closed = auto()
    reset = auto()
    overflows = auto()


def counts_of(steps: Steps, is_server: NDArray[np.bool_], failures: Failures | None) -> Floats:
    """A row for each Count, and a column for each step."""
    counts = np.zeros((len(Count), len(steps)))
    _count_traffic(counts, steps)
    _count_streams(counts, steps)
    _count_openings(counts, steps, is_server)
    if may_have_overflowed(steps).any():
        _count_overflows(counts, steps, failures)
    if steps.growth(Stat.retrans).any():
        _count_retransmissions(counts, steps, is_server)
    if steps.growth(Stat.rcv_ooopack).any():
        _count_disorder(counts, steps)
    if failures:
        _count_failures(counts, steps, is_server, failures)
    return counts


def may_have_failed(steps: Steps, is_server: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Closed with no FIN acknowledged: never opened, reset, or aborted by its own program."""
    now = steps.now.T
    payload = now[Stat.bytes_sent] - now[Stat.bytes_retrans]
    # A FIN counts as a byte, and so does a client's SYN.
    failed: NDArray[np.bool_] = steps.is_closed & ~(now[Stat.bytes_acked] > payload + ~is_server)
    return failed


def may_have_overflowed(steps: Steps) -> NDArray[np.bool_]:
    has_dropped = steps.now[:, Stat.drops] != steps.before[:, Stat.drops]
    found: NDArray[np.bool_] = has_dropped & (steps.ends["state"] == State.listen)
    return found


def _count_traffic(counts: Floats, steps: Steps) -> None:
    now, sent = steps.now.T, steps.growth(Stat.data_segs_out)
    acked, received = steps.growth(Stat.bytes_acked), steps.growth(Stat.data_segs_in)
    # In a lone snapshot a step is a whole life, which may have gone quiet long ago.
    has_acked = (
        (acked > 0) & (now[Stat.rtt] > 0) & ~(steps.is_new & (now[Stat.lastack] > _SILENT_US))
    )
    is_light = ~(now[Stat.notsent] + steps.before[:, Stat.notsent] > now[Stat.mss])
    is_request = has_acked & is_light & (received > 0) & (acked < 4 * now[Stat.mss] * received)
    counts[Count.acked_steps] = has_acked
    counts[Count.rtt, has_acked] = now[Stat.rtt, has_acked]
    delivered = np.maximum(steps.growth(Stat.delivered), 1)
    counts[Count.full_acked_steps] = has_acked & (
        acked >= np.maximum(FULL_SEGMENT_BYTES, _SMALL_SEGMENT_BYTES * delivered)
    )
    counts[Count.sent], counts[Count.light_sent] = sent, sent * is_light
    counts[Count.request_steps] = is_request
    counts[Count.request_rtt] = counts[Count.rtt] * is_request
    counts[Count.received], counts[Count.stream_steps] = received, received >= _STREAM_SEGMENTS


def _count_streams(counts: Floats, steps: Steps) -> None:
    now, acked = steps.now.T, steps.growth(Stat.bytes_acked)
    size = (steps.growth(Stat.bytes_sent) / counts[Count.sent].clip(1)).clip(max=now[Stat.mss])
    # What is acknowledged stands still behind a hole, and then jumps. What is delivered does not.
    delivered = np.where(size > 0, steps.growth(Stat.delivered) * size, acked)
    messages = np.maximum(counts[Count.received], 1)  # at most, if each has a request or a reply
    is_out = (delivered >= _MESSAGE_SEGMENTS * now[Stat.mss] * messages) & (counts[Count.rtt] > 0)
    is_out &= ~((size > 0) & (size < _FULL_SHARE * now[Stat.mss]))
    counts[Count.streamed_out] = np.where(is_out, delivered, 0)
    counts[Count.streamed_out_rtt] = counts[Count.streamed_out] * counts[Count.rtt]
    arrived, segments = steps.growth(Stat.bytes_received), counts[Count.received]
    rtt = np.fmax(now[Stat.rcv_rtt], 0)
    is_in = (segments >= _TIMED_SEGMENTS) & (arrived > _SMALL_SEGMENT_BYTES * segments) & (rtt > 0)
    counts[Count.streamed_in] = arrived * is_in
    counts[Count.streamed_in_rtt] = counts[Count.streamed_in] * rtt


def _count_overflows(counts: Floats, steps: Steps, failures: Failures | None) -> None:
    """A listener's drops also count damaged and repeated packets of its handshakes."""
    drops = steps.growth(Stat.drops)
    waiting = np.fmax(steps.now[:, Stat.recv_q], steps.before[:, Stat.recv_q])
    is_proven = 2 * waiting > steps.now[:, Stat.send_q]
    # Saved text and other namespaces come without the kernel's count of overflows.
    is_likely = (waiting > 0) | (drops >= _BURST_DROPS)
    is_counted = (steps.ends["namespace"] == 0) & (failures is not None)
    is_proven |= np.where(is_counted, bool(failures and failures.overflows), is_likely)
    counts[Count.overflows] = drops * (may_have_overflowed(steps) & is_proven)


def _count_openings(counts: Floats, steps: Steps, is_server: NDArray[np.bool_]) -> None:
    is_listener = steps.ends["state"] == State.listen
    connected = (steps.before[:, Stat.bytes_acked] == 0) & (steps.now[:, Stat.bytes_acked] > 0)
    counts[Count.opened] = np.where(is_server, steps.is_new & ~is_listener, connected)
    counts[Count.closed] = steps.is_closed


def _count_retransmissions(counts: Floats, steps: Steps, is_server: NDArray[np.bool_]) -> None:
    before, now = steps.before.T, steps.now.T
    resent, sent = steps.growth(Stat.retrans), counts[Count.sent]
    has_data = np.isnan(now[Stat.bytes_retrans]) | (steps.growth(Stat.bytes_retrans) > 0)
    has_data &= sent > 0
    was_connecting = ~steps.is_new & (before[Stat.bytes_acked] == 0)
    was_connecting |= steps.ends["state"] == State.syn_sent
    retried = ~is_server & was_connecting & (resent > 0) & ~has_data
    # A listener whose queue is full discards a client's first request as well as its SYN.
    is_opening = ~is_server & (resent > 0) & has_data & (before[Stat.bytes_acked] <= 1)
    is_opening &= now[Stat.data_segs_out] - now[Stat.retrans] <= _FIRST_FLIGHT_SEGMENTS
    counts[Count.syn_retried] = retried & (before[Stat.retrans] == 0)
    counts[Count.opening_resent] = is_opening & ~(before[Stat.bytes_retrans] > 0)
    is_second = (before[Stat.retrans] < 2) & (now[Stat.retrans] >= 2)
    counts[Count.opening_stalled] = (retried | is_opening) & is_second

    is_unanswered = (counts[Count.acked_steps] == 0) & (now[Stat.lastack] > _SILENT_US)
    is_unanswered |= (now[Stat.backoff] > 2) | (now[Stat.snd_wnd] < now[Stat.mss])
    resent = np.minimum(resent, sent) * (has_data & ~is_opening & ~is_unanswered)
    counts[Count.resent], counts[Count.needless] = resent, steps.growth(Stat.dsack_dups)

    # With one small message in flight, a retransmission waits 200 ms. So even one that proves
    # needless shows a loss: that of the reply.
    is_thin = (sent - resent <= counts[Count.received] + 1) & (
        steps.growth(Stat.bytes_sent) < sent * now[Stat.mss] / 2
    )
    needless = np.where(is_thin, 0, steps.growth(Stat.dsack_dups))
    lost = np.maximum(resent - needless, 0) * (counts[Count.light_sent] > 0)
    queue = now[Stat.rtt] - now[Stat.minrtt] - DELAYED_ACK_US * is_thin
    counts[Count.lost], counts[Count.loss_steps] = lost, lost > 0
    counts[Count.unqueued_loss_steps] = (lost > 0) & ~is_queue(queue, now[Stat.minrtt])
    counts[Count.minrtt_at_loss] = np.nan_to_num(now[Stat.minrtt]) * (lost > 0)


def _count_disorder(counts: Floats, steps: Steps) -> None:
    now, disorder = steps.now.T, steps.growth(Stat.rcv_ooopack)
    # A receiver whose buffer is full drops packets itself.
    disorder *= ~(2 * now[Stat.rmem] > now[Stat.rcvbuf]) | (now[Stat.recv_q] == 0)
    is_hit = (disorder > 0) & (counts[Count.stream_steps] > 0)
    # A receiver times its round trips in whole milliseconds.
    queue = now[Stat.rcv_rtt] - now[Stat.minrtt] - 3000
    # On a slow link the flow's own few segments take that long, and are no full queue.
    queue -= np.minimum(_OWN_SEGMENTS * 1e6 / np.maximum(counts[Count.received], 1), _OWN_WAIT_US)
    counts[Count.out_of_order], counts[Count.out_of_order_steps] = disorder, is_hit
    counts[Count.unqueued_out_of_order_steps] = is_hit & ~is_queue(queue, now[Stat.minrtt])


def _count_failures(
    counts: Floats, steps: Steps, is_server: NDArray[np.bool_], failures: Failures
) -> None:
    """A closed socket does not say why it closed, so the host's counters must bear it out."""
    now, failed = steps.now.T, may_have_failed(steps, is_server)
    never_opened = failed & ~is_server & (now[Stat.bytes_acked] == 0)
    never_opened &= ~(steps.before[:, Stat.bytes_acked] > 0)
    was_answered = never_opened & (now[Stat.segs_in] > 0)
    has_waited = (now[Stat.retrans] + steps.before[:, Stat.retrans] > 0) & ~was_answered
    unclear = never_opened & ~was_answered & ~has_waited
    are_refused = 2 * (failures.connects - was_answered.sum()) >= unclear.sum()
    counts[Count.refused] = was_answered | (unclear & are_refused)
    has_tried = (now[Stat.segs_out] > 0) | ~steps.is_new  # not so one that found no local port
    counts[Count.abandoned] = never_opened & has_tried & (counts[Count.refused] == 0)

    payload = now[Stat.bytes_sent] - now[Stat.bytes_retrans]
    is_unacked = now[Stat.bytes_acked] - ~is_server < payload
    is_unanswered = (now[Stat.lastsnd] < now[Stat.lastrcv]) | (now[Stat.data_segs_in] == 0)
    # Many programs end an idle connection with a reset, which harms nobody.
    cut_short = failed & ~never_opened & (payload > 0) & (is_unacked | (is_unanswered & ~is_server))
    counts[Count.reset] = cut_short * min(max(failures.resets, 0) / max(cut_short.sum(), 1), 1)


def is_queue(delay_us: Floats, best_us: Floats | float) -> NDArray[np.bool_]:
    queued: NDArray[np.bool_] = delay_us > 1000 + 0.15 * best_us
    return queued
