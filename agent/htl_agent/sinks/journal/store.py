"""Writing to the journal's file while keeping it within its bounds.

Each lane is charged the pages that its own transactions take and free, so a quota is real
bytes. Every transaction is small, and none starts on a long write-ahead log.
"""

import secrets
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from htl_agent.sinks.journal.database import (
    PAGE_BYTES,
    DamageError,
    Lane,
    load_lane,
    open_for_writing,
    save_lane,
)
from htl_agent.sinks.journal.entries import LANE_SHARES, Entry, Stored, verified
from htl_agent.sinks.journal.settings import JournalSettings

TRANSACTION_BYTES = 256_000
_CHECKPOINT_BYTES = 2_000_000
_LOG_BYTES = 4_000_000  # the checkpoint's threshold, one more transaction, and the log's index
_OVERSHOOT_BYTES = 2_000_000  # a lane is trimmed after the write that takes it over its quota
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
        self._leases: dict[int, int] = {}
        try:
            self._inode = path.stat().st_ino
            self._used_pages = self._count_used_pages()
            latest = max(self._load(name) for name in LANE_SHARES)
        except BaseException:
            self.database.close()
            raise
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

    def _clock(self) -> int:
        """Runs only while an agent does: after a restart, a clock step looks just like downtime."""
        return time.monotonic_ns() // 1_000_000 + self._clock_offset

    def is_unlinked(self) -> bool:
        """Whether someone has deleted or replaced the file."""
        try:
            return self.path.stat().st_ino != self._inode or not self._log.exists()
        except FileNotFoundError:
            return True

    def append(self, name: str, host: bytes, entries: Sequence[Entry]) -> None:
        stamp = self._clock()
        rows = []
        layouts = {}
        for seq, (kind, moment, body, layout, other) in enumerate(
            entries, self.lanes[name].last + 1
        ):
            key = 0
            if layout:
                key = layout.digest ^ (seq // _ROWS_PER_COPY)
                layouts[key] = layout.packed
            rows.append(Stored(seq, self.run, stamp, kind, moment, key, other or host, body))
        self.insert(name, rows, layouts)

    def insert(self, name: str, rows: Sequence[Stored], layouts: dict[int, bytes]) -> None:
        last = rows[-1].seq
        with self._transaction(name) as lane:
            lane.last = last
            for key, packed in layouts.items():
                # Names outlive their last row by a lease, so that most writes need not touch them.
                if self._leases.get(key, 0) < last:
                    lease = self._leases[key] = last + _LEASE_ROWS
                    values = (key, lease, packed)
                    self.database.execute("REPLACE INTO layouts VALUES (?, ?, ?)", values)
            self.database.executemany(
                f"INSERT INTO {name} VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                [(*row, row.checksum()) for row in rows],
            )
        if len(self._leases) > 2 * _LEASE_ROWS:
            self._leases = {key: lease for key, lease in self._leases.items() if lease > last}

    def save_cursors(self) -> None:
        for name, lane in self.lanes.items():
            if lane.cursor != self._saved_cursors[name]:
                with self._transaction(name):
                    pass

    def trim(self, name: str, settings: JournalSettings) -> None:
        """Evict the lane's oldest records until it is within its quota."""
        quota = (_file_pages(settings) - _OVERSHOOT_BYTES // PAGE_BYTES) * LANE_SHARES[name]
        while self.lanes[name].pages > quota and self._evict(name, older_than=float("inf")):
            pass

    def tidy(self, settings: JournalSettings) -> None:
        """Evict by age, and give space back after the bound has been lowered."""
        oldest = self._clock() - settings.max_age_days * 86_400_000
        for name in self.lanes:
            self.trim(name, settings)
            while self._evict(name, older_than=oldest):
                pass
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

    def _evict(self, name: str, older_than: float) -> bool:
        """One transaction's worth. Returns whether there was anything to evict."""
        through = size = 0
        query = f"SELECT seq, stamp >= ?, ifnull(length(body), 0) FROM {name} ORDER BY seq"
        with closing(self.database.execute(query, (older_than,))) as cursor:
            for seq, is_young, length in cursor:
                if is_young or size > TRANSACTION_BYTES // 4:
                    break
                through, size = seq, size + length + 200
        if not size:
            return False
        if not self.lanes[name].evicted < through <= self.lanes[name].last:
            raise DamageError(f"record {through} of {name} is out of order")
        with self._transaction(name) as lane:
            self.database.execute(f"DELETE FROM {name} WHERE seq <= ?", (through,))
            if name == "history":
                self.database.execute("DELETE FROM layouts WHERE lease <= ?", (through,))
            lane.evicted = through
        return True

    @contextmanager
    def _transaction(self, name: str) -> Iterator[Lane]:
        """Yields a draft of the lane's state, which takes effect with the commit."""
        self._limit_log()
        lane = self.lanes[name]
        draft = Lane(lane.pages, lane.evicted, lane.cursor, lane.last, lane.salvaged)
        try:
            self.database.execute("BEGIN IMMEDIATE")
            yield draft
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
