"""Finding the table in a CSV file: its separator and its header."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from htl_agent.core.errors import InputError
from htl_trainer.datasets.numbers import is_number, is_quantity, parse_number
from htl_trainer.datasets.tables.keys import is_key_name
from htl_trainer.datasets.text import TextFile
from htl_trainer.datasets.times import looks_like_time

_SEPARATORS = ",;\t| "
_SAMPLE_ROWS = 60
_SAMPLE_CELLS = 1_000_000

Row = tuple[int, list[str]]  # a line number and its cells


@dataclass(frozen=True)
class Layout:
    separator: str
    header_line: int  # the last one, if the header has several rows
    header: list[str]
    sample: list[list[str]]  # the first rows of data, padded to the header's width


def split_rows(
    file: TextFile, separator: str, lines: Iterable[str] | None = None, first_line: int = 1
) -> Iterator[Row]:
    """The rows that are not empty, of the whole file or of some of its lines."""
    lines = file.lines() if lines is None else lines
    if separator == " ":
        lines = (line.strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield first_line - 1 + reader.line_num, cells
    except csv.Error as error:
        line = first_line - 1 + reader.line_num
        raise file.error(line, f"{error}; is a quote left open?") from error


def find_layout(file: TextFile) -> Layout:
    best: tuple[tuple[bool, int, int], str, list[Row], int] | None = None
    failure = None
    for separator in _SEPARATORS:
        if separator == " " and best is not None and best[0][0]:
            break
        try:
            rows = _first_rows(file, separator)
        except InputError as error:
            failure = failure or error
            continue
        if (found := _find_header(rows)) is None:
            continue
        data = [cells for _, cells in rows[found + 1 :] if _has_data(cells)]
        width = _width(rows[found][1])
        fitting = sum(_width(cells) <= width <= len(cells) for cells in data)
        score = (fitting * 2 > len(data), width, fitting)
        if best is None or score > best[0]:
            best = (score, separator, rows, found)
    if failure is None and not (best and best[0][0]) and (single := _single_column(file)):
        return single
    if best is None:
        raise failure or InputError(
            f"{file.origin}: no table found; expected a header and rows of numbers under it"
        )
    _, separator, rows, found = best
    names, last = _column_names(rows, found)
    padding = [""] * len(names)
    sample = [[*cells, *padding][: len(names)] for _, cells in rows[last + 1 :] if _has_data(cells)]
    return Layout(separator, rows[last][0], names, sample)


def _first_rows(file: TextFile, separator: str) -> list[Row]:
    rows, cells = [], 0
    for row in islice(split_rows(file, separator), _SAMPLE_ROWS):
        rows.append(row)
        if (cells := cells + len(row[1])) > _SAMPLE_CELLS and len(rows) > 5:
            break
    return rows


def _single_column(file: TextFile) -> Layout | None:
    rows = _first_rows(file, ";")
    texts = [at for at, (_, cells) in enumerate(rows) if parse_number(cells[0], "point") is None]
    texts = [at for at in texts if not is_quantity(rows[at][1][0])]
    if texts != [0] or len(rows) < 2 or any(len(cells) > 1 for _, cells in rows):
        return None
    line, (name,) = rows[0]
    return None if "," in name else Layout(";", line, [name.strip()], [c for _, c in rows[1:]])


def _column_names(rows: Sequence[Row], found: int) -> tuple[list[str], int]:
    """The names, and the index of the header's last row.

    Neighbouring rows of text join the header only where one row cannot name the columns.
    Otherwise they are titles and units.
    """
    width = _width(rows[found][1])
    last = found
    while last + 1 < len(rows) and not _has_data(rows[last + 1][1]):
        last += 1
    levels = [cells for _, cells in rows[found : last + 1]]
    alone = _merge_levels(levels[:1], width)
    # pandas writes the index's name on a row of its own, under a header of several rows.
    names_index = len(levels) > 2 and _width(levels[-1]) == 1 and is_key_name(levels[-1][0])
    if _are_distinct(alone) and not names_index:
        return alone, found
    width = max(map(_width, levels))
    above = [cells for _, cells in rows[:found]]
    while not _are_distinct(names := _merge_levels(levels, width)):
        if not above or _width(above[-1]) < 2 or _has_data(above[-1]):
            return alone, found
        levels.insert(0, above.pop())
    return names, last


def _merge_levels(levels: Sequence[Sequence[str]], width: int) -> list[str]:
    parts: list[list[str]] = [[] for _ in range(width)]
    for depth, cells in enumerate(levels, 1):
        spanning = ""  # a merged cell is written once, then left empty
        for column, cell in enumerate([*cells, *[""] * width][:width]):
            name = " ".join(re.sub(r"^Unnamed: \d+_level_\d+$", "", cell).split())
            if column == 0:
                name = name.removeprefix("#").strip()
            elif name and depth < len(levels):
                spanning = name
            parts[column] += filter(None, [name or spanning])
    return [next(filter(is_key_name, own), "_".join(own)) for own in parts]


def _are_distinct(names: Sequence[str]) -> bool:
    return all(names[1:]) and len(set(names)) == len(names)


def _find_header(rows: Sequence[Row]) -> int | None:
    """The row of names above the data: not a title, a note on the export or a row of units."""
    ranked: list[tuple[bool, bool, bool, int, int]] = []
    data_rows = 0
    for index, (_, cells) in enumerate(rows):
        named = [cell for cell in cells if cell.strip()]
        has_key = any(is_key_name(cell) for cell in named if not cell[0].isdigit())
        # Names may be numbers: a percentile, or the 0, 1, 2 of a frame that had none.
        numbered = has_key and not any(map(looks_like_time, named))
        numbered &= len(named) > 2 or not any(map(is_number, named))
        below = rows[index + 1 : index + 2]
        if _has_data(cells) and not numbered and not _names_percentiles(cells, below):
            data_rows += bool(ranked)
        elif _width(cells) > 1 and any(_has_data(row) for _, row in rows[index + 1 :]):
            if data_rows > 10:
                break
            comment = cells[0].startswith("#") and not has_key
            ranked.append(
                (not comment, _fits(cells, rows[index + 1 :]), has_key, len(named), -index)
            )
    return -max(ranked)[-1] if ranked else None


def _names_percentiles(cells: Sequence[str], below: Sequence[Row]) -> bool:
    """`load,50%,95%` is a header if a word of it stands above a number."""
    return all(cell.rstrip().endswith("%") for cell in cells if is_quantity(cell)) and any(
        parse_number(cell, "point") is None and not is_quantity(cell) and is_number(under)
        for _, row in below
        for cell, under in zip(cells, row, strict=False)
    )


def _fits(header: Sequence[str], below: Sequence[Row]) -> bool:
    widths = sorted(_width(cells) for _, cells in below if _has_data(cells))
    return widths[len(widths) // 2] <= _width(header) <= len(below[len(below) // 2][1])


def _has_data(cells: Sequence[str]) -> bool:
    return any(is_quantity(cell) or looks_like_time(cell[:12]) for cell in cells[:50])


def _width(cells: Sequence[str]) -> int:
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width
