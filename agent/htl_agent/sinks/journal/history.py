"""Questions about the past, answered from one journal whether or not an agent is writing it."""

import copy
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from math import inf
from pathlib import Path

import msgspec

from htl_agent.core.findings import SEVERITIES
from htl_agent.core.records import FlowRecord, IncidentRecord, MapRecord, Record
from htl_agent.sinks.journal.database import (
    CONTAINERS_SINCE,
    FINDINGS_SINCE,
    HAS_OTHER_HOSTS,
    AnyPath,
    has_lane,
    load_mark,
)
from htl_agent.sinks.journal.entries import Stored, unpacked
from htl_agent.sinks.journal.gaps import POLL_SLACK, Coverage, read_health
from htl_agent.sinks.journal.kinds import KEY_LANES, KINDS, STEPS
from htl_agent.sinks.journal.lock import is_in_use
from htl_agent.sinks.journal.past_findings import (
    PastFinding,
    PastIncident,
    past_finding,
    past_incident,
)
from htl_agent.sinks.journal.reader import Selection, journal_file, reading, select
from htl_agent.sinks.journal.snapshot import snapshot
from htl_agent.sinks.journal.summaries import MAX_POLL_SECONDS, Sample, longest_pause
from htl_agent.sinks.journal.timeline import (
    MAX_ROWS,
    QUARTERS,
    Series,
    Span,
    by_time,
    lanes_read,
    level_for,
    make_series,
    read_samples,
    stretches,
)
from htl_agent.sinks.journal.trails import SILENCE_SECONDS, Trail, kept_rows, read_trails
from htl_agent.sinks.journal.writer import BATCH_SECONDS

MAX_POINTS = 2000
MAX_SERIES = 500
_HOST = KINDS["host"]
_MARGIN = longest_pause(MAX_POLL_SECONDS)  # to see the polls on both sides of a span
_MAP_SECONDS = 60  # more than lie between two maps, until they are folded
_CUT_SHORT = "the agent stopped without warning, and it may go on"


@contextmanager
def open_history(path: AnyPath) -> Iterator["History"]:
    """`path` is a journal or its state directory. Raises InputError if it cannot be read."""
    with reading(path) as database:
        yield History(database, journal_file(path))


