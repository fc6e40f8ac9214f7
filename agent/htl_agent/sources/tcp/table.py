"""Every known socket's latest statistics, kept in place so that idle ones cost nothing."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import AGES, Stat, State
from htl_agent.sources.tcp.sockets import ENDS, RAW_ENDS, Ends, Sockets, chosen, joined_ends

Rows = NDArray[np.intp]

_LINGER_SECONDS = 10  # how long a socket that has gone waits for its last statistics
_QUEUES = np.array([[Stat.recv_q], [Stat.send_q], [Stat.notsent], [Stat.rmem]])
_NO_COOKIE = np.array([2**64 - 1], np.uint64)


class Note(IntEnum):
    """What is kept beside a socket's statistics."""

    first_poll = 0
    signs = 1  # the sum of its SIGNS_OF_LIFE
    moved_at = 2  # for one that has gone, when it went
    read_at = 3
    baseline = 4  # what it had sent at the snapshot that will open its next window


class SocketTable:
    """In the order of the cookies. One that has gone stays a while, closed and with no queues."""

    def __init__(self) -> None:
        self.ends: Ends = np.empty(0, ENDS)
        self.states = np.empty(0, np.uint8)
        self.stats: Floats = np.empty((len(Stat), 0))
        self.notes: Floats = np.empty((len(Note), 0))
        self._cookies = _NO_COOKIE  # with a spare, which ends every search

    def __len__(self) -> int:
        return len(self.states)

    def find(self, cookies: NDArray[np.uint64]) -> Rows:
        """The row of each, or -1."""
        rows = self._cookies.searchsorted(cookies)
        rows[self._cookies[rows] != cookies] = -1
        return rows

    def age(self, seconds: float) -> None:
        self.stats[AGES] += seconds * 1e6

    def store(self, rows: Rows, sockets: Sockets) -> None:
        self.stats[:, rows] = sockets.stats.T
        self.states[rows] = sockets.ends["state"]
        self.ends.view(RAW_ENDS)[rows] = sockets.ends.view(RAW_ENDS)

    def close(self, rows: Rows, time: float) -> None:
        self.states[rows] = self.ends["state"][rows] = State.closed
        self.stats[_QUEUES, rows] = 0
        self.notes[Note.moved_at, rows] = time

    def add(self, new: Ends, time: float) -> None:
        """Make rows of zeros for these sockets, and drop those that went long ago."""
        kept = (self.states != State.closed) | (self.notes[Note.moved_at] > time - _LINGER_SECONDS)
        # A copy of a large table is worth making only for many.
        if not len(new) and 8 * np.count_nonzero(~kept) <= len(self):
            return
        rows = np.append(np.flatnonzero(kept), len(self) + np.arange(len(new)))
        cookies = np.append(self._cookies[:-1], new["cookie"])[rows]
        order = np.argsort(cookies, kind="stable")
        rows, is_new = rows[order], rows[order] >= len(self)
        self.ends = chosen(joined_ends([self.ends, new]), rows)
        self.states = np.ascontiguousarray(self.ends["state"])
        self._cookies = np.append(cookies[order], _NO_COOKIE)
        self.stats, self.notes = (_moved(it, rows, is_new) for it in (self.stats, self.notes))


def _moved(columns: Floats, rows: Rows, is_new: NDArray[np.bool_]) -> Floats:
    if not columns.size:
        return np.zeros((len(columns), len(rows)))
    moved = columns.take(rows, axis=1, mode="clip")
    moved[:, is_new] = 0
    return moved
