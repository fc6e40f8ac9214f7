"""The simple learners. All aim at the median, because the error that counts is absolute."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import ExtraTreesRegressor

from htl_agent.core.rows import Floats
from htl_trainer.latency.blend import Blend, Curve, Forest
from htl_trainer.latency.statistics import Indices, Table, evenly

TREES = 30
_MOST_LEAVES = 1000  # bounds the size of a model, and the time to score it
_MOST_ROWS = 40_000
_RANKING_CELLS = 1 << 23
_TINY = 1e-6


@dataclass(frozen=True, eq=False)
class Sample:
    """Some of a table's labelled rows, in time order."""

    table: Table
    all_labels: Floats  # one for each row of the table, on the link's scale
    rows: Indices

    @classmethod
    def whole(cls, table: Table, labels: Floats) -> "Sample":
        return cls(table, labels, np.arange(len(labels)))

    @property
    def labels(self) -> Floats:
        return self.all_labels[self.rows]

    def values(self, columns: Indices) -> Table:
        return self.table[np.ix_(self.rows, columns)]

    def thinned(self, most: int) -> "Sample":
        return Sample(self.table, self.all_labels, self.rows[evenly(len(self.rows), most)])

    def residuals(self, blend: Blend) -> Floats:
        return self.labels - blend.predict(self.table, self.rows)

    def relabelled(self, labels: Floats) -> "Sample":
        all_labels = self.all_labels.copy()
        all_labels[self.rows] = labels
        return Sample(self.table, all_labels, self.rows)


def median(sample: Sample) -> Blend:
    return Blend(bias=float(np.median(sample.labels)))


def correlations(sample: Sample, columns: Indices) -> Floats:
    values, labels = _standardised(sample, columns)
    return (labels.astype(np.float32) @ values / len(labels)).astype(float)


def strongest(sample: Sample, columns: Indices, count: int) -> Indices:
    """The columns that follow the labels most closely."""
    strength = np.abs(correlations(sample, columns))
    order = np.argsort(-strength, kind="stable")[:count]
    return columns[order[strength[order] > 0]]


