"""Following sockets from poll to poll by their cookie."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.tcp_stats import WINDOW_SNAPSHOTS, Stat, Windows
from htl_agent.sources.tcp.sockets import ENDS, Ends, Sockets

_SNAPSHOTS = np.arange(WINDOW_SNAPSHOTS)


@dataclass(frozen=True, slots=True)
class Flows:
    """One poll's sockets, in the order of their cookies, and the windows of those that sent."""

    ends: Ends
    ages: NDArray[np.intp]  # in polls, up to a window
    polls: int  # the age of a socket that was there from the start
    sending: NDArray[np.intp]  # the row in `ends` of each window
    windows: Windows


class FlowTracker:
    """Keeps one snapshot of every socket and a window of those that sent within it or wait to.

    Each poll builds its state from the sockets present, so a closed one leaves nothing behind.
    """

    def __init__(self, *, keep_idle: bool = False) -> None:
        self._keep_idle = keep_idle
        self._times = np.zeros(WINDOW_SNAPSHOTS)
        self._polls = 0
        self._remember(
            Sockets(np.empty(0, ENDS), np.empty((0, len(Stat)))),
            np.empty(0, np.intp),
            np.empty(0, np.intp),
            np.empty(0, np.intp),
            np.empty((0, WINDOW_SNAPSHOTS, len(Stat))),
        )

    def _remember(
        self,
        sockets: Sockets,
        order: NDArray[np.intp],
        ages: NDArray[np.intp],
        sending: NDArray[np.intp],
        history: NDArray[np.float64],
    ) -> None:
        # Every array but `_stats` is in cookie order. The spare last row stands for "not seen".
        self._stats, self._order, self._history = sockets.stats, order, history
        self._cookies = np.append(sockets.ends["cookie"][order], np.uint64(2**64 - 1))
        self._ages = np.append(ages, 0)
        self._slots = np.full(len(order) + 1, -1)
        self._slots[sending] = np.arange(len(sending))
        # What each socket had sent at the snapshot that will open its next window.
        self._baseline = np.append(sockets.stats[:, Stat.data_segs_out][order], np.nan)
        self._baseline[sending] = history[:, 1, Stat.data_segs_out]

    def update(self, sockets: Sockets, time: float) -> Flows:
        order, cookies = _by_cookie(sockets.ends)
        before = np.searchsorted(self._cookies, cookies)
        before[self._cookies[before] != cookies] = -1
        ages = np.minimum(self._ages[before] + 1, WINDOW_SNAPSHOTS)
        sent = sockets.stats[:, Stat.data_segs_out][order] - self._baseline[before]
        # Negative after a wrap, and NaN for a socket that is new.
        waiting = (sockets.stats[:, Stat.notsent] > 0)[order]  # as behind a closed window
        sending = np.flatnonzero((np.abs(sent) > 0) | waiting | self._keep_idle)

        before = before[sending]
        slots = self._slots[before]
        history = np.empty((len(sending), WINDOW_SNAPSHOTS, len(Stat)))
        history[:, -1] = sockets.stats[order[sending]]
        continuing = slots >= 0
        history[continuing, :-1] = self._history[slots[continuing], 1:]
        # A socket that was idle until now had these same counters all along.
        woken = ~continuing & (before >= 0)
        history[woken, :-1] = self._stats[self._order[before[woken]], None]
        history[before < 0, :-1] = history[before < 0, -1:]

        self._times = np.append(self._times[1:], time)
        snapshots = ages[sending]
        times = self._times[np.maximum(_SNAPSHOTS, WINDOW_SNAPSHOTS - snapshots[:, None])]
        self._remember(sockets, order, ages, sending, history)
        self._polls += 1
        windows = Windows(history, times, snapshots)
        return Flows(sockets.ends.take(order), ages, self._polls, sending, windows)


def _by_cookie(ends: Ends) -> tuple[NDArray[np.intp], NDArray[np.uint64]]:
    cookies = ends["cookie"]
    order = np.argsort(cookies)
    cookies = cookies[order]
    # A dump is not atomic: under churn it can list one socket twice.
    first = np.ones(len(order), np.bool_)
    first[1:] = cookies[1:] != cookies[:-1]
    return order[first], cookies[first]
