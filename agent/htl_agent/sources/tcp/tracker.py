"""Following sockets from poll to poll by their cookie."""

from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import WINDOW_SNAPSHOTS, Stat, State, Windows
from htl_agent.sources.tcp.sockets import NO_SOCKETS, Ends, Sockets, chosen, joined
from htl_agent.sources.tcp.steps import NO_STEPS, Steps

_SNAPSHOTS = np.arange(WINDOW_SNAPSHOTS)
_SIGNS_OF_LIFE = [Stat.segs_in, Stat.segs_out, Stat.drops, Stat.recv_q]
_LATE_POLLS = 10  # how long after a socket has left the dump its last statistics are awaited
_MAX_DEPARTED = 2000  # in each poll; the kernel's queue of closed sockets holds fewer
_SLACK_SECONDS = 2


@dataclass(frozen=True, slots=True)
class Flows:
    """One poll of the sockets."""

    sockets: Sockets  # all of them, listeners too
    unread_seconds: Floats  # for each, how long data has waited without any of it being read
    steps: Steps
    senders: Ends  # those that sent within a window or wait to, in the order of their cookies
    windows: Windows  # of the senders
    established: int


@dataclass(frozen=True, slots=True)
class _Poll:
    """The arrays are in cookie order, and have a spare last row that stands for "not seen"."""

    sockets: Sockets
    order: NDArray[np.intp]  # each one's row in `sockets`, with no spare
    cookies: NDArray[np.uint64]
    ages: NDArray[np.intp]  # in polls, up to a window
    signs: Floats  # a sum that changes whenever the socket does anything
    read: Floats  # bytes that the application has taken
    read_at: Floats
    baseline: Floats  # what it had sent at the snapshot that will open its next window
    slots: NDArray[np.intp]  # its place in `history`, or -1
    history: Floats  # sender, snapshot, Stat

    def rows_of(self, cookies: NDArray[np.uint64]) -> NDArray[np.intp]:
        rows = self.cookies.searchsorted(cookies)
        rows[self.cookies[rows] != cookies] = -1
        return rows


_NO_COOKIE = np.array([2**64 - 1], np.uint64)
_NONE = np.array([np.nan])
_NO_POLL = _Poll(
    NO_SOCKETS,
    np.empty(0, np.intp),
    _NO_COOKIE,
    np.array([0]),
    _NONE,
    _NONE,
    _NONE,
    _NONE,
    np.array([-1]),
    np.empty((0, WINDOW_SNAPSHOTS, len(Stat))),
)


