"""Reading the cells under a CSV header, a block of lines at a time.

pyarrow parses every regular block. A block with notes, totals, short rows or a repeated header
goes through the `csv` module, which can tell those rows apart and name their lines.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from io import StringIO
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from htl_agent.core.errors import InputError
from htl_agent.core.feature_names import feature_key
from htl_trainer.datasets.numbers import MISSING, NumberReader, find_decimal_mark, is_quantity
from htl_trainer.datasets.table import DecimalMark, bound, check_size
from htl_trainer.datasets.tables.frame import Tag
from htl_trainer.datasets.tables.layout import Layout, Row, split_rows
from htl_trainer.datasets.text import Block, TextFile

_SUMMARY = re.compile(r"(?i)^\s*(?:grand |sub)?(?:total|sum|average|avg|mean|m(?:in|ax))s?\b")
_KEY_START = re.compile(
    r"\d|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun).*\d:\d\d",
    re.I,
)
_NULLS = sorted({*MISSING, *map(str.upper, MISSING)})
_BLOCK_CHARS = 4 << 20


@dataclass
class Column:
    """What was seen in one column, besides its numbers."""

    text_cells: int = 0
    first_text: tuple[int, str] | None = None  # the line and the cell
    units: dict[str, tuple[int, str]] = field(default_factory=dict)  # the first cell in each
    texts: dict[int, Any] = field(default_factory=dict)  # arrow arrays, by their first row

    def tag(self, rows: int) -> Tag:
        codes, levels = np.zeros(rows, np.int32), [""]
        for start, block in self.texts.items():
            codes[start : start + len(block)] = block.indices.to_numpy() + len(levels)
            levels += map(str.strip, block.dictionary.to_pylist())
        return Tag.of(codes, levels)


@dataclass(frozen=True)
class Cells:
    values: NDArray[np.floating[Any]]  # NaN for text
    columns: dict[int, Column]
    lines: NDArray[np.int64]
    mark: DecimalMark
    skipped: Counter[str]


class CellReader:
    """Parses the columns `numbers`, and keeps the text of `verbatim` and of any that has words."""

    def __init__(
        self,
        file: TextFile,
        layout: Layout,
        key: int | None,
        numbers: Sequence[int],
        verbatim: Collection[int],
        dtype: type[np.floating[Any]],
    ) -> None:
        self._file = file
        self._layout = layout
        self._key = key
        self._numbers = numbers
        self._verbatim = verbatim
        self._dtype = dtype
        self._columns = {column: Column() for column in (0, *numbers, *verbatim)}
        self._skipped: Counter[str] = Counter()
        self._order: list[int] | None = None  # set by a repeated header in another order
        self._started = False

    def read(self, decimal: DecimalMark | None) -> Cells:
        mark = decimal or find_decimal_mark(self._decimal_evidence(), self._layout.separator)
        self._skipped, self._order, self._started = Counter(), None, False
        self._mark, self._reader = mark, NumberReader(mark, certain=decimal is not None)
        options = self._arrow_options()
        values = np.empty((0, len(self._numbers)), self._dtype)
        lines = []
        for block in self._blocks():
            batch, own_lines = self._regular(block, options) or self._irregular(block)
            start = len(values)
            check_size(self._file.origin, start + len(own_lines), len(self._numbers))
            # realloc grows a large array without copying it.
            values.resize((start + len(own_lines), len(self._numbers)), refcheck=False)
            if len(own_lines):
                self._store(batch, own_lines, start, values[start:])
                lines.append(own_lines)
        if not lines:
            where = f"the header on line {self._layout.header_line}"
            raise InputError(f"{self._file.origin}: no rows under {where}")
        return Cells(values, self._columns, np.concatenate(lines), mark, self._skipped)

    def _blocks(self) -> Iterator[Block]:
        # pyarrow has a cost per column and block, so wider files get larger blocks.
        chars = min(max(_BLOCK_CHARS, 8000 * len(self._layout.header)), 16 * _BLOCK_CHARS)
        return self._file.blocks(self._layout.header_line, chars)

    def _decimal_evidence(self) -> Iterator[Row]:
        # Between commas, only a quoted cell can hold a decimal comma.
        marks = b'"' if self._layout.separator == "," else b".,"
        for index, block in enumerate(self._blocks()):
            if index == 0 or any(mark in block.data for mark in marks):
                yield from self._data_rows(block)

    def _arrow_options(self) -> Any:
        point = "." if self._mark == "point" else ","
        plain = re.compile(rf" *[-+]?[\d{point}]+(?:[eE][-+]?\d+)? *")
        numbers = set(self._numbers)
        types = {}
        for column in self._columns:
            cells = [row[column] for row in self._layout.sample if row[column] not in _NULLS]
            is_plain = column in numbers and cells and all(map(plain.fullmatch, cells))
            is_plain = is_plain and column not in self._verbatim
            types[str(column)] = pa.from_numpy_dtype(self._dtype) if is_plain else pa.string()
        return arrow_csv.ConvertOptions(
            column_types=types, include_columns=list(types), null_values=[""], decimal_point=point
        )

    def _regular(self, block: Block, options: Any) -> tuple[Any, Any] | None:
        """The block's cells and line numbers, if each of its lines is a full row of data."""
        layout, data = self._layout, block.data
        padded_quotes = b'"' in data and f'{layout.separator} "'.encode() in data
        if self._order or layout.separator == " " or padded_quotes:
            return None
        names = list(map(str, range(len(layout.header))))
        try:
            (batch,) = arrow_csv.read_csv(
                pa.py_buffer(data),
                arrow_csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=len(data) + 1
                ),
                arrow_csv.ParseOptions(delimiter=layout.separator),
                options,
            ).to_batches()
        except ValueError:
            if len(options.null_values) > 1:
                return None
            options.null_values = _NULLS  # only now, as pyarrow indexes them for every column
            return self._regular(block, options)
        if len(batch) != block.lines or self._may_hold_notes(batch):
            return None
        self._started = True
        return batch, block.first_line + np.arange(len(batch))

    def _may_hold_notes(self, batch: Any) -> bool:
        first = batch["0"]
        if first.type == pa.string() and pc.any(pc.starts_with(first, "#")).as_py():
            return True
        if self._key is not None:
            return not pc.all(pc.match_substring_regex(batch[str(self._key)], r"^\d")).as_py()
        if first.type != pa.string():
            return bool(first.null_count)
        if pc.any(pc.match_substring_regex(first, _SUMMARY.pattern)).as_py():
            return True
        numbers = [column for column in batch.columns if column.type != pa.string()]
        return all(column.null_count for column in numbers)

    def _irregular(self, block: Block) -> tuple[Any, Any]:
        rows = list(self._data_rows(block))
        columns = {
            str(column): pa.array([cells[column] for _, cells in rows], pa.string())
            for column in self._columns
        }
        return pa.record_batch(columns), np.array([line for line, _ in rows], np.int64)

    def _data_rows(self, block: Block) -> Iterator[Row]:
        layout = self._layout
        width = len(layout.header)
        text = StringIO(block.data.decode())
        for line, cells in split_rows(self._file, layout.separator, text, block.first_line):
            if not self._is_data(cells):
                continue
            self._started = True
            if len(cells) < width:
                self._skipped["short rows, whose last values count as missing"] += 1
                cells += [""] * (width - len(cells))
            elif any(map(str.strip, cells[width:])):
                raise self._file.error(
                    line,
                    f"{len(cells)} cells, but the header on line {layout.header_line} has {width}",
                )
            yield line, cells if self._order is None else [cells[c] for c in self._order]

    def _is_data(self, cells: list[str]) -> bool:
        at = self._key or 0
        at = self._order[at] if self._order else at
        key = cells[at] if at < len(cells) else ""
        # In a long table, `Total` beside a time is the name of a series.
        is_summary = cells[0].startswith("#") or (
            bool(_SUMMARY.match(cells[0])) and not _KEY_START.match(key)
        )
        if not is_summary and _KEY_START.match(key):
            return True
        if self._is_header(cells):
            return False
        if not is_summary and any(map(is_quantity, cells)):
            return True
        has_words = any(cell.strip().casefold() not in MISSING for cell in cells)
        is_note = has_words and sum(map(bool, map(str.strip, cells))) == 1
        # Without a key, a row of missing values still counts as a position.
        is_dashes = len(cells) > 1 and not "".join(cells).strip("- ")
        is_units = not self._started and (has_words or is_dashes or self._key is not None)
        is_units &= not any(map(str.isdigit, key))
        if is_note or is_units or is_summary:
            self._skipped["rows of notes, units or totals skipped"] += 1
            return False
        return True

    def _is_header(self, cells: list[str]) -> bool:
        """Follows the header's repeats in files that were joined with cat."""
        header = self._layout.header
        if len(cells) < len(header) or any(is_quantity(c) and c not in header for c in cells):
            return False
        ours = [feature_key(name) for name in header]
        again = [feature_key(cell.lstrip("# ")) for cell in cells[: len(header)]]
        if sorted(again) != sorted(ours):
            return False
        places = {key: column for column, key in enumerate(again)}
        self._order = None if again == ours else [places[key] for key in ours]
        return True

    def _store(self, batch: Any, lines: Any, start: int, out: NDArray[np.floating[Any]]) -> None:
        arrays = dict(zip(self._columns, batch.columns, strict=True))
        for column in self._verbatim:
            self._columns[column].texts[start] = arrays[column].dictionary_encode()
        is_parsed = np.array([arrays[column].type != pa.string() for column in self._numbers], bool)
        if is_parsed.any():
            parsed = batch.select([str(column) for column in compress(self._numbers, is_parsed)])
            places = slice(None) if is_parsed.all() else is_parsed
            out[:, places] = parsed.to_tensor(null_to_nan=True).to_numpy()
        for place in np.flatnonzero(~is_parsed).tolist():
            column = self._numbers[place]
            with np.errstate(over="ignore"):
                out[:, place] = self._parse(self._columns[column], arrays[column], lines, start)
        bound(out)

    def _parse(self, column: Column, array: Any, lines: Any, start: int) -> Any:
        """The numbers in a column of strings. Only those that pyarrow refuses are parsed here."""
        if self._mark == "point" and not column.units and not column.text_cells:
            try:
                filled = pc.if_else(pc.equal(array, ""), None, array)
                return pc.cast(filled, pa.float64()).to_numpy(zero_copy_only=False)
            except ValueError:
                pass
        encoded = array.dictionary_encode()
        codes = encoded.indices.to_numpy()
        _, first_rows, counts = np.unique(codes, return_index=True, return_counts=True)
        cells = zip(encoded.dictionary.to_pylist(), lines[first_rows].tolist(), strict=True)
        values = np.full(len(counts), math.nan)
        for code, (cell, line) in enumerate(cells):
            if (parsed := self._reader.cell(line, cell)) is None:
                column.text_cells += int(counts[code])
                column.first_text = column.first_text or (line, cell)
                column.texts[start] = encoded
            else:
                values[code], unit = parsed
                if abs(values[code]) > 0:  # zero is the same in every unit
                    column.units.setdefault(unit, (line, cell))
                if unit:
                    column.texts[start] = encoded
        return values[codes]
