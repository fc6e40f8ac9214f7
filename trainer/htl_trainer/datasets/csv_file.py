"""Reading counters or labels from CSV."""

import difflib
import math
import re
import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from htl_agent.core.errors import InputError
from htl_agent.core.feature_names import feature_key
from htl_trainer.datasets.layout import Layout, Row, find_layout, split_rows
from htl_trainer.datasets.numbers import AmbiguousNumber, NumberReader, find_decimal_mark, is_number
from htl_trainer.datasets.table import Spelling, Table, check_size, counted, some_of
from htl_trainer.datasets.text import TextFile
from htl_trainer.datasets.times import parse_times

_SUMMARY = re.compile(
    r"\s*(?:#|(?:grand |sub)?(?:total|sum|average|avg|mean|m(?:in|ax))s?\b)", re.I
)
_KEY_START = re.compile(
    r"\d|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun).*\d:\d\d",
    re.I,
)
_HOST_COLUMNS = {"host", "hostname", "instance", "node", "server"}


def read_csv(file: TextFile, spelling: Spelling, only: str | None = None) -> Table:
    """Every column of numbers as float32, or the column `only` as float64."""
    layout = find_layout(file)
    check_size(file.origin, 0, len(layout.header))
    if only is None:
        columns = layout.data_columns()
    else:
        others = [column for column in range(len(layout.header)) if column not in layout.key]
        found = find_column(file.origin, [layout.header[column] for column in others], only)
        columns = [others[index] for index in found]
    try:
        return _CsvReader(file, layout, columns, labels=only is not None).read(spelling)
    except AmbiguousNumber as error:
        raise file.error(error.line, str(error)) from error


def find_column(origin: str, names: Sequence[str], target: str) -> list[int]:
    """Where the target is, under any spelling."""
    for spell in (str, feature_key, lambda name: feature_key(name).replace("_", "")):
        if found := [index for index, name in enumerate(names) if spell(name) == spell(target)]:
            return found
    close = difflib.get_close_matches(target, names, n=1)
    hint = f"; did you mean {close[0]!r}?" if close else ""
    raise InputError(
        f"{origin}: no column {target!r} for the target; it has {some_of(names)}{hint}"
    )


