"""Collecting sar's samples into a table, under the feature names that the agent uses.

Every form of sar's output is fed in as the rows of `sadf -d`: host, interval, time, then values.
"""

import math
import re
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.errors import InputError
from htl_trainer.datasets.numbers import is_number, is_quantity, parse_number
from htl_trainer.datasets.sar.names import Activity, activity_of, device_totals, restate_memory_used
from htl_trainer.datasets.table import ReadOptions, Table, check_size, some_of, to_float32
from htl_trainer.datasets.text import TextFile
from htl_trainer.datasets.times import parse_times

COMMON = ("hostname", "interval", "timestamp")
_LINES_TO_HEADER = 200


def sadf_separator(file: TextFile) -> str | None:
    """None unless the file has sadf's header. A spreadsheet may have changed its `;`."""
    for line in islice(file.lines(), _LINES_TO_HEADER):
        for separator in ";,\t|" if "interval" in line.lower() else "":
            if _is_header(_header_names(line.split(separator))):
                return separator
    return None


@dataclass
class _Series:
    """The rows of one CPU, one device or the host, under one header."""

    stamps: "array[int]" = field(default_factory=lambda: array("i"))
    values: "array[float]" = field(default_factory=lambda: array("f"))


class Samples:
    def __init__(self, file: TextFile) -> None:
        self._file = file
        self._header: list[str] = []
        self._common = (0, 1, 2)
        self._activity: Activity | None = None
        self._current: dict[str, _Series] = {}
        self._series: dict[Activity, dict[str, _Series]] = {}
        self._stamps: dict[str, int] = {}
        self._first_lines: list[int] = []
        self._first_hosts: list[str] = []
        self._columns = 0
        self._values = 0
        self._counts: Counter[str] = Counter()

    def take(self, line: int, cells: list[str]) -> None:
        at_host, at_interval, at_time = self._common
        interval = cells[at_interval].strip() if len(cells) > max(self._common) else ""
        if not interval.replace(".", "", 1).isdecimal():
            self._take_other(line, cells, interval)
            return
        if not self._header:
            raise self._file.error(line, "a row of values comes before any '# hostname' header")
        activity = self._activity
        if activity is None:
            return
        width = len(self._header)
        if len(cells) < width:
            self._counts["rows that were cut short skipped"] += 1
            return
        if not activity.ragged and any(map(str.strip, cells[width:])):
            raise self._file.error(line, f"{len(cells)} cells, but the header above has {width}")
        instance = "" if activity.instance is None else cells[activity.instance].strip()
        if not activity.wants(instance):
            return
        series = self._current.get(instance)
        if series is None:
            series = self._current[instance] = _Series()
            self._columns += len(activity.columns)
        series.stamps.append(self._stamp(line, cells[at_time], cells[at_host]))
        series.values.fromlist(self._numbers(line, cells, activity.places))
        self._values += len(activity.places)
        if self._values > 1 << 16:
            self._values = 0
            check_size(self._file.origin, len(self._stamps), self._columns)

    def _take_other(self, line: int, cells: list[str], interval: str) -> None:
        names = _header_names(cells)
        if _is_header(names):
            if any("[...]" in name for name in names):
                raise self._file.error(line, "this is sadf's one-line layout; run it without -h")
            self._header = names
            at_host, at_interval, at_time = ([n.lower() for n in names].index(c) for c in COMMON)
            self._common = (at_host, at_interval, at_time)
            self._activity = activity_of(names, self._common)
            if self._activity:
                self._current = self._series.setdefault(self._activity, {})
        elif interval == "-1":  # a restart or a comment
            if any("RESTART" in cell for cell in cells):
                self._counts["restarts"] += 1
        elif self._header and len(cells) >= len(self._header) and any(map(is_number, cells)):
            raise self._file.error(line, f"{interval[:60]!r} is not an interval in seconds")
        else:
            self._counts["lines that are not samples skipped"] += 1

    def _stamp(self, line: int, time: str, host: str) -> int:
        stamp = self._stamps.setdefault(time, len(self._stamps))
        if stamp == len(self._first_lines):
            self._first_lines.append(line)
            self._first_hosts.append(host)
        elif host.strip().lower() != self._first_hosts[stamp].strip().lower():
            raise self._file.error(
                line,
                f"rows of several hosts ({some_of([self._first_hosts[stamp], host])}); "
                "give each host's rows as --features HOST=FILE",
            )
        return stamp

    def _numbers(self, line: int, cells: list[str], places: Sequence[int]) -> list[float]:
        try:
            # sadf never groups digits, so a comma is the locale's decimal mark.
            return [float(cells[place].replace(",", ".")) for place in places]
        except ValueError:
            values = [parse_number(cells[place], "point") for place in places]
        for place, value in zip(places, values, strict=True):
            if value is None:
                cause = f"{cells[place][:60]!r} in column {self._header[place]!r} is not a number"
                if is_quantity(cells[place]):
                    cause += "; run sar without -h or --human, which round the values"
                raise self._file.error(line, cause)
        return [math.nan if value is None else value for value in values]

    def table(self, options: ReadOptions) -> Table:
        origin = self._file.origin
        found = [
            (activity, instance, series)
            for activity, by_instance in self._series.items()
            for instance, series in by_instance.items()
        ]
        if not found:
            raise InputError(f"{origin}: no samples of an activity that the agent collects too")
        stamps, rows = _assign_rows([np.frombuffer(s.stamps, np.intc) for _, _, s in found])
        texts = list(self._stamps)
        keys = [texts[stamp].strip() for stamp in stamps]
        times = parse_times(origin, keys, [self._first_lines[stamp] for stamp in stamps], options)
        columns: dict[str, int] = {}
        for activity, instance, _ in found:
            for name in activity.names(instance):
                columns.setdefault(name, len(columns))
        totals = device_totals([(activity, instance) for activity, instance, _ in found])
        names = (*columns, *(total.name for total in totals))
        check_size(origin, len(keys), len(names))
        values = np.full((len(keys), len(names)), np.nan, np.float32)
        for (activity, instance, series), at in zip(found, rows, strict=True):
            places = [columns[name] for name in activity.names(instance)]
            block = np.frombuffer(series.values, np.float32).reshape(len(at), -1)
            values[at[:, np.newaxis], places] = block
            series.values = array("f")  # free it now: a day of samples is large
        values[np.isinf(values)] = np.nan
        restate_memory_used(values, columns)
        for place, total in enumerate(totals, start=len(columns)):
            values[:, place] = to_float32(total.compute(values, columns))
        notes = [f"{what}: {count:,}" for what, count in self._counts.items()]
        return Table.of(origin, "timestamp", times, names, values, notes)


def _assign_rows(series: list[NDArray[np.intc]]) -> tuple[list[int], list[NDArray[np.intp]]]:
    """Each row's stamp, and each series' rows.

    A stamp that a series repeats is a further row: local times repeat when clocks go back.
    """
    rows: dict[tuple[int, int], int] = {}
    known: dict[bytes, NDArray[np.intp]] = {}  # most series have the very same stamps
    assigned = []
    for stamps in series:
        if (own := known.get(stamps.tobytes())) is None:
            seen: Counter[int] = Counter()
            own = known[stamps.tobytes()] = np.empty(len(stamps), np.intp)
            for at, stamp in enumerate(stamps.tolist()):
                seen[stamp] += 1
                own[at] = rows.setdefault((stamp, seen[stamp]), len(rows))
        assigned.append(own)
    return [stamp for stamp, _ in rows], assigned


def _header_names(cells: Sequence[str]) -> list[str]:
    names = [re.sub(r'^[\s"#]+|[\s"]+$', "", cell[:200]) for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _is_header(names: Sequence[str]) -> bool:
    return set(COMMON) <= {name.lower() for name in names}
