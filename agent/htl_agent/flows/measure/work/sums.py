"""A subject's work as sums, which add up over polls and fade with time."""

from enum import IntEnum, auto

import numpy as np

from htl_agent.core.rows import Floats

_STRAY_WAITS = 2  # so many may be found by chance


class Sum(IntEnum):
    seconds = 0
    answered = auto()  # exchanges
    late = auto()  # of those, after a second and ten times the usual time
    given_up = auto()  # requests whose socket closed with no answer
    opened = auto()  # connections
    # The exchanges that were timed, and their seconds. Long ones are apart, as they may be meant.
    timed = auto()
    time = auto()
    log_time = auto()
    long = auto()
    long_time = auto()
    # Requests that a poll found waiting, of clients that pause, and the seconds they stand for.
    found = auto()
    found_time = auto()
    network_time = auto()
    looped = auto()  # exchanges on sockets that asked again at once
    waits_again = auto()  # exchanges on sockets that a poll then found waiting
    busy_seconds = auto()  # of the sockets that were answered
    held_seconds = auto()  # of the requests in a long wait
    held_squared = auto()
    waiting_seconds = auto()  # of all requests
    waiting_ages = auto()  # those seconds, each times the age of its request
    requests = auto()  # segments
    answers = auto()
    imbalance = auto()  # requests less answers, squared, for each socket and poll
    request_bytes = auto()
    answer_bytes = auto()
    sized = auto()  # the exchanges whose bytes are known
    real = auto()  # of those, with about the usual bytes answered for each asked
    log_ratio_squared = auto()
    log_request_bytes = auto()  # of each, so that one download does not count for all
    log_answer_bytes = auto()
    calls = auto()  # that the port's owner made meanwhile
    judged_seconds = auto()
    slow_seconds = auto()
    gaps = auto()  # seconds from one exchange to the next
    gaps_squared = auto()
    arrivals = auto()


def per(sums: Floats, what: Sum, unit: Sum) -> Floats:
    """Zero where there is no `unit`. The sums lie along the first axis."""
    ratio: Floats = sums[what] / np.maximum(sums[unit], 1e-9)
    return ratio


def log_ratio(sums: Floats) -> Floats:
    """Of the bytes that are answered to those that are asked."""
    return per(sums, Sum.log_answer_bytes, Sum.sized) - per(sums, Sum.log_request_bytes, Sum.sized)


def ratio_spread(sums: Floats) -> Floats:
    """Its standard deviation."""
    variance = per(sums, Sum.log_ratio_squared, Sum.sized) - log_ratio(sums) ** 2
    return np.sqrt(np.maximum(variance, 0))


def mean_time(sums: Floats) -> Floats:
    """Of the ordinary answers, or of all where most are long."""
    is_long = sums[Sum.long] > sums[Sum.timed]
    timed = (sums[Sum.time] + sums[Sum.long_time] * is_long) / np.maximum(
        sums[Sum.timed] + sums[Sum.long] * is_long, 1e-9
    )
    # Where a ping or a goodbye follows each answer, that is what gets timed. Little's law is blind
    # to it, but needs many requests.
    is_no_chance = np.maximum(1 - _STRAY_WAITS / np.maximum(sums[Sum.found], 1e-9), 0)
    by_waits = per(sums, Sum.found_time, Sum.answered) * is_no_chance * (sums[Sum.answered] > 0)
    mean: Floats = np.where(by_waits > 2 * timed, by_waits, timed)
    return mean
