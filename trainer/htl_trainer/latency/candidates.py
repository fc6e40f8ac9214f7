"""The candidates other than networks: those from scratch, and those that build on a source."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from htl_agent.core.rows import Floats
from htl_trainer.latency.blend import Blend
from htl_trainer.latency.cross_validation import Candidate, cross_validate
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
from htl_trainer.latency.source_curve import SourceCurve
from htl_trainer.latency.statistics import Indices, Table, beyond_chance, column_quantiles, windows

SCRATCH, _DETAILED = "scratch-forest", "detailed-forest"
MEDIAN = Candidate("median", 0, median)  # only to compare with
_FEW, _MANY = 16, 48  # columns
_FINE, _MEDIUM, _COARSE = 2, 4, 8  # rows in a leaf
_SOURCE_FOLDS = 3


def learners(columns: Indices, seed: int) -> list[Candidate]:
    """A forest for noisy labels, one for clean labels, and a straight line."""

    def smooth(sample: Sample) -> Blend:
        return forest(sample, strongest(sample, columns, _FEW), _COARSE, seed)

    def detailed(sample: Sample) -> Blend:
        return forest(sample, varied(sample, columns, _MANY), _FINE, seed)

    def straight(sample: Sample) -> Blend:
        return linear(sample, varied(sample, columns, _MANY))

    fits = {"smooth-forest": smooth, _DETAILED: detailed, "linear": straight}
    return [Candidate(name, 1, fit) for name, fit in fits.items()]


def first_candidates(layout: Layout, seed: int) -> list[Candidate]:
    """For a model that has no source."""
    pooled = layout.mean_columns[layout.sizes > 1]
    return learners(np.concatenate([layout.own_columns, pooled]), seed)


def scratch_forest(layout: Layout, seed: int) -> Candidate:
    """What a transfer is measured against, and falls back on."""
    detailed = next(each for each in first_candidates(layout, seed) if each.name == _DETAILED)
    return Candidate(SCRATCH, 0.03, detailed.fit)


@dataclass(frozen=True, eq=False)
class Refitted:
    """The source, fitted again on its stored rows with only the columns that the target has."""

    blend: Blend
    residuals: Floats  # on the source's rows, held out
    same_level: bool  # whether the labels may well be on the source's level

    @classmethod
    def of(cls, source: Sample, columns: Indices, seed: int, same_level: bool) -> "Refitted":
        result = cross_validate(learners(columns, seed), source, _SOURCE_FOLDS)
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
) -> tuple[list[Candidate], Refitted]:
    """The candidates that build on a source, and the refitted source.

    `known` are the inputs that both sides have, and `table` holds all of the target's rows.
    """
    present = np.zeros(len(layout.pool), bool)
    present[known] = True
    pools = np.bincount(layout.pool, present) > 0
    shared = np.flatnonzero(np.concatenate([present, pools, pools]))
    pooled = np.intersect1d(layout.pooled_columns, shared)
    in_range = shared[_within_range(source.values(shared), table[:, shared])]

    refit = partial(Refitted.of, seed=seed, same_level=same_level)
    views = {"source": refit(source, np.intersect1d(known, in_range))}
    if layout.sizes.max() > 1:
        views["pooled"] = refit(source, np.intersect1d(pooled, in_range))
    share = 1 / len(views)
    base = Refitted(
        sum((view.blend * share for view in views.values()), Blend()),
        np.mean([view.residuals for view in views.values()], axis=0),
        same_level,
    )
    key_columns = np.union1d(
        strongest(source, pooled, _FEW // 2), varied(source, pooled, _FEW // 2)
    )

    def corrected(fit: Callable[[Sample], Blend], sample: Sample) -> Blend:
        blend = fit(sample)
        return blend + forest(
            sample.relabelled(sample.residuals(blend)), key_columns, _MEDIUM, seed
        )

    candidates = [Candidate(name, 0.55 * share, view.rescaled) for name, view in views.items()]
    candidates.append(Candidate("corrected", 0.08, partial(corrected, base.recalibrated)))
    if curve := SourceCurve.of(source, np.intersect1d(layout.mean_columns, shared)):
        seen = table[:, curve.columns] @ curve.weights
        reshaped = partial(curve.fit, seen=seen, same_level=same_level)
        candidates += [
            Candidate("reshaped", 0.08, reshaped),
            Candidate("reshaped-corrected", 0.08, partial(corrected, reshaped)),
        ]
    return candidates, base


def _within_range(source: Table, target: Table) -> Indices:
    """The columns that still run in or near the range that the source has seen."""
    low, high = column_quantiles(source, [0.005, 0.995])
    lower, upper = column_quantiles(target, [0.2, 0.8])
    near = (high - low) / 2
    return np.flatnonzero((upper >= low - near) & (lower <= high + near))
