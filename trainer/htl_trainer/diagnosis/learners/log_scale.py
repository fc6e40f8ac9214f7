"""Features span many decades, so smooth models work on their logarithms."""

import numpy as np

from htl_agent.core.rows import Floats
from htl_trainer.diagnosis.learners.base import Rows
from htl_trainer.onnx_export import GraphBuilder

_MISSING = -1.0  # where the smallest value is 0


class LogScale:
    def __init__(self, rows: Rows) -> None:
        positives = [column[column > 0] for column in rows.T]
        self._units = np.array([np.quantile(each, 0.1) if len(each) else 1 for each in positives])
        self._spreads = np.maximum(np.nan_to_num(self._logarithms(rows)).std(axis=0), 0.5)

    def __call__(self, rows: Rows) -> Floats:
        scaled: Floats = np.nan_to_num(self._logarithms(rows) / self._spreads, nan=_MISSING)
        return scaled

    def write(self, graph: GraphBuilder) -> str:
        units = graph.constant(self._units)
        logarithms = graph.node("Log", graph.node("Add", graph.node("Relu", graph.rows), units))
        shifted = graph.node("Sub", logarithms, graph.constant(np.log(self._units)))
        scaled = graph.node("Div", shifted, graph.constant(self._spreads))
        missing = graph.node("IsNaN", graph.rows)
        return graph.node("Where", missing, graph.constant(_MISSING), scaled)

    def _logarithms(self, rows: Rows) -> Floats:
        logarithms: Floats = np.log1p(rows.astype(float).clip(0) / self._units)
        return logarithms
