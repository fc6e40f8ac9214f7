"""What the learners share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats
from htl_trainer.onnx_export import GraphBuilder

Rows = NDArray[np.float32]  # NaN is missing
Settings = dict[str, Any]


@dataclass(frozen=True)
class Span:
    """The numbers that a setting may take: whole ones, if `low` is whole."""

    low: float
    high: float
    log: bool = True

    def at(self, share: float) -> float:
        low, high = self.low, self.high
        value = float(low * (high / low) ** share if self.log else low + (high - low) * share)
        return round(value) if isinstance(low, int) else float(f"{value:.3g}")


@dataclass(frozen=True)
class Choice:
    options: tuple[str, ...]

    def at(self, share: float) -> str:
        return self.options[min(int(share * len(self.options)), len(self.options) - 1)]


class Learner(ABC):
    """A classifier with scikit-learn's names, which can write itself as an ONNX graph."""

    defaults: ClassVar[Settings]
    space: ClassVar[Mapping[str, Span | Choice]]  # what a search may try

    def __init__(self, settings: Settings | None = None, seed: int = 0) -> None:
        self.settings = self.defaults | (settings or {})
        self.seed = seed

    def fit(self, rows: Rows, labels: NDArray[np.str_], weights: Floats | None = None) -> Self:
        self.classes_, codes = np.unique(labels, return_inverse=True)
        self._fit(rows, codes, np.ones(len(rows)) if weights is None else weights)
        return self

    def predict(self, rows: Rows) -> NDArray[np.str_]:
        answers: NDArray[np.str_] = self.classes_[self.predict_proba(rows).argmax(axis=1)]
        return answers

    @abstractmethod
    def _fit(self, rows: Rows, codes: NDArray[np.intp], weights: Floats) -> None: ...

    @abstractmethod
    def predict_proba(self, rows: Rows) -> Floats:
        """The library's own answer, which the graph is checked against."""

    @abstractmethod
    def write(self, graph: GraphBuilder) -> str:
        """Add the nodes that give the probabilities, and return their name."""
