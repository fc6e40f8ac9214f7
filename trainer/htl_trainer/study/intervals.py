"""Confidence intervals over a study's repeats."""

from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np
from scipy.special import stdtrit

CONFIDENCE = 0.95

Verdict = Literal["held", "unclear", "reversed"]


class Estimate(msgspec.Struct, frozen=True):
    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:.4f} ± {self.high - self.mean:.4f}"

    def verdict(self) -> Verdict:
        """On a claim that this difference is positive."""
        if self.low > 0:
            return "held"
        return "reversed" if self.high < 0 else "unclear"


def estimate(repeats: Sequence[float]) -> Estimate:
    """The mean of two or more independent values, with Student's interval."""
    mean, count = float(np.mean(repeats)), len(repeats)
    half = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * np.std(repeats, ddof=1) / count**0.5)
    return Estimate(mean, mean - half, mean + half)
