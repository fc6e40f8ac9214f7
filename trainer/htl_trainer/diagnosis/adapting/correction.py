"""A local correction to a model's probabilities.

Each window that the model misjudged becomes a voter: the centre of a Gaussian (RBF) kernel that
adds to the probability of its label. Far from every voter the model's answer stands. The voters'
strengths and each feature's gamma are fitted to the user's windows and the anchors together. A
fault that is over its ceiling keeps its probability, whatever the votes.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from htl_agent.core.rows import Floats
from htl_trainer.diagnosis.adapting.ceilings import Ceilings
from htl_trainer.diagnosis.learners.base import Rows
from htl_trainer.diagnosis.learners.log_scale import LogScale
from htl_trainer.onnx_export import GraphBuilder

MAX_VOTERS = 96
_MIN_ERROR = 0.05  # a window with less probability on wrong labels needs no voter
_FIRST_GAMMA = 0.1  # each feature's factor on its squared distance, before fitting
_GAMMA_PENALTY = 0.3
_STRENGTH_PENALTY = 0.05
_FLOOR = 1e-4  # keeps one hopeless window from deciding the fit
_FARTHEST = -30.0  # beyond this exponent lie denormal numbers, which are slow


@dataclass(frozen=True)
class Scored:
    """Labelled windows, and what the model makes of them."""

    rows: Rows
    codes: NDArray[np.intp]
    probabilities: Floats
    weights: Floats

    def __getitem__(self, chosen: NDArray[np.bool_] | NDArray[np.intp]) -> "Scored":
        return Scored(*(getattr(self, column)[chosen] for column in self.__match_args__))

    @property
    def right(self) -> Floats:
        """The probability of each window's own label."""
        return self.probabilities[np.arange(len(self.codes)), self.codes]


@dataclass(frozen=True)
class Correction:
    space: LogScale
    voters: Floats  # voter, feature; in `space`
    gammas: Floats  # feature
    votes: Floats  # voter, class
    ceilings: Ceilings

    def apply(self, rows: Rows, probabilities: Floats) -> Floats:
        votes = _rbf(self.space(rows), self.voters, self.gammas) @ self.votes
        kept = probabilities * self.ceilings.exceeded(rows)
        total = probabilities + kept * _sums(votes) + votes * (1 - _sums(kept))
        corrected: Floats = total / _sums(total)
        return corrected

    def write(self, graph: GraphBuilder, probabilities: str) -> str:
        """The nodes that do as `apply` does."""
        votes = self._write_votes(graph)
        kept = graph.node("Mul", probabilities, self.ceilings.write(graph))
        free = graph.node("Sub", graph.constant(1), _write_sums(graph, kept))
        restored = graph.node("Mul", kept, _write_sums(graph, votes))
        total = graph.node("Sum", probabilities, restored, graph.node("Mul", votes, free))
        return normalised(graph, total)

    def _write_votes(self, graph: GraphBuilder) -> str:
        root = np.sqrt(self.gammas)
        # Centred, since float32 would lose small distances between large numbers.
        centre = self.voters.mean(axis=0)
        voters = (self.voters - centre) * root
        centred = graph.node("Sub", self.space.write(graph), graph.constant(centre))
        points = graph.node("Mul", centred, graph.constant(root))
        crossed = graph.node(
            "Gemm", points, graph.constant(2 * voters.T), graph.constant(-(voters**2).sum(axis=1))
        )
        lengths = graph.node("ReduceSumSquare", points, graph.constant([1], np.int64))
        exponents = graph.node("Sub", crossed, lengths)
        rbf = graph.node("Exp", graph.node("Clip", exponents, graph.constant(_FARTHEST)))
        return graph.node("MatMul", rbf, graph.constant(self.votes))


def fit_correction(space: LogScale, own: Scored, anchors: Scored, ceilings: Ceilings) -> Correction:
    misjudged = np.flatnonzero(own.right < 1 - _MIN_ERROR)
    chosen = np.sort(np.random.default_rng(0).permutation(misjudged)[:MAX_VOTERS])
    points = space(np.concatenate([own.rows, anchors.rows]))
    voters, width = points[chosen], points.shape[1]
    agrees = np.concatenate([own.codes, anchors.codes])[:, None] == own.codes[chosen]
    right = np.concatenate([own.right, anchors.right]) + _FLOOR
    weights = np.concatenate([own.weights, anchors.weights])
    # A voter has no say on its own window, or the narrowest kernel would always fit best.
    others = np.arange(len(points))[:, None] != chosen
    start = np.concatenate([np.full(width, np.log(_FIRST_GAMMA)), np.zeros(len(chosen))])
    penalties = np.repeat([_GAMMA_PENALTY, _STRENGTH_PENALTY], [width, len(chosen)])

    def log_loss(logarithms: Floats) -> tuple[float, Floats]:
        gammas, strengths = np.split(np.exp(logarithms), [width])
        votes = _rbf(points, voters, gammas) * strengths * others
        backed, total = right + (votes * agrees).sum(axis=1), 1 + votes.sum(axis=1)
        slopes = votes * ((weights / total)[:, None] - agrees * (weights / backed)[:, None])
        by_voter = slopes.sum(axis=0)
        crossed = ((slopes.T @ points) * voters).sum(axis=0)
        by_feature = 2 * crossed - slopes.sum(axis=1) @ points**2 - by_voter @ voters**2
        moved = logarithms - start
        loss = weights @ np.log(total / backed) + penalties @ moved**2 / 2
        return float(loss), np.concatenate([by_feature * gammas, by_voter]) + penalties * moved

    bounds = [(-8, 5)] * len(start)
    best = minimize(log_loss, start, jac=True, bounds=bounds, options={"maxiter": 40}).x
    gammas, strengths = np.split(np.exp(best), [width])
    labels = np.eye(own.probabilities.shape[1])[own.codes[chosen]]
    return Correction(space, voters, gammas, labels * strengths[:, None], ceilings)


def normalised(graph: GraphBuilder, table: str) -> str:
    return graph.node("Div", table, _write_sums(graph, table))


def _write_sums(graph: GraphBuilder, table: str) -> str:
    return graph.node("ReduceSum", table, graph.constant([1], np.int64))


def _sums(table: Floats) -> Floats:
    sums: Floats = table.sum(axis=1, keepdims=True)
    return sums


def _rbf(points: Floats, voters: Floats, gammas: Floats) -> Floats:
    exponents = (
        2 * points @ (voters * gammas).T - (points**2 @ gammas)[:, None] - voters**2 @ gammas
    )
    return np.exp(np.maximum(exponents, _FARTHEST))
