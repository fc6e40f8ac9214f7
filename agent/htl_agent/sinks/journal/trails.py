"""The course of a finding or an incident, put together from its records."""

import heapq
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from math import inf

import msgspec

from htl_agent.core.findings import SEVERITIES
from htl_agent.core.findings.magnitude import GROWTH, magnitude
from htl_agent.core.records import REMINDER_SECONDS, FindingRecord, IncidentRecord
from htl_agent.sinks.journal.database import evicted_through, has_lane, load_mark
from htl_agent.sinks.journal.entries import Stored
from htl_agent.sinks.journal.kinds import KIND_OF_CODE, STEPS, Kind
from htl_agent.sinks.journal.reader import Selection, host_sql, select

SILENCE_SECONDS = 3 * REMINDER_SECONDS  # a finding with no record for this long is not known
_KEY_SECONDS = STEPS["findings"].seconds + SILENCE_SECONDS  # between key records, at most
_LOOK_BACK_SECONDS = 86_400
_DETAILED_SECONDS = 7200  # a longer span needs no more than the key records
_START = "json_extract(CAST(body AS TEXT), '$.start')"

Episode = FindingRecord | IncidentRecord


@dataclass(slots=True)
class Trail:
    shown: Episode
    last: Episode
    last_row: Stored


def _identity(row: Stored, record: Episode) -> object:
    if isinstance(record, IncidentRecord):
        return row.host, record.incident
    return row.host, record.cause, record.subject, record.start


def _verdict(record: Episode) -> object:
    if isinstance(record, IncidentRecord):
        return record.severity, record.root.host, record.root.subject, record.root.cause
    return record.severity


def _measures(record: Episode) -> dict[str, float]:
    if isinstance(record, IncidentRecord):
        # Its first record comes before the harm has spread, and its last while all recover.
        ripeness = -abs(record.time - record.start - REMINDER_SECONDS)
        return {"findings": len(record.findings) + record.more_findings, "ripeness": ripeness}
    return record.measures


def _clear_growth(earlier: Episode, later: Episode) -> int:
    """The sign of the main measure's change, or 0 if that does not tell."""
    if isinstance(earlier, IncidentRecord) and isinstance(later, IncidentRecord):
        if earlier.root.cause != later.root.cause:
            return 0
        before, after, least = earlier.magnitude, later.magnitude, GROWTH
    else:
        before, after, least = magnitude(_measures(earlier)), magnitude(_measures(later)), 1
    return (after > least * before > 0) - (before > least * after > 0)


def _decoded(row: Stored) -> Episode:
    record: Episode = msgspec.json.decode(row.body, type=KIND_OF_CODE[row.kind].record)  # type: ignore[assignment]
    return record


def _worse(earlier: Episode, later: Episode) -> Episode:
    """By severity, by the main measure, and then by all, which nearly all grow with the harm."""
    if earlier.severity != later.severity:
        return min(earlier, later, key=lambda it: SEVERITIES.index(it.severity))
    before = _measures(earlier)
    growth = _clear_growth(earlier, later) or sum(
        (value > before[name]) - (value < before[name])
        for name, value in _measures(later).items()
        if name in before
    )
    return earlier if growth < 0 or later.event == "end" else later


def key_rows(rows: Iterable[Stored]) -> set[Stored]:
    """Of each trail, the worst record, and the first and last with each severity and root."""
    kept = set()
    trails: dict[object, Trail] = {}
    worst: dict[object, Stored] = {}
    for row in rows:
        record = _decoded(row)
        if (trail := trails.get(key := _identity(row, record))) is None:
            trail = trails[key] = Trail(record, record, row)
            kept.add(row)
        elif _verdict(record) != _verdict(trail.last):
            kept |= {trail.last_row, row}
        trail.shown, trail.last, trail.last_row = _worse(trail.shown, record), record, row
        if trail.shown is record:
            worst[key] = row
    return {*kept, *worst.values(), *(it.last_row for it in trails.values())}


def kept_rows(database: sqlite3.Connection, kind: Kind, wanted: Selection) -> Iterator[Stored]:
    """Every record of a kind of KEY_LANES that is still kept, in the order written."""
    return _rows(database, kind, wanted.sql(kind), evicted_through(database, kind.lane))


def _rows(
    database: sqlite3.Connection, kind: Kind, where: str, keys_through: int
) -> Iterator[Stored]:
    """The key records up to a number, and all records after it."""
    for row in select(database, STEPS[kind.lane].into, f"{where} AND layout <= {keys_through}"):
        yield Stored(row.layout, *row[1:5], 0, row.host, row.body)
    yield from select(database, kind.lane, where, keys_through)


