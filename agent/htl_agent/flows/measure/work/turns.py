"""Whose turn it is on each socket, and what was exchanged on it since the last poll.

The kernel stamps `lastsnd` when it transmits data, retransmissions included, and `lastrcv` when
data arrives in order. The handshake sets both; ACKs and FINs move neither. So a socket shows when
its last request and its last answer ended, to the nearest kernel tick.
"""

import time
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from htl_agent.core.rows import Floats, Mask
from htl_agent.core.tcp_stats import Stat, State
from htl_agent.flows.measure.counts import GOODBYE_BYTES
from htl_agent.flows.measure.work.http2 import is_control, ping_size
from htl_agent.sources.tcp.steps import Steps

_CLOCK_MONOTONIC_COARSE = 6
TICK = time.clock_getres(_CLOCK_MONOTONIC_COARSE)  # seconds in a jiffy
SEGMENT_BYTES = 1200  # nearly every path carries at least this much in a segment
MIN_RTO_SECONDS = 0.2
_HANDSHAKE_SEGMENTS = 4  # a client's, up to and with its first request over TLS
_ABANDONED_SECONDS = 0.25  # last words that a close follows sooner are a goodbye
_LARGE_ANSWER_BYTES = 64_000
# A Linux peer holds its ACK this long for the answer to carry it, which puts its time into `rtt`.
_ACK_DELAY_MICROSECONDS = 40_000 + TICK * 1e6


@dataclass(frozen=True)
class Turns:
    requests: Floats  # data segments since the last poll
    answers: Floats
    request_bytes: Floats
    answer_bytes: Floats
    lost: Floats  # segments that this host had to send again
    lead: Floats  # request segments less answer segments, over the socket's life
    request_age: Floats  # seconds
    answer_age: Floats
    rtt: Floats  # the part of the round trip that is surely the network's
    exchanges: Floats  # completed since the last poll; too many if both sides split their messages
    is_server: Mask
    is_closed: Mask
    was_waiting: Mask
    is_waiting: Mask  # for an answer
    is_sure: Mask  # that it waits, if it seems to
    is_young: Mask  # all that it has carried may be a handshake and one request
    is_doubtful: Mask  # young, so its few exchanges are counted as one
    is_shaking_hands: Mask  # young, and what looks like an answer may be a TLS session ticket
    is_new: Mask  # no earlier poll saw it
    is_goodbye: Mask  # its last request
    may_be_goodbye: Mask
    is_download: Mask  # its answer is so large that its time is mostly the transfer's
    is_receiving: Mask  # the answer has begun, but not ended
    ping_size: Floats  # where it carried nothing but HTTP/2's pings
    is_multiplexed: Mask  # its subject is known to speak HTTP/2
    may_be_ping: Mask  # its last exchange

    @cached_property
    def gap(self) -> Floats:
        """The last response time or, on a waiting socket, the pause before its request."""
        gap: Floats = np.abs(self.request_age - self.answer_age)
        return gap

    @cached_property
    def pause(self) -> Floats:
        """Before the request, on a waiting socket."""
        return np.where(self.is_receiving | self.is_young, 0, self.gap)

    @cached_property
    def is_ordinary_wait(self) -> Mask:
        """A request that a poll found waiting, of a client that pauses or reconnects.

        Long polls do neither.
        """
        is_fresh = self.is_waiting & ~self.is_closed & (self.requests > 0) & self.is_sure
        paused = is_fresh & (np.minimum(self.pause, self.request_age) > 1.5 * TICK)
        found: Mask = self.is_closed & self.is_young & self.was_waiting & (self.answers > 0)
        return paused | found

    @cached_property
    def resend_seconds(self) -> Floats:
        """A resent request moves `lastsnd`, which hides its time-out."""
        is_hidden = ~self.is_server & (self.requests <= 2 * self.exchanges + 2)
        seconds: Floats = np.minimum(self.lost, self.exchanges) * is_hidden * MIN_RTO_SECONDS
        return seconds

    @property
    def tie_votes(self) -> Floats:
        """Above 0 where the client followed an answer within a tick, below where the server did."""
        is_near = (self.gap > 0) & (self.gap < 1.5 * TICK) & ~self.is_young
        is_near &= np.minimum(self.request_age, self.answer_age) > 1.5 * TICK
        votes: Floats = is_near * np.where(self.is_waiting, 1, -1) * self.exchanges
        return votes

    @property
    def is_sampled(self) -> Mask:
        """The sockets that show a whole exchange, or that were closed for want of its answer.

        Only a socket that is idle after a new answer is timed. The chance of finding it so depends
        on the pause that follows, not on the response time, so slow answers are not favoured.
        """
        is_answered = (self.answers > 0) & ~self.is_waiting & ~self.is_shaking_hands
        is_asked = ((self.requests > 0) | self.was_waiting) & ~self.may_be_goodbye
        gave_up = self.is_closed & self.is_waiting & (self.request_age > _ABANDONED_SECONDS)
        return (is_answered & is_asked) | gave_up


