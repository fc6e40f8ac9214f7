"""Summing one poll's sockets for each endpoint, in sums that also add up over polls."""

from enum import IntEnum, auto

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats
from htl_agent.flows.responses.histogram import by_bucket
from htl_agent.flows.responses.turns import SEGMENT_BYTES, TICK, Mask, Turns

_ABANDONED_SECONDS = 0.25  # last words that a close follows sooner are a goodbye
MIN_RTO_SECONDS = 0.2
_MAX_DEPTH = 130  # requests in flight; a greater lead comes from past uploads
_SEGMENTS_IN_A_STREAM = 10  # small ones, for each that goes the other way


class Sum(IntEnum):
    seconds = 0
    polls = auto()
    exchanges = auto()
    prompt_exchanges = auto()  # with no long wait
    last_exchanges = auto()  # on sockets that then closed
    abandoned = auto()  # requests whose socket closed with no answer
    overtaken = auto()  # requests that were left waiting for long while others were answered
    request_bytes = auto()
    answer_bytes = auto()
    # Exchanges that were timed, each weighted by the number that it stands for.
    samples = auto()
    weight = auto()
    weight_squared = auto()
    weighted_time = auto()
    weighted_time_squared = auto()
    # Requests that were found waiting.
    waiting_seconds = auto()
    exchanges_then_waiting = auto()  # on the sockets where one was
    pause_seconds = auto()  # that those sockets spent between exchanges
    timed_seconds = auto()  # that the other open sockets spent waiting, by their samples
    ordinary_waits = auto()  # of clients that pause or reconnect, as long polls do not
    # The network's part of the exchanges.
    network_seconds = auto()
    resend_seconds = auto()
    # Evidence on the protocol, in polls of a socket.
    active = auto()
    out_of_turn = auto()
    comparable = auto()
    more_requests = auto()
    more_answers = auto()
    fixed_depth = auto()
    tie_votes = auto()
    watched_closes = auto()  # of young sockets that an earlier poll saw
    goodbyes = auto()  # among those
    blind_samples = auto()  # from sockets that none saw, where a goodbye would pass for a request
    # Evidence on whether a segment is a message.
    counted = auto()
    indivisible = auto()
    repeated = auto()
    on_schedule = auto()
    doubtful_exchanges = auto()


def is_sampled(turns: Turns) -> Mask:
    """The sockets that show a whole exchange, or that were closed for want of its answer.

    Only a socket that is idle after a new answer is timed. The chance of finding it so depends on
    the pause that follows, not on the response time, so slow answers are not favoured.
    """
    is_answered = (turns.answers > 0) & ~turns.is_waiting & ~turns.is_shaking_hands
    is_asked = ((turns.requests > 0) | turns.was_waiting) & ~turns.may_be_goodbye
    gave_up = turns.is_closed & turns.is_waiting & (turns.request_age > _ABANDONED_SECONDS)
    return (is_answered & is_asked) | gave_up


def tally(
    turns: Turns, weights: Floats, slots: NDArray[np.intp], count: int, seconds: float
) -> tuple[Floats, Floats]:
    """For each slot its sums, and its samples' weights by bucket. `weights` is 0 for the rest."""
    exchanges, gap = turns.exchanges, turns.gap
    is_waiting = turns.is_waiting & ~turns.is_closed
    is_fresh = is_waiting & (turns.requests > 0)
    times = np.where(turns.is_waiting, turns.request_age, gap)
    pause = np.where(turns.is_receiving | turns.is_young, 0, gap)
    paused = is_fresh & turns.is_sure & (np.minimum(pause, turns.request_age) > 1.5 * TICK)
    reconnected = turns.is_closed & turns.is_young & turns.was_waiting & (turns.answers > 0)
    # A resent request moves `lastsnd`, which hides its time-out.
    hides_resends = ~turns.is_server & (turns.requests <= 2 * exchanges + 2)
    columns: dict[Sum, Floats | Mask] = {
        Sum.exchanges: exchanges,
        Sum.last_exchanges: exchanges * turns.is_closed,
        Sum.request_bytes: turns.request_bytes,
        Sum.answer_bytes: turns.answer_bytes,
        Sum.samples: weights > 0,
        Sum.weight: weights,
        Sum.weight_squared: weights**2,
        Sum.weighted_time: weights * times,
        Sum.weighted_time_squared: weights * times**2,
        Sum.exchanges_then_waiting: is_waiting * exchanges,
        Sum.pause_seconds: is_fresh * np.minimum(pause * exchanges, seconds),
        Sum.timed_seconds: ((weights > 0) & ~turns.is_closed)
        * np.minimum(gap * exchanges, seconds),
        Sum.watched_closes: turns.is_closed & turns.is_young & ~turns.is_new,
        Sum.goodbyes: turns.is_goodbye & turns.is_young,
        Sum.blind_samples: (weights > 0) & turns.is_closed & turns.is_new & (turns.requests > 2),
        Sum.ordinary_waits: paused | reconnected,
        Sum.network_seconds: exchanges * turns.rtt,
        Sum.resend_seconds: np.minimum(turns.lost, exchanges) * hides_resends * MIN_RTO_SECONDS,
        Sum.abandoned: (weights > 0) & turns.is_waiting,
        **_protocol(turns),
        **_counting(turns, seconds),
    }
    sums = np.zeros((count, len(Sum)))
    for name, column in columns.items():
        sums[:, name] = np.bincount(slots, column, count)
    return sums, by_bucket(times, weights, slots, count)


