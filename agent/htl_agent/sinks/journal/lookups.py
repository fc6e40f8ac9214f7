"""Reads that leave the host rows' values on the disk."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from htl_agent.core.records import DamageRecord, PredictionRecord
from htl_agent.sinks.journal.database import LAST_SEQ, AnyPath, load_names, scan_intact
from htl_agent.sinks.journal.entries import HOST
from htl_agent.sinks.journal.reader import READ_BYTES, reading

_DISORDER_SECONDS = 30  # predictions are written in order of time, give or take this


class RowMark(NamedTuple):
    host: str
    names: tuple[str, ...]  # one object for all rows with the same names
    time: float


def read_row_marks(path: AnyPath, since: float, until: float) -> list[RowMark]:
    """The host rows with `since <= time < until`, in order of time."""
    query = "WHERE kind = ? AND time >= ? AND time < ? ORDER BY time"
    return _marks(path, query, (HOST, since, until))


def read_last_row_marks(path: AnyPath, count: int) -> list[RowMark]:
    """The host rows that were written last."""
    return _marks(path, "NOT INDEXED WHERE kind = ? ORDER BY seq DESC LIMIT ?", (HOST, count))


def _marks(path: AnyPath, query: str, arguments: tuple[float, ...]) -> list[RowMark]:
    with reading(path) as database:
        if database is None:
            return []
        select = "SELECT CAST(host AS BLOB), layout, time FROM history"
        rows = database.execute(f"{select} {query}", arguments).fetchall()
        layouts = {digest: load_names(database, digest) for digest in {row[1] for row in rows}}
    alike = {names: names for names in layouts.values()}  # the journal keeps several copies
    layouts = {digest: alike[names] for digest, names in layouts.items()}
    return [
        RowMark(host.decode(errors="replace"), names, time)
        for host, digest, time in rows
        if host and isinstance(time, float) and (names := layouts[digest])
    ]


def read_predictions(path: AnyPath, since: float, until: float) -> Iterator[PredictionRecord]:
    """Predictions with `since <= time < until`, in the order written."""
    with reading(path) as database:
        if database is None:
            return
        query = "SELECT seq FROM predictions WHERE time < ? ORDER BY seq DESC LIMIT 1"
        (first,) = database.execute(query, (since - _DISORDER_SECONDS,)).fetchone() or (1,)
        for rows in scan_intact(database, "predictions", (first, LAST_SEQ), READ_BYTES):
            for row in rows:
                if since <= row.time < until:
                    yield msgspec.json.decode(row.body, type=PredictionRecord)


def read_damage_records(path: AnyPath) -> Iterator[DamageRecord]:
    where = """instr(CAST(body AS TEXT), '{"kind":"damage"') = 1"""
    with reading(path) as database:
        if database is None:
            return
        for rows in scan_intact(database, "flows", (1, LAST_SEQ), READ_BYTES, where):
            yield from (msgspec.json.decode(row.body, type=DamageRecord) for row in rows)
