"""A span of time at a chosen resolution, pieced together from records and summaries."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats
from htl_agent.sinks.journal.database import LayoutCache, evicted_through, has_lane, load_mark
from htl_agent.sinks.journal.kinds import STEPS, Kind
from htl_agent.sinks.journal.reader import Selection, select
from htl_agent.sinks.journal.summaries import (
    MAX_POLL_SECONDS,
    STRETCH,
    Names,
    Sample,
    longest_pause,
)

RECORDS, MINUTES, QUARTERS = range(3)
_SECONDS = (0, STEPS["history"].seconds, STEPS["minutes"].seconds)
_LONGEST_SPAN = (2.1 * 3600, 2.1 * 86_400)  # that is read from records, and from minutes
_SPREAD_PARTS = 4  # a summary that covers more points than this is repeated at each
MAX_ROWS = 10_000  # past this, records give way to minutes, or are sampled if there are none


class Span(NamedTuple):
    start: float
    end: float


@dataclass(frozen=True)
class Series:
    """The arrays have a row for each time and a column for each name.

    Every time is one with data, but for a row of NaN in each gap.
    """

    names: Names
    times: Floats
    mean: Floats
    low: Floats
    peak: Floats
    spread_seconds: float = field(default=0, kw_only=True)  # of the longest summary that is spread


def level_for(database: sqlite3.Connection, kind: Kind, wanted: Selection) -> int:
    """The finest level that is quick to read."""
    level = sum(wanted.until - wanted.since > longest for longest in _LONGEST_SPAN)
    if level == RECORDS and has_lane(database, kind.lane):
        query = f"SELECT count(*) FROM (SELECT 1 FROM {kind.lane} WHERE {wanted.sql(kind)} LIMIT ?)"
        if database.execute(query, (MAX_ROWS + 1,)).fetchone()[0] > MAX_ROWS:
            return MINUTES
    return level


def read_samples(
    database: sqlite3.Connection, kind: Kind, wanted: Selection, level: int
) -> Iterator[tuple[Sample, LayoutCache]]:
    """Rows of `level`, coarser ones for what it has evicted, and finer ones for what it lacks yet.

    The coarser come first, and no record is counted twice.
    """
    lanes = kind.lane, "minutes", "quarters"
    evicted = [evicted_through(database, lane) for lane in lanes[:QUARTERS]]
    summarised = [load_mark(database, lane) for lane in lanes[:QUARTERS]]
    covered: dict[tuple[bytes, int], int] = {}
    for at in QUARTERS, MINUTES, RECORDS:
        if at > level and not evicted[level]:
            continue
        where = lanes_read(kind, wanted)[lanes[at]]
        after = summarised[at] if at < level else 0
        if at == RECORDS < level and has_lane(database, kind.lane):
            where += _thinning(database, kind.lane, f"{where} AND seq > {after}")
        layouts = LayoutCache(database, lanes[at])
        for row in select(database, lanes[at], where, after):
            sample = Sample.of(row, lanes[at])
            if at > level == RECORDS and sample.first_seq > evicted[RECORDS]:
                continue
            if at == QUARTERS > level and sample.source_seq > evicted[MINUTES]:
                continue
            if sample.last_seq > covered.get((row.host, row.run), 0):
                covered[row.host, row.run] = sample.last_seq
                if sample.last >= wanted.since:
                    yield sample, layouts


def lanes_read(kind: Kind, wanted: Selection) -> dict[str, str]:
    """The rows of each lane that `read_samples` may look at, in SQL."""
    return {
        lane: wanted._replace(since=wanted.since - STRETCH * seconds).sql(kind)
        for lane, seconds in zip((kind.lane, "minutes", "quarters"), _SECONDS, strict=True)
    }


def _thinning(database: sqlite3.Connection, lane: str, where: str) -> str:
    """A condition that keeps one second in a few, as for a journal of 0.1.0 with no summaries."""
    query = f"SELECT min(time), max(time), count(*) FROM {lane} WHERE {where}"
    first, last, rows = database.execute(query).fetchone()
    if rows <= MAX_ROWS or last - first <= MAX_ROWS:
        return ""
    least = int(min(last - first, rows) / MAX_ROWS) + 1
    # A stride that shares a factor with the poll's interval could miss every row.
    stride = next(it for it in count(least) if it % 2 and it % 3 and it % 5)
    return f" AND CAST(time AS INTEGER) % {stride} = 0"


def stretches(samples: Sequence[Sample]) -> list[Span]:
    """Where host rows follow one another without a gap. The samples are by time."""
    found: list[Span] = []
    starts = _follows_gap(samples, MAX_POLL_SECONDS)
    for index, sample in enumerate(samples):
        if not found or (starts[index] and sample.row.time > found[-1].end):
            found.append(Span(sample.row.time, sample.last))
        else:
            found[-1] = Span(found[-1].start, max(found[-1].end, sample.last))
    return found


def _follows_gap(samples: Sequence[Sample], longest_step: float) -> NDArray[np.bool_]:
    """A pause is a gap if it is much longer than the steps on both sides of it."""
    first, last, records = np.array([(it.row.time, it.last, it.records) for it in samples]).T
    pauses = first[1:] - np.maximum.accumulate(last)[:-1]
    inner = (last - first) / np.where(records > 1, records - 1, np.nan)
    before = np.where(records[:-1] > 1, inner[:-1], np.r_[np.nan, pauses][:-1])
    after = np.where(records[1:] > 1, inner[1:], np.r_[pauses, np.nan][1:])
    steps = np.fmin(np.fmin(before, after), longest_step)
    return np.append(False, pauses > [longest_pause(step) for step in steps.tolist()])


def by_time(samples: Iterable[Sample]) -> list[Sample]:
    return sorted(samples, key=lambda sample: sample.row.time)


def make_series(
    samples: Iterable[tuple[Sample, LayoutCache]],
    is_wanted: Callable[[str], object],
    span: Span,
    points: int,
    max_names: int,
    spread: bool = False,
) -> Series:
    """Samples that fall into the same of `points` equal parts of the span become one point.

    With `spread`, a long summary lies flat over all of its time, as a chart needs. One point in
    its middle would pass for a measurement of that moment.
    """
    columns: dict[str, int] = {}
    places: dict[Names, tuple[list[int], list[int]]] = {}
    kept: list[Sample] = []
    parts = []
    known: Names | None = None
    for sample, layouts in samples:
        if (stored_names := layouts[sample.row.layout]) is None:
            continue
        names, numbers = sample.numbers(stored_names)
        if names is not known:  # hashing thousands of names would cost more than all the rest
            if names not in places:
                for name in filter(is_wanted, names):
                    if len(columns) < max_names:
                        columns.setdefault(name, len(columns))
                found = [at for at, name in enumerate(names) if name in columns]
                places[names] = found, [columns[names[at]] for at in found]
            known, (sources, targets) = names, map(np.array, places[names])
        if len(sources):
            kept.append(sample)
            parts.append((targets, numbers[:, sources]))
    if not kept:
        return Series((), np.empty(0), *np.empty((3, 0, 0)))
    table = np.full((3, len(kept), len(columns)), np.nan)
    for row, (targets, numbers) in enumerate(parts):
        table[:, row, targets] = numbers
    order = np.argsort([it.row.time for it in kept], kind="stable")
    ordered = [kept[at] for at in order]
    return _downsampled(tuple(columns), ordered, table[:, order], span, points, spread)


def _downsampled(
    names: Names, samples: list[Sample], table: Floats, span: Span, points: int, spread: bool
) -> Series:
    first, last, records = np.array([(it.row.time, it.last, it.records) for it in samples]).T
    step = (span.end - span.start) / points
    is_spread = spread & (last - first > _SPREAD_PARTS * step)
    start = np.where(is_spread, first, (first + last) / 2).clip(*span)
    repeats = 1 + np.where(is_spread, (last.clip(*span) - start) // step, 0).astype(int)
    source = np.repeat(np.arange(len(samples)), repeats)
    repeat = np.arange(len(source)) - np.searchsorted(source, source)
    times, table = np.maximum.accumulate(start[source] + repeat * step), table[:, source]
    parts = np.minimum((times - span.start) / (span.end - span.start) * points // 1, points - 1)
    starts = np.flatnonzero(np.r_[True, np.diff(parts) > 0])
    weights = np.isfinite(table[0]) * records[source, np.newaxis]
    total = np.add.reduceat(np.where(weights, table[0], 0) * weights, starts)
    weight = np.add.reduceat(weights, starts)
    mean = total / np.where(weight, weight, np.nan)
    low, peak = np.fmin.reduceat(table[1], starts), np.fmax.reduceat(table[2], starts)
    middles = np.add.reduceat(times, starts) / np.diff(np.r_[starts, len(times)])
    gaps = np.flatnonzero((_gaps_between_moments(samples)[source] & (repeat == 0))[starts])
    mean, low, peak = (np.insert(it, gaps, np.nan, axis=0) for it in (mean, low, peak))
    gap_times = (middles[gaps - 1] + middles[gaps]) / 2
    longest = float((last - first).max(where=is_spread, initial=0))
    return Series(
        names, np.insert(middles, gaps, gap_times), mean, low, peak, spread_seconds=longest
    )


def _gaps_between_moments(samples: list[Sample]) -> NDArray[np.bool_]:
    """Several services have a record at one moment, which must not pass for a short step."""
    _, distinct = np.unique([it.row.time for it in samples], return_index=True)
    gaps = np.zeros(len(samples), bool)
    gaps[distinct] = _follows_gap([samples[at] for at in distinct], 3600)
    return gaps
