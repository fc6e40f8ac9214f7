"""A table as it was read: its numbers, and the columns of text that say what each row is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from htl_trainer.datasets.table import Indices, Table

Mask = NDArray[np.bool_]

UNIT_TAG = "unit of the value"  # in a long table, each metric may have its own


@dataclass(frozen=True)
class Tag:
    """A categorical column. Every level is in use."""

    codes: NDArray[np.integer[Any]]
    levels: Sequence[str]

    @classmethod
    def of(cls, codes: NDArray[np.integer[Any]], levels: Sequence[str]) -> "Tag":
        """Merges equal levels and drops unused ones."""
        if len(codes) < len(levels):  # so that the cost follows the rows
            used, codes = np.unique(codes, return_inverse=True)
            levels = [levels[code] for code in used.tolist()]
        places: dict[str, int] = {}
        new = np.zeros(len(levels), np.int32)
        for old in np.flatnonzero(np.bincount(codes, minlength=len(levels))).tolist():
            new[old] = places.setdefault(levels[old], len(places))
        return cls(new[codes], list(places))

    @classmethod
    def of_numbers(cls, values: NDArray[np.floating[Any]]) -> "Tag":
        levels, codes = np.unique(values, return_inverse=True)
        return cls(codes, ["" if level != level else f"{level:.7g}" for level in levels.tolist()])

    def rows_where(self, flags: Sequence[bool]) -> Mask:
        """`flags` has an entry for each level."""
        return np.array(flags, bool).take(self.codes)

    def rows_matching(self, patterns: Sequence[str]) -> Mask:
        # A pattern that is a level means that level, though URLs hold `?` and `[`.
        globs = [pattern for pattern in patterns if pattern not in self.levels]
        return self.rows_where(
            [it in patterns or any(fnmatchcase(it, glob) for glob in globs) for it in self.levels]
        )

    def texts(self) -> list[str]:
        return [self.levels[code] for code in self.codes.tolist()]


@dataclass(frozen=True)
class Frame:
    table: Table
    tags: Mapping[str, Tag]
    all_tags_are_series: bool = False  # otherwise the rows must show which tags are

    def take(self, rows: Indices) -> "Frame":
        if len(rows) == len(self.table.times):
            return self
        tags = {name: Tag.of(tag.codes[rows], tag.levels) for name, tag in self.tags.items()}
        return replace(self, table=self.table.take(rows), tags=tags)

    def keep(self, mask: Mask, why_not: str = "") -> "Frame":
        """The rows in `mask`, with a note that counts the others."""
        kept = self.take(np.flatnonzero(mask))
        if kept is self or not why_not:
            return kept
        note = f"{np.count_nonzero(~mask):,} of {len(mask):,} rows left out: {why_not}"
        return replace(kept, table=kept.table.noting(note))

    def without(self, *tags: str) -> "Frame":
        return replace(self, tags={n: tag for n, tag in self.tags.items() if n not in tags})
