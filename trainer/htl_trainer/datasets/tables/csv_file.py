"""Reading a CSV file into a frame."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from htl_agent.core.errors import InputError
from htl_agent.core.feature_names import feature_key
from htl_trainer.datasets import table as limits
from htl_trainer.datasets.numbers import AmbiguousNumber, is_quantity, unit_of
from htl_trainer.datasets.table import (
    ReadOptions,
    Table,
    Times,
    check_size,
    is_generic_name,
    matching_names,
)
from htl_trainer.datasets.tables.cells import CellReader, Cells
from htl_trainer.datasets.tables.failures import is_outcome_column
from htl_trainer.datasets.tables.frame import UNIT_TAG, Frame, Tag
from htl_trainer.datasets.tables.keys import Key, candidate_key, is_key_name, looks_like_key
from htl_trainer.datasets.tables.layout import Layout
from htl_trainer.datasets.tables.series import NARROW, count_series, is_aggregate
from htl_trainer.datasets.text import TextFile, check_text_size
from htl_trainer.datasets.times import parse_times


def read_frame(
    file: TextFile, layout: Layout, options: ReadOptions, target: str | None = None
) -> Frame:
    """With a `target`, only that column must be clean numbers, and a wide file is read in part."""
    header = layout.header
    check_size(file.origin, 0, len(header))
    key = candidate_key(header, layout.sample, options.key)
    key_columns = key.columns if key else ()
    wanted = matching_names(header, target) if target else []
    # A column that may turn out to be no key is read as numbers too.
    certain = key_columns if key and key.evidence == "certain" else ()
    numbers = [
        column
        for column, name in enumerate(header)
        if column not in certain and (column in wanted or (name and not is_key_name(name)))
    ]
    if wanted and len(header) > NARROW:
        numbers = [c for c in numbers if c in wanted or not is_quantity(layout.sample[0][c])]
    _check_length(file, layout, len(numbers))
    filtered = [column for column, name in enumerate(header) if options.where.patterns(name)]
    outcomes = [column for column, name in enumerate(header) if is_outcome_column(name)]
    verbatim = {*key_columns, *filtered, *outcomes}
    # Counters since boot need float64 until they are turned into rates.
    exact = target or any(is_generic_name(name) or name.startswith("node_") for name in header)
    first_key = key.columns[0] if key and key.evidence != "first column" else None
    reader = CellReader(
        file, layout, first_key, numbers, verbatim, np.float64 if exact else np.float32
    )
    try:
        cells = reader.read(options.decimal)
    except AmbiguousNumber as error:
        raise file.error(error.line, str(error)) from error

    values = [c for c in numbers if is_generic_name(header[c])]
    must_be_numbers = numbers if target is None and not values else wanted or values
    texts = _text_columns(file, header, cells, numbers, must_be_numbers, verbatim - {*wanted})
    texts -= {*wanted}
    tags = {
        header[column]: cells.columns[column].tag(len(cells.lines))
        for column in sorted({*texts, *filtered, *outcomes})
    }
    if len(values) == 1 and len(cells.columns[values[0]].units) > 1:
        written = cells.columns[values[0]].tag(len(cells.lines))
        tags[UNIT_TAG] = Tag.of(written.codes, list(map(unit_of, written.levels)))
    options = replace(options, decimal=cells.mark)
    times = key and _read_key(file, key, cells, tags, options)
    unused = {*texts, *(key_columns if times else ())}
    table = _table(file, layout, cells, numbers, unused, key if times else None, times)
    if key and not times and key.evidence != "first column":
        table = table.noting(f"{header[key.columns[0]]!r} repeats or is out of order, so is no key")
    return Frame(table, tags)


def _check_length(file: TextFile, layout: Layout, width: int) -> None:
    """Refuses a file that is over a limit before any of it is parsed."""
    most = min(limits.MAX_ROWS, limits.MAX_CELLS // max(width, 1)) + layout.header_line
    lines, size = file.measure(most)
    check_size(file.origin, lines - layout.header_line, width)
    check_text_size(file.origin, lines, size)


def _text_columns(
    file: TextFile,
    header: Sequence[str],
    cells: Cells,
    numbers: Sequence[int],
    must_be_numbers: Sequence[int],
    may_be_mixed: set[int],
) -> set[int]:
    """The columns that hold words. Refuses a stray word or unit in a column of numbers."""
    texts = set()
    strict = set(must_be_numbers) - may_be_mixed
    is_only_column = len(must_be_numbers) < len(numbers) or len(numbers) == 1
    for index, column in enumerate(numbers):
        seen = cells.columns[column]
        if seen.first_text:
            texts.add(column)
            count = np.count_nonzero(~np.isnan(cells.values[:, index]))
            is_words = seen.text_cells > count and not (is_only_column and count)
            line, cell = seen.first_text
            if column in strict and not is_words and not is_aggregate(cell.strip()):
                cause = f"{cell[:60]!r} in column {header[column]!r} is not a number"
                raise file.error(line, cause)
        elif len(seen.units) > 1 and column in strict and not is_generic_name(header[column]):
            (_, one), (line, other) = sorted(seen.units.values())[:2]
            cause = f"{other!r} in column {header[column]!r} is not in a unit like that of {one!r}"
            raise file.error(line, cause)
    return texts


def _read_key(
    file: TextFile, key: Key, cells: Cells, tags: dict[str, Tag], options: ReadOptions
) -> Times | None:
    parts = [cells.columns[column].tag(len(cells.lines)).texts() for column in key.columns]
    keys = parts[0] if len(parts) == 1 else list(map(" ".join, zip(*parts, strict=True)))
    try:
        times = parse_times(file.origin, keys, cells.lines.tolist(), options)
    except InputError:
        if key.evidence == "first column":
            return None
        raise
    if key.evidence == "certain" or looks_like_key(key, times, count_series(times.seconds, tags)):
        return times
    return None


def _table(
    file: TextFile,
    layout: Layout,
    cells: Cells,
    numbers: Sequence[int],
    unused: set[int],
    key: Key | None,
    times: Times | None,
) -> Table:
    header, values, rows = layout.header, cells.values, len(cells.lines)
    kept: dict[str, int] = {}
    for index, column in enumerate(numbers):
        if column in unused:
            continue
        first = kept.setdefault(feature_key(header[column]), index)
        if first != index and not np.array_equal(values[:, first], values[:, index], True):
            raise file.error(
                layout.header_line,
                f"columns {header[numbers[first]]!r} and {header[column]!r} name the same thing "
                "but hold different values; rename one",
            )
    if not kept:
        raise InputError(f"{file.origin}: no column of numbers beside the time")
    units = {header[c]: list(cells.columns[c].units) for c in numbers}
    table = Table.of(
        file.origin,
        " ".join(header[column] for column in (key.columns if key else ())) or "row",
        times or Times(list(map(str, range(1, rows + 1))), np.arange(1.0, rows + 1), False),
        tuple(header[column] for column in numbers),
        cells.values,
        [f"{what}: {count:,}" for what, count in cells.skipped.items()],
    )
    return replace(
        table.select(list(kept.values())),
        unkeyed_rows=0 if times else rows,
        units={name: own[0] for name, own in units.items() if len(own) == 1 and own[0]},
    )
