"""The journal as the daemon sees it: `append` queues records, and a thread writes them."""

import errno
import logging
import sqlite3
import threading
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from htl_agent.core.errors import InputError
from htl_agent.sinks.journal.database import (
    Lane,
    check_format,
    connect,
    error_code,
    is_damage,
    journal_path,
)
from htl_agent.sinks.journal.entries import Appendable, Entry, make_entry
from htl_agent.sinks.journal.kinds import (
    FINDING,
    FLOW,
    INCIDENT,
    KIND_OF_CODE,
    LANE_SHARES,
    WRITTEN_SHARES,
)
from htl_agent.sinks.journal.lock import lock_directory
from htl_agent.sinks.journal.retention import expire, make_room, summarise_backlog
from htl_agent.sinks.journal.salvage import (
    SIDE_FILES,
    damaged_path,
    finish_salvage,
    remove_side_files,
    salvage,
)
from htl_agent.sinks.journal.settings import JournalSettings
from htl_agent.sinks.journal.spool import Spool
from htl_agent.sinks.journal.store import STORE_ERRORS, TRANSACTION_BYTES, Store

log = logging.getLogger(__name__)

MAX_RECORD_BYTES = 256_000
QUEUE_BYTES = 8_000_000  # for each lane
DROP_REASONS = ("damaged", "disk_error", "disk_full", "invalid", "queue_full", "too_large")
# A commit rewrites several pages however little it adds, so rows that nobody waits for share one.
BATCH_SECONDS = 10.0
_BATCH_ROWS = 10
_TIDY_SECONDS = 5.0
_SUMMARISE_SECONDS = 30.0
_CATCH_UP_SECONDS = 0.1  # of summarising in each second, while it is behind
_RETRY_SECONDS = (0.25, 30.0)


@dataclass(frozen=True, slots=True)
class JournalHealth:
    """Counts are since the start of the process."""

    writable: bool
    bytes: int
    written: int
    pending: int
    dropped: dict[str, int]  # every reason is always there
    damaged_files: int
    last_error: str | None


