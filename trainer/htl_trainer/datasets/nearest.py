"""Matching one series of times to another."""

import numpy as np

from htl_agent.core.rows import Floats
from htl_trainer.datasets.table import Indices

_SLACK = 1e-6  # float64 holds an epoch time to a quarter of a microsecond


def half_interval(times: Floats) -> float:
    steps = np.diff(np.unique(times))
    # The lower quartile, so that gaps are not mistaken for the interval.
    return float(np.quantile(steps, 0.25, method="lower")) / 2 if steps.size else 0.5


def nearest(ordered: Floats, wanted: Floats, tolerance: float) -> Indices:
    """For each wanted time, the index of the closest one within the tolerance, else -1."""
    after = np.searchsorted(ordered, wanted).clip(max=len(ordered) - 1)
    before = (after - 1).clip(min=0)
    # A tie goes to the later row, whose rates cover the time before it.
    closer = np.abs(ordered[before] - wanted) < np.abs(ordered[after] - wanted)
    best = np.where(closer, before, after)
    return np.where(np.abs(ordered[best] - wanted) <= tolerance + _SLACK, best, -1)
