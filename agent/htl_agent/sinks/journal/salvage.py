"""Replacing a damaged journal with one that holds its intact records.

The copy is built beside the damaged file and renamed last, so a crash at any point loses nothing.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from htl_agent.sinks.journal.database import (
    LAST_SEQ,
    LAYOUT_TABLES,
    MARKS,
    LayoutCache,
    has_lane,
    is_damage,
    load_intact_lane,
    load_mark,
    save_lane,
    save_mark,
    scan_intact,
)
from htl_agent.sinks.journal.entries import pack_names
from htl_agent.sinks.journal.kinds import ALL_SHARES, LANE_SHARES
from htl_agent.sinks.journal.store import STORE_ERRORS, TRANSACTION_BYTES, Store
from htl_agent.sinks.journal.tables import open_damaged

SIDE_FILES = ("-wal", "-shm", "-journal")


def damaged_path(path: Path) -> Path:
    return path.with_suffix(".damaged")


def salvage(path: Path) -> tuple[int, int]:
    """Returns how many records were kept, and how many are known to be lost."""
    draft, copy = path.with_suffix(".draft"), path.with_suffix(".mended")
    _remove(draft)
    _remove(copy)
    try:
        with closing(open_damaged(path, copy)) as source, closing(Store(draft)) as target:
            lanes = {name: _copy_lane(source, target, name) for name in ALL_SHARES}
            _copy_marks(source, target)
            target.checkpoint()
    except BaseException:
        _remove(draft)
        raise
    finally:
        _remove(copy)
    _remove(damaged_path(path))
    path.replace(damaged_path(path))
    finish_salvage(path)
    counts = [lanes[name] for name in LANE_SHARES]  # a summary is no record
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
    old = load_intact_lane(source, name)
    is_listed = False
    with _passing_damage():
        is_listed = has_lane(source, name)
    names = LayoutCache(source, name)
    lane = target.lanes[name]
    lane.evicted, lane.cursor = old.evicted, old.cursor
    kept = 0
    seqs = old.evicted + 1, LAST_SEQ
    for rows in scan_intact(source, name, seqs, TRANSACTION_BYTES) if is_listed else ():
        keys = {row.layout for row in rows if row.layout and name in LAYOUT_TABLES}
        layouts = {key: pack_names(it).packed for key in keys if (it := names[key]) is not None}
        if intact := [row for row in rows if row.layout in layouts or row.layout not in keys]:
            if not kept and not old.last:  # the lane's state was lost too
                lane.evicted = intact[0].seq - 1
            target.insert(name, intact, layouts)
            kept += len(intact)
    lane.last = lane.salvaged = max(lane.last, old.last)
    save_lane(target.database, name, lane)
    return kept, lane.last - lane.evicted - kept


def _copy_marks(source: sqlite3.Connection, target: Store) -> None:
    for name in MARKS:
        mark = load_mark(source, name)
        if name in target.lanes:
            mark = min(mark, target.lanes[name].last)
        save_mark(target.database, name, mark)


@contextmanager
def _passing_damage() -> Iterator[None]:
    try:
        yield
    except STORE_ERRORS as error:
        if not is_damage(error):
            raise
