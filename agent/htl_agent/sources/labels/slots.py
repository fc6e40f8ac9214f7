"""Turning any number of measurements into at most one label a slot: their mean."""

from collections.abc import Iterable
from dataclasses import dataclass

from htl_agent.core.grid import FilledSlots, Grid
from htl_agent.sources.labels.source import LabelError, Measured

MAX_AGE_SECONDS = 86_400 + 600
MAX_AHEAD_SECONDS = 5
_MAX_VALUE = 1e15
_GRACE_SECONDS = 0.5  # for other clients' values for the same slot


@dataclass(slots=True)
class _Open:
    closes: float
    total: float = 0.0
    count: int = 0
    is_lower_bound: bool = False


class LabelSlots:
    def __init__(self, grid: Grid, recorded: Iterable[float]) -> None:
        self._grid = grid
        self._open: dict[int, _Open] = {}
        self._filled = FilledSlots(grid.slots_in(MAX_AGE_SECONDS))
        for time in recorded:
            self._filled.add(grid.slot(time))

    def add(self, measured: Measured, now: float) -> None:
        """Raises LabelError for a value that cannot be used."""
        if not 0 <= measured.value <= _MAX_VALUE:
            raise LabelError("invalid", f"{measured.value} is not a measurement")
        if not measured.time <= now + max(MAX_AHEAD_SECONDS, self._grid.step):
            raise LabelError("invalid", f"time {measured.time} is ahead; give epoch seconds")
        if measured.time < now - MAX_AGE_SECONDS:
            raise LabelError("stale", f"time {measured.time} is over a day ago")
        slot = self._grid.slot(measured.time)
        if slot not in self._open:
            self._filled.forget_after(self._grid.slot(now) + 1)
            if slot in self._filled:
                raise LabelError("repeated", f"time {measured.time} has its label already")
            self._open[slot] = _Open(max(now, self._grid.time(slot + 0.5)) + _GRACE_SECONDS)
        self._open[slot].total += measured.value
        self._open[slot].count += 1
        self._open[slot].is_lower_bound |= measured.is_lower_bound

    def finished(self, now: float, most: int) -> list[Measured]:
        labels = []
        for slot in sorted(slot for slot, it in self._open.items() if it.closes <= now)[:most]:
            done = self._open.pop(slot)
            self._filled.add(slot)
            mean = done.total / done.count
            labels.append(Measured(self._grid.time(slot), mean, done.is_lower_bound))
        return labels
