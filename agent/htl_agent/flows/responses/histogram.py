"""Buckets of response times, and a distribution from the ages of requests that still wait."""

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats

# Twelve buckets a decade from 10 ms to 3 s, which keeps an interpolated quantile within 20%.
_FINE = [float(f"{10 ** (step / 12):.2g}") for step in range(-24, 7)]
BOUNDS = (0.001, 0.005, *_FINE, 5.0, 10.0, 30.0)
BUCKETS = len(BOUNDS) + 1
_EDGES = np.array([0, *BOUNDS])
_WIDTHS = np.diff(_EDGES)


def by_bucket(
    seconds: Floats, weights: Floats | None, slots: NDArray[np.intp], count: int
) -> Floats:
    """A histogram for each of `count` slots."""
    cells = slots * BUCKETS + _EDGES[1:].searchsorted(seconds - 1e-9)
    return np.bincount(cells, weights, count * BUCKETS).reshape(count, BUCKETS).astype(float)


def quantile(counts: Floats, share: float) -> float:
    """As Prometheus interpolates it."""
    below = np.append(0, counts.cumsum())
    return float(np.interp(share * below[-1], below[:-1], _EDGES))


def shares_from_ages(ages: Floats, exchanges_a_second: float) -> Floats:
    """The share of response times in each bucket.

    A poll finds a request at a given age only if its answer takes longer than that, so the density
    of ages is the request rate times the survival function. `ages` counts what some polls found,
    and the rate is summed over the same polls.
    """
    survival = _decreasing(ages[:-1] / _WIDTHS / exchanges_a_second, _WIDTHS).clip(max=1)
    at_bounds = np.sqrt(survival * np.append(survival[1:], survival[-1] * (ages[-1] > 0)))
    shares: Floats = -np.diff([1, *at_bounds, 0]).clip(max=0)  # or rounding could shrink a counter
    return shares


def _decreasing(values: Floats, weights: Floats) -> Floats:
    """Isotonic regression, by its min-max formula."""
    area, width = np.append(0, (values * weights).cumsum()), np.append(0, weights.cumsum())
    spans = width[1:] - width[:-1, None]  # first, last
    means = np.where(spans > 0, (area[1:] - area[:-1, None]) / np.maximum(spans, 1e-9), 0)
    highest = np.maximum.accumulate(means[:, ::-1], axis=1)[:, ::-1]
    fitted: Floats = np.where(spans > 0, highest, np.inf).min(axis=0)
    return fitted
