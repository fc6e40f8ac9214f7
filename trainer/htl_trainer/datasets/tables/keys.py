"""Choosing the key column, the time or row number that orders rows and joins files."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from htl_agent.core.rows import Floats
from htl_trainer.datasets.numbers import is_number, is_quantity, parse_number
from htl_trainer.datasets.table import Times, matching_names
from htl_trainer.datasets.times import looks_like_time

_TIME_NAME = re.compile(
    r"(?:unix|epoch|utc|local)?(?:timestamp|datetime|time|ts|epoch|date)"
    r"(?:utc|local|unix|epoch|iso|s|sec|seconds|ms|us|ns)?"
)
_COUNTER_NAME = re.compile(r"t|row|rowid|index|idx|sample|step|seq|unnamed\d+")
_ELAPSED_NAME = re.compile(r"(?:elapsed|offset|relative|tick|sec|second|minute)(?:time)?(?:s|sec)?")
_LOAD_NAME = re.compile(r"load|user|client|thread|concurren|conn|rate|rps|qps|vus|worker|size")
_MOSTLY_DISTINCT = 0.7


class Key(NamedTuple):
    columns: tuple[int, ...]  # one column, or a date and a time of day
    # `certain` is always the key. The others are checked against the whole column.
    evidence: Literal["certain", "time name", "counter name", "first column"]


def is_key_name(name: str) -> bool:
    """Times and row numbers say nothing about future rows, so none is ever a feature."""
    return _is_time_name(name) or bool(_COUNTER_NAME.fullmatch(_bare(name)))


def candidate_key(
    names: Sequence[str], sample: Sequence[Sequence[str]], chosen: str | None
) -> Key | None:
    """The most likely key, going by the header and the first rows."""
    if chosen and (found := matching_names(names, chosen)):
        return Key((found[0],), "certain")
    cells = sample[0]
    # `720 ms` under `time` is a duration.
    timed = [c for c, name in enumerate(names) if _is_time_name(name) and not _has_unit(cells[c])]
    dates = [column for column, cell in enumerate(cells) if looks_like_time(cell)]
    for candidates in (timed, dates):
        clocks = [c for c in candidates if re.match(r"\s*\d{1,2}:\d\d", cells[c])]
        days = [c for c in candidates if ":" not in cells[c] and not is_number(cells[c])]
        if clocks and days:
            return Key((days[0], clocks[0]), "certain")
    epochs = [
        column
        for column, name in enumerate(names)
        if re.search(r"time|stamp|date|_at$|^start", name, re.I) and _is_epoch(cells[column])
    ]
    # Load tools write a duration under `time`, beside a `timestamp`.
    timed.sort(key=lambda column: "stamp" not in _bare(names[column]))
    timed.sort(key=lambda column: column not in dates)
    if dated := [column for column in timed if column in dates or column in epochs]:
        return _date_key(dated[0], cells)
    moving_dates = [column for column in dates if sample[-1][column] != cells[column]]
    if timed and (not moving_dates or _is_sorted([row[timed[0]] for row in sample])):
        return Key((timed[0],), "time name")
    if dates:
        return _date_key((moving_dates or dates)[0], cells)
    # A constant such as node_boot_time_seconds is no key.
    if moving := [column for column in epochs if sample[-1][column] != cells[column]]:
        return Key((moving[0],), "certain")
    return _counter_key(names, sample)


def _date_key(column: int, cells: Sequence[str]) -> Key:
    """A day with no time of day may only say when a batch of rows was measured."""
    is_day = looks_like_time(cells[column]) and not re.search(r":|T\d", cells[column])
    return Key((column,), "counter name" if is_day else "certain")


def _is_sorted(cells: Sequence[str]) -> bool:
    numbers = [parse_number(cell, "point") or 0 for cell in cells]
    return numbers == sorted(numbers)


def _counter_key(names: Sequence[str], sample: Sequence[Sequence[str]]) -> Key | None:
    numeric = [column for column, cell in enumerate(sample[0]) if is_number(cell)]
    counters = [column for column in numeric if is_key_name(names[column])]
    # `id` may be a key, but where its values repeat it is vmstat's idle time.
    ids = [column for column in numeric if _bare(names[column]) == "id"]
    counters += [column for column in ids if len({row[column] for row in sample}) == len(sample)]
    if counters:
        certain = _bare(names[counters[0]]) in ("row", "rowid")
        return Key((counters[0],), "certain" if certain else "counter name")
    if 0 not in numeric or len(names) == 1 or _LOAD_NAME.search(_bare(names[0])):
        return None
    if _ELAPSED_NAME.fullmatch(_bare(names[0])):
        return Key((0,), "time name")
    return Key((0,), "first column" if names[0] else "counter name")


def looks_like_key(key: Key, times: Times, series: int) -> bool:
    """Whether the whole column behaves like a key. `series` is how many share the table."""
    if key.evidence == "certain":
        return True
    steps = np.diff(times.seconds)
    distinct = np.unique(times.seconds)
    unique = len(distinct) * series >= _MOSTLY_DISTINCT * len(times.seconds)
    in_order = max(_share(steps >= 0), _share(steps <= 0))
    if key.evidence == "counter name":
        return unique
    if key.evidence == "time name":
        return times.dated or in_order == 1 or (unique and (in_order > 0.9 or _is_even(distinct)))
    if times.dated:  # but a gauge in bytes is as large as an epoch time
        return unique and in_order > 0.9 and _is_even(distinct)
    return unique and in_order > 0.9 and _share(np.diff(distinct) == 1) > 0.9


def _is_even(ordered: Floats) -> bool:
    steps = np.diff(ordered)
    if not steps.size:
        return True
    usual = np.median(steps)
    return _share(np.abs(steps - usual) < 0.2 * usual) >= 0.8


def _share(flags: np.ndarray) -> float:
    return float(flags.mean()) if flags.size else 1.0


def _is_epoch(cell: str) -> bool:
    number = parse_number(cell, "point") or 0
    return any(1e9 <= number / per_second < 4e9 for per_second in (1, 1e3, 1e6, 1e9))


def _has_unit(cell: str) -> bool:
    return is_quantity(cell) and not is_number(cell)


def _bare(name: str) -> str:
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name[:200].casefold())


def _is_time_name(name: str) -> bool:
    return "/" not in name.casefold().replace("date/time", "") and bool(
        _TIME_NAME.fullmatch(_bare(name))
    )
