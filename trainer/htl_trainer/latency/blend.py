"""A weighted sum of fitted parts. Every candidate is one, and so is any mix of candidates."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from htl_agent.core.rows import Floats
from htl_trainer.latency.statistics import Indices, Table
from htl_trainer.networks.network import Network


@dataclass(frozen=True, eq=False)
class Part:
    columns: Indices  # of the layout's table
    influence: Floats  # roughly how far each of them moves the answer

    def predict(self, rows: Table) -> Floats:
        """An answer for each row of this part's own columns."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Forest(Part):
    trees: Sequence[Any]  # scikit-learn's low-level trees
    leaves: Sequence[Floats]  # each tree's answers, by node number

    def predict(self, rows: Table) -> Floats:
        pairs = zip(self.trees, self.leaves, strict=True)
        total = sum((leaves[tree.apply(rows)] for tree, leaves in pairs), np.zeros(len(rows)))
        return total / len(self.trees)


@dataclass(frozen=True, eq=False)
class Curve(Part):
    """Straight pieces over a weighted sum of columns, level beyond the first and last knot."""

    weights: Floats
    knots: Floats
    values: Floats

    def predict(self, rows: Table) -> Floats:
        return np.interp(rows @ self.weights, self.knots, self.values)


@dataclass(frozen=True, eq=False)
class Net(Part):
    network: Network

    def predict(self, rows: Table) -> Floats:
        return self.network.predict(rows)


@dataclass(frozen=True, eq=False)
class Blend:
    parts: Mapping[Part, float] = field(default_factory=dict)
    bias: float = 0.0

    def __add__(self, other: "Blend") -> "Blend":
        parts = dict(self.parts)
        for part, weight in other.parts.items():
            parts[part] = parts.get(part, 0.0) + weight
        return Blend(parts, self.bias + other.bias)

    def __mul__(self, factor: float) -> "Blend":
        parts = {part: weight * factor for part, weight in self.parts.items() if factor}
        return Blend(parts, self.bias * factor)

    @property
    def network(self) -> Network | None:
        return next((part.network for part in self.parts if isinstance(part, Net)), None)

    def shifted(self, amount: float) -> "Blend":
        return Blend(self.parts, self.bias + float(amount))

    def predict(self, table: Table, rows: Indices | None = None) -> Floats:
        rows = np.arange(len(table)) if rows is None else rows
        total = np.full(len(rows), self.bias)
        for part, weight in self.parts.items():
            total += weight * part.predict(table[np.ix_(rows, part.columns)])
        return total

    def pruned(self, trees: int) -> "Blend":
        """With about this many trees at most, shared out among the forests by their weights.

        Trees are alike, so for a given number that split adds the least noise.
        """
        total = sum(abs(weight) for part, weight in self.parts.items() if isinstance(part, Forest))
        parts = {}
        for part, weight in self.parts.items():
            if isinstance(part, Forest):
                kept = math.ceil(trees * abs(weight) / total)
                part = replace(part, trees=part.trees[:kept], leaves=part.leaves[:kept])
            parts[part] = weight
        return Blend(parts, self.bias)

    def influence(self, width: int) -> Floats:
        total = np.zeros(width)
        for part, weight in self.parts.items():
            np.add.at(total, part.columns, abs(weight) * part.influence)
        return total