def _protocol(turns: Turns) -> dict[Sum, Floats | Mask]:
    """Signs that the two sides do not take turns."""
    requests, answers, gap = turns.requests, turns.answers, turns.gap
    is_active = requests + answers > 0
    # The segments that a message's size does not account for.
    requests_by_size = turns.request_bytes // SEGMENT_BYTES
    small_requests = requests - requests_by_size
    small_answers = answers - turns.answer_bytes // SEGMENT_BYTES
    unasked = (requests == 0) & (answers > 0) & (~turns.was_waiting | turns.is_receiving)
    unanswered = (answers == 0) & (requests > 0) & turns.was_waiting
    lopsided = (small_answers > _SEGMENTS_IN_A_STREAM * (requests + 1)) | (
        small_requests > _SEGMENTS_IN_A_STREAM * (answers + 1)
    )
    # Taking turns, the same side leads in every poll, if either does. With several requests in
    # flight the lead changes hands. If their number is fixed, the requests stay ahead by it, and
    # now and then two share a segment.
    comparable = (turns.exchanges > 0) & (turns.is_waiting == turns.was_waiting)
    comparable &= (turns.is_sure | ~turns.is_waiting) & ~turns.is_young & ~turns.is_closed
    is_level = comparable & (np.abs(requests - answers) <= 0.1 * answers)
    is_ahead = (turns.lead > 2) & (turns.lead < _MAX_DEPTH) & (requests_by_size < requests)
    is_merged = (requests != answers) & (turns.answer_bytes < SEGMENT_BYTES * answers)
    is_near_tie = (gap > 0) & (gap < 1.5 * TICK) & is_active & ~turns.is_young
    is_near_tie &= np.minimum(turns.request_age, turns.answer_age) > 1.5 * TICK
    return {
        Sum.active: is_active,
        Sum.out_of_turn: ((unasked | unanswered) & ~turns.is_closed) | lopsided,
        Sum.comparable: comparable,
        Sum.more_requests: comparable & (small_requests > answers),
        Sum.more_answers: comparable & (answers > requests),
        Sum.fixed_depth: is_level
        & turns.is_waiting
        & (is_ahead | (is_merged & (gap < 1.5 * TICK))),
        Sum.tie_votes: is_near_tie * np.where(turns.is_waiting, 1, -1) * turns.exchanges,
    }


def _counting(turns: Turns, seconds: float) -> dict[Sum, Floats | Mask]:
    """If both sides split each message, segments count two or three for each exchange. Then the
    counts have a common factor, and the last request is older than their rate implies."""
    exchanges = turns.exchanges
    segments = np.minimum(turns.requests, turns.answers)
    spacing = seconds / np.maximum(exchanges, 1)
    repeated = (exchanges > 1) & (spacing > 2 * TICK) & ~turns.is_closed
    both_large = np.minimum(turns.request_bytes, turns.answer_bytes) > SEGMENT_BYTES * exchanges
    return {
        Sum.counted: segments > 0,
        Sum.indivisible: (segments % 2 > 0) & (segments % 3 > 0),
        Sum.repeated: repeated,
        Sum.on_schedule: repeated * ((spacing - turns.request_age) / TICK + 0.5).clip(0, 1),
        Sum.doubtful_exchanges: exchanges * (turns.is_doubtful | ((exchanges > 1) & both_large)),
    }
