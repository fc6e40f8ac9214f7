"""Reading the training history, also while an agent writes it."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from htl_agent.core.errors import InputError
from htl_agent.core.records import LabelRecord
from htl_agent.core.rows import Floats
from htl_agent.sinks.journal.database import (
    LAST_SEQ,
    AnyPath,
    check_format,
    connect,
    is_damage,
    journal_path,
    load_names,
    scan_intact,
)
from htl_agent.sinks.journal.entries import HOST, LABEL, Stored, unpack_values
from htl_agent.sinks.journal.store import STORE_ERRORS

READ_BYTES = 1_000_000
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


def read_host_rows(
    path: AnyPath, since: float | None = None, until: float | None = None
) -> Iterator[HostBlock]:
    """Rows with `since <= time < until`, each host's in the order written, in blocks of up to 8 MB.

    `path` is the journal or its state directory. Damaged rows are passed over.
    """
    for rows, layouts in _read(path, HOST, since, until):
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
    """Labels with `since <= time < until`, in the order written."""
    for rows, _ in _read(path, LABEL, since, until):
        for row in rows:
            record = msgspec.json.decode(row.body, type=LabelRecord)
            yield Label(
                row.host.decode(), record.service, record.time, record.value, record.measure
            )


def _read(
    path: AnyPath, kind: int, since: float | None, until: float | None
) -> Iterator[tuple[list[Stored], dict[int, tuple[str, ...] | None]]]:
    where = f"kind = {kind} AND time >= {_literal(since, -1)} AND time < {_literal(until, 1)}"
    with reading(path) as database:
        if database is None:
            return
        for rows in scan_intact(database, "history", _span(database, where), READ_BYTES, where):
            digests = {row.layout for row in rows}
            yield rows, {digest: load_names(database, digest) for digest in digests}


@contextmanager
def reading(path: AnyPath) -> Iterator[sqlite3.Connection | None]:
    """The journal, or None if it has not been set up yet. Its errors become InputError."""
    path = Path(path)
    try:
        path = journal_path(path) if path.is_dir() else path
        path.stat()
        with closing(connect(path, "ro")) as database:
            yield database if check_format(database, path) else None
    except STORE_ERRORS as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"{path}: cannot read the journal: {cause}") from None


def _literal(moment: float | None, side: int) -> str:
    return repr(side * 1e308 if moment is None else float(np.clip(moment, -1e308, 1e308)))


def _span(database: sqlite3.Connection, where: str) -> tuple[int, int]:
    """The first and last numbers that can match, by the index if that is intact."""
    query = f"SELECT ifnull(min(seq), 1), ifnull(max(seq), 0) FROM history WHERE {where}"
    try:
        first, last = database.execute(query).fetchone()
    except sqlite3.Error as error:
        if not is_damage(error):
            raise
        return 1, LAST_SEQ
    return first, last