class FlowTracker:
    """Keeps one snapshot of every socket, and a window of those that sent within it or wait to.

    With `keep_idle` every socket has a window. With `from_birth` the first poll's steps are the
    sockets' whole lives, which is all that a lone snapshot has to tell.
    """

    def __init__(self, *, keep_idle: bool = False, from_birth: bool = False) -> None:
        self._keep_idle, self._from_birth = keep_idle, from_birth
        self._times = np.zeros(WINDOW_SNAPSHOTS)
        self._last = _NO_POLL
        self._departed: deque[Sockets] = deque(maxlen=_LATE_POLLS)

    def update(self, sockets: Sockets, time: float, closed: Sockets | None = None) -> Flows:
        """`closed` holds the last statistics of sockets that were destroyed before this dump."""
        last, stats = self._last, sockets.stats
        order, cookies = _by_cookie(sockets.ends)
        before = last.rows_of(cookies)
        ages = np.minimum(last.ages[before] + 1, WINDOW_SNAPSHOTS)

        signs = np.nansum(stats.T[_SIGNS_OF_LIFE], axis=0)[order]
        moved = np.flatnonzero(signs != last.signs[before])
        steps = self._steps(sockets[order[moved]], before[moved], time)
        self._note_departures(before)
        if closed and last is not _NO_POLL:
            steps += self._last_steps(closed, time)

        unread = stats[:, Stat.recv_q][order]
        read = stats[:, Stat.bytes_received][order] - unread
        read_at = np.where((read == last.read[before]) & (unread > 0), last.read_at[before], time)
        if len(new := np.flatnonzero((before < 0) & (unread > 0))):
            read_at[new] -= np.nan_to_num(stats[order[new], Stat.lastrcv]) / 1e6
        unread_seconds = np.zeros(len(sockets))
        unread_seconds[order] = time - read_at

        sent = stats[:, Stat.data_segs_out][order]
        has_sent = np.abs(sent - last.baseline[before]) > 0  # NaN for a socket that is new
        waits = (stats[:, Stat.notsent] > 0)[order]  # as behind a closed window
        sending = np.flatnonzero(has_sent | waits | self._keep_idle)
        history = self._history(stats[order[sending]], before[sending])
        sent[sending] = history[:, 1, Stat.data_segs_out]
        slots = np.full(len(order) + 1, -1)
        slots[sending] = np.arange(len(sending))

        self._last = _Poll(
            sockets,
            order,
            np.concatenate([cookies, _NO_COOKIE]),
            np.concatenate([ages, _NO_POLL.ages]),
            np.concatenate([signs, _NONE]),
            np.concatenate([read, _NONE]),
            np.concatenate([read_at, _NONE]),
            np.concatenate([sent, _NONE]),
            slots,
            history,
        )
        self._times = np.append(self._times[1:], time)
        snapshots = ages[sending]
        times = self._times[np.maximum(_SNAPSHOTS, WINDOW_SNAPSHOTS - snapshots[:, None])]
        return Flows(
            sockets,
            unread_seconds,
            steps,
            chosen(sockets.ends, order[sending]),
            Windows(history, times, snapshots),
            int(np.count_nonzero(sockets.ends["state"][order] == State.established)),
        )

    def _history(self, now: Floats, before: NDArray[np.intp]) -> Floats:
        last = self._last
        slots = last.slots[before]
        history = np.empty((len(now), WINDOW_SNAPSHOTS, len(Stat)))
        history[:, -1] = now
        continuing = slots >= 0
        history[continuing, :-1] = last.history[slots[continuing], 1:]
        # A socket that was idle until now had these same counters all along.
        woken = ~continuing & (before >= 0)
        history[woken, :-1] = last.sockets.stats[last.order[before[woken]], None]
        history[before < 0, :-1] = history[before < 0, -1:]
        return history

    def _steps(self, moved: Sockets, before: NDArray[np.intp], time: float) -> Steps:
        last, is_new = self._last, before < 0
        if not moved or (last is _NO_POLL and not self._from_birth):
            return NO_STEPS
        earlier = np.zeros_like(moved.stats)
        earlier[~is_new] = last.sockets.stats[last.order[before[~is_new]]]
        steps = Steps(moved.ends, earlier, moved.stats, is_new)
        if last is _NO_POLL or not is_new.any():
            return steps
        return steps[~(is_new & _is_older(moved, time - self._times[-1] + _SLACK_SECONDS))]

    def _note_departures(self, before: NDArray[np.intp]) -> None:
        last = self._last
        gone = np.ones(len(last.cookies), np.bool_)
        gone[before] = gone[-1] = False
        rows = last.order[gone[:-1]][:_MAX_DEPARTED]
        self._departed.append(last.sockets[rows] if len(rows) else NO_SOCKETS)

    def _last_steps(self, closed: Sockets, time: float) -> Steps:
        ends, earlier = closed.ends.copy(), np.zeros_like(closed.stats)
        is_new = np.ones(len(closed), np.bool_)
        if known := joined([it for it in self._departed if it]):
            _, here, there = np.intersect1d(
                ends["cookie"], known.ends["cookie"], return_indices=True
            )
            earlier[here], ends[here], is_new[here] = known.stats[there], known.ends[there], False
        ends["state"] = State.closed
        # One that was followed, but is no longer remembered, would count its past a second time.
        forgotten = is_new & _is_older(closed, time - self._times[-1] + _SLACK_SECONDS)
        never_used = ~ends["peer"][:, :10].any(axis=1) & ~ends["peer"][:, 12:].any(axis=1)
        return Steps(ends, earlier, closed.stats, is_new)[~(forgotten | never_used)]


def _is_older(sockets: Sockets, seconds: float) -> NDArray[np.bool_]:
    """Whether each is known to have been connected, or listening, for longer than that."""
    stats = sockets.stats
    # The times since the last packets mean nothing until the first has come.
    spans = stats[:, [Stat.busy, Stat.lastsnd, Stat.lastrcv]] * (stats[:, [Stat.rtt]] > 0)
    is_listener = sockets.ends["state"] == State.listen
    older: NDArray[np.bool_] = (spans > seconds * 1e6).any(axis=1) | is_listener
    return older


def _by_cookie(ends: Ends) -> tuple[NDArray[np.intp], NDArray[np.uint64]]:
    cookies = ends["cookie"]
    order = np.argsort(cookies)
    cookies = cookies[order]
    # A dump is not atomic: under churn it can list one socket twice.
    first = np.ones(len(order), np.bool_)
    first[1:] = cookies[1:] != cookies[:-1]
    return order[first], cookies[first]
