"""Serving the best that there is for a service: its model, or else the median of recent labels."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from htl_agent.core.records import Driver, PredictionRecord
from htl_agent.core.rows import HostRow
from htl_agent.core.units import conversion
from htl_agent.latency.inputs import Inputs
from htl_agent.latency.model import LatencyModel
from htl_agent.latency.settings import ServiceSettings
from htl_agent.latency.track_record import AdaptiveInterval, Estimate, Explanation, Unexplained
from htl_agent.models.reloader import Served

MEDIAN_LABELS = 60
MEDIAN_SECONDS = 900
_LEAST_LABELS = 5
_MISSING_WEIGHT = 0.05  # of a model's, from which on it is degraded
_CONTEST_LABELS = (10, 30)
_KEPT_SLOTS = 900  # for labels that come late


class _Answer(NamedTuple):
    estimate: Estimate | None  # in the labels' unit
    doubt: str | None  # why there is none, or why it is degraded
    drivers: tuple[Driver, ...] = ()


@dataclass
class _Version:
    number: int
    model: LatencyModel
    inputs: Inputs
    factor: float | None  # from the model's unit to the labels'
    interval: AdaptiveInterval = field(default_factory=AdaptiveInterval)
    explanation: Explanation = field(default_factory=Explanation)
    # While it is degraded: by how much more it missed each label than the median did.
    excess: deque[float] = field(default_factory=lambda: deque(maxlen=_CONTEST_LABELS[1]))

    @property
    def loses_to_the_median(self) -> bool:
        return len(self.excess) >= _CONTEST_LABELS[0] and sum(self.excess) > 0


class _Past(NamedTuple):
    version: _Version | None
    answer: _Answer
    median: Estimate | None
    degraded: bool


class Predictor:
    def __init__(self, service: ServiceSettings, hostname: str) -> None:
        self._service = service
        self._alone = None if service.hosts else hostname
        self._version: _Version | None = None
        self._median_interval = AdaptiveInterval()
        self._labels: dict[float, float] = {}  # the most recent, by time
        self._past: dict[float, _Past] = {}
        self._is_sound = False

    @property
    def latest_label(self) -> tuple[float, float] | None:
        return max(self._labels.items(), default=None)

    def predict(
        self,
        time: float,
        rows: Mapping[str, HostRow],
        serving: Served[LatencyModel] | None,
        doubt: str | None,
    ) -> PredictionRecord:
        """`doubt` is the watcher's."""
        version = self._follow(serving)
        answer = self._ask(version, time, rows) if version else _Answer(None, "no_model")
        median = self._median(time)
        degraded = answer.doubt or doubt
        self._is_sound = answer.doubt is None
        if version and not degraded:
            version.excess.clear()
        past = _Past(version, answer, median, degraded is not None)
        if self._service.labels:
            self._past[time] = past
        if len(self._past) > _KEPT_SLOTS:
            del self._past[next(iter(self._past))]
        record = self._record(time, past, degraded)
        if time in self._labels:  # it came before the rows did, and may shape only later answers
            self._judge(time, self._labels[time])
        return record

    def learn(self, time: float, measured: float) -> None:
        self._labels[time] = measured
        if len(self._labels) > MEDIAN_LABELS:
            del self._labels[min(self._labels)]
        self._judge(time, measured)

    def forget_after(self, now: float) -> None:
        """Once the clock is set back, the labels from before would crowd out every new one."""
        for time in [time for time in self._labels if time > now]:
            del self._labels[time]

    def unexplained(self, now: float) -> Unexplained | None:
        """None unless the model has all its hosts and inputs."""
        return self._version.explanation.verdict(now) if self._version and self._is_sound else None

    def _record(self, time: float, past: _Past, degraded: str | None) -> PredictionRecord:
        version, answer, median, _ = past
        name, unit = self._service.name, self._service.unit
        target = version.model.manifest.target if version else name
        unit = unit or (version.model.manifest.unit if version else None)
        if version and answer.estimate and not (median and version.loses_to_the_median):
            bounds = version.interval.around(answer.estimate)
            drivers = [*answer.drivers]
            return PredictionRecord(
                time, name, version.number, target, unit, *bounds, None, drivers, degraded
            )
        if median:
            bounds = self._median_interval.around(median)
            return PredictionRecord(time, name, 0, target, unit, *bounds, None, [], degraded)
        number = version.number if version else 0
        return PredictionRecord(
            time, name, number, target, unit, None, None, None, answer.doubt, [], degraded
        )

    def _follow(self, serving: Served[LatencyModel] | None) -> _Version | None:
        if serving is None:
            self._version = None
        elif self._version is None or self._version.model is not serving.model:
            manifest = serving.model.manifest
            factor = conversion(manifest.unit, self._service.unit)
            self._version = _Version(*serving, Inputs(manifest, self._alone), factor)
        return self._version

    def _ask(self, version: _Version, time: float, rows: Mapping[str, HostRow]) -> _Answer:
        if not rows:
            return _Answer(None, "hosts_silent")
        if (factor := version.factor) is None:
            return _Answer(None, "unit_differs")
        try:
            found = version.model.score(version.inputs.gather(time, rows))
        except Exception:  # onnxruntime's errors share no narrower base
            return _Answer(None, "model_failed")
        if found.value is None or found.lower is None or found.upper is None:
            return _Answer(None, found.withheld)
        doubt = "inputs_missing" if found.missing > _MISSING_WEIGHT else None
        return _Answer(
            Estimate(found.value * factor, found.lower * factor, found.upper * factor),
            "hosts_differ" if version.inputs.hosts_differ(rows) else doubt,
            tuple(Driver(name, effect * factor) for name, effect in found.drivers),
        )

    def _median(self, time: float) -> Estimate | None:
        recent = [value for at, value in self._labels.items() if 0 < time - at < MEDIAN_SECONDS]
        if len(recent) < _LEAST_LABELS:
            return None
        return Estimate(*np.quantile(recent, [0.5, 0.05, 0.95]).tolist())

    def _judge(self, time: float, measured: float) -> None:
        if (past := self._past.pop(time, None)) is None:
            return
        version, (estimate, doubt, _), median, degraded = past
        if median:
            self._median_interval.learn(measured, median)
        if version is None:
            return
        if estimate is None or doubt:
            version.explanation.forget()
        else:
            version.explanation.learn(time, measured, estimate)
        if estimate:
            version.interval.learn(measured, estimate)
            if median and degraded:
                version.excess.append(abs(measured - estimate.value) - abs(measured - median.value))