class Known(NamedTuple):
    """Of each socket's subject."""

    tie_votes: Floats  # above 0 where its clients have proved quicker than its server
    ping_sizes: Floats  # where it has proved to speak HTTP/2
    answer_ratio: Floats  # bytes that are usually answered for each that is asked


def turns_of(
    steps: Steps, is_server: Mask, was_waiting: Mask, was_shaking_hands: Mask, known: Known
) -> Turns:
    tie_votes, ping_sizes, answer_ratio = known
    stats, is_closed = steps.now.T, steps.is_closed

    def by_role(sent: Floats, received: Floats) -> tuple[Floats, Floats]:
        return np.where(is_server, received, sent), np.where(is_server, sent, received)

    sent, received = steps.growth(Stat.data_segs_out), steps.growth(Stat.data_segs_in)
    resent = steps.growth(Stat.retrans) * (stats[Stat.bytes_retrans] != 0)  # else they were SYNs
    requests, answers = by_role(np.maximum(sent - resent, np.minimum(sent, steps.is_new)), received)
    bytes_sent = np.where(
        stats[Stat.bytes_sent] >= 0, *map(steps.growth, (Stat.bytes_sent, Stat.bytes_acked))
    )
    request_bytes, answer_bytes = by_role(bytes_sent, steps.growth(Stat.bytes_received))
    all_requests, all_answers = by_role(stats[Stat.data_segs_out], stats[Stat.data_segs_in])
    request_age, answer_age = by_role(stats[Stat.lastsnd] / 1e6, stats[Stat.lastrcv] / 1e6)

    pings, is_multiplexed = (
        ping_size(requests, answers, request_bytes, answer_bytes),
        ping_sizes > 0,
    )
    if is_multiplexed.any():
        requests[is_control(requests, request_bytes, ping_sizes)] = 0
        answers[is_control(answers, answer_bytes, ping_sizes)] = 0

    # A few bytes for many calls are the transport's, and no answer.
    is_flooded = (requests > 4 * answers + 3) & (2 * request_bytes < SEGMENT_BYTES * requests)
    answers[is_flooded & (10 * answer_bytes < answer_ratio * request_bytes)] = 0

    # A TLS close_notify, or the like, is no request, and hides when the last one was.
    is_young = all_requests <= _HANDSHAKE_SEGMENTS
    is_closing = (steps.ends["state"] != State.established.value) & ~steps.is_new & (requests > 0)
    is_goodbye = is_closing & (request_bytes <= GOODBYE_BYTES) & (all_requests > 2)
    if is_goodbye.any():
        requests[is_goodbye] = answers[is_goodbye & (answer_bytes <= GOODBYE_BYTES)] = 0
        earlier, _ = by_role(steps.before[:, Stat.lastsnd], steps.before[:, Stat.lastrcv])
        request_age[is_goodbye] = earlier[is_goodbye] / 1e6

    has_data = requests + answers > 0
    was_waiting = was_waiting | (was_shaking_hands & (answers > 0))
    is_tie = request_age == answer_age
    client_acks, server_acks = by_role(
        steps.growth(Stat.segs_out) - sent, steps.growth(Stat.segs_in) - received
    )
    pairs = np.maximum(np.minimum(requests, answers), 1)
    # A request in several segments is ACKed anyway.
    server_acks *= (request_bytes < 2 * SEGMENT_BYTES * pairs) & (
        requests < 1.75 * pairs + 0.5 * (pairs > 1)
    )
    tie_waits, is_sure = _break_ties(
        steps, is_server, client_acks / pairs, server_acks / pairs, tie_votes
    )
    is_sure |= ~is_tie | (tie_waits & was_waiting)
    is_waiting = np.where(is_tie, tie_waits, request_age < answer_age)
    # Where the counters show who spoke last, they overrule the clock.
    one_spoke = (requests > 0) != (answers > 0)
    is_first = (all_requests <= 1) & (all_answers > 0) & is_tie & is_closed
    is_waiting = np.where(one_spoke, requests > 0, is_waiting & ~is_first)
    is_sure |= one_spoke | is_first
    # Either side answers a ping at once, which says nothing of the calls before it.
    may_be_ping = is_multiplexed & (
        np.abs(request_age - answer_age) < 1.5 * TICK + stats[Stat.minrtt] / 1e6
    )
    may_be_ping &= ~one_spoke
    is_waiting &= ~may_be_ping
    is_waiting = np.where(has_data, is_waiting, was_waiting)

    is_large = answer_bytes > _LARGE_ANSWER_BYTES * np.maximum(requests, 1)
    is_flowing = (is_large & (answer_age < 1.5 * TICK)) | (is_server & (stats[Stat.notsent] > 0))
    # What a stream pushes answers no request, even if a proxy holds it back for a moment.
    is_receiving = is_flowing & ~is_waiting & ~is_closed & ((requests > 0) | was_waiting)
    is_waiting |= is_receiving

    is_opening = (requests == all_requests) & (requests > 1)
    is_prompt = request_age - answer_age < 1.5 * TICK
    is_shaking_hands = is_young & is_opening & (is_waiting | (is_prompt & ~is_closed))
    exchanges = np.minimum(answers, requests + was_waiting - is_waiting).clip(0)
    exchanges[is_shaking_hands] = 0
    is_doubtful = is_young & (exchanges > 1)
    exchanges[is_doubtful] = 1
    return Turns(
        requests=requests,
        answers=answers,
        request_bytes=request_bytes,
        answer_bytes=answer_bytes,
        lost=np.maximum(resent - steps.growth(Stat.dsack_dups), 0),
        lead=all_requests - all_answers - np.where(is_server, 0, stats[Stat.retrans]),
        request_age=request_age,
        answer_age=answer_age,
        rtt=np.fmax(np.fmax(stats[Stat.minrtt], stats[Stat.rtt] - _ACK_DELAY_MICROSECONDS), 0)
        / 1e6,
        exchanges=exchanges,
        is_server=is_server,
        is_closed=is_closed,
        was_waiting=was_waiting,
        is_waiting=is_waiting,
        is_sure=is_sure,
        is_young=is_young,
        is_doubtful=is_doubtful,
        is_shaking_hands=np.where(has_data, is_shaking_hands, was_shaking_hands),
        is_new=steps.is_new,
        is_goodbye=is_goodbye,
        may_be_goodbye=is_goodbye | (is_closing & ~is_young),
        is_download=is_large,
        is_receiving=is_receiving,
        ping_size=pings,
        is_multiplexed=is_multiplexed,
        may_be_ping=may_be_ping,
    )


