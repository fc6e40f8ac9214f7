"""The source's curve of latency against load, slid and stretched to fit new labels.

A faster link, a bigger host or one more shard moves the knee of that curve and keeps its shape.
Counters that follow load do so on any host, so their weighted sum is a measure of load there too,
with another zero and unit. Those two, and the curve's level and height, are all that is fitted.
"""

from dataclasses import dataclass

import numpy as np

from htl_agent.core.rows import Floats
from htl_trainer.latency.blend import Blend, Curve
from htl_trainer.latency.learners import Sample, correlations, median
from htl_trainer.latency.statistics import Indices, evenly

_COUNTERS = 16
_BINS = 14
_KNOTS = 24
_MOST_ROWS = 300
_STRETCH_LOGS = np.linspace(-2.4, 2.4, 21)
_HEIGHT_LOGS = np.linspace(-1.2, 1.2, 7)
_PLACES = 31
_EXTENSION = 0.5
_IDLE = 1.2


@dataclass(frozen=True, eq=False)
class SourceCurve:
    columns: Indices
    weights: Floats  # their sum has a standard deviation of one on the source's rows
    influence: Floats
    loads: Floats
    levels: Floats

    @classmethod
    def of(cls, source: Sample, columns: Indices) -> "SourceCurve | None":
        """None if no column follows the labels."""
        following = correlations(source, columns)
        best = np.argsort(-np.abs(following), kind="stable")[:_COUNTERS]
        best = best[np.abs(following[best]) > 0.8 * np.abs(following).max(initial=0)]
        if not len(best):
            return None
        values, labels = source.values(columns[best]).astype(float), source.labels
        # No weight offsets another, as in a regression: that balance would not survive the change.
        weights = following[best] ** 3 / values.std(axis=0)
        weights /= (values @ weights).std()
        load = values @ weights
        edges = np.unique(np.quantile(load, [0.02, *np.linspace(0, 1, _BINS)[1:-1], 0.98]))
        bins = np.searchsorted(edges, load)
        groups = [bins == number for number in np.unique(bins)]
        if len(groups) < 2:
            return None
        loads = np.array([np.median(load[group]) for group in groups])
        levels = np.array([np.median(labels[group]) for group in groups])
        influence = np.full(len(best), levels.std() / len(best))
        # The curve goes on a little way past the highest load, at the slope of its last quarter.
        back = -1 - max(1, len(loads) // 4)
        slope = (levels[-1] - levels[back]) / (loads[-1] - loads[back])
        loads = np.append(loads, loads[-1] + _EXTENSION)
        levels = np.append(levels, levels[-1] + _EXTENSION * slope)
        return cls(columns[best], weights, influence, loads, levels)

    def fit(self, sample: Sample, seen: Floats, same_level: bool) -> Blend:
        """The mean of all slides and stretches, each by its posterior probability.

        `seen` holds the load on all of the new rows, those without a label included.
        """
        rows = evenly(len(sample.rows), _MOST_ROWS)
        load, labels = sample.values(self.columns)[rows] @ self.weights, sample.labels[rows]
        middle = float(np.median(load))
        ends = self.loads[0] - 1, self.loads[-1]
        places = np.append(np.linspace(*ends, _PLACES), middle)
        grids = np.meshgrid(_STRETCH_LOGS, _HEIGHT_LOGS, places)
        stretch_log, height_log, place = (grid.reshape(-1, 1) for grid in grids)

        def curves(at: Floats) -> Floats:
            moved = place + np.exp(stretch_log) * (at - middle)
            rise = np.interp(moved, self.loads, self.levels) - self.levels[0]
            shapes: Floats = self.levels[0] + np.exp(height_log) * rise
            return shapes

        left = labels - curves(load)
        level = np.median(left, axis=1, keepdims=True)
        error = np.abs(left - level).mean(axis=1, keepdims=True) + 1e-9
        nearby = np.log(np.exp(-2 * (place - middle) ** 2) + 0.05)
        # Requests to a host multiply: the further the load slides up, the more it is stretched.
        idle = min(self.loads[0], middle) - _IDLE
        expected = np.log(np.maximum(place - idle, 0.1) / (middle - idle))
        stretched = np.log(np.exp(-4 * (stretch_log - expected) ** 2) + 0.02)
        prior = nearby + stretched - 2 * height_log**2
        if same_level:  # then latency at rest has probably not changed, which helps to place a row
            leeway = 0.1 * np.ptp(self.levels) + 1e-9
            prior += np.log(np.exp(-((level / leeway) ** 2) / 2) + 0.1)
        posterior = prior - len(labels) / 2 * np.log(error)
        posterior = np.exp(posterior - posterior.max())

        low, high = np.quantile(seen, [0.01, 0.99])
        reach = np.ptp(self.loads)
        wide = np.linspace(min(low, middle - reach), max(high, middle + reach), _KNOTS)
        knots = np.unique(np.append(wide, np.linspace(low, high, _KNOTS)).astype(np.float32))
        values = (posterior * (curves(knots.astype(float)) + level)).sum(axis=0) / posterior.sum()
        if len(knots) < 2:
            return median(sample)
        curve = Curve(self.columns, self.influence, self.weights, knots.astype(float), values)
        return Blend({curve: 1.0})
