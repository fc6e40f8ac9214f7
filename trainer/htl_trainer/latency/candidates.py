"""The candidates other than networks: those from scratch, and those that build on a source."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from htl_agent.core.rows import Floats
from htl_trainer.latency.blend import Blend
from htl_trainer.latency.contest import Entrant, compete
from htl_trainer.latency.layout import Layout
from htl_trainer.latency.learners import (
    Sample,
    forest,
    linear,
    median,
    robust_slopes,
    strongest,
    varied,
)
from htl_trainer.latency.reshape import LoadCurve
from htl_trainer.latency.statistics import Indices, Table, beyond_chance, column_quantiles, windows

SCRATCH, GUIDED = "scratch-forest", "guided"
_FEW, _MANY = 16, 48  # columns
_FINE, _MEDIUM, _COARSE = 2, 4, 8  # rows in a leaf
_SOURCE_FOLDS = 3
_WHOLE_RANGE = 200  # rows


def learners(columns: Indices, seed: int, prefix: str = "") -> list[Entrant]:
    """A forest for noisy labels, one for clean labels, and a straight line."""

    def smooth(sample: Sample) -> Blend:
        return forest(sample, strongest(sample, columns, _FEW), _COARSE, seed)

    def detailed(sample: Sample) -> Blend:
        return forest(sample, varied(sample, columns, _MANY), _FINE, seed)

    def straight(sample: Sample) -> Blend:
        return linear(sample, varied(sample, columns, _MANY))

    fits = {"smooth-forest": smooth, "detailed-forest": detailed, "linear": straight}
    return [Entrant(prefix + name, 1, fit) for name, fit in fits.items()]


def first_candidates(layout: Layout, seed: int) -> list[Entrant]:
    """For a model that has no source."""
    entrants = learners(layout.own_columns, seed)
    if layout.sizes.max() > 1:
        entrants += learners(layout.pooled_columns, seed, "pooled-")
    return [*entrants, Entrant("median", 0.5, median)]


def scratch_candidates(layout: Layout, seed: int) -> list[Entrant]:
    """What a transfer falls back on."""
    columns = np.concatenate([layout.own_columns, layout.mean_columns[layout.sizes > 1]])

    def trees(sample: Sample) -> Blend:
        return forest(sample, varied(sample, columns, _MANY), _FINE, seed)

    def straight(sample: Sample) -> Blend:
        return linear(sample, varied(sample, columns, _FEW))

    return [
        Entrant(SCRATCH, 0.03, trees),
        Entrant("scratch-linear", 0.01, straight),
        Entrant("median", 0.02, median),
    ]


@dataclass(frozen=True, eq=False)
class Relearned:
    """The source's knowledge, learned again from its rows over columns that the target has."""

    blend: Blend
    residuals: Floats  # on the source's rows, held out
    same_level: bool  # whether the labels may well be on the source's level

    @classmethod
    def of(cls, source: Sample, columns: Indices, seed: int, same_level: bool) -> "Relearned":
        result = compete(learners(columns, seed), source, _SOURCE_FOLDS)
        return cls(result.blend, source.labels - result.blended, same_level)

    def rescaled(self, sample: Sample) -> Blend:
        """Moved to the labels' level, if that differs more than the source's own stretches do."""
        shift = float(np.median(sample.residuals(self.blend)))
        if self.same_level:
            chance = np.median(windows(self.residuals, len(sample.rows)), axis=1).std()
            shift = beyond_chance(shift, float(chance))
        return self.blend.shifted(shift)

    def recalibrated(self, sample: Sample) -> Blend:
        """With a new slope too, as when the target is another metric."""
        left = sample.residuals(self.blend)
        noise = max(np.abs(np.diff(left)).mean(), np.abs(self.residuals).mean() / 2)
        predicted = (sample.labels - left)[:, np.newaxis]
        blend = self.blend * float(1 + robust_slopes(predicted, left, 4 * noise**2 + 1e-9)[0])
        return blend.shifted(np.median(sample.residuals(blend)))


def source_candidates(
    layout: Layout, source: Sample, known: Indices, table: Table, seed: int, same_level: bool
) -> tuple[list[Entrant], Relearned]:
    """The candidates that lean on a source, and the source as they see it.

    `known` are the inputs that both sides have, and `table` holds all of the target's rows.
    """
    present = np.zeros(len(layout.pool), bool)
    present[known] = True
    pools = np.bincount(layout.pool, present) > 0
    shared = np.flatnonzero(np.concatenate([present, pools, pools]))
    pooled = np.intersect1d(layout.pooled_columns, shared)
    settled = shared[_within_range(source.values(shared), table[:, shared])]

    relearn = partial(Relearned.of, seed=seed, same_level=same_level)
    views = {"source": relearn(source, np.intersect1d(known, settled))}
    if layout.sizes.max() > 1:
        views["pooled"] = relearn(source, np.intersect1d(pooled, settled))
    share = 1 / len(views)
    base = Relearned(
        sum((view.blend * share for view in views.values()), Blend()),
        np.mean([view.residuals for view in views.values()], axis=0),
        same_level,
    )
    guides = np.union1d(strongest(source, pooled, _FEW // 2), varied(source, pooled, _FEW // 2))

    def corrected(fit: Callable[[Sample], Blend], sample: Sample) -> Blend:
        blend = fit(sample)
        return blend + forest(sample.relabelled(sample.residuals(blend)), guides, _MEDIUM, seed)

    entrants = [Entrant(name, 0.55 * share, view.rescaled) for name, view in views.items()]
    entrants += [
        Entrant("recalibrated", 0.06, base.recalibrated),
        Entrant("corrected", 0.08, partial(corrected, base.recalibrated)),
        Entrant(GUIDED, 0.06, lambda sample: forest(sample, guides, _FINE, seed)),
    ]
    # A short stretch of rows shows one phase of the load, not its mean and spread, so aligning on
    # it is a last resort for counters that now run on another scale.
    if len(table) >= _WHOLE_RANGE or not np.isin(guides, settled).all():
        aligned = relearn(_aligned(source, pooled, table), pooled, same_level=False)
        entrants.append(Entrant("aligned", 0.03, aligned.recalibrated))
    if curve := LoadCurve.of(source, np.intersect1d(layout.mean_columns, shared)):
        seen = table[:, curve.columns] @ curve.weights
        reshaped = partial(curve.fit, seen=seen, same_level=same_level)
        entrants += [
            Entrant("reshaped", 0.08, reshaped),
            Entrant("reshaped-corrected", 0.08, partial(corrected, reshaped)),
        ]
    return entrants, base


def _within_range(source: Table, target: Table) -> Indices:
    """The columns that still run in or near the range that the source has seen."""
    low, high = column_quantiles(source, [0.005, 0.995])
    lower, upper = column_quantiles(target, [0.2, 0.8])
    near = (high - low) / 2
    return np.flatnonzero((upper >= low - near) & (lower <= high + near))


def _aligned(source: Sample, columns: Indices, table: Table) -> Sample:
    """The source's rows, given the mean and spread that each column has on the target."""
    then, now = source.table[:, columns], table[:, columns]
    moved = source.table.copy()
    stretch = now.std(axis=0) / np.maximum(then.std(axis=0), 1e-6)
    moved[:, columns] = (then - then.mean(axis=0)) * stretch + now.mean(axis=0)
    return Sample(moved, source.all_labels, source.rows)
