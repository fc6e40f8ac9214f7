"""Filling in a counter that no host reports, from the load that the other counters show."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats
from htl_trainer.latency.statistics import Table
from htl_trainer.onnx_export import GraphBuilder

_LEAST_NOISE = 0.002  # a variance, on the table's scale, so that no pool alone decides


@dataclass(frozen=True, eq=False)
class CommonLoad:
    """A factor model: each pool's mean is its slope times one hidden load, plus its own noise."""

    slopes: Floats
    weights: Floats  # each slope over the variance of that noise
    limits: tuple[float, float]  # of the load, as seen

    @classmethod
    def of(cls, means: Table, importance: Floats) -> "CommonLoad":
        """The load is the first principal component of the pools that matter to the model."""
        values = means.astype(float)
        sizes = np.mean(values**2, axis=0) + 1e-6
        weighted = values * np.sqrt(importance / sizes)
        load = np.linalg.svd(weighted, full_matrices=False)[0][:, 0] * np.sqrt(len(values))
        slopes = load @ values / len(values)
        noise = np.maximum(sizes - slopes**2, _LEAST_NOISE)
        return cls(slopes, slopes / noise, (load.min(), load.max()))

    def fill(self, means: Table, known: NDArray[np.bool_]) -> Table:
        """`means` are zero where they are not `known`."""
        load = means @ self.weights / (1 + known @ (self.slopes * self.weights))
        guesses = np.outer(load.clip(*self.limits), self.slopes)
        return np.where(known, means, guesses).astype(np.float32)

    def add_to(self, graph: GraphBuilder, means: str, known: str) -> str:
        """`fill` as nodes. `known` is 1 or 0."""
        node, constant = graph.node, graph.constant
        precisions = constant((self.slopes * self.weights)[:, np.newaxis])
        load = node(
            "Div",
            node("MatMul", means, constant(self.weights[:, np.newaxis])),
            node("Gemm", known, precisions, constant([1])),
        )
        guesses = node(
            "Mul", node("Clip", load, *map(constant, self.limits)), constant(self.slopes)
        )
        return node("Add", means, node("Mul", node("Sub", constant(1), known), guesses))
