"""Telling a host that has fallen silent from one whose records are only late.

A host's silence is timed by what arrives from the others. So it does not grow while the reader
is cut off, stopped or behind, and it does not end then either.
"""

from math import inf
from typing import NamedTuple

LATE_SECONDS = 5.0  # a row that is older on arrival comes from a backlog
RECONNECT_SECONDS = 30.0  # that hosts get to come back, once the way is open again
MAX_KNOWN_HOSTS = 4000
_CUT_OFF_SECONDS = 10.0
_KEPT_SECONDS = 86_400


class HostReception(NamedTuple):
    heard_at: float  # the time of its newest record, on this agent's clock
    is_caught_up: bool  # all that it has sent has been read, so what is known of it is current
    silent_seconds: float  # since its last record, while others' arrived. At most a poll if well
    has_left: bool  # it said goodbye, and has sent no row since


class _Heard(NamedTuple):
    arrived_at: float
    newest: float = -inf
    is_timely: bool = False
    row_at: float = -inf
    goodbye_at: float = -inf


class _Lapse(NamedTuple):
    """A time in which the reader may have missed what hosts sent."""

    start: float = -inf
    end: float = -inf


class Reception:
    """One thread writes it, and any may ask."""

    def __init__(self) -> None:
        self.poll_seconds = 1.0  # of this agent, whose own records show that Kafka works
        self._hosts: dict[str, _Heard] = {}
        self._contact_at = -inf
        self._outage = self._backlog = _Lapse()

    def is_cut_off(self, now: float) -> bool:
        """Nothing arrives from anywhere, so nothing is known of the present."""
        return now - self._contact_at > max(_CUT_OFF_SECONDS, 2.5 * self.poll_seconds)

    def is_caught_up(self, now: float) -> bool:
        """With every host. One that stays behind keeps this false, so prefer to ask by host."""
        hosts = self.hosts(now).values()
        return not self.is_cut_off(now) and all(it.is_caught_up for it in hosts)

    def host(self, name: str, now: float) -> HostReception | None:
        """None for a host that has sent nothing for a day, or since this agent started."""
        heard = self._hosts.get(name)
        return self._judged(heard, self.is_cut_off(now)) if heard else None

    def hosts(self, now: float) -> dict[str, HostReception]:
        is_cut_off = self.is_cut_off(now)
        return {name: self._judged(it, is_cut_off) for name, it in self._hosts.copy().items()}

    def _judged(self, heard: _Heard, is_cut_off: bool) -> HostReception:
        listened_until = contact_at = self._contact_at
        is_back = heard.arrived_at >= self._outage.end
        if not is_back and contact_at < self._outage.end + RECONNECT_SECONDS:
            listened_until = self._outage.start
        if contact_at < self._backlog.end + LATE_SECONDS:
            listened_until = min(listened_until, self._backlog.start)
        silent = max(0.0, listened_until - heard.arrived_at)
        is_current = not is_cut_off and ((heard.is_timely and is_back) or silent > LATE_SECONDS)
        return HostReception(heard.newest, is_current, silent, heard.goodbye_at > heard.row_at)

    def contact(self, now: float) -> None:
        """Something arrived, if only an empty answer, so the way is open."""
        if now < self._contact_at - LATE_SECONDS:  # the clock was set back
            self._hosts = {name: _Heard(now, now) for name in self._hosts}
            self._outage = self._backlog = _Lapse()
        elif self.is_cut_off(now):
            self._outage = _Lapse(self._contact_at, now)
        self._contact_at = now

    def behind(self, now: float) -> None:
        """Records of any host may be waiting unread, as in a partition of the topic."""
        goes_on = now < self._backlog.end + LATE_SECONDS
        self._backlog = _Lapse(self._backlog.start if goes_on else self._contact_at, now)

    def record(self, name: str, kind: str, time: float, now: float, delay: float = 0) -> None:
        """`time` is on this agent's clock, and a steady `delay` is no backlog.

        Only rows tell how late a host is, since labels may be back-dated.
        """
        if (old := self._hosts.get(name)) is None:
            if len(self._hosts) >= MAX_KNOWN_HOSTS:
                del self._hosts[min(self._hosts, key=lambda it: self._hosts[it].arrived_at)]
            old = _Heard(now)
        _, newest, is_timely, row_at, goodbye_at = old
        if kind == "host":
            is_timely, row_at = abs(now - delay - time) <= LATE_SECONDS, time
        elif kind == "goodbye":
            goodbye_at = time
        self._hosts[name] = _Heard(now, min(max(newest, time), now), is_timely, row_at, goodbye_at)

    def tidy(self, now: float) -> None:
        for name, heard in list(self._hosts.items()):
            if now - heard.arrived_at > _KEPT_SECONDS:
                del self._hosts[name]
