"""Standardising a network's inputs and target."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

# In standard deviations. Without a limit, one wild counter becomes a wild prediction.
INPUT_LIMIT = 6.0
_BLOCK_CELLS = 1 << 20  # bounds the float64 copies of a wide table


@dataclass(frozen=True, eq=False)
class InputScaling:
    """(value - centre) * gain, within the limit. A missing value counts as the centre.

    An input that never varied has a gain of zero, since training says nothing about it.
    """

    centre: Floats
    gain: Floats

    @classmethod
    def of(cls, rows: NDArray[np.floating]) -> "InputScaling":
        centre, gain = np.zeros((2, rows.shape[1]), np.float32)
        step = max(1, _BLOCK_CELLS // max(1, len(rows)))
        for first in range(0, rows.shape[1], step):
            part = slice(first, first + step)
            with np.errstate(over="ignore"):
                block = rows[:, part].astype(np.float32).astype(float)
            known = np.isfinite(block)
            count = np.maximum(known.sum(axis=0), 1)
            mean = block.sum(axis=0, where=known) / count
            spread = np.sqrt(np.square(block - mean).sum(axis=0, where=known) / count)
            centre[part] = mean
            np.divide(1, spread, out=gain[part], where=spread > np.finfo(np.float32).tiny)
        return cls(centre, gain)

    def apply(self, rows: NDArray[np.floating]) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = rows.astype(np.float32)
            scaled -= self.centre
            scaled *= self.gain
        scaled[np.isnan(scaled)] = 0
        return scaled.clip(-INPUT_LIMIT, INPUT_LIMIT, out=scaled)


@dataclass(frozen=True)
class TargetScaling:
    """prediction = output * spread + centre. The default leaves the target as it is."""

    centre: float = 0.0
    spread: float = 1.0

    @classmethod
    def of(cls, labels: NDArray[np.floating]) -> "TargetScaling":
        """Labels that are all equal give a spread of zero, and so that one value."""
        return cls(float(labels.mean(dtype=float)), float(labels.std(dtype=float)))

    def apply(self, labels: NDArray[np.floating]) -> Floats:
        return ((labels - self.centre) / (self.spread or 1.0)).astype(np.float32)

    def undo(self, outputs: Floats) -> NDArray[np.float64]:
        return outputs.astype(np.float64) * self.spread + self.centre
