"""Every known socket's latest statistics, kept in place so that idle ones cost nothing."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import AGES, Stat, State
from htl_agent.sources.tcp.sockets import ENDS, RAW_ENDS, Ends, Sockets

Rows = NDArray[np.intp]

_LINGER_SECONDS = 10  # how long a socket that has gone waits for its last statistics
_SPARE_EVERY = 32
_QUEUES = np.array([[Stat.recv_q], [Stat.send_q], [Stat.notsent], [Stat.rmem]])
_NO_COOKIE = np.array([2**64 - 1], np.uint64)


class Note(IntEnum):
    """What is kept beside a socket's statistics."""

    first_poll = 0
    signs = 1  # the weighted sum of its SIGNS_OF_LIFE
    moved_at = 2  # for one that has gone, when it went
    read_at = 3
    baseline = 4  # what it had sent at the snapshot that will open its next window
    smooth_steps = 5  # in a row, in which it only received, in order, and was read promptly


class SocketTable:
    """One that has gone stays a while, closed and with no queues. Spare rows are closed too."""

    def __init__(self) -> None:
        self.ends: Ends = np.empty(0, ENDS)
        self.states = np.empty(0, np.uint8)
        self.stats: Floats = np.empty((len(Stat), 0))
        self.notes: Floats = np.empty((len(Note), 0))
        self._cookies = _NO_COOKIE  # sorted, with a spare that ends every search
        self._rows: Rows = np.array([-1])  # of each

    def __len__(self) -> int:
        return len(self.states)

    def find(self, cookies: NDArray[np.uint64]) -> Rows:
        """The row of each, or -1."""
        places = self._cookies.searchsorted(cookies)
        places[self._cookies[places] != cookies] = -1
        return self._rows[places]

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
        """Give these sockets, in the order of their cookies, the rows of those that went long ago.

        The table is copied only when it has too few of those, or mostly those.
        """
        is_free = self.states == State.closed.value
        is_free &= ~(self.notes[Note.moved_at] > time - _LINGER_SECONDS)
        self.ends["cookie"][is_free] = 0
        is_kept = ~is_free[self._rows[:-1]]
        cookies, rows = self._cookies[:-1][is_kept], self._rows[:-1][is_kept]
        size = len(rows) + len(new)
        if size <= len(self) <= 2 * size:
            free = np.flatnonzero(is_free)[: len(new)]
            self.stats[:, free], self.notes[:, free] = 0, 0
        else:
            self._resize(rows, size + size // _SPARE_EVERY)
            rows, free = np.split(np.arange(size), [len(rows)])
        self.ends.view(RAW_ENDS)[free], self.states[free] = new.view(RAW_ENDS), new["state"]
        places = cookies.searchsorted(new["cookie"])
        self._cookies = np.append(np.insert(cookies, places, new["cookie"]), _NO_COOKIE)
        self._rows = np.append(np.insert(rows, places, free), -1)

    def _resize(self, kept: Rows, size: int) -> None:
        ends = np.zeros(size, ENDS)
        ends["state"] = State.closed
        ends.view(RAW_ENDS)[: len(kept)] = self.ends.view(RAW_ENDS)[kept]
        self.ends, self.states = ends, np.ascontiguousarray(ends["state"])
        self.stats, self.notes = (_resized(it, kept, size) for it in (self.stats, self.notes))
        self.notes[Note.moved_at, len(kept) :] = -np.inf


def _resized(columns: Floats, kept: Rows, size: int) -> Floats:
    resized = np.zeros((len(columns), size))
    for old, new in zip(columns, resized, strict=True):  # at once would take a third copy
        new[: len(kept)] = old[kept]
    return resized
