"""The journal's file format, and reading from a file that may be damaged."""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from htl_agent.core.errors import InputError
from htl_agent.sinks.journal.entries import LANE_SHARES, Stored, unpack_names, verified

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"HTLj")
PAGE_BYTES = 2048  # a commit rewrites whole pages, so small ones spare the disk
LAST_SEQ = 2**63 - 1

AnyPath = str | os.PathLike[str]

_LANE_TABLES = "".join(
    f"""CREATE TABLE {lane} (seq INTEGER PRIMARY KEY, run INTEGER, stamp INTEGER, kind INTEGER,
        time REAL, layout INTEGER, host BLOB, body BLOB, checksum INTEGER);"""
    for lane in LANE_SHARES
)
_SCHEMA = f"""
    PRAGMA page_size = {PAGE_BYTES};
    PRAGMA auto_vacuum = INCREMENTAL;
    BEGIN;
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    CREATE TABLE lanes (name TEXT PRIMARY KEY, pages INTEGER, evicted INTEGER, cursor INTEGER,
        last INTEGER, salvaged INTEGER, checksum INTEGER) WITHOUT ROWID;
    CREATE TABLE layouts (digest INTEGER PRIMARY KEY, lease INTEGER, names BLOB);
    CREATE INDEX layouts_by_lease ON layouts (lease);
    {_LANE_TABLES}
    CREATE INDEX history_by_time ON history (kind, time);
    COMMIT;
"""
_DAMAGE_CODES = {
    sqlite3.SQLITE_CONSTRAINT,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_ERROR,  # such as a table that is gone
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_TOOBIG,  # a damaged length: nothing that large is ever written
}


class DamageError(Exception):
    """Damage that SQLite itself does not notice."""


@dataclass(slots=True)
class Lane:
    """A lane holds the records numbered from `evicted + 1` to `last`."""

    pages: int = 0
    evicted: int = 0
    cursor: int | None = None  # Kafka is done with all up to here; None until it is first used
    last: int = 0
    salvaged: int = 0  # up to here numbers may be missing; beyond, a missing one is new damage


def journal_path(state_dir: AnyPath) -> Path:
    return Path(state_dir) / "journal.sqlite"


def error_code(error: Exception) -> int:
    """SQLite's primary result code, or 0."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def is_damage(error: Exception) -> bool:
    # SQLite quotes a damaged schema in its message, which Python then fails to decode.
    return isinstance(error, DamageError | UnicodeDecodeError) or error_code(error) in _DAMAGE_CODES


def connect(path: Path, mode: str) -> sqlite3.Connection:
    database = sqlite3.connect(
        f"{path.absolute().as_uri()}?mode={mode}",
        uri=True,
        timeout=0.5 if mode == "rw" else 10,
        isolation_level=None,
        check_same_thread=False,
    )
    database.text_factory = bytes
    return database


def check_format(database: sqlite3.Connection, path: Path) -> bool:
    """Whether the file has been set up yet. Refuses a format that is not this one."""
    application, version, tables = database.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application == version == tables == 0:
        return False
    if application != APPLICATION_ID:
        raise DamageError("not an htl-agent journal")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path}: journal format {version} is newer than this htl-agent knows"
            f" ({FORMAT_VERSION}); upgrade, or use another state directory"
        )
    return True


def open_for_writing(path: Path) -> sqlite3.Connection:
    """Makes the file if need be. SQLite gives its side files the same permissions."""
    if not path.exists():
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    database = connect(path, "rw")
    try:
        if not check_format(database, path):
            database.executescript(_SCHEMA)
        database.executescript(
            """PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
            PRAGMA wal_autocheckpoint = 0; PRAGMA secure_delete = OFF;
            PRAGMA cache_size = -1500; PRAGMA cell_size_check = ON;"""
        )
    except BaseException:
        database.close()
        raise
    return database


def save_lane(database: sqlite3.Connection, name: str, lane: Lane) -> None:
    values = (lane.pages, lane.evicted, lane.cursor, lane.last, lane.salvaged)
    row = (name, *values, zlib.crc32(repr(values).encode()))
    database.execute("REPLACE INTO lanes VALUES (?, ?, ?, ?, ?, ?, ?)", row)


def load_lane(database: sqlite3.Connection, name: str) -> Lane:
    query = "SELECT pages, evicted, cursor, last, salvaged, checksum FROM lanes WHERE name = ?"
    row = database.execute(query, (name,)).fetchone()
    if row is None:
        return Lane()
    if zlib.crc32(repr(row[:-1]).encode()) != row[-1]:
        raise DamageError(f"the state of {name} fails its checksum")
    return Lane(*row[:-1])


def load_names(database: sqlite3.Connection, digest: int) -> tuple[str, ...] | None:
    """None if they are damaged or gone."""
    try:
        row = database.execute("SELECT names FROM layouts WHERE digest = ?", (digest,)).fetchone()
    except sqlite3.Error as error:
        if not is_damage(error):
            raise
        return None
    return unpack_names(row[0]) if row else None


def read_rows(
    database: sqlite3.Connection,
    lane: str,
    seqs: tuple[int, int],
    max_bytes: int,
    where: str = "1",
) -> list[Stored]:
    """The next rows in a closed range. The read ends here, so it never holds up a checkpoint."""
    rows: list[Stored] = []
    # With the range's end in the query, one damaged number would end the scan unnoticed.
    query = f"SELECT * FROM {lane} NOT INDEXED WHERE seq >= ? AND {where} ORDER BY seq"
    with closing(database.execute(query, seqs[:1])) as cursor:
        for row in cursor:
            stored = verified(row)
            if stored is None or stored.seq < (rows[-1].seq + 1 if rows else seqs[0]):
                raise DamageError(f"record {row[0]} of {lane} fails its checksum")
            if stored.seq > seqs[1]:
                break
            rows.append(stored)
            max_bytes -= len(stored.body) + 200
            if max_bytes <= 0:
                break
    return rows


def scan_intact(
    database: sqlite3.Connection,
    lane: str,
    seqs: tuple[int, int],
    max_bytes: int,
    where: str = "1",
) -> Iterator[list[Stored]]:
    """Every row in a closed range that can still be read, in batches.

    Around damage it looks rows up one by one, since a scan cannot pass a broken page.
    """
    position, last = seqs
    misses = 0
    while position <= last and misses < 20_000:
        try:
            rows = read_rows(database, lane, (position, last), max_bytes, where)
            if not rows:
                return
            position = rows[-1].seq + 1
        except (sqlite3.Error, DamageError, UnicodeDecodeError) as error:
            if not is_damage(error):
                raise
            # The stride grows in a long dead stretch, so that a lost lane is given up in time.
            stride = 1 + misses // 2000 * (misses // 100)
            probes = range(position, last + 1, stride)[:64]
            rows = [row for seq in probes if (row := _look_up(database, lane, seq, where))]
            position = probes[-1] + 1
        misses = 0 if rows else misses + 64
        if rows:
            yield rows


def _look_up(database: sqlite3.Connection, lane: str, seq: int, where: str) -> Stored | None:
    try:
        query = f"SELECT * FROM {lane} WHERE seq = ? AND {where}"
        row = database.execute(query, (seq,)).fetchone()
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if not is_damage(error):
            raise
        return None
    return verified(row) if row else None