def _break_ties(
    steps: Steps, is_server: Mask, client_acks: Floats, server_acks: Floats, tie_votes: Floats
) -> tuple[Mask, Mask]:
    """Whether a socket waits, if its request and answer fell in one tick; and whether that is sure.

    Either the answer took less than a tick, or the next request followed it within one. A side
    that replies at once sends its ACKs with its data, so the bare ones for each exchange tell.
    """
    stats, is_open = steps.now.T, steps.ends["state"] == State.established.value
    # The peer has not spoken since data that is unacknowledged, or that a later, bare ACK covered.
    spoke_last = (stats[Stat.unacked] > 0) | (stats[Stat.lastack] < stats[Stat.lastrcv])
    spoke_last &= is_open
    is_unread = is_server & is_open & (stats[Stat.recv_q] > 0)
    is_server_slow = (server_acks >= 0.5) & ~steps.is_new  # a new socket ACKs everything
    is_client_quick = is_server & (client_acks < 0.1)
    waits = is_server_slow | is_client_quick
    # A client's request is ACKed by the answer, by a bare ACK, or not yet.
    is_answered = ~is_server & (server_acks == 0)
    is_waiting = np.where(spoke_last, ~is_server, waits | (~is_answered & (tie_votes >= 2)))
    return is_waiting | is_unread, spoke_last | is_unread | is_client_quick | (tie_votes >= 2)
