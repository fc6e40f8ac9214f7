"""Adding rows to the journal's file, and evicting them.

Each lane is charged the pages that its own transactions take and free, so a share is real
bytes. Every transaction is small, and none starts on a long write-ahead log.
"""

import secrets
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from math import inf
from pathlib import Path

from htl_agent.sinks.journal.database import (
    FINDINGS_SINCE,
    HAS_OTHER_HOSTS,
    LAYOUT_TABLES,
    MARKS,
    PAGE_BYTES,
    DamageError,
    Lane,
    load_lane,
    load_mark,
    open_for_writing,
    read_rows,
    save_lane,
    save_mark,
    whole_seconds,
)
from htl_agent.sinks.journal.entries import Entry, Layout, Stored, verified
from htl_agent.sinks.journal.kinds import ALL_SHARES
from htl_agent.sinks.journal.settings import JournalSettings
from htl_agent.sinks.journal.tables import note_tables

TRANSACTION_BYTES = 256_000
_CHECKPOINT_BYTES = 2_000_000
_LOG_BYTES = 4_000_000  # the checkpoint's threshold, one more transaction, and the log's index
_OVERSHOOT_BYTES = 2_000_000  # room is made after the write that fills the file
_LEASE_ROWS = 64
_ROWS_PER_COPY = 4096  # of the feature names, so that one bad byte cannot cost the whole history


class BlockedError(Exception):
    """Another program's long read keeps the write-ahead log from being emptied."""


STORE_ERRORS = (OSError, sqlite3.Error, UnicodeDecodeError, DamageError, BlockedError)


