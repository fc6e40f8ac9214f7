"""The scale on which labels are learned."""

from dataclasses import dataclass

import numpy as np

from htl_agent.core.rows import Floats

_KNEE = 0.05  # of the typical label
_OTHER_UNIT = 10  # labels this many times larger or smaller may be in another unit
_PEAK = 3  # but up to this many times the highest label before, they may just be a peak
_FEWEST_SIZES = 5  # labels other than zero, to show a unit


@dataclass(frozen=True)
class Link:
    """asinh(label / scale): a logarithm that also takes zero and negative labels.

    On it a change of unit is a shift and a spike is no longer huge, and medians carry over.
    """

    scale: float

    @classmethod
    def of(cls, labels: Floats) -> "Link":
        sizes = np.abs(labels[labels != 0])
        if not len(sizes):
            return cls(1.0)
        # Ratios mean nothing where the sign changes, so such labels stay on the straight part.
        signed = labels.min() < 0 < labels.max() and np.mean(labels < 0) > 0.05
        return cls(float(np.quantile(sizes, 0.9) if signed else _KNEE * np.median(sizes)))

    @classmethod
    def shared(cls, new: Floats, old: Floats) -> tuple["Link", float]:
        """A link for both sides of a transfer, and the factor that brings the old labels to it."""
        ours, theirs = cls.of(new), cls.of(old)
        ratio = ours.scale / theirs.scale
        if np.count_nonzero(new) < _FEWEST_SIZES:
            return theirs, 1.0
        if 1 / _OTHER_UNIT < ratio < _OTHER_UNIT:
            return ours, 1.0
        # Labels from a peak are large too, and their own link would flatten all that is usual.
        if ratio > 1 and 0 < np.median(new) < _PEAK * old.max():
            return theirs, 1.0
        return ours, ratio

    def apply(self, labels: Floats) -> Floats:
        return np.arcsinh(labels / self.scale)

    def undo(self, linked: Floats) -> Floats:
        return np.sinh(np.clip(linked, -80, 80)) * self.scale
