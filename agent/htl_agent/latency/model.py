"""Scoring a latency model: a prediction, its interval, and the counters behind it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from htl_agent.core.errors import InputError
from htl_agent.core.rows import Floats, HostRow
from htl_agent.latency.inputs import Inputs
from htl_agent.models.file import ModelFile
from htl_agent.models.runtime import Graph

Withheld = Literal["inputs_missing", "inputs_out_of_range"]

# A prediction is withheld once unusable inputs carry over half of the model's weight, or are
# over three quarters of its inputs by count.
MAX_UNUSABLE_WEIGHT = 0.5
MAX_UNUSABLE_COUNT = 0.75
DRIVERS = 3
_BATCH_CELLS = 1 << 18


class Driver(NamedTuple):
    name: str
    effect: float  # what its present value adds, against its typical one, in the labels' unit


@dataclass(frozen=True, slots=True)
class Prediction:
    """One row's answer, in the labels' unit. The three numbers are None when it is withheld."""

    value: float | None
    lower: float | None
    upper: float | None
    withheld: Withheld | None
    drivers: tuple[Driver, ...]
    missing: float  # the share of the model's weight on inputs that have no value


@dataclass(frozen=True, slots=True)
class Predictions:
    """A batch's answers, in the labels' unit. The arrays hold NaN where one is withheld."""

    value: Floats
    lower: Floats
    upper: Floats
    withheld: list[Withheld | None]


class _Details(msgspec.Struct):
    drivers: list[str]


class LatencyModel:
    """Runs a graph with three outputs a row.

    They are the prediction and its bounds; the shares of missing inputs and of inputs far out of
    range, each by weight and by count; and the effect of each of the manifest's `drivers`.
    """

    def __init__(self, model: ModelFile, origin: str = "model") -> None:
        self.manifest = model.manifest
        self.id = model.id
        if self.manifest.task != "latency":
            raise InputError(f"{origin}: this is a {self.manifest.task} model, not a latency model")
        try:
            self._drivers = msgspec.convert(self.manifest.details, _Details).drivers
        except msgspec.ValidationError as error:
            raise InputError(f"{origin}: damaged manifest: {error}") from error
        self._graph = Graph(model.onnx, origin)
        self._inputs = Inputs(self.manifest)
        self._check(origin)
        self._order: tuple[Sequence[str], NDArray[np.intp], NDArray[np.intp]] | None = None

    def score(self, row: HostRow) -> Prediction:
        bounds, health, effects = self._run(row.names, row.values[np.newaxis])
        shares = health[0].tolist()
        if withheld := _reason(*shares):
            return Prediction(None, None, None, withheld, (), shares[0])
        value, lower, upper = bounds[0].tolist()
        moved = effects[0].tolist()
        largest = np.abs(effects[0]).argsort()[: -DRIVERS - 1 : -1].tolist()
        drivers = tuple(Driver(self._drivers[at], moved[at]) for at in largest if moved[at])
        return Prediction(value, lower, upper, None, drivers, shares[0])

    def predict(self, names: Sequence[str], values: NDArray[Any]) -> Predictions:
        """Score a table with a column for each of `names`."""
        names = tuple(names)
        answers = np.empty((len(values), 3))
        withheld: list[Withheld | None] = []
        step = max(1, _BATCH_CELLS // len(self.manifest.inputs))
        for start in range(0, len(values), step):
            answers[start : start + step], health, _ = self._run(
                names, values[start : start + step]
            )
            withheld.extend(_reason(*shares) for shares in health.tolist())
        answers[[reason is not None for reason in withheld]] = np.nan
        return Predictions(answers[:, 0], answers[:, 1], answers[:, 2], withheld)

    def absent(self, names: Sequence[str]) -> list[str]:
        """The model's inputs that are not among `names`."""
        return [self.manifest.inputs[at] for at in np.flatnonzero(self._inputs.columns(names) < 0)]

    def _run(self, names: tuple[str, ...], values: NDArray[Any]) -> list[NDArray[Any]]:
        order = self._order
        if order is None or order[0] is not names:
            columns = self._inputs.columns(names)
            order = self._order = names, columns, np.flatnonzero(columns < 0)
        _, columns, absent = order
        if len(absent) == len(columns):
            return self._graph.run(np.full((len(values), len(columns)), np.nan, np.float32))
        with np.errstate(over="ignore"):  # too large for float32 is infinite, and out of range
            rows = values.take(columns, axis=1).astype(np.float32, copy=False)
        if len(absent):
            rows[:, absent] = np.nan
        return self._graph.run(rows)

    def _check(self, origin: str) -> None:
        width = len(self.manifest.inputs)
        if not width or self._graph.width != width:
            raise InputError(
                f"{origin}: the graph takes {self._graph.width} inputs, the manifest names {width}"
            )
        trial = np.repeat(np.array([[0], [np.nan], [np.inf]], np.float32), width, axis=1)
        try:
            outputs = self._graph.run(trial)
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise InputError(f"{origin}: the ONNX graph does not run: {error}") from error
        expected = [(len(trial), columns) for columns in (3, 4, len(self._drivers))]
        if [np.shape(output) for output in outputs] != expected:
            raise InputError(f"{origin}: the ONNX graph lacks the outputs of a latency model")
        if not all(np.isfinite(output).all() for output in outputs):
            raise InputError(f"{origin}: the ONNX graph answers with NaN or infinity")


def _reason(
    missing_weight: float, missing_count: float, far_weight: float, far_count: float
) -> Withheld | None:
    if (
        missing_weight + far_weight <= MAX_UNUSABLE_WEIGHT
        and missing_count + far_count <= MAX_UNUSABLE_COUNT
    ):
        return None
    mostly_missing = missing_weight + missing_count >= far_weight + far_count
    return "inputs_missing" if mostly_missing else "inputs_out_of_range"
