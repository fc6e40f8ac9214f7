"""Sums of the last seconds and minutes for each subject, and for each client of a local port."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats
from htl_agent.flows.counts import Count
from htl_agent.sources.tcp.peers import Keys
from htl_agent.sources.tcp.sockets import NO_SOCKETS, Ends, chosen, joined_ends

RECENT_SECONDS = 15
_BLOCKS = 7  # of RECENT_SECONDS each
_CLIENT_BITS = np.uint64(24)
_MAX_CLIENTS = 128  # of one port; those with the lowest hashes, so the same sample in each poll
_MAX_ROWS = 2000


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

    def total(self, count: Count) -> float:
        return float(self.counts[count].sum())

    def take(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> "Tally":
        ends = chosen(self.ends, rows)
        return Tally(
            self.seconds, self.pairs[rows], ends, self.counts[:, rows], self.best_rtt[rows]
        )

    def of(self, key: np.uint64) -> "Tally":
        subjects = self.pairs >> _CLIENT_BITS
        return self.take(np.flatnonzero(subjects == key >> _CLIENT_BITS))

    def by_subject(self) -> "Tally":
        return _summed(self, self.pairs >> _CLIENT_BITS << _CLIENT_BITS)


NO_TALLY = Tally(0, np.empty(0, np.uint64), NO_SOCKETS.ends, np.empty((len(Count), 0)), np.empty(0))


class Ledger:
    def __init__(self) -> None:
        self._polls: deque[Tally] = deque()  # of the last RECENT_SECONDS
        self._totals: deque[Floats] = deque()
        self._unblocked = 0  # how many of the latest polls are in no block yet
        self._blocks: deque[Tally] = deque(maxlen=_BLOCKS)
        self._block_totals: deque[Floats] = deque(maxlen=_BLOCKS)
        self._sums: dict[int, Tally] = {}
        self.recent_totals = self.long_totals = np.zeros(len(Count))

    def add(
        self, seconds: float, ends: Ends, keys: Keys, clients: Keys, counts: Floats, rtts: Floats
    ) -> Tally | None:
        """Take one poll's steps. Gives a block of polls whenever one is complete."""
        pairs = (keys >> _CLIENT_BITS << _CLIENT_BITS) | client_part(clients)
        poll = _summed(Tally(seconds, pairs, ends, counts, rtts), pairs)
        self._polls.append(_sampled(poll) if len(poll) > _MAX_CLIENTS else poll)
        self._totals.append(counts.sum(axis=1))
        self._unblocked += 1
        self._sums = {}
        block = None
        if sum(it.seconds for it in self._latest(self._unblocked)) >= RECENT_SECONDS:
            block = _merged(self._latest(self._unblocked))
            self._blocks.append(block)
            self._block_totals.append(block.counts.sum(axis=1))
            self._unblocked = 0
        while len(self._polls) > max(self._polls_in(RECENT_SECONDS), self._unblocked):
            self._polls.popleft()
            self._totals.popleft()
        self.recent_totals = np.sum(self._totals, axis=0)
        self.long_totals = np.sum([self.recent_totals, *self._block_totals], axis=0)
        return block

    def last(self, seconds: float = RECENT_SECONDS) -> Tally:
        """Past RECENT_SECONDS, all that is kept: about two minutes."""
        polls = self._polls_in(seconds) if seconds <= RECENT_SECONDS else -1
        if polls not in self._sums:
            parts = self._latest(polls if polls >= 0 else self._unblocked)
            self._sums[polls] = _merged(parts if polls >= 0 else [*self._blocks, *parts])
        return self._sums[polls]

    def history(self) -> tuple[Sequence[Tally], Sequence[Tally]]:
        """The blocks and the recent polls, which overlap. The oldest come first."""
        return self._blocks, self._polls

    def polls_with(self, count: Count, key: np.uint64) -> int:
        """In how many of the recent polls a subject had any."""
        subject = key >> _CLIENT_BITS
        polls = (it for it, total in zip(self._polls, self._totals, strict=True) if total[count])
        return sum(bool(it[count][it.pairs >> _CLIENT_BITS == subject].any()) for it in polls)

    def _latest(self, polls: int) -> list[Tally]:
        return list(self._polls)[len(self._polls) - polls :]

    def _polls_in(self, seconds: float) -> int:
        covered = 0.0
        for polls, poll in enumerate(reversed(self._polls), 1):
            if (covered := covered + poll.seconds) >= seconds - 0.25:
                return polls
        return len(self._polls)


def client_part(peer_hashes: Keys) -> Keys:
    return peer_hashes >> np.uint64(64) - _CLIENT_BITS


def client_of(pairs: Keys) -> Keys:
    return pairs & (np.uint64(1) << _CLIENT_BITS) - np.uint64(1)


def _merged(parts: Sequence[Tally]) -> Tally:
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


def _sampled(poll: Tally) -> Tally:
    subjects = poll.pairs >> _CLIENT_BITS
    place = np.arange(len(poll)) - subjects.searchsorted(subjects)
    kept = np.flatnonzero(place < _MAX_CLIENTS)
    if len(kept) > _MAX_ROWS:
        weights = (poll[Count.sent] + poll[Count.received] + poll[Count.closed])[kept]
        kept = np.sort(kept[np.argsort(-weights, kind="stable")[:_MAX_ROWS]])
    return poll.take(kept)
