"""Keeping an incident out of the forecasts that come after it."""

import math
import statistics
from collections import deque

import numpy as np

from htl_agent.latency.outlook.forecast import Forecast, Forecaster

_USUAL_SECONDS = 3600
_SAMPLE_SECONDS = 5
_LEAST_SAMPLES = 6
_LIMITS = (1.25, 4.0)  # times the usual 90th percentile
_PRESENT_SECONDS, _LEVEL_SECONDS = 5, 15
_LEAST_VALUES = 3
_LABELS_SECONDS = 60  # without a label, after which the predictions lead
_NEW_USUAL_SECONDS = 600
_MOST_RISE = 2


class BoundedForecaster:
    """A Forecaster that is not shown the times when latency is far above the usual.

    Nothing tells when such a spell will end, so meanwhile the forecast is that it goes on. One that
    lasts ten minutes becomes the usual. `objective` is in the labels' unit.
    """

    def __init__(self, ahead: float, objective: float | None = None) -> None:
        self._ahead, self._objective = ahead, objective or math.inf
        self._labelled_at = -math.inf
        self._recent: deque[tuple[float, float]] = deque()
        self._start()

    def _start(self) -> None:
        self._forecaster = Forecaster(self._ahead)
        self._usual: deque[float] = deque(maxlen=_USUAL_SECONDS // _SAMPLE_SECONDS)
        self._sampled_at = -math.inf
        self._limit = math.inf
        self._high_since: float | None = None

    def observe(
        self, time: float, *, label: float | None = None, predicted: float | None = None
    ) -> None:
        are_stale = abs(time - self._labelled_at) > _LABELS_SECONDS
        if label is not None and math.isfinite(label):
            if are_stale:
                self._recent.clear()
            self._labelled_at = time
            self._follow(time, label)
        elif are_stale and predicted is not None and math.isfinite(predicted):
            self._follow(time, predicted)
        if self._high_since is None:
            most = _MOST_RISE * self._limit
            self._forecaster.observe(
                time, label=label and min(label, most), predicted=predicted and min(predicted, most)
            )

    def forecast(self, time: float) -> Forecast | None:
        """None once nothing has been observed for a minute."""
        if self._high_since is not None:
            if abs(time - self._recent[-1][0]) > _LABELS_SECONDS:
                return None
            level = max(self._median(_LEVEL_SECONDS), self._median(_PRESENT_SECONDS))
            return Forecast(level, min(statistics.median(self._usual), level), _MOST_RISE * level)
        found = self._forecaster.forecast(time)
        seen = [*self._usual, *(value for _, value in self._recent)]
        if found and (lowest := min(seen, default=0.0)) > 0:  # a recovery is no trend
            value, lower, upper = found
            found = Forecast(
                max(value, lowest), max(lower, lowest / _MOST_RISE), max(upper, lowest)
            )
        if found and (highest := max(seen, default=0.0)) > 0:
            return found.at_most(_MOST_RISE * min(highest, self._limit))
        return found

    def _follow(self, time: float, value: float) -> None:
        recent = self._recent
        if recent and time < recent[-1][0] - _LABELS_SECONDS:
            recent.clear()  # a back-fill, or the clock was set back
        recent.append((time, value))
        while len(recent) > _LEAST_VALUES and time - recent[0][0] >= _LEVEL_SECONDS:
            recent.popleft()
        if self._median(_PRESENT_SECONDS) <= self._limit:
            self._high_since = None
        elif self._high_since is None:
            self._high_since = time
        elif abs(time - self._high_since) > _NEW_USUAL_SECONDS:
            self._start()
        if self._high_since is None and abs(time - self._sampled_at) >= _SAMPLE_SECONDS:
            self._sampled_at = time
            self._usual.append(min(value, self._limit))
            if len(self._usual) >= _LEAST_SAMPLES and (high := np.quantile(self._usual, 0.9)) > 0:
                self._limit = float(np.clip(self._objective, *np.multiply(high, _LIMITS)))

    def _median(self, seconds: float) -> float:
        """Of the last `seconds`, or of the last few values if they are rare."""
        values = [value for time, value in self._recent if self._recent[-1][0] - time < seconds]
        last_few = [value for _, value in self._recent][-_LEAST_VALUES:]
        return statistics.median_low(values if len(values) > len(last_few) else last_few)
