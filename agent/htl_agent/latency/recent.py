"""The last minute of a service's latency, measured or predicted, against its objective."""

import statistics
from bisect import bisect_left, insort
from typing import NamedTuple

from htl_agent.latency.status import Breach

_WINDOW_SECONDS = 60
_MIN_VALUES = 3
_MIN_SECONDS = 20  # so that a few slow requests to an idle service are no breach
# A hang ends some sources' labels, and must not read as a recovery.
_HOLD_SECONDS = 600


class Value(NamedTuple):
    time: float
    value: float
    is_lower_bound: bool = False


class RecentValues:
    def __init__(self, fresh_seconds: float) -> None:
        self._fresh_seconds = fresh_seconds
        self._values: list[Value] = []  # in order of time
        self._was_breached = False

    @property
    def latest(self) -> Value | None:
        return self._values[-1] if self._values else None

    def add(self, value: Value) -> None:
        values = self._values
        insort(values, value)
        newest = values[-1].time
        old = min(bisect_left(values, (newest - _WINDOW_SECONDS,)), len(values) - _MIN_VALUES)
        del values[: max(old, bisect_left(values, (newest - _HOLD_SECONDS - self._fresh_seconds,)))]

    def forget_after(self, now: float) -> None:
        """For when the clock has been set back."""
        del self._values[bisect_left(self._values, (now,)) :]

    def is_fresh(self, now: float) -> bool:
        return self.latest is not None and now - self.latest.time < self._fresh_seconds

    def median(self) -> float | None:
        """None while the values are too few, or come from too short a time."""
        values = self._values
        if len(values) < _MIN_VALUES or values[-1].time - values[0].time < _MIN_SECONDS:
            return None
        return statistics.median_low(it.value for it in values)

    def breach(self, now: float, objective: float, second: float) -> Breach | None:
        """`objective` is in seconds, and `second` is the values' unit in seconds.

        Values that were old on arrival open none.
        """
        over = [it for it in self._values if it.value * second > objective]
        age = now - self._values[-1].time if self._values else 0.0
        median = self.median()
        self._was_breached = (
            median is not None
            and median * second > objective
            and over[-1].time - over[0].time >= _MIN_SECONDS
            and (self.is_fresh(now) or (self._was_breached and age < _HOLD_SECONDS))
        )
        if median is None or not self._was_breached:
            return None
        return Breach(
            seconds=median * second,
            is_lower_bound=any(it.is_lower_bound and it.value <= median for it in self._values),
            age=None if self.is_fresh(now) else age,
        )
