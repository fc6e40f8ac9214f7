"""The scale on which labels are learned."""

from dataclasses import dataclass

import numpy as np

from htl_agent.rows import Floats

_KNEE = 0.05  # of the typical label
_OTHER_UNIT = 10  # labels this many times larger or smaller are surely not on the same level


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

    def is_near(self, other: "Link") -> bool:
        return 1 / _OTHER_UNIT < self.scale / other.scale < _OTHER_UNIT

    def apply(self, labels: Floats) -> Floats:
        return np.arcsinh(labels / self.scale)

    def undo(self, linked: Floats) -> Floats:
        return np.sinh(np.clip(linked, -80, 80)) * self.scale