class History:
    """A read-only connection, for one thread. No read is long enough to hold up the writer.

    Times are seconds since the epoch. `host` chooses one host of a fleet's journal.
    """

    def __init__(self, database: sqlite3.Connection, path: Path) -> None:
        self.database = database
        self._is_live = is_in_use(path)
        self.is_fleet = bool(load_mark(database, HAS_OTHER_HOSTS))

    @contextmanager
    def frozen(self, name: str, wanted: Selection) -> Iterator["History"]:
        """These records of one kind as they are now, however slowly they are then read."""
        kind = KINDS[name]
        lanes = {kind.lane: wanted.sql(kind, by_tag=True)}
        if kind is _HOST:
            lanes = lanes_read(kind, wanted)
        elif kind.lane in KEY_LANES:
            lanes[STEPS[kind.lane].into] = lanes[kind.lane]
        frozen = copy.copy(self)
        with snapshot(self.database, lanes) as frozen.database:
            yield frozen

    def extent(self) -> Span | None:
        """From the oldest host row to the newest, or to the present while an agent runs."""
        times = []
        for lane in _HOST.lane, "minutes", "quarters":
            if has_lane(self.database, lane):
                for end in "min", "max":
                    query = f"SELECT {end}(time) FROM {lane} WHERE kind = {_HOST.code}"
                    times.append(self.database.execute(query).fetchone()[0])
        times = [it for it in times if isinstance(it, float)]
        return Span(min(times), self._up_to_now(max(times))) if times else None

    def coverage(
        self, since: float = -inf, until: float = inf, host: str | None = None
    ) -> list[Span]:
        """The stretches in which the agent polled, cut to the span. The rest has no data."""
        samples = self._host_samples(Selection(since - _MARGIN, until + _MARGIN, host))
        return self._stretches(samples, since, until)

    def coverage_of(self, span: Span, host: str | None = None) -> Coverage:
        """What is known of one host's findings: by default, of the agent's own."""
        wider = span.start - POLL_SLACK, span.end + POLL_SLACK
        by_host = read_health(self.database, Selection(*wider, host))  # it may have been renamed
        health = [it for stretches in by_host.values() for it in stretches]
        polled = self.coverage(*wider, host)
        return Coverage(host, polled, health, self.findings_since(), self.is_fleet)

    def coverage_of_each(self, span: Span) -> list[Coverage]:
        """Of every host that has rows in the span or in the hour before it."""
        since, until = span.start - POLL_SLACK, span.end + POLL_SLACK
        by_host = defaultdict(list)
        for sample in self._host_samples(Selection(since - 3600, until + _MARGIN)):
            by_host[sample.row.host.decode()].append(sample)
        health, kept = read_health(self.database, Selection(since, until)), self.findings_since()
        return [
            Coverage(host, self._stretches(it, since, until), health.get(host, []), kept, True)
            for host, it in by_host.items()
            if "/" not in host  # a pod's findings are its node's
        ]

    def _stretches(self, samples: list[Sample], since: float, until: float) -> list[Span]:
        spans = stretches(samples) if samples else []
        if spans:
            spans[-1] = Span(spans[-1].start, self._up_to_now(spans[-1].end))
        cut = (Span(max(start, since), min(end, until)) for start, end in spans)
        return [it for it in cut if it.start <= it.end]

    def hosts(self, since: float = -inf, until: float = inf) -> list[str]:
        """Those with rows in the span, to within a quarter of an hour."""
        samples = read_samples(self.database, _HOST, Selection(since, until), QUARTERS)
        return sorted({sample.row.host.decode() for sample, _ in samples})

    def own_host(self) -> str | None:
        """The name on the newest row."""
        query = f"SELECT CAST(host AS BLOB) FROM {_HOST.lane} ORDER BY seq DESC LIMIT 1"
        row = has_lane(self.database, _HOST.lane) and self.database.execute(query).fetchone()
        return row[0].decode(errors="replace") if row and row[0] else None

    def findings_since(self) -> float:
        """Before this time there may be rows, but findings were not recorded or are not kept."""
        if not has_lane(self.database, "findings"):
            return inf
        return load_mark(self.database, FINDINGS_SINCE) or -inf

    def containers_since(self) -> float:
        """Before this time, response times and their findings do not say whose they are."""
        return load_mark(self.database, CONTAINERS_SINCE) or -inf

    def findings(
        self,
        since: float,
        until: float,
        host: str | None = None,
        limit: int = MAX_ROWS,
        among: Collection[str] | None = None,
    ) -> list[PastFinding]:
        """Those that were open at some time in the span, by start. Give a moment as both ends.

        Past `limit`, the worst and latest are kept. They name processes and containers. `among`
        chooses several hosts.
        """
        wanted = Selection(since, until, host)
        trails = read_trails(self.database, KINDS["finding"], wanted, limit, among)
        found = [past_finding(trail, *self._end_of(trail)) for trail in trails]
        found = [it for it in found if it.end is None or it.end >= since]
        found.sort(key=lambda it: (it.rank, -(it.end or inf)))
        return sorted(found[:limit], key=lambda it: (it.start, it.rank, it.cause, it.subject))

    def incidents(self, since: float, until: float, limit: int = MAX_ROWS) -> list[PastIncident]:
        """Chosen as findings are, but the worst and latest come first."""
        trails = read_trails(self.database, KINDS["incident"], Selection(since, until), limit)
        found = [
            past_incident(trail.shown, *self._end_of(trail))
            for trail in trails
            if isinstance(trail.shown, IncidentRecord)
        ]
        found = [it for it in found if it.end is None or it.end >= since]
        found.sort(key=lambda it: (SEVERITIES.index(it.record.severity), -(it.end or inf)))
        return found[:limit]

    def map_at(self, moment: float) -> MapRecord | None:
        """The last one before the moment, unless that is too old to stand for it."""
        for seconds in _MAP_SECONDS, STEPS["maps"].seconds + _MAP_SECONDS:
            wanted = Selection(moment - seconds, moment + 0.5)
            if rows := [*kept_rows(self.database, KINDS["map"], wanted)]:
                return msgspec.json.decode(unpacked(rows[-1]).body, type=MapRecord)
        return None

    def series(
        self,
        kind: str,
        since: float,
        until: float,
        names: Collection[str] | Callable[[str], object] | None = None,
        points: int = 600,
        host: str | None = None,
        spread: bool = False,
    ) -> Series:
        """The numbers of one kind of record as at most `points` points, and a row for each gap.

        `names` lists or filters them: a `host` counter, a `label`'s SERVICE, or a `prediction`'s
        MODEL/prediction, MODEL/lower and MODEL/upper. Latencies are in seconds.
        """
        wanted = Selection(since, until, host)
        level = level_for(self.database, KINDS[kind], wanted)
        samples = read_samples(self.database, KINDS[kind], wanted, level)
        is_wanted = names if callable(names) else bool if names is None else set(names).__contains__
        span = Span(since, max(until, since + 1))
        points = min(max(points, 1), MAX_POINTS)
        return make_series(samples, is_wanted, span, points, MAX_SERIES, spread)

    def records(
        self, kind: str, since: float, until: float, host: str | None = None, limit: int = MAX_ROWS
    ) -> list[Record]:
        """The first records with `since <= time < until`, of any kind but `host`."""
        rows = islice(self.rows(kind, Selection(since, until, host)), limit)
        return [msgspec.json.decode(row.body, type=KINDS[kind].record) for row in rows]

    def flows_at(self, moment: float, limit: int = MAX_ROWS) -> list[FlowRecord]:
        """The last record of each flow that had a fault then. Healthy flows leave no record."""
        if not has_lane(self.database, "flows"):
            return []
        wanted = Selection(moment - SILENCE_SECONDS / 2, moment + 0.001)
        query = f"SELECT seq FROM flows WHERE {wanted.sql(KINDS['flow'])} ORDER BY seq DESC"
        (before,) = self.database.execute(f"{query} LIMIT 1 OFFSET {4 * limit}").fetchone() or (0,)
        latest = {}
        for row in select(self.database, "flows", wanted.sql(KINDS["flow"], by_tag=True), before):
            record = msgspec.json.decode(row.body, type=FlowRecord)
            latest[record.container, record.local, record.peer] = record
        return [it for it in latest.values() if it.event != "end"][-limit:]

    def rows(self, kind: str, wanted: Selection) -> Iterator[Stored]:
        if KINDS[kind].lane in KEY_LANES:
            return map(unpacked, kept_rows(self.database, KINDS[kind], wanted))
        return select(self.database, KINDS[kind].lane, wanted.sql(KINDS[kind], by_tag=True))

    def _host_samples(self, wanted: Selection) -> list[Sample]:
        """Summaries never bridge a gap, so the coarsest tell as much as the rows do."""
        return by_time(it for it, _ in read_samples(self.database, _HOST, wanted, QUARTERS))

    def _up_to_now(self, last: float) -> float:
        """A running agent's newest rows wait in memory for a moment."""
        if not self._is_live:
            return last
        query = f"SELECT time FROM {_HOST.lane} WHERE kind = {_HOST.code} AND time < ?"
        before = self.database.execute(f"{query} ORDER BY time DESC LIMIT 1", (last,)).fetchone()
        step = min(last - before[0], MAX_POLL_SECONDS) if before else 1
        now = time.time()
        return now if 0 < now - last < BATCH_SECONDS + step + 2 else last

    def _end_of(self, trail: Trail) -> tuple[float | None, str | None]:
        """When and why it ended."""
        last, row = trail.last, trail.last_row
        if last.event == "end":
            return last.time, last.reason
        if (end := self._last_heard(row) if self.is_fleet else self._last_poll(row)) is None:
            return None, None
        return max(end, last.time), _CUT_SHORT

    def _last_poll(self, row: Stored) -> float | None:
        """Of the agent that wrote the row, or None if it still runs."""
        if self._is_live:
            query = f"SELECT run FROM {_HOST.lane} ORDER BY seq DESC LIMIT 1"
            if self.database.execute(query).fetchone() in (None, (row.run,)):
                return None
        return self._last_polls.get(row.run, -inf)

    @cached_property
    def _last_polls(self) -> dict[int, float]:
        samples = read_samples(self.database, _HOST, Selection(), QUARTERS)
        return {sample.row.run: sample.last for sample, _ in samples}

    def _last_heard(self, row: Stored) -> float | None:
        """Another host's restart does not show, but its reminders stop."""
        if self._is_live and time.time() - row.time < SILENCE_SECONDS:
            return None
        spans = self.coverage(row.time, row.time + SILENCE_SECONDS / 3, row.host.decode())
        return spans[0].end if spans else -inf
