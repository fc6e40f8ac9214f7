"""Reading a journal whose header or list of tables is damaged.

SQLite finds a table by the page number in that list. So `lanes`, which is on the same page in every
journal, keeps those numbers too, and a new first page can be made from them.
"""

import shutil
import sqlite3
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

from htl_agent.sinks.journal.database import (
    LAYOUT_TABLES,
    PAGE_BYTES,
    SCHEMA,
    DamageError,
    connect,
    is_damage,
    load_mark,
    save_mark,
)
from htl_agent.sinks.journal.kinds import ALL_SHARES

_TABLES = (*LAYOUT_TABLES.values(), *ALL_SHARES)
_LANES = {"lanes": 3}
_WAL_FLAGS, _PAGE_COUNT = slice(18, 20), slice(28, 32)  # in SQLite's header


def note_tables(database: sqlite3.Connection) -> None:
    if (listed := _listed(database)) != _noted(database):
        if not _has_right_pages(database):
            raise DamageError("the list of tables has a wrong page number")
        database.execute("BEGIN IMMEDIATE")
        for name, page in listed.items():
            save_mark(database, f"page:{name}", page)
        database.execute("COMMIT")


def open_damaged(path: Path, copy: Path) -> sqlite3.Connection:
    """The file itself or, if its tables cannot be found, a mended copy."""
    with closing(_tolerant(path)) as database:
        is_whole = _is_list_whole(database)
    return _tolerant(copy if not is_whole and _mend(path, copy) else path)


def _tolerant(path: Path, mode: str = "ro") -> sqlite3.Connection:
    database = connect(path, mode)
    database.execute("PRAGMA writable_schema = ON")  # or SQLite refuses a truncated file outright
    return database


def _listed(database: sqlite3.Connection) -> dict[str, int]:
    pages = dict(database.execute("SELECT name, rootpage FROM sqlite_master"))
    return {it: pages[it.encode()] for it in _TABLES if it.encode() in pages}


def _noted(database: sqlite3.Connection) -> dict[str, int]:
    return {it: page for it in _TABLES if (page := load_mark(database, f"page:{it}"))}


def _has_right_pages(database: sqlite3.Connection) -> bool:
    """Tables move only if someone runs VACUUM, which puts them on consecutive pages."""
    query = "SELECT count(DISTINCT rootpage), count(*), max(rootpage) - min(rootpage) + 1"
    counts = database.execute(f"{query} FROM sqlite_master WHERE rootpage").fetchone()
    return len(set(counts)) == 1 or _noted(database).items() <= _listed(database).items()


def _columns(database: sqlite3.Connection) -> dict[str, list[tuple[bytes, bytes, int]]]:
    """Of each table, their names and types, and which is the key."""
    query = "SELECT CAST(name AS BLOB), CAST(type AS BLOB), pk FROM pragma_table_info(?)"
    return {it: database.execute(query, (it,)).fetchall() for it in (*_LANES, *_TABLES)}


def _right_columns() -> dict[str, list[tuple[bytes, bytes, int]]]:
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(SCHEMA)
        return _columns(database)


def _is_list_whole(database: sqlite3.Connection) -> bool:
    try:
        has_all = len(_listed(database)) == len(_TABLES)
        return has_all and _columns(database) == _right_columns() and _has_right_pages(database)
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if not is_damage(error):
            raise
        return False


def _mend(path: Path, copy: Path) -> bool:
    """Whether the file says where its tables are. Those of release 0.2.0 do not."""
    shutil.copy(path, copy)
    if (log := Path(f"{path}-wal")).exists():
        shutil.copy(log, f"{copy}-wal")
        _write_list(copy, _LANES, has_log=True)
        # Closing it moves the log into the file, so that the log's first page hides no new one.
        with closing(_tolerant(copy, "rw")) as database, suppress(sqlite3.DatabaseError):
            database.execute("PRAGMA user_version")
        Path(f"{copy}-wal").unlink(missing_ok=True)
    _write_list(copy, _LANES)
    with closing(_tolerant(copy)) as database:
        pages = _noted(database)
    _write_list(copy, _LANES | pages)
    return bool(pages)


def _write_list(path: Path, pages: Mapping[str, int], *, has_log: bool = False) -> None:
    """Replaces the first page. Without types and indexes, the list fits into it."""
    columns = _right_columns()
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as blank:
        blank.executescript(f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA writable_schema = ON")
        for table, page in pages.items():
            key, *others = (name.decode() for name, *_ in columns[table])
            kind, end = ("TEXT", " WITHOUT ROWID") if table in _LANES else ("INTEGER", "")
            text = f"CREATE TABLE {table}({key} {kind} PRIMARY KEY,{','.join(others)}){end}"
            row = "table", table, table, page, text
            blank.execute("INSERT INTO sqlite_master VALUES (?, ?, ?, ?, ?)", row)
        first = bytearray(blank.serialize()[:PAGE_BYTES])
    first[_PAGE_COUNT] = bytes(4)  # so that SQLite goes by the file's size
    first[_WAL_FLAGS] = b"\2\2" if has_log else b"\1\1"
    with path.open("r+b") as file:
        file.write(first)
