"""The 90% interval, from errors on rows that the model was not fitted on."""

from dataclasses import dataclass

import numpy as np

from htl_agent.core.rows import Floats
from htl_trainer.latency.statistics import (
    beyond_chance,
    independent_rows,
    weighted_quantile,
    windows,
)

_TAIL = 0.05
_WIDENING = 0.6
_SOURCE_ROWS = 100  # how many of the target's rows the source's errors count for


@dataclass(frozen=True)
class Errors:
    """Held-out predictions and what the labels exceeded them by, on the link's scale."""

    predicted: Floats
    residuals: Floats


@dataclass(frozen=True)
class Interval:
    """Bounds at prediction + (below, above) x width, where the width follows the prediction."""

    knots: tuple[float, float]
    widths: tuple[float, float]
    below: float
    above: float

    @classmethod
    def of(cls, own: Errors, source: Errors | None = None, reach: float = 1.0) -> "Interval":
        """A few rows show neither the tails nor how errors grow with load: a source's do.

        `reach` is the share of the source's range of load that the own rows span.
        """
        predicted, residuals = own.predicted, own.residuals
        evidence = independent_rows(residuals)
        weights = np.full(len(residuals), 2 * evidence / len(residuals) * max(reach, 0.1))
        if source is not None:
            share = min(1.0, _SOURCE_ROWS / len(source.residuals))
            predicted = np.append(predicted, source.predicted)
            residuals = np.append(residuals, source.residuals)
            weights = np.append(weights, np.full(len(source.residuals), share))
        knots, widths = _widths(Errors(predicted, residuals), weights)
        scaled = residuals / np.interp(predicted, knots, widths)
        # The rows to come are further from the fitted ones than any held-out row was.
        widening = 1 + _WIDENING / np.sqrt(evidence)
        below = min(0.0, weighted_quantile(scaled, weights, _TAIL)) * widening
        above = max(0.0, weighted_quantile(scaled, weights, 1 - _TAIL)) * widening
        return cls(knots, widths, float(below), float(above))

    def bounds(self, predicted: Floats) -> tuple[Floats, Floats]:
        width = np.interp(predicted, self.knots, self.widths)
        return predicted + self.below * width, predicted + self.above * width


def rescaled_to(own: Errors, source: Errors, reach: float = 1.0) -> Errors:
    """The source's errors at the size of the target's, where the two differ beyond chance."""
    knots, widths = _widths(source, np.ones(len(source.residuals)))

    def sizes(errors: Errors) -> Floats:
        return np.abs(errors.residuals) / np.interp(errors.predicted, knots, widths)

    def typical(runs: Floats) -> Floats:
        capped = np.minimum(runs, np.quantile(runs, 0.9, axis=-1, keepdims=True))
        logs: Floats = np.log(capped.mean(axis=-1) + 1e-6)
        return logs

    then = typical(windows(sizes(source), len(own.residuals)))
    change = float(typical(sizes(own)) - then.mean())
    # Small errors prove less than large ones: held-out rows lie beside fitted ones, and a quiet
    # stretch says nothing about the rest of the range.
    if change < 0:
        change = reach * beyond_chance(change, 3 * float(then.std()))
    else:
        change = beyond_chance(change, float(then.std()))
    return Errors(source.predicted, source.residuals * np.exp(change))


def _widths(errors: Errors, weights: Floats) -> tuple[tuple[float, float], tuple[float, float]]:
    """A line through the sizes of the errors, flatter the fewer they are."""
    low, high = (weighted_quantile(errors.predicted, weights, share) for share in (0.05, 0.95))
    high = max(high, low + 1e-3)
    sizes = np.abs(errors.residuals)
    sizes = np.minimum(sizes, weighted_quantile(sizes, weights, 0.97))
    mean = max(float(np.average(sizes, weights=weights)), 1e-6)
    place = np.clip((errors.predicted - low) / (high - low), 0, 1)
    middle = np.average(place, weights=weights)
    slope = (weights * (place - middle)) @ sizes / (weights @ (place - middle) ** 2 + 1)
    first, last = (max(float(mean + slope * (end - middle)), mean / 3) for end in (0, 1))
    return (low, high), (first, last)
