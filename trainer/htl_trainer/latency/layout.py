"""From raw counters to the table that the learners see, in numpy and as ONNX nodes.

The table has four blocks:

    own      each input, clipped, scaled and squashed; where it is missing, what its peers suggest
    mean     each counter's mean over the hosts that have it (its pool)
    peak     each pool's maximum
    clipped  each input in its own unit, NaN where it is missing, for the networks

Pools keep their shape and meaning however many hosts there are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.feature_names import feature_key, split_host
from htl_agent.core.rows import Floats
from htl_trainer.latency.common_load import CommonLoad
from htl_trainer.latency.statistics import Indices, Table, column_quantiles, evenly
from htl_trainer.onnx_export import GraphBuilder

_SAMPLE_ROWS, _LOAD_ROWS = 4000, 500
_BLOCK_CELLS = 1 << 21
_LARGEST = 1e30  # leaves room for arithmetic in float32
_SHARES = (0.005, 0.1, 0.5, 0.9, 0.995)
_CLIP_SPANS = 0.25  # inputs are followed this far beyond the range that was seen
_FAR_SPANS = 5.0  # and are far out of range from here on


@dataclass(frozen=True, eq=False)
class Layout:
    """Each array has an entry for each input."""

    names: NDArray[np.str_]
    pool: Indices
    centre: Table
    gain: Table
    offset: Table  # how this host's scaled value usually differs from its pool's mean
    low: Table
    high: Table
    far_low: Table
    far_high: Table
    # Without it, a pool that no host reports is at its centre.
    load: CommonLoad | None = field(default=None, kw_only=True)

    @classmethod
    def of(cls, names: Sequence[str], rows: Table, earlier: Table | None = None) -> "Layout":
        """Fit to `rows`, and to a source's rows under the same names.

        A counter is scaled and bounded alike on all hosts, so that a host of which little was
        seen borrows the range of its peers.
        """
        counters = [split_host(feature_key(name))[1] for name in names]
        pool = np.unique(counters, return_inverse=True)[1]
        rows = rows[evenly(len(rows), _SAMPLE_ROWS)]
        now = column_quantiles(rows, _SHARES).clip(-_LARGEST, _LARGEST)
        then = now if earlier is None else column_quantiles(earlier, _SHARES)
        then = then.clip(-_LARGEST, _LARGEST)

        def over_pool(extreme: np.ufunc, values: Floats) -> Floats:
            found = np.full(pool.max() + 1, np.nan)
            extreme.at(found, pool, values)
            return np.nan_to_num(found)[pool]

        low, usual_low = (over_pool(np.fmin, np.fmin(now[at], then[at])) for at in (0, 1))
        usual_high, high = (over_pool(np.fmax, np.fmax(now[at], then[at])) for at in (3, 4))
        # A few rows say little of what is typical, unless they show that it has changed.
        typical = np.where((then[0] <= now[2]) & (now[2] <= then[4]), then[2], now[2])
        seen = np.bincount(pool, ~np.isnan(typical))
        centre = (np.bincount(pool, np.nan_to_num(typical)) / np.maximum(seen, 1))[pool]
        span = high - low
        scale = np.where(usual_high > usual_low, usual_high - usual_low, span)
        gain = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 1 / _LARGEST)
        far = np.maximum(_FAR_SPANS * span, np.maximum(np.abs(low), np.abs(high)))
        reach = _CLIP_SPANS * span
        bounds = (
            np.maximum(low - reach, centre - 100 * scale),
            np.minimum(high + reach, centre + 100 * scale),
            low - far,
            high + far,
        )
        arrays = (centre, gain, np.zeros_like(gain), *bounds)
        layout = cls(np.array(names, object), pool, *(part.astype(np.float32) for part in arrays))
        layout.offset[:] = layout._usual_offsets(rows)
        return layout

    @cached_property
    def sizes(self) -> Indices:
        """How many inputs each pool has."""
        return np.bincount(self.pool)

    @property
    def width(self) -> int:
        return 2 * len(self.pool) + 2 * len(self.sizes)

    @property
    def own_columns(self) -> Indices:
        return np.arange(len(self.pool))

    @property
    def mean_columns(self) -> Indices:
        return len(self.pool) + np.arange(len(self.sizes))

    @property
    def pooled_columns(self) -> Indices:
        peaks = self.mean_columns + len(self.sizes)
        return np.concatenate([self.mean_columns, peaks[self.sizes > 1]])

    @property
    def clipped_columns(self) -> Indices:
        return self.own_columns + len(self.pool) + 2 * len(self.sizes)

    def by_input(self, amounts: Floats) -> Floats:
        """Hand each column's amount to the inputs behind it."""
        means = self.mean_columns
        pooled = (amounts[means] + amounts[means + len(means)]) / self.sizes
        shares: Floats = amounts[self.own_columns] + amounts[self.clipped_columns]
        return shares + pooled[self.pool]

    def narrowed(self, columns: Indices) -> tuple["Layout", Indices, Indices]:
        """The least layout that gives `columns`, its inputs' places here, and columns' there."""
        needed = np.zeros(self.width)
        needed[columns] = 1
        pools = np.bincount(self.pool, self.by_input(needed)) > 0
        if not pools.any():
            pools[self.pool[0]] = True  # a graph needs an input, even to give a constant
        inputs = pools[self.pool]
        arrays = [part.name for part in fields(self) if part.name != "load"]
        parts = {name: getattr(self, name)[inputs] for name in arrays}
        parts["pool"] = np.unique(parts["pool"], return_inverse=True)[1]
        places = np.cumsum(np.concatenate([inputs, pools, pools, inputs])) - 1
        return Layout(**parts), np.flatnonzero(inputs), places

    def with_load(self, rows: Table, importance: Floats) -> "Layout":
        """This layout, filling in the pools that a row lacks. `importance` is each input's."""
        means = self.table(rows[evenly(len(rows), _LOAD_ROWS)])[:, self.mean_columns]
        shares = np.bincount(self.pool, importance).astype(float)
        return replace(self, load=CommonLoad.of(means, shares))

    def table(self, rows: Table) -> Table:
        table = np.empty((len(rows), self.width), np.float32)
        step = max(1, _BLOCK_CELLS // len(self.pool))
        for first in range(0, len(rows), step):
            clipped, scaled = self._scale(rows[first : first + step])
            mean = self._pool_means(scaled - self.offset)
            if self.load:
                mean = self.load.fill(mean, self._reduce(np.add, np.isfinite(scaled)) > 0)
            own = np.where(np.isnan(scaled), mean[:, self.pool] + self.offset, scaled)
            blocks = [own, mean, self._reduce(np.maximum, own), clipped]
            np.concatenate(blocks, axis=1, out=table[first : first + step])
        return table

    def add_to(self, graph: GraphBuilder, missing: str, absent: str) -> str:
        """`table` as nodes. The rows' NaNs are true in `missing` and 1 in `absent`."""
        node, constant = graph.node, graph.constant
        # Short pools are padded with their first input, which `real` leaves out of the mean.
        order, starts = self._order
        slots = np.arange(self.sizes.max())[:, np.newaxis]
        real = slots < self.sizes
        members = order[starts + np.where(real, slots, 0)]
        hosts = constant([1], np.int64)

        bounded = node("Min", node("Max", graph.rows, constant(self.low)), constant(self.high))
        clipped = node("Where", missing, constant(np.nan), bounded)
        scaled = node("Mul", node("Sub", bounded, constant(self.centre)), constant(self.gain))
        scaled = node("Div", scaled, node("Sqrt", node("Add", node("Abs", scaled), constant(1))))
        level = node("Where", missing, constant(0), node("Sub", scaled, constant(self.offset)))

        def pool_sums(values: str) -> str:
            gathered = graph.columns(values, members)
            counted = gathered if real.all() else node("Mul", gathered, constant(real))
            return node("ReduceSum", counted, hosts, keepdims=0)

        present = node("Sub", constant(self.sizes), pool_sums(absent))
        mean = node("Div", pool_sums(level), node("Max", present, constant(1)))
        if self.load:
            mean = self.load.add_to(graph, mean, node("Min", present, constant(1)))
        filled = node("Add", level, node("Mul", absent, graph.columns(mean, self.pool)))
        own = node("Add", filled, constant(self.offset))
        peak = node("ReduceMax", graph.columns(own, members), hosts, keepdims=0)
        return node("Concat", own, mean, peak, clipped, axis=1)

    def _scale(self, rows: Table) -> tuple[Table, Table]:
        clipped = np.clip(rows, self.low, self.high)
        scaled = (clipped - self.centre) * self.gain
        # Nearly straight over the usual range, and a square root beyond it.
        return clipped, scaled / np.sqrt(np.abs(scaled) + 1)

    @cached_property
    def _order(self) -> tuple[Indices, Indices]:
        return np.argsort(self.pool, kind="stable"), np.cumsum(self.sizes) - self.sizes

    def _reduce(self, operation: np.ufunc, values: Table) -> Table:
        order, starts = self._order
        reduced: Table = operation.reduceat(values[:, order], starts, axis=1)
        return reduced

    def _pool_means(self, values: Table) -> Table:
        known = ~np.isnan(values)
        counts = self._reduce(np.add, known.astype(np.float32))
        sums = self._reduce(np.add, np.where(known, values, 0))
        sums /= np.maximum(counts, 1)
        return sums

    def _usual_offsets(self, rows: Table) -> Floats:
        scaled = self._scale(rows)[1]
        apart = scaled - self._pool_means(scaled)[:, self.pool]
        offsets = np.nan_to_num(column_quantiles(apart, [0.5])[0])
        centred: Floats = offsets - (np.bincount(self.pool, offsets) / self.sizes)[self.pool]
        return centred
