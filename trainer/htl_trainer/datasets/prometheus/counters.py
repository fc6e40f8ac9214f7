"""Counters since boot, which say what happened only once they are turned into rates."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats
from htl_trainer.datasets.table import bound


def are_cumulative(times: Floats, values: NDArray[np.floating[Any]]) -> bool:
    """Whether columns still count up. An export may hold rates under the counters' names."""
    changes = np.diff(values[np.argsort(times, kind="stable")], axis=0)
    rises, falls = np.count_nonzero(changes > 0), np.count_nonzero(changes < 0)
    resets = np.count_nonzero((changes < 0).any(axis=1))  # a reboot resets all of them at once
    is_rare = falls <= 0.05 * rises or resets <= 0.05 * len(changes)
    return bool(falls < rises / 2 and is_rare)


def to_rates(times: Floats, values: NDArray[np.floating[Any]], *, always_moving: bool) -> Floats:
    """Per second since the row before. Missing for the first row, and after a reset.

    If the counters are `always_moving`, a row that equals the one before is the same scrape again.
    """
    order = np.argsort(times, kind="stable")
    if always_moving:
        order = order[np.r_[True, (np.abs(np.diff(values[order], axis=0)) > 0).any(axis=1)]]
    rates = np.full(values.shape, np.nan)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        rates[order[1:]] = np.diff(values[order], axis=0) / np.diff(times[order])[:, np.newaxis]
    rates[rates < 0] = np.nan
    bound(rates)
    return rates