class Store:
    """One opening of the file. Not safe for two threads at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._log = Path(f"{path}-wal")
        self.database = open_for_writing(path)
        self.run = secrets.randbits(63)
        self.lanes: dict[str, Lane] = {}
        self._leases: dict[str, dict[int, int]] = defaultdict(dict)
        try:
            note_tables(self.database)
            self._inode = path.stat().st_ino
            self._used_pages = self._count_used_pages()
            latest = max(self._load(name) for name in ALL_SHARES)
            self.marks = {name: load_mark(self.database, name) for name in MARKS}
        except BaseException:
            self.database.close()
            raise
        self.opened_at = {name: lane.last for name, lane in self.lanes.items()}
        self._saved_cursors = {name: lane.cursor for name, lane in self.lanes.items()}
        self._clock_offset = latest - time.monotonic_ns() // 1_000_000

    def _load(self, name: str) -> int:
        """Returns the stamp of the lane's newest record."""
        lane = self.lanes[name] = load_lane(self.database, name)
        row = self.database.execute(f"SELECT * FROM {name} ORDER BY seq DESC LIMIT 1").fetchone()
        if row is None:
            return 0
        if (newest := verified(row)) is None:
            raise DamageError(f"the newest record of {name} fails its checksum")
        if newest.seq > lane.last:
            raise DamageError(f"the state of {name} is older than its records")
        return newest.stamp

    def clock(self) -> int:
        """Runs only while an agent does: after a restart, a clock step looks just like downtime."""
        return time.monotonic_ns() // 1_000_000 + self._clock_offset

    def is_unlinked(self) -> bool:
        """Whether someone has deleted or replaced the file."""
        try:
            return self.path.stat().st_ino != self._inode or not self._log.exists()
        except FileNotFoundError:
            return True

    def append(self, name: str, host: bytes, entries: Sequence[Entry]) -> None:
        stamp = self.clock()
        rows = [
            (Stored(0, self.run, stamp, kind, moment, 0, other or host, body), layout)
            for kind, moment, body, layout, other in entries
        ]
        is_news = not self.marks[HAS_OTHER_HOSTS] and any(entry.host for entry in entries)
        self.add(name, rows, {HAS_OTHER_HOSTS: 1} if is_news else None)

    def add(
        self,
        name: str,
        rows: Sequence[tuple[Stored, Layout | None]],
        marks: Mapping[str, int] | None = None,
    ) -> None:
        """Number the rows and write them, in one transaction with the marks."""
        numbered = []
        layouts = {}
        for seq, (row, layout) in enumerate(rows, self.lanes[name].last + 1):
            key = row.layout
            if layout:
                key = layout.digest ^ (seq // _ROWS_PER_COPY)
                layouts[key] = layout.packed
            numbered.append(row._replace(seq=seq, layout=key))
        self.insert(name, numbered, layouts, marks)

    def insert(
        self,
        name: str,
        rows: Sequence[Stored],
        layouts: dict[int, bytes],
        marks: Mapping[str, int] | None = None,
    ) -> None:
        last = rows[-1].seq if rows else self.lanes[name].last
        leases = self._leases[name]
        with self._transaction(name, marks) as lane:
            lane.last = last
            for key, packed in layouts.items():
                # Names that recur outlive their last row, so that most writes need not touch them.
                if leases.get(key, 0) < last:
                    leases[key] = last + _LEASE_ROWS * (key in leases)
                    query = f"REPLACE INTO {LAYOUT_TABLES[name]} VALUES (?, ?, ?)"
                    self.database.execute(query, (key, leases[key], packed))
            self.database.executemany(
                f"INSERT INTO {name} VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                [(*row, row.checksum()) for row in rows],
            )
        if len(leases) > 2 * _LEASE_ROWS:
            self._leases[name] = {key: lease for key, lease in leases.items() if lease > last}

    def first_after(self, name: str, seq: int) -> Stored | None:
        rows = read_rows(self.database, name, (seq + 1, self.lanes[name].last), 1)
        return rows[0] if rows else None

    def save_cursors(self) -> None:
        for name, lane in self.lanes.items():
            if lane.cursor != self._saved_cursors[name]:
                with self._transaction(name):
                    pass

    def is_full(self, settings: JournalSettings) -> bool:
        pages = _file_pages(settings)
        # A fleet's summaries come all at once, so a large file keeps more in hand.
        return self._used_pages > pages - max(_OVERSHOOT_BYTES // PAGE_BYTES, pages // 100)

    def shrink(self, settings: JournalSettings) -> None:
        """Give space back after the bound has been lowered."""
        excess = min(
            self._pragma("page_count") - _file_pages(settings), self._pragma("freelist_count")
        )
        if excess > 0:
            step = TRANSACTION_BYTES // PAGE_BYTES
            for _ in range(0, excess, step):
                self._limit_log()
                self.database.executescript(f"PRAGMA incremental_vacuum({step})")
            self._used_pages = self._count_used_pages()
            self.checkpoint()

    def evict(self, name: str, through: int, older_than: float = inf) -> bool:
        """One transaction's worth, up to a number and an age. Returns whether there was any."""
        last = size = 0
        marks = {}
        query = f"SELECT seq, stamp >= ?, ifnull(length(body), 0), time FROM {name} ORDER BY seq"
        with closing(self.database.execute(query, (older_than,))) as cursor:
            for seq, is_young, length, moment in cursor:
                if is_young or seq > through or size > TRANSACTION_BYTES // 4:
                    break
                last, size = seq, size + length + 200
                if name == "past_findings" and older_than == inf and isinstance(moment, float):
                    marks[FINDINGS_SINCE] = whole_seconds(moment)
        if not size:
            return False
        if last <= self.lanes[name].evicted:
            raise DamageError(f"record {last} of {name} is out of order")
        with self._transaction(name, marks) as lane:
            self.database.execute(f"DELETE FROM {name} WHERE seq <= ?", (last,))
            if table := LAYOUT_TABLES.get(name):
                self.database.execute(f"DELETE FROM {table} WHERE lease <= ?", (last,))
            lane.evicted = last
        return True

    @contextmanager
    def _transaction(self, name: str, marks: Mapping[str, int] | None = None) -> Iterator[Lane]:
        """Yields a draft of the lane's state, which takes effect with the commit."""
        self._limit_log()
        lane = self.lanes[name]
        draft = Lane(lane.pages, lane.evicted, lane.cursor, lane.last, lane.salvaged)
        try:
            self.database.execute("BEGIN IMMEDIATE")
            yield draft
            for mark, value in (marks or {}).items():
                save_mark(self.database, mark, value)
            used = self._count_used_pages()
            draft.pages += used - self._used_pages
            save_lane(self.database, name, draft)
            self.database.execute("COMMIT")
        except BaseException:
            self._leases.clear()
            self.database.rollback()
            raise
        lane.pages, lane.evicted, lane.last = draft.pages, draft.evicted, draft.last
        self._saved_cursors[name], self._used_pages = draft.cursor, used
        self.marks |= marks or {}

    def _limit_log(self) -> None:
        if self._log.stat().st_size > _CHECKPOINT_BYTES:
            self.checkpoint()

    def checkpoint(self) -> None:
        if self._pragma("wal_checkpoint(TRUNCATE)"):
            raise BlockedError("another program holds a transaction open")

    def _count_used_pages(self) -> int:
        return self._pragma("page_count") - self._pragma("freelist_count")

    def _pragma(self, name: str) -> int:
        return int(self.database.execute(f"PRAGMA {name}").fetchone()[0])

    def close(self) -> None:
        self.database.close()


def _file_pages(settings: JournalSettings) -> int:
    return (settings.max_megabytes * 1_000_000 - _LOG_BYTES) // PAGE_BYTES
