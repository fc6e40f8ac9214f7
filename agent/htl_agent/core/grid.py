"""The grid of time on which hosts' rows and labels meet: a slot a second, by default."""

from dataclasses import dataclass
from math import ceil, floor

_FAR = 1e12


@dataclass(frozen=True, slots=True)
class Grid:
    step: float = 1.0

    def slot(self, time: float) -> int:
        """The nearest one, so that a clock which aims at the grid is far from any boundary."""
        return floor(time / self.step + 0.5)

    def slot_from(self, time: float) -> int:
        """The first at or after `time`."""
        return ceil(min(max(time, -_FAR), _FAR) / self.step - 1e-4)

    def time(self, slot: float) -> float:
        return slot * self.step

    def slots_in(self, seconds: float) -> int:
        return ceil(seconds / self.step)


class FilledSlots:
    """Which slots have been filled, a bit for each, as far as `span` before the newest."""

    def __init__(self, span: int) -> None:
        self._span = span
        self._newest = 0
        self._bits = 0

    def is_too_old(self, slot: int) -> bool:
        return self._newest - slot >= self._span

    def __contains__(self, slot: int) -> bool:
        return slot <= self._newest and bool(self._bits >> (self._newest - slot) & 1)

    def add(self, slot: int) -> None:
        if slot > self._newest:
            shift = min(slot - self._newest, self._span)
            self._bits = (self._bits << shift) & ((1 << self._span) - 1)
            self._newest = slot
        if not self.is_too_old(slot):
            self._bits |= 1 << (self._newest - slot)

    def forget_after(self, slot: int) -> None:
        """For when the clock has been set back, and those slots will come again."""
        if slot < self._newest:
            self._bits >>= self._newest - slot
            self._newest = slot