class _CsvReader:
    def __init__(self, file: TextFile, layout: Layout, columns: list[int], *, labels: bool) -> None:
        self._file = file
        self._layout = layout
        self._columns = columns
        self._labels = labels
        self._names = [layout.header[column] for column in columns]
        self._skipped: Counter[str] = Counter()
        self._texts: dict[int, list[str]] = defaultdict(list)  # the cells that are no numbers
        self._first_text: dict[int, tuple[int, str]] = {}
        self._irregular: set[int] = set()  # columns that have needed more than float()

    def read(self, spelling: Spelling) -> Table:
        layout, origin = self._layout, self._file.origin
        mark = spelling.decimal or find_decimal_mark(self._cells_for_evidence(), layout.separator)
        self._skipped.clear()
        numbers = NumberReader(mark, certain=spelling.decimal is not None)
        stored = array("d" if self._labels else "f")
        keys, lines = [], array("q")
        host = next((c for c, n in enumerate(layout.header) if n.lower() in _HOST_COLUMNS), None)
        hosts = []
        for line, cells in self._data_rows():
            keys.append(" ".join(cells[column].strip() for column in layout.key))
            lines.append(line)
            stored.fromlist(self._numbers(numbers, line, [cells[c] for c in self._columns]))
            if host is not None and not self._labels:
                hosts.append(sys.intern(cells[host].strip()))
            check_size(origin, len(keys), len(self._columns))
        if not keys:
            raise InputError(f"{origin}: no rows under the header on line {layout.header_line}")
        if not self._labels:
            self._require_one_series(keys, hosts)
        key_name = " ".join(layout.header[column] for column in layout.key) or "row"
        spelling = replace(spelling, decimal=mark)
        times = parse_times(origin, keys, lines, spelling)
        values = np.frombuffer(stored, stored.typecode).reshape(len(keys), len(self._columns))
        values[np.isinf(values)] = np.nan
        kept = self._columns_to_keep(values)
        notes = [f"{what}: {count:,}" for what, count in self._skipped.items()]
        if text := [self._names[index] for index in sorted(self._texts.keys() - kept)]:
            notes.append(f"{counted(len(text), 'column')} of text left out: {some_of(text)}")
        if len(kept) < len(self._columns):
            values = values[:, kept]
        names = tuple(self._names[index] for index in kept)
        return Table.of(origin, key_name, times, names, values, notes)

    def _require_one_series(self, keys: list[str], hosts: list[str]) -> None:
        """Rows that share a time are averaged, which would blend hosts, devices or counters."""
        repeated = len(set(keys)) * 1.5 < len(keys)
        names = set(hosts)
        switches = sum(one != other for one, other in pairwise(hosts))
        taking_turns = switches > max(len(names), len(keys) / 2) and not any(map(is_number, names))
        if len(names) > 1 and (repeated or taking_turns):
            raise InputError(
                f"{self._file.origin}: holds rows of several hosts ({some_of(sorted(names))}); "
                "give each host's rows as --features HOST=FILE"
            )
        for index, cells in self._texts.items() if repeated else ():
            kinds, pairs = set(cells), set(zip(keys, cells, strict=False))
            if len(kinds) * 2 <= len(keys) and len(pairs) > 0.9 * len(keys):
                raise InputError(
                    f"{self._file.origin}: holds a row for each {self._names[index]!r} "
                    f"({some_of(sorted(kinds))}) at one time; "
                    "give a row for each time and a column for each counter"
                )

    def _cells_for_evidence(self) -> Iterator[Row]:
        columns = [*sorted({*self._layout.data_columns(), *self._columns}), *self._layout.key]
        return ((line, [cells[c] for c in columns]) for line, cells in self._data_rows())

    def _data_rows(self) -> Iterator[Row]:
        layout = self._layout
        width = len(layout.header)
        header_keys = [feature_key(name) for name in layout.header]
        order: list[int] | None = None
        started = False
        for line, cells in split_rows(self._file, layout.separator):
            if line <= layout.header_line:
                continue
            if not any(is_number(cell) for cell in cells) or _SUMMARY.match(cells[0]):
                again = [feature_key(cell.lstrip("# ")) for cell in cells[:width]]
                if sorted(again) == sorted(header_keys):  # files joined with cat
                    places = {key: column for column, key in enumerate(again)}
                    order = None if again == header_keys else [places[key] for key in header_keys]
                    continue
                key = cells[layout.key[0]] if layout.key[0] < len(cells) else ""
                is_note = sum(map(bool, map(str.strip, cells))) == 1 and not _KEY_START.match(key)
                is_units = not started and not any(map(str.isdigit, key))
                if is_note or is_units or _SUMMARY.match(cells[0]):
                    self._skipped["rows of notes, units or totals skipped"] += 1
                    continue
            started = True
            if len(cells) < width:
                self._skipped["short rows, whose last values count as missing"] += 1
                cells += [""] * (width - len(cells))
            elif any(map(str.strip, cells[width:])):
                raise self._file.error(
                    line,
                    f"{len(cells)} cells, but the header on line {layout.header_line} has {width}",
                )
            yield line, cells if order is None else [cells[column] for column in order]

    def _numbers(self, numbers: NumberReader, line: int, cells: list[str]) -> list[float]:
        set_aside = {index: cells[index] for index in self._irregular}
        for index in set_aside:
            cells[index] = ""
        try:
            row = numbers.plain_row(cells)
        except ValueError:
            row = [math.nan] * len(cells)
            for index, cell in enumerate(cells):
                try:
                    row[index] = numbers.plain_row([cell])[0]
                except ValueError:
                    self._irregular.add(index)
                    set_aside[index] = cell
        for index, cell in set_aside.items():
            try:
                row[index] = numbers.plain_row([cell])[0]
            except ValueError:
                value = numbers.cell(line, cell)
                if value is None:
                    self._texts[index].append(sys.intern(cell))
                    self._first_text.setdefault(index, (line, cell))
                else:
                    row[index] = value
        return row

    def _columns_to_keep(self, values: np.ndarray) -> list[int]:
        """Leave out columns of text, and the second of two equal columns with one name."""
        kept: dict[str, int] = {}
        for index, name in enumerate(self._names):
            if texts := len(self._texts.get(index, ())):
                if not self._labels and texts > np.count_nonzero(~np.isnan(values[:, index])):
                    continue
                line, cell = self._first_text[index]
                raise self._file.error(line, f"{cell[:60]!r} in column {name!r} is not a number")
            first = kept.setdefault(feature_key(name), index)
            if first != index and not np.array_equal(values[:, first], values[:, index], True):
                raise self._file.error(
                    self._layout.header_line,
                    f"columns {self._names[first]!r} and {name!r} name the same thing "
                    "but hold different values; rename one",
                )
        if not kept:
            raise InputError(f"{self._file.origin}: no column of numbers beside the time")
        return list(kept.values())
