"""Catching two files whose times were read in different zones.

Such files miss each other, or worse, overlap and pair each label with the wrong hour's counters.
"""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from htl_agent.core.errors import InputError
from htl_trainer.datasets.nearest import half_interval, nearest
from htl_trainer.datasets.table import DEFAULT_ZONE, Table

_HOUR = 3600
_OFFSETS = _HOUR * np.array([*range(-12, 15), -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 9.5, 10.5])
_START_SLACK = 600  # two recordings of one test start and end within minutes of each other
_MAX_ROWS, _MAX_COLUMNS, _MAX_LABELS = 1000, 1000, 100_000
_SIGNIFICANT = 6.0  # a z-score that 36 offsets times 1,000 unrelated counters rarely reach


@dataclass(frozen=True)
class _Pair:
    """`local` is the table to move: the one whose zone was assumed, if only one's was."""

    one: Table
    other: Table
    are_labels: bool

    @property
    def local(self) -> Table:
        return self.one if self.one.zone and not self.other.zone else self.other

    @property
    def shifts(self) -> dict[float, float]:
        """For each UTC offset that `local` may have, the seconds to add to `other`."""
        offset = self.local.zone and self.local.zone.utcoffset(_naive(self.local.times[0]))
        assumed = offset.total_seconds() if offset else 0.0
        sign = 1 if self.local is self.other else -1
        return {it: sign * (assumed - it) for it in _OFFSETS.tolist() if it != assumed}

    def overlap(self, shift: float) -> float:
        """The share of the shorter table's span that the other covers."""
        ours, theirs = _ends(self.one), _ends(self.other) + shift
        common = min(ours[1], theirs[1]) - max(ours[0], theirs[0]) + 1
        return float(max(common, 0) / (min(np.ptp(ours), np.ptp(theirs)) + 1))

    def by_ends(self) -> float | None:
        """The offset at which both tables start and end together, if the assumed one is not."""

        def miss(shift: float) -> float:
            return float(np.abs(_ends(self.one) - _ends(self.other) - shift).max())

        shifts = self.shifts
        best = min(shifts, key=lambda offset: miss(shifts[offset]))
        slack = _START_SLACK + min(2 * half_interval(self.one.times), _START_SLACK)
        return (
            best if miss(shifts[best]) <= slack < miss(0) and self.overlap(shifts[best]) else None
        )

    def by_correlation(self) -> float | None:
        """The offset at which the labels follow the counters far better than at the assumed one."""
        if not self.are_labels:
            return None
        scores = {it: self.agreement(shift) for it, shift in self.shifts.items()}
        best = max(scores, key=scores.__getitem__)
        return best if scores[best] > max(_SIGNIFICANT, 1.5 * self.agreement(0)) else None

    def agreement(self, shift: float) -> float:
        """How consistently some counter rises and falls with the labels, as a z-score.

        Signs of changes are compared, since trends and spikes correlate by chance.
        """
        if not self.are_labels or not self.overlap(shift):
            return 0.0
        features, labels = self.one, self.other
        known = _spread(np.flatnonzero(~np.isnan(labels.values[:, 0])), _MAX_LABELS)
        reach = half_interval(features.times[:_MAX_ROWS])
        rows = nearest(features.times, labels.times[known] + shift, reach)
        matched, slots = np.unique(rows[rows >= 0], return_inverse=True)
        means = np.bincount(slots, labels.values[known[rows >= 0], 0]) / np.bincount(slots)
        picked = _spread(np.arange(len(matched)), _MAX_ROWS)
        columns = _spread(np.arange(len(features.names)), _MAX_COLUMNS)
        with np.errstate(over="ignore"):
            changes = np.diff(features.values[np.ix_(matched[picked], columns)], axis=0)
        counters, measured = np.nan_to_num(np.sign(changes)), np.sign(np.diff(means[picked]))
        pairs = np.abs(measured) @ np.abs(counters)
        return float(np.max(np.abs(measured @ counters) / np.sqrt(pairs.clip(1))))

    def advice(self, offset: float) -> str:
        hours = f"{abs(self.shifts[offset]) / _HOUR:g} h"
        if self.local.zone is None:
            return (
                f"they are {hours} apart, but --timezone does not apply to times that state "
                "their zone: check the clocks that wrote them"
            )
        return f"they are {hours} apart, and {self.option(_format(offset))} would fit"

    def option(self, zone: str) -> str:
        if not (self.one.zone and self.other.zone):
            return f"--timezone {zone}"
        if self.are_labels:
            return f"--labels-timezone {zone}"
        return f"adding {zone} to the times in {self.local.origin}"


def check_zones(one: Table, other: Table, *, are_labels: bool) -> list[str]:
    """Refuses tables that overlap only because a zone is wrong, unless the user stated it."""
    if not (one.zone or other.zone) or one.origin == other.origin:
        return []
    pair = _Pair(one, other, are_labels)
    if not pair.overlap(0):
        return []
    offset, evidence = pair.by_correlation(), "the labels follow the counters of another hour"
    if offset is None and pair.agreement(0) < _SIGNIFICANT:
        offset, evidence = pair.by_ends(), "both their starts and their ends differ by hours"
    if offset is None:
        return []
    problem = (
        f"{one.span()} and {other.span()} seem to be in different zones, as {evidence}: "
        f"{pair.advice(offset)}"
    )
    if pair.local.zone is DEFAULT_ZONE:
        raise InputError(f"{problem}; if the times are right, confirm it with --timezone UTC")
    return [problem]


def explain_gap(one: Table, other: Table, are_labels: bool) -> str | None:
    """The zone that would make two tables overlap."""
    pair = _Pair(one, other, are_labels)
    if pair.overlap(0):
        return None
    for offset in (pair.by_correlation(), pair.by_ends()):
        if offset is not None:
            return pair.advice(offset)
    overlaps = {offset: pair.overlap(shift) for offset, shift in pair.shifts.items()}
    most = max(overlaps.values())
    best = sorted(offset for offset, share in overlaps.items() if share > 0.99 * most)
    if not most or pair.local.zone is None:
        return None
    if len(best) == 1:
        return pair.advice(best[0])
    choices = f"{pair.option(_format(best[0]))} to {_format(best[-1])}"
    return f"they miss by hours, and {choices} would make them overlap"


def _ends(table: Table) -> np.ndarray:
    return np.array([table.times.min(), table.times.max()])


def _spread(indices: np.ndarray, most: int) -> np.ndarray:
    return indices[:: len(indices) // most + 1]


def _naive(seconds: float) -> datetime:
    return datetime.fromtimestamp(np.clip(seconds, 0, 1e11), DEFAULT_ZONE).replace(tzinfo=None)


def _format(offset: float) -> str:
    hours, minutes = divmod(round(abs(offset) / 60), 60)
    return f"{'-' if offset < 0 else '+'}{hours:02}:{minutes:02}"
