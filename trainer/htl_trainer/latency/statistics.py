"""Robust statistics for short, autocorrelated series with gaps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats

Table = NDArray[np.float32]
Indices = NDArray[np.intp]


def evenly(count: int, most: int) -> Indices:
    """At most `most` of `count` positions, spread evenly and ending on the last."""
    return np.linspace(count - 1, 0, min(count, most)).round().astype(np.intp)[::-1]


def column_quantiles(rows: NDArray[Any], shares: Sequence[float]) -> Floats:
    """A row for each share, over each column's finite values; NaN where it has none.

    Positions round towards the median, so that even in a few rows one wild value is left out.
    """
    if not len(rows):
        return np.full((len(shares), rows.shape[1]), np.nan)
    finite = np.isfinite(rows)
    ordered = np.sort(np.where(finite, rows, np.nan), axis=0)
    last = np.maximum(finite.sum(axis=0) - 1, 0)
    places = np.array([(np.ceil if share < 0.5 else np.floor)(share * last) for share in shares])
    places = np.where(last < 4, np.round(np.outer(shares, last)), places)
    return np.take_along_axis(ordered, places.astype(np.intp), axis=0).astype(float)


def weighted_quantile(values: Floats, weights: Floats, share: float) -> float:
    order = np.argsort(values)
    reached = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    return float(np.interp(share, reached, values[order]))


def independent_rows(residuals: Floats) -> float:
    """How many independent rows a series is worth. Neighbours count for a half at most."""
    ranks = residuals.argsort(kind="stable").argsort() - (len(residuals) - 1) / 2
    alike = np.clip(ranks[1:] @ ranks[:-1] / (ranks @ ranks), 1 / 3, 0.8)
    return float(len(residuals) * (1 - alike) / (1 + alike))


def windows(series: Floats, length: int) -> Floats:
    """Runs of neighbouring values, one a row: what a stretch of labels might have looked like."""
    runs = np.lib.stride_tricks.sliding_window_view(series, max(1, min(length, len(series) // 4)))
    return runs[evenly(len(runs), 200)]


def beyond_chance(change: float, chance: float) -> float:
    """Nearly all of a change that is far above what chance gives, and little of one within it."""
    return change**3 / (change**2 + 2 * chance**2) if change else 0.0


def ranks(values: Floats) -> Floats:
    """Centred on zero. Equal values share a rank."""
    ordered = np.sort(values)
    both_ends = ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")
    return (both_ends - len(values)) / 2
