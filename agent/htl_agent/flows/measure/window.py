"""Sums of the last seconds for each subject, and for each client of a local port."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats, Mask
from htl_agent.flows.measure.counts import Count
from htl_agent.flows.measure.subjects import CLIENT_BITS, peer_hashes
from htl_agent.sources.tcp.peers import Keys
from htl_agent.sources.tcp.sockets import NO_SOCKETS, Ends, chosen, joined_ends

RECENT_SECONDS = 15
_LEAST_POLLS = 3  # that are kept, however slow they are
_BLOCKS = 7  # of RECENT_SECONDS each
_CLIENTS = (np.uint64(1) << CLIENT_BITS) - np.uint64(1)
_MAX_CLIENTS = 128  # of one port; more are folded into so many rows
_ROWS_AT_ONCE = 16_000  # that are merged, which takes two copies of them


@dataclass(frozen=True, slots=True)
class Tally:
    """A row for each pair of a subject and a client, sorted so that a subject's lie together."""

    seconds: float
    pairs: Keys
    ends: Ends  # one of the pair's latest sockets
    counts: Floats  # Count, row
    best_rtt: Floats

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, count: Count) -> Floats:
        column: Floats = self.counts[count]
        return column

    @property
    def keys(self) -> Keys:
        return self.pairs & ~_CLIENTS

    @property
    def clients(self) -> Keys:
        return self.pairs & _CLIENTS

    def total(self, *counts: Count) -> float:
        return float(sum(self.counts[it].sum() for it in counts))

    def take(self, rows: NDArray[np.intp] | Mask) -> "Tally":
        ends = chosen(self.ends, rows)
        return Tally(
            self.seconds, self.pairs[rows], ends, self.counts[:, rows], self.best_rtt[rows]
        )

    def of(self, key: int) -> "Tally":
        first, last = self.pairs.searchsorted(np.array([key, key | int(_CLIENTS)], np.uint64))
        return self.take(np.arange(first, last))

    def by_subject(self) -> "Tally":
        return _summed(self, self.keys)


NO_TALLY = Tally(0, np.empty(0, np.uint64), NO_SOCKETS.ends, np.empty((len(Count), 0)), np.empty(0))


class Window:
    def __init__(self) -> None:
        self.polls: deque[Tally] = deque()  # of the last RECENT_SECONDS, the oldest first
        self.blocks: deque[Tally] = deque(maxlen=_BLOCKS)  # which overlap those
        self._unblocked = 0  # how many of the latest polls are in no block yet
        self._sums: dict[int, Tally] = {}

    @property
    def now(self) -> Tally:
        return self.polls[-1]

    def add(self, seconds: float, ends: Ends, keys: Keys, counts: Floats, rtts: Floats) -> bool:
        """Take one poll's steps, and say whether that completes a block."""
        pairs = keys | client_of(ends)
        poll = _summed(Tally(seconds, pairs, ends, counts, rtts), pairs)
        self.polls.append(_folded(poll) if len(poll) > _MAX_CLIENTS else poll)
        self._unblocked += 1
        self._sums = {}
        unblocked = self._latest(self._unblocked)
        if is_complete := sum(it.seconds for it in unblocked) >= RECENT_SECONDS:
            self.blocks.append(_merged(unblocked))
            self._unblocked = 0
        while len(self.polls) > max(self._polls_in(RECENT_SECONDS), self._unblocked, _LEAST_POLLS):
            self.polls.popleft()
        return is_complete

    def last(self, seconds: float = RECENT_SECONDS) -> Tally:
        if (polls := self._polls_in(seconds)) not in self._sums:
            self._sums[polls] = _merged(self._latest(polls))
        return self._sums[polls]

    def has_any(self, count: Count) -> bool:
        """In what `last` would give, which costs far more."""
        return any(it[count].any() for it in self._latest(self._polls_in(RECENT_SECONDS)))

    def _latest(self, polls: int) -> list[Tally]:
        return list(self.polls)[len(self.polls) - polls :]

    def _polls_in(self, seconds: float) -> int:
        covered = 0.0
        for polls, poll in enumerate(reversed(self.polls), 1):
            if (covered := covered + poll.seconds) >= seconds - 0.25:
                return polls
        return len(self.polls)


def client_of(ends: Ends) -> Keys:
    """Even, so that it is never the last of a subject's pairs."""
    return peer_hashes(ends) >> np.uint64(65) - CLIENT_BITS << np.uint64(1)


def _merged(parts: Sequence[Tally]) -> Tally:
    if len(parts) == 1:
        return parts[0]
    if len(parts) > 2 and sum(map(len, parts)) > _ROWS_AT_ONCE:
        half = len(parts) // 2
        parts = _merged(parts[:half]), _merged(parts[half:])
    seconds = sum(it.seconds for it in parts)
    parts = [it for it in parts if it] or [NO_TALLY]
    pairs = np.concatenate([it.pairs for it in parts])
    ends = joined_ends([it.ends for it in parts])
    counts = np.concatenate([it.counts for it in parts], axis=1)
    rtts = np.concatenate([it.best_rtt for it in parts])
    return _summed(Tally(seconds, pairs, ends, counts, rtts), pairs)


def _summed(rows: Tally, keys: Keys) -> Tally:
    if not len(keys):
        return rows
    # Among equals an open socket comes last, since only that can lead to its process.
    order = np.lexsort((rows.ends["inode"] > 0, keys))
    keys = keys[order]
    starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
    return Tally(
        rows.seconds,
        keys[starts],
        chosen(rows.ends, order[np.append(starts[1:], len(keys)) - 1]),
        np.add.reduceat(rows.counts[:, order], starts, axis=1),
        np.fmin.reduceat(rows.best_rtt[order], starts),
    )


def _folded(poll: Tally) -> Tally:
    """A crowd's sums stay whole, and each of its clients always falls into the same row."""
    keys = poll.keys
    is_crowded = keys.searchsorted(keys, "right") - keys.searchsorted(keys) > _MAX_CLIENTS
    return _summed(poll, np.where(is_crowded, keys | poll.clients % (2 * _MAX_CLIENTS), poll.pairs))
