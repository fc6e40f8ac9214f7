"""Putting a host's rows on this agent's clock.

A row that is far from the present is either late or stamped by a wrong clock. A backlog catches
up, so its lag changes from row to row. A lag that stays the same is a delay if it set in while the
rows' times ran on evenly, and else a wrong clock. An agent that is read directly tells its time,
which settles the matter.
"""

from dataclasses import replace
from math import inf

from htl_agent.core.rows import HostRow

MAX_AHEAD_SECONDS = 1.0
MAX_BEHIND_SECONDS = 1.5
STEADY_SECONDS = 4.0  # a lag that holds this long is treated as a clock offset
_STEADY_TOLERANCE = 0.75
# A longer or more lasting delay is likelier a clock that drifted or stood still, as in a paused VM.
_MAX_DELAY_SECONDS, _DELAY_LASTS_SECONDS = 60.0, 600.0
_SLEW_SECONDS = 2 * MAX_BEHIND_SECONDS  # a clock that is ahead and lags by less is being slewed
_MEASURED_SECONDS = 60.0  # for which a measured offset is trusted
_MAX_HELD, _HELD_SECONDS = 100, 2 * STEADY_SECONDS
_MAX_STARTS = 200


class HostClock:
    def __init__(self, offset: float = 0.0) -> None:
        self.offset = offset  # added to the host's times
        self.delay = 0.0  # with which its rows steadily arrive
        self._last_time, self._step = -inf, inf  # of the last row, and from the one before
        self._timely_at = -inf  # when a row last came in time, unless the times have jumped since
        self._held: list[HostRow] = []  # until we know whether they are late or skewed
        self._suspected: tuple[float, float] | None = None  # a suspected clock offset: since, lag
        self._min_lag = 0.0
        self._is_gaining = False  # the held rows
        self._measured_at = -inf
        self._starts: dict[float, float] = {}

    def measure(self, least: float, most: float, now: float) -> None:
        """The bounds that an agent's answer puts on the offset. They hold for a backlog too."""

        def fits(offset: float) -> bool:
            return _is_timely(min(max(offset, least), most) - offset)

        self._measured_at = now
        if not fits(self.offset):
            self.offset, self._suspected = 0.0 if fits(0) else (least + most) / 2, None

    def start(self, start: float, time: float) -> float:
        """A start names a finding, so it stays where it was first put, if that is before `time`."""
        placed = self._starts.pop(start, inf)
        self._starts[start] = placed if placed <= time else start + self.offset
        if len(self._starts) > _MAX_STARTS:
            del self._starts[next(iter(self._starts))]
        return self._starts[start]

    def place(self, row: HostRow, now: float, *, caught_up: bool) -> list[HostRow]:
        """The rows whose time is now settled. `caught_up`: this one did not wait in the topic."""
        lag = now - row.time
        self._note_step(row.time, lag)
        if _is_timely(lag - self.offset) or 0 <= now - self._measured_at < _MEASURED_SECONDS:
            self._suspected, self.delay, self._timely_at = None, 0.0, now
            return [*self._release(), self._shifted(row)]
        is_even = 0 <= now - self._timely_at < _DELAY_LASTS_SECONDS
        # Rows that gain on the present show that a part of the offset was a delay.
        is_gaining = is_even and lag < self.offset and (caught_up or bool(self._held))
        if caught_up and _is_timely(lag) and not is_gaining:  # the clock has been corrected
            return [*self._release(), *self._correct(0.0, now), row]
        settled = []
        if not self._suspected or abs(lag - self._suspected[1]) > _STEADY_TOLERANCE:
            settled = [] if is_gaining else self._release()
            self._suspected, self._min_lag, self.delay = (now, lag), lag, 0.0
        self._held.append(row)
        self._min_lag = min(self._min_lag, lag)
        self._is_gaining = is_gaining
        is_steady = caught_up and now - self._suspected[0] >= STEADY_SECONDS
        least = _SLEW_SECONDS if self.offset < 0 else 0
        if is_steady and is_even and least < self._min_lag - self.offset <= _MAX_DELAY_SECONDS:
            self.delay = self._min_lag - self.offset
            return self._release()
        if is_steady or (is_gaining and len(self._held) > _MAX_HELD):
            return self._correct(self._min_lag, now)
        return settled + (self._release() if len(self._held) > _MAX_HELD else [])

    def overdue(self, now: float) -> list[HostRow]:
        """Held rows that no later row followed in time."""
        if not (self._held and self._suspected) or 0 <= now - self._suspected[0] < _HELD_SECONDS:
            return []
        return self._correct(self._min_lag, now) if self._is_gaining else self._release()

    def _note_step(self, time: float, lag: float) -> None:
        step, self._last_time = time - self._last_time, time
        # A missed poll leaves the lag as it was, and a jump of the clock does not.
        is_as_late = self.delay and abs(lag - self.offset - self.delay) <= _STEADY_TOLERANCE
        if not (is_as_late or 0 < step < self._step + MAX_AHEAD_SECONDS):
            self._timely_at = -inf
        self._step = step if step > 0 else inf

    def _correct(self, lag: float, now: float) -> list[HostRow]:
        self.offset = 0.0 if _is_timely(lag) else lag
        self._suspected, self.delay, self._timely_at = None, 0.0, now
        return self._release()

    def _release(self) -> list[HostRow]:
        held, self._held = self._held, []
        return [self._shifted(row) for row in held]

    def _shifted(self, row: HostRow) -> HostRow:
        return replace(row, time=row.time + self.offset) if self.offset else row


def _is_timely(lag: float) -> bool:
    return -MAX_AHEAD_SECONDS <= lag <= MAX_BEHIND_SECONDS
