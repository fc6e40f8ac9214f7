"""A service's load now, and where it is heading."""

import math
import statistics
from collections import deque

import numpy as np

from htl_agent.core.rows import Floats

AHEAD_SECONDS = 300
_MEAN_SECONDS = 30
_SHORTER_SECONDS = (15, 8, 4)
_SURE = 2.5  # standard errors
_STRETCH_SECONDS = 15
_LEAST_RISES = 3  # from one stretch to the next. A step makes one or two
_WIDTHS = (6, 4, 2, 1)  # stretches in a step
_KEPT_STRETCHES = 24
_TREND_EVERY_SECONDS = 5
_STANDSTILL_SHARE = 0.05  # of the load before: health checks go on
_STANDSTILL_SECONDS = (3, 600)  # from when it counts, and until it is the usual
_CROWD_RATIO, _CROWD_SECONDS = 1.25, 20


class LoadTrend:
    """Takes the whole service's load, which stays the same as hosts come and go."""

    def __init__(self) -> None:
        self.now: float | None = None
        self.mean = 0.0  # of the last 30 s
        self.slope = 0.0  # a second, while it rises steadily
        self.rising_seconds = 0.0
        self._recent: deque[tuple[float, float]] = deque()
        self._past: deque[tuple[float, float]] = deque()
        self._trend_at = -math.inf

    @property
    def peak(self) -> float:
        """The highest load of the next five minutes. A rise fades, and a young one soonest."""
        ahead = AHEAD_SECONDS * -math.expm1(-self.rising_seconds / AHEAD_SECONDS)
        return max((self.now or 0.0) + self.slope * ahead, self.mean)

    def add(self, time: float, load: float | None, *, is_guess: bool = False) -> None:
        """A guess, as of the demand on full hosts, leaves the trend as it was."""
        spans = (self._recent, _MEAN_SECONDS), (self._past, _KEPT_STRETCHES * _STRETCH_SECONDS)
        for loads, seconds in spans:
            while loads and not 0 < time - loads[0][0] < seconds:
                loads.popleft()
            if load is not None and not (is_guess and loads is self._past):
                loads.append((time, load))
        if not self._recent:
            self.now, self.mean, self.slope = None, 0.0, 0.0
            return
        times, values = np.array(self._recent).T
        self.now, self.mean = _level(time - times, values), float(values.mean())
        if self._past and not is_guess and abs(time - self._trend_at) >= _TREND_EVERY_SECONDS:
            times, values = np.array(self._past).T
            self.slope, self.rising_seconds = _steady_rise(time - times, values)
            self._trend_at = time

    def seconds_until(self, load: float) -> float | None:
        if self.now is None or not self.slope or self.now >= load:
            return None
        return (load - self.now) / self.slope


class Standstill:
    """A load that ends at once: the service may have crashed, or its balancer given up on it."""

    def __init__(self) -> None:
        self.goes_on = False
        self.before = 0.0
        self._since: float | None = None

    def add(self, time: float, load: float | None, mean: float) -> None:
        """`mean` is that of the loads before this one."""
        first, last = _STANDSTILL_SECONDS
        if self._since is None:
            self._since, self.before = time, mean
        seconds = abs(time - self._since)
        if seconds > last or (load or 0.0) >= _STANDSTILL_SHARE * self.before:
            self._since = None
        self.goes_on = self._since is not None and seconds >= first


class Crowd:
    """The load before a breach, or the highest demand in it if that is clearly more."""

    def __init__(self) -> None:
        self.load = self._before = 0.0
        self._demands: deque[tuple[float, float]] = deque()

    def add(self, time: float, demand: float) -> None:
        """In a breach. Time-outs may hide the demand later, so the highest stands."""
        self._demands.append((time, demand))
        if abs(time - self._demands[0][0]) >= _CROWD_SECONDS:
            self._demands.popleft()
            typical = statistics.median(it for _, it in self._demands)
            if typical > _CROWD_RATIO * self._before:
                self.load = max(self.load, typical)

    def pause(self, calm_load: float | None) -> None:
        """Outside one. `calm_load` is None while an incident's backlog may be draining."""
        self._demands.clear()
        if calm_load is not None:
            self.load = self._before = calm_load


def _level(ages: Floats, values: Floats) -> float:
    """The mean of the longest window that the shorter ones do not contradict."""
    level, count = float(values.mean()), len(values)
    noise = 1.05 * float(np.median(np.abs(np.diff(values)))) if count > 1 else 0.0
    for seconds in _SHORTER_SECONDS:
        if 0 < len(latest := values[ages < seconds]) < count:
            error = noise * math.sqrt(1 / len(latest) - 1 / count)
            if abs(latest.mean() - level) > _SURE * error:
                level, count = float(latest.mean()), len(latest)
    return level


def _steady_rise(ages: Floats, values: Floats) -> tuple[float, float]:
    """The slope and the length of a rise that goes on now."""
    stretches = (ages // _STRETCH_SECONDS).astype(int)
    counts = np.bincount(stretches)
    means = np.bincount(stretches, values) / np.where(counts, counts, np.nan)
    if len(means) <= _LEAST_RISES:
        return 0.0, 0.0
    noise = 1.05 * float(np.median(np.abs(np.diff(values))))
    error = noise * math.sqrt(2 / counts.max())
    if not means[0] - means[1] > -2 * error:
        return 0.0, 0.0
    # A slow rise is lost in the noise from one stretch to the next, so wide steps are tried first.
    found = (_rise_in_steps(means, width, error / math.sqrt(width)) for width in _WIDTHS)
    return next(filter(None, found), (0.0, 0.0))


def _rise_in_steps(means: Floats, width: int, error: float) -> tuple[float, float] | None:
    levels = means[: len(means) // width * width].reshape(-1, width).mean(axis=1)
    rises = -np.diff(levels)
    length = int(np.argmin(np.append(rises > error, False)))
    latest = rises[:_LEAST_RISES]
    if length < _LEAST_RISES or np.median(latest) < _SURE * error:
        return None
    seconds = width * _STRETCH_SECONDS
    return float(min(np.median(latest), latest.min() + error)) / seconds, length * seconds
