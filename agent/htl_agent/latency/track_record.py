"""What the labels say about one model: how wide its interval must be, and whether to believe it."""

import math
import statistics
from collections import deque
from typing import NamedTuple

COVERAGE = 0.9
_LEARNING_RATE = 0.15
_LOG_SCALES = (math.log(0.2), math.log(100))

_WINDOW_LABELS = 30
_ENOUGH_LABELS = 20
_WINDOW_SECONDS = 900
_SLOW_RATIO = 1.5
_SLOW_SHARE = 0.8  # of recent labels above the model's own interval
_TRUSTED_SHARE = 0.3


class Estimate(NamedTuple):
    value: float
    lower: float
    upper: float


class Unexplained(NamedTuple):
    ratio: float  # measured over predicted
    slower: bool  # than the hosts explain


class _Pair(NamedTuple):
    time: float
    measured: float
    estimate: Estimate


class AdaptiveInterval:
    """Scales an interval up after a miss and down after a hit, in steps that balance at 90%."""

    def __init__(self) -> None:
        self._log_scale = 0.0

    def around(self, estimate: Estimate) -> Estimate:
        value, lower, upper = estimate
        scale = math.exp(self._log_scale)
        widened = value - scale * (value - lower)
        floor = 0.0 if lower >= 0 else -math.inf
        return Estimate(value, max(widened, floor), value + scale * (upper - value))

    def learn(self, measured: float, estimate: Estimate) -> None:
        """Judged by the present scale, so that a batch of late labels does not overshoot."""
        _, lower, upper = self.around(estimate)
        step = _LEARNING_RATE * ((not lower <= measured <= upper) - (1 - COVERAGE))
        self._log_scale = min(max(self._log_scale + step, _LOG_SCALES[0]), _LOG_SCALES[1])


class Explanation:
    """Compares labels with a model's own interval, which does not widen to hide a slowdown.

    It speaks only for a model that has been seen to be right, since one that never fitted
    says nothing about the hosts.
    """

    def __init__(self) -> None:
        self._pairs: deque[_Pair] = deque(maxlen=_WINDOW_LABELS)
        self._trusted = False

    def learn(self, time: float, measured: float, estimate: Estimate) -> None:
        if estimate.value <= 0:
            return
        self._pairs.append(_Pair(time, measured, estimate))
        if len(self._pairs) >= _ENOUGH_LABELS and not self._trusted:
            misses = sum(
                not it.estimate.lower <= it.measured <= it.estimate.upper for it in self._pairs
            )
            self._trusted = misses <= _TRUSTED_SHARE * len(self._pairs)

    def forget(self) -> None:
        self._pairs.clear()

    def verdict(self, now: float) -> Unexplained | None:
        pairs = [pair for pair in self._pairs if now - pair.time < _WINDOW_SECONDS]
        if not self._trusted or len(pairs) < _ENOUGH_LABELS:
            return None
        ratio = statistics.median(pair.measured / pair.estimate.value for pair in pairs)
        above = sum(pair.measured > pair.estimate.upper for pair in pairs) / len(pairs)
        return Unexplained(ratio, ratio >= _SLOW_RATIO and above >= _SLOW_SHARE)