def varied(sample: Sample, columns: Indices, count: int) -> Indices:
    """The strongest columns, then those that explain what these leave, by size as well as sign.

    Dozens of counters follow the load, and would otherwise crowd out a second cause.
    """
    values, labels = _standardised(sample, columns)
    squares = _unit_columns(values * values)
    free = np.count_nonzero(values, axis=0) > 0
    chosen = np.zeros(0, np.intp)
    left = labels
    for step in (count // 2, count // 6, count // 6, count // 6):
        target = left.astype(np.float32)
        strength = np.abs(target @ values)
        if len(chosen):
            strength = np.maximum(strength, np.abs(target @ squares))
        best = np.argsort(-strength * free, kind="stable")[:step]
        chosen = np.concatenate([chosen, best[free[best]]])
        free[best] = False
        known = np.hstack([values[:, chosen], squares[:, chosen]]).astype(float)
        gram = known.T @ known + 10 * np.eye(known.shape[1])
        left = labels - known @ np.linalg.solve(gram, known.T @ labels)
    return columns[chosen]


def forest(sample: Sample, columns: Indices, leaf_rows: int, seed: int) -> Blend:
    """Extremely randomised trees whose leaves hold medians."""
    if not len(columns):
        return median(sample)
    sample = sample.thinned(_MOST_ROWS)
    values, labels = sample.values(columns), sample.labels
    leaf_rows = max(min(leaf_rows, len(labels) // 8), len(labels) // _MOST_LEAVES, 1)
    fitted = ExtraTreesRegressor(
        TREES, min_samples_leaf=leaf_rows, max_features=0.5, random_state=seed % 2**32
    ).fit(values, _winsorized(labels))
    trees = [estimator.tree_ for estimator in fitted.estimators_]
    leaves = [_medians(tree.apply(values), labels, tree.node_count) for tree in trees]
    influence = fitted.feature_importances_ * _winsorized(labels).std()
    return Blend({Forest(columns, influence, trees, leaves): 1.0})


def linear(sample: Sample, columns: Indices) -> Blend:
    """A robust ridge regression that levels off a little outside the range it was fitted on."""
    if not len(columns):
        return median(sample)
    sample = sample.thinned(_MOST_ROWS)
    values, labels = sample.values(columns).astype(float), sample.labels
    spread = np.maximum(values.std(axis=0), _TINY)
    standard = (values - values.mean(axis=0)) / spread
    slopes = robust_slopes(standard, labels, penalty=len(columns))
    index = values @ (slopes / spread)
    if np.ptp(index) < _TINY:
        return median(sample)
    knots = np.array([index.min(), index.max()]) + np.ptp(index) * np.array([-0.25, 0.25])
    influence = np.abs(slopes) / np.abs(slopes).sum() * index.std()
    curve = Curve(columns, influence, slopes / spread, knots, knots)
    return Blend({curve: 1.0}, float(np.median(labels - index)))


def robust_slopes(values: Floats, labels: Floats, penalty: float) -> Floats:
    """Ridge regression with a free intercept, reweighted so that large errors count linearly."""
    weights = np.ones(len(labels))
    labels = _winsorized(labels)
    for _ in range(5):
        x = values - np.average(values, axis=0, weights=weights)
        y = labels - np.average(labels, weights=weights)
        gram = (x.T * weights) @ x + penalty * np.eye(x.shape[1])
        slopes = np.linalg.solve(gram, x.T @ (weights * y)).astype(float)
        errors = np.abs(y - x @ slopes) + _TINY
        weights = np.minimum(1, np.median(errors) / errors)
    return slopes


def _standardised(sample: Sample, columns: Indices) -> tuple[Table, Floats]:
    sample = sample.thinned(max(100, _RANKING_CELLS // max(1, len(columns))))
    labels = _winsorized(sample.labels)
    labels = (labels - labels.mean()) / max(labels.std(), _TINY)
    # With its tails cut, a counter cannot rank high on the strength of one burst.
    values = _unit_columns(np.clip(_unit_columns(sample.values(columns)), -3, 3))
    values[:, _drifting(values, labels)] = 0
    return values, labels


def _drifting(values: Table, labels: Floats) -> NDArray[np.bool_]:
    """Counters that follow time far better than the labels, as a filling cache does.

    One will fit any slow error by chance, and then grow far out of its range.
    """
    time = _unit_columns(np.arange(len(values), dtype=np.float32)[:, np.newaxis])[:, 0]
    with_time, with_labels = np.abs(np.array([time, labels], np.float32) @ values) / len(values)
    drifting: NDArray[np.bool_] = (with_time > 0.7) & (with_time - with_labels > 0.4)
    return drifting


def _unit_columns(values: Table) -> Table:
    values = values - values[:1]  # so that a constant column is exactly zero
    spread = values.std(axis=0)
    unit: Table = (values - values.mean(axis=0)) / np.where(spread > _TINY, spread, np.inf)
    return unit


def _winsorized(labels: Floats) -> Floats:
    """The most extreme labels clipped, so that one time-out does not steer a fit."""
    low = np.quantile(labels, 0.005, method="higher")
    tamed: Floats = np.clip(labels, low, np.quantile(labels, 0.995, method="lower"))
    return tamed


def _medians(groups: Indices, labels: Floats, count: int) -> Floats:
    ordered = labels[np.lexsort((labels, groups))]
    sizes = np.bincount(groups, minlength=count)
    starts = np.cumsum(sizes) - sizes
    middle = (ordered.take(starts + half, mode="clip") for half in ((sizes - 1) // 2, sizes // 2))
    return np.where(sizes > 0, sum(middle) / 2, 0.0)
