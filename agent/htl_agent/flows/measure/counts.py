"""What each socket's step counts for."""

from enum import IntEnum, auto

import numpy as np

from htl_agent.core.rows import Floats, Mask
from htl_agent.core.tcp_stats import Stat, State
from htl_agent.flows.diagnosis.retransmissions import lost_segments, trades_messages
from htl_agent.flows.measure.subjects import shares_a_peer
from htl_agent.sources.tcp.collector import Sample
from htl_agent.sources.tcp.counters import Failures
from htl_agent.sources.tcp.sockets import chosen
from htl_agent.sources.tcp.steps import Steps

FULL_SEGMENT_BYTES = 1200  # a smaller one fits any tunnel
DELAYED_ACK_US = 45_000
PILE_BYTES = 32_000  # unread
_LEFT_US = 1_000_000
GOODBYE_BYTES = 40  # a TLS close_notify, a pong, or the like
_FIRST_FLIGHT_SEGMENTS = 3
_SILENT_US = 2e6
_RECEIVER_TICK_US = 1000  # it times its round trips in whole milliseconds, and never as 0
_OWN_SEGMENTS, _OWN_WAIT_US = 4, 10_000
_STREAM_SEGMENTS = 20  # a second
_TIMED_SEGMENTS = 10  # from which a receiver's estimate of the round trip is fresh
_SMALL_SEGMENT_BYTES = 500
_BURST_DROPS = 8
_MESSAGE_SEGMENTS, _FULL_SHARE = 3, 0.7
_NO_FAILURES = Failures(0, 0, 0)


class Count(IntEnum):
    """A name that ends in `seconds` is summed over the sockets. Round trips are sums too, in µs."""

    moving_seconds = 0  # in which the peer accepted data
    rtt = auto()  # over those
    full_moving_seconds = auto()  # in which it accepted full-sized segments
    sent = auto()
    lost = auto()
    needless = auto()  # retransmissions, as the peer reported
    dropped_here = auto()

    # Flows that have nothing waiting to be sent: requests, replies and small transfers.
    light_sent = auto()
    light_lost = auto()
    light_losses = auto()  # the separate occasions
    unqueued_losses = auto()
    minrtt_at_loss = auto()
    request_seconds = auto()
    request_rtt = auto()

    received = auto()
    stream_seconds = auto()
    out_of_order = auto()
    gap_seconds = auto()  # of a stream, with segments behind a gap and no queue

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
    portless = auto()  # attempts that found no local port
    closed = auto()
    reset = auto()
    overflows = auto()


def counts_of(steps: Steps, is_server: Mask, sample: Sample) -> Floats:
    """A row for each Count, and a column for each step."""
    counts, grown = np.zeros((len(Count), len(steps))), steps.changes()
    seconds = sample.flows.seconds or 1
    _count_traffic(counts, steps, grown, seconds)
    _count_streams(counts, grown, seconds)
    is_listener = steps.ends["state"] == State.listen.value
    connected = (steps.before[:, Stat.bytes_acked] == 0) & (grown[Stat.bytes_acked] > 0)
    counts[Count.opened] = np.where(is_server, steps.is_new & ~is_listener, connected)
    counts[Count.closed] = steps.is_closed
    if (grown[Stat.drops] > 0).any():
        _count_overflows(counts, steps, grown[Stat.drops] * is_listener, sample.failures.get(0))
    if (grown[Stat.retrans] > 0).any():
        _count_retransmissions(counts, steps, grown, is_server, seconds)
    if (grown[Stat.rcv_ooopack] > 0).any():
        _count_disorder(counts, grown, seconds)
    if sample.failures:
        _count_failures(counts, steps, is_server, sample)
    if sample.closed_weights:
        counts *= sample.weights(steps)
    return np.fmax(counts, 0)


def is_queue(delay_us: Floats | float, best_us: Floats | float) -> Mask:
    """The one definition: whether a delay over the path's best round trip is a queue's."""
    queued: Mask = np.greater(delay_us, 1000 + 0.15 * best_us)
    return queued


