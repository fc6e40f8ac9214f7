"""Telling a server that has stopped answering from requests that are meant to wait.

One silent socket looks the same either way, so it takes one of three further signs.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from htl_agent.flows.responses.estimate import BACK_TO_BACK, Sums
from htl_agent.flows.responses.tally import Sum
from htl_agent.flows.responses.usual import Level

_MIN_SECONDS = 8
_USUAL_TIMES = 10
_GIVEN_UP_SECONDS = 60  # with no request left waiting, after which nothing is known
_QUEUE_LIKE_SECONDS = 0.25


class Waiting(NamedTuple):
    """An endpoint's requests that wait in this poll."""

    requests: float = 0
    unread: float = 0
    oldest: float = 0  # seconds
    recent_exchanges: float = 0  # on their sockets


@dataclass(slots=True)
class Silence:
    """The time since an endpoint's last answer in which it had requests to answer."""

    since: float
    is_abrupt: bool  # its first request followed the last answer at once
    seconds: float = 0
    waiting: Waiting = field(default_factory=Waiting)
    abandoned: float = 0
    is_outage: bool = False
    _asked: float = 0
    _last_asked: float = 0
    _last_seen: float = 0

    def update(self, now: float, waiting: Waiting, asked: float, abandoned: float) -> bool:
        """False once it is over."""
        self.seconds, self.waiting = now - self.since, waiting
        self.abandoned += abandoned
        if asked:
            self._asked, self._last_asked = self._asked + asked, self.seconds
        if waiting.requests or abandoned:
            self._last_seen = self.seconds
        return self.seconds - self._last_seen < (_GIVEN_UP_SECONDS if self.is_outage else 3)

    def judge(self, usual: Level | None, recent: Sums) -> None:
        """`usual` is None where the protocol gives no figure. `recent` are decayed sums."""
        waiting = self.waiting
        if self.seconds < max(_MIN_SECONDS, _USUAL_TIMES * usual.mean if usual else 0):
            return
        # A server reads a long poll at once.
        self.is_outage |= waiting.unread > 0
        if usual:
            keeps_asking = self._asked >= 4 and self._last_asked >= 5
            self.is_outage |= keeps_asking or self._holds_every_client(usual, recent)

    def _holds_every_client(self, usual: Level, recent: Sums) -> bool:
        """Whether the clients that made nearly all of the last requests are now stuck."""
        stuck = self.waiting.recent_exchanges
        # Clients that always wait, and not briefly, may be workers on a queue that ran dry.
        if usual.mean < _QUEUE_LIKE_SECONDS:
            stuck += self.is_abrupt * recent[Sum.last_exchanges]  # they connect for each request
        elif usual.waiting_share > BACK_TO_BACK:
            return False
        return self.waiting.requests >= 2 and stuck > 0.75 * recent[Sum.exchanges]