def read_trails(
    database: sqlite3.Connection,
    kind: Kind,
    wanted: Selection,
    limit: int,
    hosts: Collection[str] | None = None,
) -> list[Trail]:
    """Of those that began by `until`, and had not ended by `since` as far as records say.

    Each shows its worst record in the span or, for one moment, the last one before it. Past
    `limit`, the mildest and oldest of those that have ended may be left out.
    """
    since, until, host = wanted
    evicted, summarised = evicted_through(database, "findings"), load_mark(database, "findings")
    trails = _Trails(since, until, limit)
    among = "" if hosts is None else f" AND host IN ({', '.join(map(host_sql, hosts))})"

    def read(start: float, end: float, keys_through: int) -> Iterator[Stored]:
        where = Selection(start, end, host).sql(kind) + among
        return _rows(
            database, kind, f"{where} AND {_START} <= {min(until, 1e308) + 1!r}", keys_through
        )

    first = _last_before(database, kind, wanted) - SILENCE_SECONDS
    reached, is_long = until + SILENCE_SECONDS, until - since > _DETAILED_SECONDS
    trails.add(read(first, reached, summarised if is_long else evicted))
    # What follows tells the ends, and of the findings whose records in the span were evicted.
    step = _KEY_SECONDS
    while reached < inf and (step == _KEY_SECONDS or trails.has_open):
        end = reached + step if step < _LOOK_BACK_SECONDS else inf
        trails.add(read(reached, end, summarised))
        reached, step = end, 4 * step
    if trails.lacks_beginnings:
        trails.add_earlier(read(first - _KEY_SECONDS, first, summarised))
    return [*trails.by_identity.values()]


def _last_before(database: sqlite3.Connection, kind: Kind, wanted: Selection) -> float:
    """When a record was last written before the span. Reminders may have paused since then."""
    where = Selection(wanted.since - _LOOK_BACK_SECONDS, wanted.since, wanted.host).sql(kind)
    times = [
        database.execute(f"SELECT max(time) FROM {lane} WHERE {where}").fetchone()[0]
        for lane in ("findings", "past_findings")
        if has_lane(database, lane)
    ]
    return max((it for it in times if isinstance(it, float)), default=wanted.since)


class _Trails:
    """Takes records in the order written, and keeps only what the span needs."""

    def __init__(self, since: float, until: float, limit: int) -> None:
        self.by_identity: dict[object, Trail] = {}
        self._since, self._until, self._limit = since, until, limit
        self._trimmed_at = 2 * limit

    @property
    def has_open(self) -> bool:
        return any(it.last.event != "end" for it in self.by_identity.values())

    @property
    def lacks_beginnings(self) -> bool:
        return any(
            it.shown.time > self._until and it.shown.event != "start"
            for it in self.by_identity.values()
        )

    def add(self, rows: Iterable[Stored]) -> None:
        for row in rows:
            record = _decoded(row)
            key = _identity(row, record)
            if record.start > self._until or (record.event == "end" and record.time < self._since):
                self.by_identity.pop(key, None)
            elif trail := self.by_identity.get(key):
                trail.shown = self._more_telling(trail.shown, record)
                if row.seq > trail.last_row.seq:
                    trail.last, trail.last_row = record, row
            else:
                self.by_identity[key] = Trail(record, record, row)
                if len(self.by_identity) > self._trimmed_at:
                    self._trim()

    def add_earlier(self, rows: Iterable[Stored]) -> None:
        for row in rows:
            record = _decoded(row)
            if trail := self.by_identity.get(_identity(row, record)):
                trail.shown = self._more_telling(trail.shown, record)

    def _more_telling(self, shown: Episode, other: Episode) -> Episode:
        def distance(it: Episode) -> tuple[int, float]:
            if it.time < self._since:
                return 1, -it.time
            return (2, it.time) if it.time > self._until else (0, 0)

        if distance(shown) == distance(other):
            return _worse(shown, other)
        return min(shown, other, key=distance)

    def _trim(self) -> None:
        ended = {key: it for key, it in self.by_identity.items() if it.last.event == "end"}
        for key in heapq.nlargest(
            len(ended) - self._limit,
            ended,
            lambda it: (SEVERITIES.index(ended[it].shown.severity), -ended[it].last.time),
        ):
            del self.by_identity[key]
        self._trimmed_at = len(self.by_identity) + self._limit