def _count_traffic(counts: Floats, steps: Steps, grown: Floats, seconds: float) -> None:
    sent, acked, received = np.fmax(
        grown[[Stat.data_segs_out, Stat.bytes_acked, Stat.data_segs_in]], 0
    )
    # In a lone snapshot a step is a whole life, which may have gone quiet long ago.
    is_stale = steps.is_new & (grown[Stat.lastack] > _SILENT_US + seconds * 1e6)
    is_moving = (acked > 0) & (grown[Stat.rtt] > 0) & ~is_stale
    moving = is_moving * np.where(steps.is_new & steps.is_closed, 1, seconds)
    is_light = ~(grown[Stat.notsent] + steps.before[:, Stat.notsent] > grown[Stat.mss])
    is_request = is_light & (received > 0) & (acked < 4 * grown[Stat.mss] * received)
    delivered = np.fmax(grown[Stat.delivered], 1)
    is_full = acked >= np.maximum(FULL_SEGMENT_BYTES, _SMALL_SEGMENT_BYTES * delivered)
    counts[Count.moving_seconds], counts[Count.full_moving_seconds] = moving, moving * is_full
    counts[Count.rtt] = np.fmax(grown[Stat.rtt], 0) * moving
    counts[Count.sent], counts[Count.light_sent] = sent, sent * is_light
    counts[Count.request_seconds] = moving * is_request
    counts[Count.request_rtt] = counts[Count.rtt] * is_request
    counts[Count.received] = received
    counts[Count.stream_seconds] = (received >= _STREAM_SEGMENTS * seconds) * seconds
    # A packet that this host's firewall or queue drops counts as sent, but never as in flight.
    before, now = steps.before.T, steps.now.T
    flying = now[Stat.unacked] - now[Stat.sacked] - before[Stat.unacked] + before[Stat.sacked]
    vanished = sent - grown[Stat.retrans] - grown[Stat.delivered] - flying
    is_settled = (now[Stat.backoff] + now[Stat.lost] + before[Stat.lost] == 0) | (acked > 0)
    counts[Count.dropped_here] = vanished * (
        is_settled & ~steps.is_closed & (sent > 0) & (now[Stat.delivered] > 0)
    )


def _count_streams(counts: Floats, grown: Floats, seconds: float) -> None:
    mss, segments = grown[Stat.mss], counts[Count.received]
    size = np.fmax(grown[Stat.bytes_sent] / counts[Count.sent].clip(1), 0).clip(max=mss)
    # What is acknowledged stands still behind a hole, and then jumps. What is delivered does not.
    delivered = np.where(size > 0, grown[Stat.delivered] * size, grown[Stat.bytes_acked])
    messages = np.maximum(segments, 1)  # at most, if each has a request or a reply
    is_out = (delivered >= _MESSAGE_SEGMENTS * mss * messages) & (counts[Count.rtt] > 0)
    is_out &= ~((size > 0) & (size < _FULL_SHARE * mss))
    counts[Count.streamed_out] = np.where(is_out, delivered, 0)
    counts[Count.streamed_out_rtt] = counts[Count.streamed_out] * grown[Stat.rtt]
    arrived, rtt = (
        grown[Stat.bytes_received],
        np.fmax(grown[Stat.rcv_rtt] - _RECEIVER_TICK_US, 0) + (grown[Stat.rcv_rtt] > 0),
    )
    is_in = (segments >= _TIMED_SEGMENTS * seconds) & (arrived > _SMALL_SEGMENT_BYTES * segments)
    is_in &= segments > _TIMED_SEGMENTS * counts[Count.sent]  # it counts a pause as a round trip
    counts[Count.streamed_in] = np.where(is_in & (rtt > 0), arrived, 0)
    counts[Count.streamed_in_rtt] = counts[Count.streamed_in] * rtt


def _count_overflows(
    counts: Floats, steps: Steps, drops: Floats, failures: Failures | None
) -> None:
    """A listener's drops also count damaged and repeated packets of its handshakes."""
    waiting = np.fmax(steps.now[:, Stat.recv_q], steps.before[:, Stat.recv_q])
    is_proven = 2 * waiting > steps.now[:, Stat.send_q]
    # Saved text and other namespaces come without the kernel's count of overflows.
    is_likely = (waiting > 0) | (drops >= _BURST_DROPS)
    is_counted = (steps.ends["namespace"] == 0) & (failures is not None)
    is_proven |= np.where(is_counted, bool(failures and failures.overflows), is_likely)
    counts[Count.overflows] = drops * is_proven


def _count_retransmissions(
    counts: Floats, steps: Steps, grown: Floats, is_server: Mask, seconds: float
) -> None:
    before, now = steps.before.T, steps.now.T
    resent, sent = grown[Stat.retrans], counts[Count.sent]
    has_data = ~(grown[Stat.bytes_retrans] == 0) & (sent > 0)
    was_connecting = ~is_server & (before[Stat.bytes_acked] == 0) & ~(now[Stat.retrans] == 0)
    retried = was_connecting & (resent > 0) & ~has_data
    # A listener whose queue is full discards a client's first request as well as its SYN.
    is_opening = ~is_server & (resent > 0) & has_data & (before[Stat.bytes_acked] <= 1)
    is_opening &= now[Stat.data_segs_out] - now[Stat.retrans] <= _FIRST_FLIGHT_SEGMENTS
    counts[Count.syn_retried] = retried & (before[Stat.retrans] == 0)
    counts[Count.opening_resent] = is_opening & ~(before[Stat.bytes_retrans] > 0)
    is_second = (before[Stat.retrans] < 2) & (now[Stat.retrans] >= 2)
    counts[Count.opening_stalled] = (retried | is_opening) & is_second

    is_unanswered = (counts[Count.moving_seconds] == 0) & (now[Stat.lastack] > _SILENT_US)
    is_unanswered |= (now[Stat.backoff] > 2) | (now[Stat.snd_wnd] < now[Stat.mss])
    is_lone = trades_messages(grown) | (sent <= resent + 1)
    lost = np.fmin(lost_segments(grown, is_lone), sent) * (has_data & ~is_opening & ~is_unanswered)
    light = np.fmax(lost, 0) * (counts[Count.light_sent] > 0)
    queue = now[Stat.rtt] - now[Stat.minrtt] - DELAYED_ACK_US * is_lone
    # A burst loses its segments together, and lone messages lose theirs apart.
    occasions = np.minimum(light, np.where(is_lone, 3, 1) * np.ceil(seconds - 0.25))
    counts[Count.lost], counts[Count.needless] = lost, grown[Stat.dsack_dups]
    counts[Count.light_lost], counts[Count.light_losses] = light, occasions
    counts[Count.unqueued_losses] = occasions * ~is_queue(queue, now[Stat.minrtt])
    counts[Count.minrtt_at_loss] = now[Stat.minrtt] * occasions


