"""Seeded draws for the suites."""

import math
import random
from typing import TypeVar

T = TypeVar("T")


class Rng(random.Random):
    def pick(self, weights: dict[T, float] | dict[T, int]) -> T:
        return self.choices(list(weights), list(weights.values()))[0]

    def log_uniform(self, low: float, high: float) -> float:
        """Rounded to three digits."""
        return float(f"{math.exp(self.uniform(math.log(low), math.log(high))):.3g}")

    def chance(self, probability: float) -> bool:
        return self.random() < probability
