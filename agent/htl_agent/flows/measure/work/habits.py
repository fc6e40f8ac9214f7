"""What a subject's usual work says about its waits: which of them are meant."""

from typing import NamedTuple

import numpy as np

from htl_agent.core.rows import Floats, Mask
from htl_agent.flows.measure.work.roster import Roster
from htl_agent.flows.measure.work.sums import Sum, per
from htl_agent.flows.measure.work.usual import Usual

# A read that blocks and one that hangs look alike, so where nothing else tells, the port may.
_QUEUE_PORTS = [6379, 9092, 9093, 5671, 5672, 11300]  # Redis, Kafka, AMQP and beanstalkd
_DATABASE_PORTS = [5432, 6432, 3306, 1433, 27017]
_IN_MEMORY_SECONDS, _QUEUE_SECONDS, _QUEUE_LIKE_SECONDS = 0.0006, 0.01, 0.25
_POLL_LIKE_SECONDS = 1.5
LONGEST_POLL_SECONDS = 65  # nearly every long poll times out within a minute
_FEW_WAITS, _MANY_WAITS = 8, 20
_STEADY_AGE = 0.75
_ALWAYS, _OFTEN = 0.8, 0.4


class Habits(NamedTuple):
    """By slot."""

    is_judged: Mask  # not so a queue's consumers or a replica, which wait while nothing is new
    loops: Mask  # its clients ask again at once
    reconnects: Mask  # for many of their requests
    blocks: Mask  # a server that answers at once whatever it does not mean to hold
    is_on_timer: Mask  # checks, or work that looks like them
    may_poll: Mask  # its requests may be long polls, which wait for news
    is_steady: Mask  # they all take about as long, which waits for news do not
    patience: Floats  # seconds for which a request that has been read may be meant to wait
    typical: Floats  # where blocking reads spoil the mean, the geometric one; elsewhere NaN
    answer_ratio: Floats  # bytes that are answered for each that is asked


def habits_of(roster: Roster, usual: Usual) -> Habits:
    level, mean = usual.level, usual.mean
    ports = np.where(roster.is_server, roster.ends["local_port"], roster.ends["peer_port"])
    is_queue_port, own_time = (
        np.isin(ports, _QUEUE_PORTS),
        mean - per(level, Sum.network_time, Sum.answered),
    )
    loops = per(level, Sum.looped, Sum.answered) > _ALWAYS
    is_long = mean > np.where(is_queue_port, _QUEUE_LIKE_SECONDS, _POLL_LIKE_SECONDS)
    is_consumer = (
        is_queue_port
        & (own_time > _QUEUE_SECONDS)
        & (per(level, Sum.waits_again, Sum.answered) > _OFTEN)
    )
    is_lone = (mean > _QUEUE_LIKE_SECONDS) & (mean * per(level, Sum.answered, Sum.seconds) < 1.5)
    # A poll finds equal waits half over on average, and waits for random news as old as the mean.
    is_steady = per(level, Sum.waiting_ages, Sum.waiting_seconds) < _STEADY_AGE * mean
    is_steady &= (level[Sum.waiting_seconds] > _MANY_WAITS * mean) & ~is_queue_port
    is_replica = level[Sum.requests] > 1.5 * level[Sum.answered]
    is_judged = usual.is_known & ~is_consumer & ~(loops & (is_replica | (is_lone & ~is_steady)))
    may_poll = loops & (is_lone | is_long)
    typical = np.exp(per(level, Sum.log_time, Sum.timed))
    # A few reads that were found blocking say nothing of the answers.
    has_few = (level[Sum.found] < _FEW_WAITS) & (level[Sum.long] < level[Sum.timed])
    answers = np.where(has_few, per(level, Sum.time, Sum.timed), mean)
    is_quick = np.where(is_queue_port, typical < _QUEUE_SECONDS, answers < _IN_MEMORY_SECONDS)
    blocks = roster.is_server & is_quick & ~np.isin(ports, _DATABASE_PORTS)
    is_meant_to_wait = ~is_judged | blocks | (may_poll & is_queue_port)
    return Habits(
        is_judged,
        loops,
        per(level, Sum.opened, Sum.answered) > 0.02,
        blocks,
        usual.is_checks & (usual.lately[Sum.arrivals] > 1) & ~is_queue_port,
        may_poll,
        is_steady,
        np.where(is_meant_to_wait, np.inf, may_poll * LONGEST_POLL_SECONDS),
        np.where(is_queue_port & is_quick, typical, np.nan),
        per(level, Sum.answer_bytes, Sum.request_bytes),
    )
