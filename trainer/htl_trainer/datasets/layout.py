"""Finding the table in a CSV file: its separator, its header and its key column."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from htl_agent.core.errors import InputError
from htl_trainer.datasets.numbers import is_number
from htl_trainer.datasets.text import TextFile
from htl_trainer.datasets.times import looks_like_time

_SEPARATORS = ",;\t| "
_SAMPLE_ROWS = 60
_TIME_NAME = re.compile(
    r"(?:unix|epoch|utc|local)?(?:timestamp|datetime|time|ts|epoch|date)"
    r"(?:utc|local|unix|epoch|iso|s|sec|seconds|ms|us|ns)?"
)
_COUNTER_NAME = re.compile(r"|t|row|rowid|index|idx|sample|step|seq|unnamed\d+")

Row = tuple[int, list[str]]  # a line number and its cells


@dataclass(frozen=True)
class Layout:
    separator: str
    header_line: int
    header: list[str]
    key: tuple[int, ...]  # one column, or a date and a time of day

    def data_columns(self) -> list[int]:
        """Times and row numbers tell a model nothing about the next hour, so none is data."""
        return [
            column
            for column, name in enumerate(self.header)
            if column not in self.key and not _is_time_name(name) and not _is_row_number(name)
        ]


def split_rows(file: TextFile, separator: str) -> Iterator[Row]:
    """The rows that are not empty."""
    lines: Iterable[str] = file.lines()
    if separator == " ":
        lines = (line.strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield reader.line_num, cells
    except csv.Error as error:
        raise file.error(reader.line_num, f"{error}; is a quote left open?") from error


def find_layout(file: TextFile) -> Layout:
    best: tuple[tuple[bool, int, int], str, Row, list[list[str]]] | None = None
    failure = None
    for separator in _SEPARATORS:
        if separator == " " and best is not None and best[0][0]:
            break
        try:
            rows = list(islice(split_rows(file, separator), _SAMPLE_ROWS))
        except InputError as error:
            failure = failure or error
            continue
        if (found := _find_header(rows)) is None:
            continue
        header, data = rows[found], [cells for _, cells in rows[found + 1 :] if _has_data(cells)]
        width = _width(header[1])
        fitting = sum(_width(cells) <= width <= len(cells) for cells in data)
        score = (fitting * 2 > len(data), width, fitting)
        if best is None or score > best[0]:
            best = (score, separator, header, data)
    if best is None:
        raise failure or InputError(
            f"{file.origin}: no table found; expected a header with a time column and "
            "at least one more, and rows of numbers under it"
        )
    _, separator, (line, cells), data = best
    names = [" ".join(cell.split()) for cell in cells[: _width(cells)]]
    names[0] = names[0].removeprefix("#").strip()
    return Layout(separator, line, names, _find_key(names, data))


def _find_header(rows: Sequence[Row]) -> int | None:
    """The row of names above the data: not a title, a note on the export or a row of units."""
    ranked: list[tuple[bool, bool, bool, int, int]] = []
    data_rows = 0
    for index, (_, cells) in enumerate(rows):
        named = [cell for cell in cells if cell.strip()]
        has_key = any(
            _bare(cell) and (_is_time_name(cell) or _is_row_number(cell)) for cell in named
        )
        # Names may be numbers: a percentile, or the 0, 1, 2 of a frame that had none.
        numbered = has_key and not any(map(looks_like_time, named)) and len(named) > 2
        if _has_data(cells) and not numbered:
            data_rows += bool(ranked)
        elif _width(cells) > 1 and any(_has_data(below) for _, below in rows[index + 1 :]):
            if data_rows > 10:
                break
            comment = cells[0].startswith("#") and not has_key
            ranked.append(
                (not comment, _fits(cells, rows[index + 1 :]), has_key, len(named), -index)
            )
    return -max(ranked)[-1] if ranked else None


def _fits(header: Sequence[str], below: Sequence[Row]) -> bool:
    widths = sorted(_width(cells) for _, cells in below if _has_data(cells))
    return widths[len(widths) // 2] <= _width(header) <= len(below[len(below) // 2][1])


def _find_key(names: Sequence[str], data: Sequence[Sequence[str]]) -> tuple[int, ...]:
    rows = [[*row, *[""] * len(names)][: len(names)] for row in data]
    cells = rows[0]
    timed = [column for column, name in enumerate(names) if _is_time_name(name)]
    moments = [column for column, cell in enumerate(cells) if looks_like_time(cell)]
    for candidates in (timed, moments):
        clocks = [c for c in candidates if re.match(r"\s*\d{1,2}:\d\d", cells[c])]
        dates = [c for c in candidates if ":" not in cells[c] and not is_number(cells[c])]
        if clocks and dates:
            return dates[0], clocks[0]
    # Load tools write a duration under `time`, beside a `timestamp`.
    timed.sort(key=lambda column: "stamp" not in _bare(names[column]))
    timed.sort(key=lambda column: column not in moments)
    counters = [column for column, name in enumerate(names) if name and _is_row_number(name)]
    # `id` may be a key, but where its values repeat it is vmstat's idle time.
    ids = [column for column, name in enumerate(names) if _bare(name) == "id"]
    counters += [column for column in ids if len({row[column] for row in rows}) == len(rows)]
    return ((timed or moments or counters or [0])[0],)


def _has_data(cells: Sequence[str]) -> bool:
    return any(is_number(cell) or looks_like_time(cell[:12]) for cell in cells[:50])


def _width(cells: Sequence[str]) -> int:
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _bare(name: str) -> str:
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name.casefold())


def _is_time_name(name: str) -> bool:
    return "/" not in name.casefold().replace("date/time", "") and bool(
        _TIME_NAME.fullmatch(_bare(name))
    )


def _is_row_number(name: str) -> bool:
    return bool(_COUNTER_NAME.fullmatch(_bare(name)))
