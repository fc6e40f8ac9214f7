"""Telling a server that has stopped answering from requests that are meant to wait.

One silent socket looks the same either way, so an outage takes one of three further signs.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from htl_agent.flows.responses.estimate import BACK_TO_BACK, Sums
from htl_agent.flows.responses.tally import Sum
from htl_agent.flows.responses.usual import Level

RECENT_DECAY = 0.8  # for each poll, of the counts of recent exchanges
POLLER_SECONDS = 600  # after a long wait, in which the next one is taken for a long poll
_MIN_SECONDS = 8
_USUAL_TIMES = 10
_GIVEN_UP_SECONDS = 60  # with no request left waiting, after which nothing is known
_QUEUE_LIKE_SECONDS = 0.25
_WORK_SECONDS = 0.005  # a queue with jobs in it hands one over in less


class Waiting(NamedTuple):
    """An endpoint's requests that wait in this poll, without those known to be long polls."""

    requests: float = 0
    unread: float = 0
    oldest: float = 0  # seconds
    recent_exchanges: float = 0  # on the sockets that have waited for over a second
    new: float = 0


@dataclass(slots=True)
class Silence:
    """A time in which requests wait and none of them is answered."""

    since: float
    is_abrupt: bool  # its first request followed the last answer at once
    seconds: float = 0
    waiting: Waiting = field(default_factory=Waiting)
    abandoned: float = 0
    asked: float = 0
    last_asked: float = 0  # seconds after `since`, like the next
    last_seen: float = 0
    is_outage: bool = False


class SilenceWatch:
    def __init__(self, *, sees_reads: bool) -> None:
        self._sees_reads = sees_reads
        self.silence: Silence | None = None
        self.answered_at = self.long_poll_at = -np.inf
        self._has_long_polls = False
        # Exchanges before the silence, and those of them that were a connection's last.
        self._recent = self._recent_last = 0.0
        self._per_poll = 0.0

    def update(
        self, now: float, poll: Sums, waiting: Waiting, usual: Level | None, *, may_judge: bool
    ) -> None:
        """`usual` is None where the protocol gives no figure."""
        exchanges, abandoned = poll[Sum.exchanges], poll[Sum.abandoned]
        self._has_long_polls = now - self.long_poll_at < POLLER_SECONDS
        self._recent *= RECENT_DECAY
        self._recent_last *= RECENT_DECAY
        if exchanges and not self._is_trickle(exchanges, waiting, usual):
            self._recent += exchanges
            self._recent_last += poll[Sum.last_exchanges]
            self._per_poll = self._recent * (1 - RECENT_DECAY)
            self.answered_at, self.silence = now, None
            return
        if not self.silence and (waiting.requests or abandoned):
            since = max(now - waiting.oldest, self.answered_at)
            self.silence = Silence(since, is_abrupt=since - self.answered_at < 2)
        if not (it := self.silence):
            return
        it.seconds, it.waiting = now - it.since, waiting
        it.abandoned += abandoned
        if asked := max(waiting.new, abandoned):
            it.asked, it.last_asked = it.asked + asked, it.seconds
        if waiting.requests or abandoned:
            it.last_seen = it.seconds
        if it.seconds - it.last_seen >= (_GIVEN_UP_SECONDS if it.is_outage else 3):
            self.silence = None
        elif may_judge and it.seconds >= max(
            _MIN_SECONDS, _USUAL_TIMES * usual.mean if usual else 0
        ):
            it.is_outage |= waiting.unread > 0  # a server reads a long poll at once
            if usual:
                keeps_asking = it.asked >= 4 and it.last_asked >= 5 and not self._has_long_polls
                it.is_outage |= keeps_asking or self._holds_all(waiting, usual, it.is_abrupt)

    def _holds_all(self, waiting: Waiting, usual: Level, is_abrupt: bool) -> bool:
        """Whether the clients that made nearly all of the last requests are now stuck."""
        if self._sees_reads and usual.mean < _WORK_SECONDS:
            return False  # as on Redis, where requests that were read and still wait are meant to
        stuck = waiting.recent_exchanges
        # Clients that always wait, and not briefly, may be workers on a queue that ran dry.
        if usual.mean < _QUEUE_LIKE_SECONDS:
            if is_abrupt and not self._has_long_polls:
                stuck += self._recent_last  # of clients that connect for each request
        elif usual.waiting_share > BACK_TO_BACK:
            return False
        return waiting.requests >= 2 and stuck > 0.75 * self._recent

    def _is_trickle(self, exchanges: float, waiting: Waiting, usual: Level | None) -> bool:
        """Whether a few answers, as to health checks, go on while the real work is stuck."""
        if not usual or usual.mean - usual.network < _WORK_SECONDS or waiting.requests < 2:
            return False
        if exchanges > self._per_poll / 3 or waiting.oldest < max(1, 4 * usual.mean):
            return False
        is_outage = bool(self.silence and self.silence.is_outage)
        return is_outage or self._holds_all(waiting, usual, is_abrupt=True)
