"""An endpoint's usual response time: blind to incidents, but not to a lasting change."""

from collections import deque
from typing import NamedTuple

import numpy as np

from htl_agent.core.wording import duration

LEVEL_SECONDS = 10  # of traffic, in each level that is learned
_HISTORY = 3 * 3600 // LEVEL_SECONDS
_SETTLES_AFTER = 3600 // LEVEL_SECONDS
_FORGIVEN_AFTER = 600 // LEVEL_SECONDS  # normal levels in a row that end an incident
_MIN_LEVELS = 2

CLOCK_FLOOR = 0.001  # a usual time below this is mostly the rounding to kernel ticks
SLOW_FACTOR = 2.5
_MIN_RISE_SECONDS = 0.008  # less is within what a busy scheduler adds


class Level(NamedTuple):
    mean: float
    network: float
    answer_bytes: float
    waiting_share: float
    overtaken: float = 0  # requests
    request_bytes: float = 0

    @property
    def in_words(self) -> str:
        return duration(self.mean) if self.mean > CLOCK_FLOOR else f"under {duration(CLOCK_FLOOR)}"


class Usual:
    def __init__(self) -> None:
        self.level: Level | None = None
        self.slow_above = np.inf
        self._normal = np.empty((0, len(Level._fields)), np.float32)
        self._slow: deque[Level] = deque(maxlen=_SETTLES_AFTER)
        self._normal_in_a_row = 0

    def learn(self, level: Level, *, is_slow: bool) -> None:
        if is_slow or level.mean > self.slow_above:
            self._normal_in_a_row = 0
            self._slow.append(level)
            if not self._has_settled():
                return
            self._normal = np.array(self._slow, np.float32)
            self._slow.clear()
        else:
            self._normal_in_a_row += 1
            if self._normal_in_a_row >= _FORGIVEN_AFTER:
                self._slow.clear()
            self._normal = np.vstack([self._normal[1 - _HISTORY :], level], dtype=np.float32)
        if (count := len(self._normal)) >= _MIN_LEVELS:
            ordered = np.sort(self._normal, axis=0)
            self.level = Level(*((ordered[(count - 1) // 2] + ordered[count // 2]) / 2).tolist())
            mean, high = self.level.mean, float(ordered[int(0.9 * (count - 1)), 0])
            self.slow_above = max(SLOW_FACTOR * mean, 1.5 * high, mean + _MIN_RISE_SECONDS)

    def unsettle(self) -> None:
        """Start the wait for a lasting change afresh, as when answers stop altogether."""
        self._slow.clear()

    def _has_settled(self) -> bool:
        """Slow for an hour, and no slower at its end than at its start."""
        if len(self._slow) < _SETTLES_AFTER:
            return False
        means = [level.mean for level in self._slow]
        latest = max(np.median(means[-30:]), np.median(means[-3:]))
        return bool(latest <= 1.25 * np.median(means[:60]))
