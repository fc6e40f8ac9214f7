"""Reading rows from the journal, also while an agent writes it."""

import errno
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from math import inf
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from htl_agent.core.errors import InputError
from htl_agent.core.records import LabelRecord, Record, any_record
from htl_agent.core.rows import Floats
from htl_agent.sinks.journal.database import (
    AnyPath,
    LayoutCache,
    batches,
    check_format,
    journal_path,
    load_intact_lane,
    open_for_reading,
)
from htl_agent.sinks.journal.entries import Stored, unpack_values
from htl_agent.sinks.journal.kinds import HOST, KINDS, LANE_SHARES, Kind
from htl_agent.sinks.journal.snapshot import snapshot
from htl_agent.sinks.journal.store import STORE_ERRORS

_BLOCK_VALUES = 1_000_000


class HostBlock(NamedTuple):
    """Rows of one host that share their feature names. NaN is a missing value."""

    host: str
    names: tuple[str, ...]
    times: Floats
    values: Floats  # a row for each time, a column for each name


class Label(NamedTuple):
    host: str
    service: str
    time: float
    value: float
    measure: str  # changes with the unit, query or probe


class Selection(NamedTuple):
    """The rows with `since <= time < until`, of one host or of all."""

    since: float = -inf
    until: float = inf
    host: str | None = None

    def sql(self, kind: Kind, by_tag: bool = False) -> str:
        """Some kinds share a code, and are told apart only `by_tag`, which no index holds."""
        since, until = (float(np.clip(it, -1e308, 1e308)) for it in (self.since, self.until))
        where = f"kind = {kind.code} AND time >= {since!r} AND time < {until!r}"
        if self.host is not None:
            where += f" AND host = {host_sql(self.host)}"
        if by_tag and sum(it.code == kind.code for it in KINDS.values()) > 1:
            start = f'{{"kind":"{kind.record.__struct_config__.tag}"'.encode()
            where += f" AND substr(body, 1, {len(start)}) = x'{start.hex()}'"
        return where


def host_sql(host: str) -> str:
    return f"x'{host.encode(errors='backslashreplace').hex()}'"


def read_host_rows(
    path: AnyPath, since: float | None = None, until: float | None = None
) -> Iterator[HostBlock]:
    """Rows with `since <= time < until`, each host's in the order written, in blocks of up to 8 MB.

    `path` is the journal or its state directory. Damaged and folded rows are passed over.
    """
    for rows, layouts in _read(path, "host", since, until):
        runs: dict[bytes, list[list[Stored]]] = defaultdict(list)
        for row in rows:
            if names := layouts[row.layout]:
                own = runs[row.host]
                if (
                    not own
                    or own[-1][0].layout != row.layout
                    or (len(own[-1]) + 1) * len(names) > _BLOCK_VALUES
                ):
                    own.append([])
                own[-1].append(row)
        for host, own in runs.items():
            for run in own:
                names = layouts[run[0].layout] or ()
                values = np.stack([unpack_values(row.body, len(names)) for row in run])
                yield HostBlock(host.decode(), names, np.array([row.time for row in run]), values)


def read_labels(
    path: AnyPath, since: float | None = None, until: float | None = None
) -> Iterator[Label]:
    """Labels with `since <= time < until`, in the order written. A time-out is none."""
    for host, it in _label_records(path, since, until):
        if it.incident != "unanswered":
            yield Label(host, it.service, it.time, it.value, it.measure)


def read_label_records(
    path: AnyPath, since: float | None = None, until: float | None = None
) -> Iterator[LabelRecord]:
    return (record for _, record in _label_records(path, since, until))


def _label_records(
    path: AnyPath, since: float | None, until: float | None
) -> Iterator[tuple[str, LabelRecord]]:
    for rows, _ in _read(path, "label", since, until):
        for row in rows:
            yield row.host.decode(), msgspec.json.decode(row.body, type=LabelRecord)


def _read(
    path: AnyPath, kind: str, since: float | None, until: float | None
) -> Iterator[tuple[list[Stored], LayoutCache]]:
    wanted = Selection(-inf if since is None else since, inf if until is None else until)
    where = wanted.sql(KINDS[kind])
    with reading(path) as source, snapshot(source, {"history": where}) as database:
        for rows in batches(database, "history", where):
            yield rows, LayoutCache(database, "history")


def read_last_records(path: AnyPath, count: int) -> Iterator[tuple[str, Record]]:
    """Up to so many of each lane's last records, with their hosts. Rows are left out."""
    decode = msgspec.json.Decoder(any_record()).decode
    with reading(path) as database:
        for lane in LANE_SHARES:
            after = max(0, load_intact_lane(database, lane).last - count)
            for row in select(database, lane, f"kind != {HOST}", after):
                yield row.host.decode(), decode(row.body)


def journal_file(path: AnyPath) -> Path:
    return journal_path(path) if Path(path).is_dir() else Path(path)


@contextmanager
def reading(path: AnyPath) -> Iterator[sqlite3.Connection]:
    """The journal, read-only. Its errors become InputError."""
    is_open = False
    try:
        path = journal_file(path)
        path.stat()
        if not os.access(path, os.R_OK):  # SQLite would not say why; opening it would drop locks
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        with closing(open_for_reading(path)) as database:
            check_format(database, path)
            is_open = True
            yield database
    except STORE_ERRORS as error:
        if is_open and isinstance(error, OSError):
            raise  # the caller's own, such as a full disk under its output
        cause = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"{path}: cannot read the journal: {cause}") from None


def select(database: sqlite3.Connection, lane: str, where: str, after: int = 0) -> Iterator[Stored]:
    """The lane's intact rows that match and are numbered above `after`, in the order written."""
    for rows in batches(database, lane, where, after):
        yield from rows
