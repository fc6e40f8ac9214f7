"""What every reader gives: one file's rows, in the file's own order."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.errors import InputError
from htl_agent.core.rows import Floats

MAX_COLUMNS = 200_000
MAX_ROWS = 5_000_000
MAX_CELLS = 500_000_000  # 2 GB of float32

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal["point", "comma"]


@dataclass(frozen=True)
class Spelling:
    """The user's word on what a file cannot say for itself."""

    timezone: tzinfo = UTC
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None


@dataclass(frozen=True)
class Times:
    """A file's key column."""

    keys: Sequence[str]
    seconds: Floats
    dated: bool
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Table:
    origin: str
    key_name: str
    keys: Sequence[str]  # each row's time or number, as it was written
    times: Floats
    dated: bool  # whether `times` are seconds since the epoch rather than a counter
    names: tuple[str, ...]
    values: NDArray[np.floating[Any]]
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        origin: str,
        key_name: str,
        times: Times,
        names: tuple[str, ...],
        values: NDArray[np.floating[Any]],
        notes: Sequence[str] = (),
    ) -> "Table":
        told = (*times.notes, *(f"{origin}: {note}" for note in notes))
        return cls(origin, key_name, times.keys, times.seconds, times.dated, names, values, told)

    def span(self) -> str:
        first, last = self.keys[int(self.times.argmin())], self.keys[int(self.times.argmax())]
        return f"{self.origin} ({self.key_name} {first} to {last})"


def check_size(origin: str, rows: int, columns: int) -> None:
    for count, limit, what in (
        (columns, MAX_COLUMNS, "columns"),
        (rows, MAX_ROWS, "rows"),
        (rows * columns, MAX_CELLS, "values"),
    ):
        if count > limit:
            raise InputError(f"{origin}: over the limit of {limit:,} {what}; use a part of it")


def to_float32(values: Floats) -> NDArray[np.float32]:
    """Infinity is missing. A value too large for float32 stays large."""
    largest = float(np.finfo(np.float32).max)
    return np.where(np.isinf(values), np.nan, values.clip(-largest, largest)).astype(np.float32)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Sequence[str], limit: int = 8) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(name[:60] for name in names[:limit]) + more
