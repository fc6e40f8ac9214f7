"""A model's curve of latency against load, and the load at which it reaches an objective."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from htl_agent.core.resources import is_requests_counter
from htl_agent.core.rows import Floats

_BELOW_FAILURES = 0.9  # `fails_from` is at most a tenth over a load that was served
_BURST, _MOST_BURST = 0.4, 0.1  # of the root of a rate, and of the rate
_TOP_BURST, _MOST_TOP_BURST = 1.5, 0.25


class Capacity(NamedTuple):
    """Values of the counter `load`, summed over the hosts. The bounds make a 90% interval."""

    load: str
    at_objective: float | None  # None where latency does not follow load
    lower: float
    upper: float | None  # None where the data shows no knee

    def used(self, load: float) -> float | None:
        """The share of the capacity that a load takes: 1 at the objective."""
        if self.at_objective is None:
            return None
        return max(load, 0.0) / self.at_objective if self.at_objective > 0 else 1.0


class LoadCurve(msgspec.Struct, frozen=True, kw_only=True):
    """Median latency at each of `loads`, and the lowest and highest that the data leaves open.

    None of them falls. `latency` is convex, up to any level that time-outs hold it at.
    A load is the counter's sum over the hosts.
    """

    counter: str
    shares: dict[str, float]  # the inputs that make up the load, and each one's usual part of it
    hosts: int
    highest_seen: float
    has_knee: bool
    loads: list[float]  # a reading past the last is a broken counter, not a load
    latency: list[float]
    low: list[float]
    high: list[float]
    fails_from: float | None = None  # above this load, requests time out or fail
    highest_measured: float | None = None  # after a transfer, `highest_seen` counts inherited rows

    def __post_init__(self) -> None:
        lengths = {len(line) for line in (self.loads, self.latency, self.low, self.high)}
        if len(lengths) > 1 or len(self.loads) < 2 or not self.shares or self.hosts < 1:
            raise ValueError("the load curve is incomplete")

    @property
    def rises(self) -> bool:
        return self.latency[-1] > self.latency[0]

    @property
    def highest_steady(self) -> float:
        """The highest count of requests in a second was a burst, which may have queued."""
        seen = self.highest_seen
        burst = min(_TOP_BURST * math.sqrt(max(seen, 0)), _MOST_TOP_BURST * seen)
        return seen - burst * is_requests_counter(self.counter)

    def at(self, loads: Floats) -> Floats:
        """A row for each load: latency, low, high."""
        lines = (self.latency, self.low, self.high)
        return np.column_stack([np.interp(loads, self.loads, line) for line in lines])

    def capacity(self, objective: float, hosts: float | None = None) -> Capacity:
        """`objective` is in the model's unit. `hosts` share the load as the model's own do."""
        lower, middle, upper = (
            self._crossing(line, objective) for line in (self.high, self.latency, self.low)
        )
        if not self.has_knee and upper is not None and upper > self.highest_seen:
            upper = None
        if is_requests_counter(self.counter):
            lower, middle = (it and _sustained(it) for it in (lower, middle))
        if (wall := self.fails_from) is not None:
            middle, upper = (wall if it is None else min(it, wall) for it in (middle, upper))
            lower = min(_BELOW_FAILURES * wall, wall if lower is None else lower)
        scale = 1.0 if hosts is None else hosts / self.hosts
        return Capacity(
            self.counter,
            middle and middle * scale,
            (self.highest_seen if lower is None else lower) * scale,
            upper and upper * scale,
        )

    def _crossing(self, line: list[float], objective: float) -> float | None:
        after = int(np.searchsorted(line, objective))
        if after == 0:  # too slow even at rest
            return min(0.0, self.loads[0])
        if after == len(line):
            return None
        piece = slice(after - 1, after + 1)
        return float(np.interp(objective, line[piece], self.loads[piece]))


def _sustained(rate: float) -> float:
    """A second's count of N requests varies by its root, and hosts get through a burst."""
    return rate - min(_BURST * math.sqrt(max(rate, 0)), _MOST_BURST * rate)


def total_load(values: NDArray[Any], shares: Mapping[str, float], limit: float = np.inf) -> Floats:
    """The load in each row of `values`, which has a column for each of `shares`.

    The other hosts stand in for one whose counter is missing, or reads over its part of `limit`.
    The load is NaN where all are missing, and infinite where all the others are over.
    """
    parts = np.fromiter(shares.values(), float)
    usable = np.abs(values) < limit * parts
    with np.errstate(invalid="ignore"):
        loads: Floats = np.where(usable, values, 0).sum(axis=1, dtype=float) / (usable @ parts)
    loads[np.isnan(loads) & (values > 0).any(axis=1)] = np.inf
    return loads
