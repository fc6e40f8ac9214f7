"""How good a prediction is, and which features follow a target."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

_BLOCK_CELLS = 1 << 20  # bounds the float64 copies of a wide table
_FEWEST_PAIRS = 3  # any two points lie on a line


def nmae(measured: ArrayLike, predicted: ArrayLike) -> float:
    """Mean absolute error over the mean size of the measured values.

    Rows that lack either value are left out. The result is NaN when no row is left, or when
    every measured value is zero.
    """
    truth, guess = np.broadcast_arrays(np.asarray(measured, float), np.asarray(predicted, float))
    known = np.isfinite(truth) & ~np.isnan(guess)
    size = np.abs(truth[known]).sum()
    return float(np.abs(truth[known] - guess[known]).sum() / size) if size else float("nan")


def transfer_gain(scratch_error: float, transferred_error: float) -> float:
    """Positive when the transferred model is the better one."""
    return scratch_error - transferred_error


def pearson(rows: NDArray[np.floating], target: ArrayLike) -> NDArray[np.float64]:
    """Each column's correlation with the target, over the rows that hold both.

    It is zero where either side is constant or there are too few such rows.
    """
    labels = np.asarray(target, float)[:, None]
    correlations = np.zeros(rows.shape[1])
    step = max(1, _BLOCK_CELLS // max(1, len(rows)))
    for first in range(0, rows.shape[1] if len(rows) else 0, step):
        block = rows[:, first : first + step].astype(float)
        known = np.isfinite(block) & np.isfinite(labels)
        x, y = _deviations(block, known), _deviations(labels, known)
        norm = np.sqrt((x * x).sum(axis=0) * (y * y).sum(axis=0))
        usable = (norm > 0) & (known.sum(axis=0) >= _FEWEST_PAIRS)
        np.divide((x * y).sum(axis=0), norm, out=correlations[first : first + step], where=usable)
    return np.clip(correlations, -1, 1)


def pearson_ranking(rows: NDArray[np.floating], target: ArrayLike) -> NDArray[np.intp]:
    """Column numbers, from the strongest correlation of either sign to the weakest."""
    return np.argsort(-np.abs(pearson(rows, target)), kind="stable")


def _deviations(values: NDArray[np.float64], known: NDArray[np.bool_]) -> NDArray[np.float64]:
    # Within -1 to 1 no square overflows, and a constant column has an exact mean.
    kept = np.where(known, values, 0.0)
    size = np.abs(kept).max(axis=0)
    kept /= np.where(size > 0, size, 1.0)
    return np.where(known, kept - kept.sum(axis=0) / np.maximum(known.sum(axis=0), 1), 0.0)