def _count_disorder(counts: Floats, grown: Floats, seconds: float) -> None:
    # A receiver whose buffer is full drops packets itself. Its drops also count bad checksums.
    has_room = ~(grown[Stat.recv_q] > PILE_BYTES)
    counts[Count.out_of_order] = disorder = grown[Stat.rcv_ooopack] * has_room
    queue = grown[Stat.rcv_rtt] - grown[Stat.minrtt] - 3 * _RECEIVER_TICK_US
    # On a slow link the flow's own few segments take that long, and are no full queue.
    spacing = seconds * 1e6 / np.maximum(counts[Count.received], 1)
    queue -= np.minimum(_OWN_SEGMENTS * spacing, _OWN_WAIT_US)
    is_hit = (disorder > 0) & ~(grown[Stat.drops] > 0) & ~is_queue(queue, grown[Stat.minrtt])
    counts[Count.gap_seconds] = counts[Count.stream_seconds] * is_hit


def never_opened(steps: Steps) -> Mask:
    """A program that aborts a connection wipes its counters too, but not its best round trip."""
    failed: Mask = steps.is_closed & (steps.now[:, Stat.bytes_acked] == 0)
    failed &= ~(steps.before[:, Stat.bytes_acked] > 0) & np.isnan(steps.now[:, Stat.minrtt])
    return failed


def _count_failures(counts: Floats, steps: Steps, is_server: Mask, sample: Sample) -> None:
    """A closed socket does not say why it closed, so its namespace's counters must bear it out."""
    namespaces, places = np.unique(steps.ends["namespace"], return_inverse=True)
    told = [sample.failures.get(it, _NO_FAILURES) for it in namespaces.tolist()]
    connects, resets, _ = np.reshape(told, (-1, len(_NO_FAILURES))).T
    resets = resets / [sample.closed_weights.get(it, 1) for it in namespaces.tolist()]
    now, failed = steps.now.T, never_opened(steps) & ~is_server
    was_answered = failed & (now[Stat.segs_in] > 0)
    has_waited = (now[Stat.retrans] + steps.before[:, Stat.retrans] > 0) & ~was_answered
    unclear = failed & ~was_answered & ~has_waited
    are_refused = 2 * (connects - np.bincount(places, was_answered)) >= np.bincount(places, unclear)
    if unclear.any() and (is_dark := failed & has_waited).any():  # a short time-out sends one SYN
        unclear &= ~shares_a_peer(steps.ends, chosen(steps.ends, is_dark))
    counts[Count.refused] = was_answered | (unclear & are_refused[places])
    has_tried = (now[Stat.segs_out] > 0) | ~steps.is_new
    failed &= counts[Count.refused] == 0
    counts[Count.abandoned], counts[Count.portless] = failed & has_tried, failed & ~has_tried

    # A FIN counts as a byte, and so does a client's SYN.
    payload = now[Stat.bytes_sent] - now[Stat.bytes_retrans]
    unacked = payload + ~is_server - now[Stat.bytes_acked]
    is_unanswered = (now[Stat.lastsnd] < now[Stat.lastrcv]) | (now[Stat.data_segs_in] == 0)
    # Many programs end a connection with a reset once they have their answer, which harms nobody.
    is_busy = np.where(is_server, unacked > 2 * now[Stat.mss], is_unanswered | (unacked > 0))
    is_goodbye = (unacked > 0) & (unacked <= GOODBYE_BYTES) & (now[Stat.data_segs_in] > 0)
    cut_short = steps.is_closed & (payload > 0) & (unacked >= 0) & is_busy & ~is_goodbye
    # An answer that comes after its client has left is refused, which is the end of an older fault.
    before = steps.before.T
    is_late = is_server & (now[Stat.lastrcv] > _LEFT_US) & (before[Stat.unacked] == 0)
    cut_short &= ~(is_late & (now[Stat.bytes_acked] == before[Stat.bytes_acked]))
    shares = np.minimum(resets / np.bincount(places, cut_short).clip(1), 1)
    counts[Count.reset] = cut_short * shares[places]