class Journal:
    """Raises InputError if another agent has the directory or the file's format is newer.

    Any other trouble with the disk shows in `health`, and the journal keeps trying.
    """

    def __init__(self, state_dir: Path, host: str, settings: JournalSettings) -> None:
        self.path = journal_path(state_dir)
        self.settings = settings  # may be replaced at any time, as on a reload
        self.has_kafka = False  # if so, rows that it has not taken are kept the longest
        self.grown = threading.Event()  # set after every write, for the outbox's reader to clear
        self._host = host.encode(errors="backslashreplace")
        self._lock: ExitStack | None = None

        self._store: Store | None = None
        self._store_lock = threading.Lock()  # held across disk access, so a poll never takes it
        self._spool = Spool(self.path)  # under that lock too
        self._spooled: Counter[str] = Counter()  # of each queue's first records
        self._damage: Exception | None = None
        self._tidy_at = self._summarise_at = 0.0
        self._write_at = 0.0  # when the queued records are due
        self._changed = threading.Condition()  # guards the queues and the counts
        self._queues: dict[str, deque[Entry]] = {name: deque() for name in WRITTEN_SHARES}
        self._queued_bytes = dict.fromkeys(WRITTEN_SHARES, 0)
        self._dropped = dict.fromkeys(DROP_REASONS, 0)
        self._pending = self._written = self._damaged_files = self._bytes = 0
        self._trouble: str | None = None  # the drop reason, while writes fail
        self._last_error: str | None = None
        self._closing = threading.Event()

        try:
            self._spool.recover(self._open())
        except InputError:
            self._release()
            raise
        except STORE_ERRORS as error:
            self._note_failure(error)
        self._thread = threading.Thread(target=self._run, name="journal", daemon=True)
        self._thread.start()

    def _write_soon(self) -> None:
        self._write_at = 0.0
        self._changed.notify_all()

    def append(self, records: Iterable[Appendable], may_wait: bool = False) -> None:
        """Never raises, and never touches the disk.

        Records that `may_wait` are written within BATCH_SECONDS, unless they report a fault.
        """
        with self._changed:
            if not may_wait:
                self._write_at = 0.0
            for record in records:
                try:
                    self._enqueue(make_entry(record))
                except (ValueError, TypeError) as error:
                    self._drop("invalid", f"{type(record).__name__}: {error}")
            is_due = self._pending >= _BATCH_ROWS or time.monotonic() >= self._write_at
            if self._pending and is_due:
                self._write_soon()
            elif self._pending:
                self._changed.notify_all()  # for the spool

    def _enqueue(self, entry: Entry) -> None:
        lane = KIND_OF_CODE[entry.kind].lane
        if max(entry.size, len(entry.layout.packed) if entry.layout else 0) > MAX_RECORD_BYTES:
            self._drop("too_large", f"a record is over {MAX_RECORD_BYTES} bytes")
        elif self._queued_bytes[lane] + entry.size > QUEUE_BYTES or self._closing.is_set():
            self._drop(self._trouble or "queue_full", "records come faster than they are written")
        else:
            self._queues[lane].append(entry)
            self._queued_bytes[lane] += entry.size
            self._pending += 1
            if entry.kind in (FINDING, FLOW, INCIDENT):
                self._write_at = 0.0

    def _drop(self, reason: str, cause: str) -> None:
        if not self._trouble:
            self._last_error = cause
        if not self._dropped[reason]:
            log.warning("the journal is dropping records (%s): %s", reason, self._last_error)
        self._dropped[reason] += 1

    def flush(self, timeout: float) -> bool:
        """Wait until all that was appended is safe from `kill -9`. Returns whether it is."""
        with self._changed:
            self._write_soon()
            return self._changed.wait_for(lambda: not self._pending, timeout)

    @property
    def written(self) -> int:
        return self._written

    def await_writes(self, written: int, timeout: float) -> bool:
        """Wait until more than so many records are written. Returns whether they are."""
        with self._changed:
            return self._changed.wait_for(lambda: self._written > written, timeout)

    def close(self, timeout: float = 0.8) -> None:
        """Write what is queued. A disk that takes longer is left behind, as in a crash."""
        self._closing.set()
        with self._changed:
            self._changed.notify_all()
        self._thread.join(timeout)
        if self._pending:
            log.warning("%s: closed with %d records unwritten", self.path, self._pending)

    def health(self) -> JournalHealth:
        with self._changed:
            return JournalHealth(
                writable=self._trouble is None,
                bytes=self._bytes,
                written=self._written,
                pending=self._pending,
                dropped=dict(self._dropped),
                damaged_files=self._damaged_files,
                last_error=self._last_error,
            )

    def lanes(self) -> dict[str, Lane]:
        """The lanes' live positions, without waiting for the disk."""
        store = self._store
        return {name: store.lanes[name] for name in LANE_SHARES} if store else {}

    @contextmanager
    def borrow(self) -> Iterator[Store | None]:
        """The open file, if there is one, for a reader. Damage found in it starts a repair."""
        with self._store_lock:
            try:
                yield None if self._damage else self._store
            except STORE_ERRORS as error:
                with self._changed:
                    self._last_error = f"{self.path}: {error}"
                    if is_damage(error):
                        self._damage = error
                        self._changed.notify_all()
                raise

    def _run(self) -> None:
        pause = _RETRY_SECONDS[0]
        while True:
            is_last = self._closing.is_set()
            try:
                self._work()
            except Exception as error:  # whatever it is, it must show in `health`
                self._note_failure(error)
                self._closing.wait(pause)
                pause = min(2 * pause, _RETRY_SECONDS[1])
            else:
                pause = _RETRY_SECONDS[0]
                if not is_last:
                    self._wait_for_work()
            if is_last:
                break
        with self._store_lock, suppress(OSError):
            self._close_store()
            if not self._pending:
                self._spool.remove()
        self._release()

    def _is_due(self) -> bool:
        return bool(self._pending) and time.monotonic() >= self._write_at

    def _wait_for_work(self) -> None:
        now = time.monotonic()
        until = min(max(self._summarise_at, now + 1), now + BATCH_SECONDS)
        while (pause := until - time.monotonic()) > 0:
            with self._changed:
                if self._is_due() or self._damage or self._closing.is_set():
                    return
                if not (unspooled := self._unspooled()):
                    self._changed.wait(pause)
                    continue
            with self._store_lock, suppress(OSError):  # the next commit reports the disk's trouble
                if store := self._store:
                    numbered = [(store.lanes[name].last + at, it) for name, at, it in unspooled]
                    self._spool.add(store, self._host, numbered)

    def _unspooled(self) -> list[tuple[str, int, Entry]]:
        """Each with its lane and its place in the queue, from 1. They then count as spooled."""
        found = []
        for name, queue in self._queues.items():
            found += [(name, at + 1, queue[at]) for at in range(self._spooled[name], len(queue))]
            self._spooled[name] = len(queue)
        return found

    def _work(self) -> None:
        with self._store_lock:
            store = self._ready_store()
            if self._is_due():
                for name, queue in self._queues.items():
                    if queue:
                        self._write(store, name)
            while self._closing.is_set() and self._pending:
                self._write(store, next(name for name in self._queues if self._queues[name]))
            if time.monotonic() >= self._summarise_at and not self._closing.is_set():
                is_done = summarise_backlog(store, self.settings, self.has_kafka, _CATCH_UP_SECONDS)
                self._summarise_at = time.monotonic() + (_SUMMARISE_SECONDS if is_done else 1)
            if time.monotonic() >= self._tidy_at or self._closing.is_set():
                store.save_cursors()
                make_room(store, self.settings, self.has_kafka)
                expire(store, self.settings)
                store.shrink(self.settings)
                self._bytes = self._measure()
                self._tidy_at = time.monotonic() + _TIDY_SECONDS

    def _write(self, store: Store, name: str) -> None:
        """One transaction. Records leave the queue only once they are on the disk."""
        queue = self._queues[name]
        entries: list[Entry] = []
        size = 0
        with self._changed:
            for entry in queue:
                if entry.layout and (not entries or entry.layout is not entries[-1].layout):
                    size += len(entry.layout.packed)
                entries.append(entry)
                size += entry.size
                if size >= TRANSACTION_BYTES:
                    break
        store.append(name, self._host, entries)
        with self._changed:
            for _ in entries:
                self._queued_bytes[name] -= queue.popleft().size
            self._pending -= len(entries)
            self._written += len(entries)
            self._spooled[name] = max(self._spooled[name] - len(entries), 0)
            if not self._spooled.total():
                self._spool.rewind()
            if not self._pending:
                self._write_at = time.monotonic() + BATCH_SECONDS
            if self._trouble:
                log.info("%s: writing again", self.path)
                self._trouble = None
            self._changed.notify_all()
        self.grown.set()
        make_room(store, self.settings, self.has_kafka)

    def _ready_store(self) -> Store:
        if self._store and self._store.is_unlinked():
            log.warning("%s was deleted or replaced; opening it afresh", self.path)
            self._close_store()
            self._release()
            self._damage = None
            self._lock = lock_directory(self.path, is_replaced=True)
            remove_side_files(self.path)  # the old file's log would corrupt its successor
        if self._damage:
            self._repair()
        return self._store or self._open()

    def _repair(self) -> None:
        if self._store:
            with suppress(*STORE_ERRORS):  # failing that, a few records are sent again
                self._store.save_cursors()
        self._close_store()
        kept, lost = salvage(self.path) if self.path.exists() else (0, 0)
        message = (
            f"{self.path}: {self._damage}; set aside as {damaged_path(self.path).name},"
            f" {kept} records salvaged, at least {lost} lost"
        )
        log.warning("%s", message)
        with self._changed:
            self._damaged_files += 1
            self._dropped["damaged"] += lost
            self._last_error = message
            self._damage = self._trouble = None
        self.grown.set()

    def _open(self) -> Store:
        self._lock = self._lock or lock_directory(self.path)
        finish_salvage(self.path)
        if not self.path.exists():
            remove_side_files(self.path)
        elif not Path(f"{self.path}-journal").exists():
            # Only a read-only look leaves a newer format untouched.
            with closing(connect(self.path, "ro")) as database:
                check_format(database, self.path)
        self._store = Store(self.path)
        self._tidy_at = 0.0
        return self._store

    def _close_store(self) -> None:
        if self._store:
            self._store.close()
            self._store = None

    def _release(self) -> None:
        if self._lock:
            self._lock.close()
            self._lock = None

    def _measure(self) -> int:
        total = 0
        for suffix in ("", *SIDE_FILES):
            with suppress(FileNotFoundError):
                total += Path(f"{self.path}{suffix}").stat().st_size
        return total

    def _note_failure(self, error: Exception) -> None:
        if is_damage(error):
            self._damage = error
            return
        is_full = error_code(error) == sqlite3.SQLITE_FULL or (
            isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        )
        message = f"{self.path}: {error}"
        if message != self._last_error or not self._trouble:
            log.warning("cannot write the journal, will keep trying: %s", message)
        with self._changed:
            self._trouble = "disk_full" if is_full else "disk_error"
            self._last_error = message
