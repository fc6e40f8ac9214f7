"""Collecting what short and quiet flows saw, which is too little for a verdict on any one."""

from collections import deque
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import WRAP, Stat
from htl_agent.flows.decision import MIN_SEGMENTS
from htl_agent.flows.steady import MIN_SNAPSHOTS
from htl_agent.flows.verdicts import Measure, Verdicts
from htl_agent.sources.tcp.peers import Keys, peer_keys
from htl_agent.sources.tcp.sockets import Ends, Sockets
from htl_agent.sources.tcp.tracker import Flows

POOL_SECONDS = 30
_MAX_PER_POLL = 2000
_MAX_CLOSING = 20_000


class Seen(IntEnum):
    segments = 0
    retransmitted = 1
    duplicated = 2
    reordered = 3
    rtt = 4
    minrtt = 5


_COUNTERS = [Stat.data_segs_out, Stat.retrans, Stat.dsack_dups, Stat.reord_seen]
_COLUMNS = [*_COUNTERS, Stat.rtt, Stat.minrtt]


@dataclass(frozen=True, slots=True)
class Samples:
    """Each is the whole life of a short flow, or one poll of a quiet one."""

    seconds: float
    networks: Keys
    places: Keys
    seen: Floats  # sample, Seen


class Pool:
    def __init__(self) -> None:
        self._polls: deque[tuple[float, Keys, Keys, Floats]] = deque()
        self._started: float | None = None
        self._grown = np.empty(0, np.uint64)  # cookies that were followed while they lived
        self._closing = np.empty(0, np.uint64)  # of those, the ones no longer established

    def add(self, time: float, flows: Flows, verdicts: Verdicts, closed: Sockets | None) -> None:
        if self._started is None:
            self._started, closed = time, None  # these may be weeks old
        measures = verdicts.measures
        quiet = np.flatnonzero(
            (measures[:, Measure.segments] < MIN_SEGMENTS)
            & (measures[:, Measure.snapshots] >= MIN_SNAPSHOTS)
        )
        if len(quiet):
            quiet = quiet[:: -(-len(quiet) // _MAX_PER_POLL)]
            before, now = flows.windows.stats[quiet, -2:][..., _COLUMNS].swapaxes(0, 1)
            now[:, : len(_COUNTERS)] = (now - before)[:, : len(_COUNTERS)] % WRAP
            self._keep(time, flows.ends[flows.sending[quiet]], now)

        # A followed flow's lifetime counters would count its past a second time.
        grown = flows.ends["cookie"][flows.ages >= min(MIN_SNAPSHOTS, flows.polls)]
        if not np.array_equal(grown, self._grown):
            left = np.setdiff1d(self._grown, grown, assume_unique=True)
            self._closing = np.append(self._closing, left)[-_MAX_CLOSING:]
            self._grown = grown
        if closed:
            cookies = closed.ends["cookie"]
            followed = np.isin(cookies, self._closing) | _among(cookies, grown)
            self._closing = self._closing[~np.isin(self._closing, cookies[followed])]
            self._keep(time, closed.ends[~followed], closed.stats[~followed][:, _COLUMNS])
        while self._polls and self._polls[0][0] <= time - POOL_SECONDS:
            self._polls.popleft()

    def _keep(self, time: float, ends: Ends, seen: Floats) -> None:
        usable = (seen[:, Seen.segments] > 0) & ~np.isnan(seen.sum(axis=1))
        if usable.any():
            self._polls.append((time, *peer_keys(ends[usable]), seen[usable]))

    def samples(self, time: float) -> Samples:
        seconds = min(POOL_SECONDS, time - (time if self._started is None else self._started))
        none = np.empty(0, np.uint64)
        _, *columns = zip((0, none, none, np.empty((0, len(Seen)))), *self._polls, strict=True)
        return Samples(seconds, *map(np.concatenate, columns))


def _among(values: Keys, ordered: Keys) -> NDArray[np.bool_]:
    return np.searchsorted(ordered, values, "right") > np.searchsorted(ordered, values, "left")
