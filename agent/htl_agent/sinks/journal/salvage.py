"""Replacing a damaged journal with one that holds its intact records.

The copy is built beside the damaged file and renamed last, so a crash at any point loses nothing.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from htl_agent.sinks.journal.database import (
    LAST_SEQ,
    Lane,
    connect,
    is_damage,
    load_lane,
    load_names,
    save_lane,
    scan_intact,
)
from htl_agent.sinks.journal.entries import HOST, LANE_SHARES, pack_names
from htl_agent.sinks.journal.store import STORE_ERRORS, TRANSACTION_BYTES, Store

SIDE_FILES = ("-wal", "-shm", "-journal")


def damaged_path(path: Path) -> Path:
    return path.with_suffix(".damaged")


def salvage(path: Path) -> tuple[int, int]:
    """Returns how many records were kept, and how many are known to be lost."""
    draft = path.with_suffix(".draft")
    _remove(draft)
    try:
        with closing(connect(path, "ro")) as source, closing(Store(draft)) as target:
            # Without this SQLite refuses a truncated file outright.
            source.execute("PRAGMA writable_schema = ON")
            counts = [_copy_lane(source, target, name) for name in LANE_SHARES]
            target.checkpoint()
    except BaseException:
        _remove(draft)
        raise
    _remove(damaged_path(path))
    path.replace(damaged_path(path))
    finish_salvage(path)
    return sum(kept for kept, _ in counts), sum(lost for _, lost in counts)


def finish_salvage(path: Path) -> None:
    """The steps after the damaged file has been set aside, which a crash may have cut short."""
    draft = path.with_suffix(".draft")
    if draft.exists() and not path.exists():
        if (log := Path(f"{path}-wal")).exists():
            log.replace(f"{damaged_path(path)}-wal")
        remove_side_files(path)
        draft.replace(path)


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    remove_side_files(path)


def remove_side_files(path: Path) -> None:
    for suffix in SIDE_FILES:
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def _copy_lane(source: sqlite3.Connection, target: Store, name: str) -> tuple[int, int]:
    old = Lane()
    with _passing_damage():
        old = load_lane(source, name)
    lane = target.lanes[name]
    lane.evicted, lane.cursor = old.evicted, old.cursor
    kept = 0
    for rows in scan_intact(source, name, (old.evicted + 1, LAST_SEQ), TRANSACTION_BYTES):
        digests = {row.layout for row in rows if row.kind == HOST}
        layouts = {
            key: pack_names(names).packed for key in digests if (names := load_names(source, key))
        }
        if intact := [row for row in rows if row.kind != HOST or row.layout in layouts]:
            if not kept and not old.last:  # the lane's state was lost too
                lane.evicted = intact[0].seq - 1
            target.insert(name, intact, layouts)
            kept += len(intact)
    lane.last = lane.salvaged = max(lane.last, old.last)
    save_lane(target.database, name, lane)
    return kept, lane.last - lane.evicted - kept


@contextmanager
def _passing_damage() -> Iterator[None]:
    try:
        yield
    except STORE_ERRORS as error:
        if not is_damage(error):
            raise
