"""Reading the sockets at two speeds: the active ones by id in each poll, and all in a sweep."""

import math
import socket
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats, Mask
from htl_agent.core.tcp_stats import Stat, State, Timer
from htl_agent.sources.namespaces.client import Channel
from htl_agent.sources.tcp.counters import Activity, StackCounters
from htl_agent.sources.tcp.decode import Wanted
from htl_agent.sources.tcp.lookup import look_up, replies_to, requests_for
from htl_agent.sources.tcp.netlink import FOLLOWED_STATES, SocketDumper, decoded, open_sock_diag
from htl_agent.sources.tcp.sockets import NO_SOCKETS, Ends, Sockets, chosen, joined
from htl_agent.sources.tcp.table import Note, Rows
from htl_agent.sources.tcp.tracker import FlowTracker, has_peer
from htl_agent.sources.tcp.walks import Walks

MAX_SWEEP_SECONDS = 6  # leaves time to name a fault on a socket that was idle within 15 s
_SMALL_SWEEP_SECONDS = 30  # where all sockets are looked up, and none seems to be new
_SOCKETS_A_SECOND = 3000  # that the sweeps read on average, up to that limit
_FEW_SOCKETS = 300  # looking so many up costs less than the kernel's walk of an empty table
_LOOK_UP_COST = 3  # against that of a socket in a sweep
_ACTIVE_SECONDS = 8
_STREAM_SECONDS = 3  # between looks at a socket that only receives, until anything is amiss
_IS_FOLLOWED = np.isin(np.arange(256), list(FOLLOWED_STATES))


class Reading(NamedTuple):
    sockets: Sockets  # those that are new, have changed or are being followed closely
    gone: Rows  # of the tracker's table


class Snapshot(NamedTuple):
    """The kernel's replies, to be decoded later."""

    time: float
    segments: float  # that have moved since the last reading
    replies: bytes


_NO_NEWS = Reading(NO_SOCKETS, np.empty(0, np.intp))


class SocketReader:
    def __init__(self, tracker: FlowTracker, counters: StackCounters) -> None:
        self._tracker = tracker
        self._dumper = SocketDumper(FOLLOWED_STATES)
        self._counters, self._opens = counters, math.nan
        self._kernel: socket.socket | None = None
        self._swept_at, self._allocated = -math.inf, 0
        self._activity = Activity(math.nan, math.nan, ())
        self._requests: bytes | None = None  # for all sockets, as they were after the last reading
        self._is_still = False  # likewise
        self._walks, self._read_at = Walks(), 0.0
        self._unseen = 0.0  # connections opened since the last sweep, and not known to have closed

    def read(
        self,
        time: float,
        others: Mapping[int, Channel],
        closed: Sockets | None,
        missed: Mapping[int, int] | None = None,
    ) -> Reading:
        """`others` are the further namespaces, and `missed` the closes that were not reported."""
        table = self._tracker.table
        before, self._activity = self._activity, self._counters.activity()
        self._requests = None
        is_silent = before.segments == self._activity.segments and before == self._activity
        is_at_rest = is_silent and not (others or closed) and self._changes_only_by_segments()
        if is_at_rest and not self._may_lack_listeners(time - self._swept_at + 0.25):
            return _NO_NEWS
        followed, unknown = self._followed(), self._unknown_closes(closed)
        is_open, is_own = table.states != State.closed.value, table.ends["namespace"] == 0
        wanted, seen = self._news_filter(followed)
        theirs, gone = NO_SOCKETS, np.empty(0, np.intp)
        if others or (is_open & ~is_own).any():
            opens = {number: it.counters.opens() for number, it in others.items()}
            swept = self._walks.due(time, opens, unknown + Counter(missed))
            theirs, expected = self._read_others(time, others, swept, followed, wanted)
            gone = np.flatnonzero(expected & is_open & ~is_own & ~seen[:-1])
        is_open &= is_own
        if (asked := self._worth_asking(time, followed, is_open, unknown[0])) is not None:
            found = self._look_up(chosen(table.ends, asked), {}, wanted)
            missing = asked[~seen[asked]]
            # Of listeners that share a port only one can be looked up, so those need a sweep.
            is_listener = table.states[missing] == State.listen.value
            if not is_listener.any() or np.count_nonzero(is_own) > _FEW_SOCKETS:
                gone = np.append(gone, missing[~is_listener])
                return self._without_remnants(joined([found, theirs]), gone)
            seen[:] = False
        self._swept_at, self._unseen, allocated = -math.inf, 0, self._counters.sockets()[1]
        found = self._dumper.dump(None, wanted)
        self._swept_at, self._allocated = time, allocated
        gone = np.append(gone, np.flatnonzero(~seen[:-1] & is_open))
        return self._without_remnants(joined([found, theirs]), gone)

    def snapshot(self, time: float) -> Snapshot | None:
        """Of a small host, if it has done nothing since the last reading but move segments."""
        table, before, now = self._tracker.table, self._activity, self._counters.activity()
        if now.opens != before.opens or now.events != before.events or self._unseen != 0:
            return None
        if self._requests is None:
            if not self._is_small():
                return None
            self._requests = requests_for(chosen(table.ends, table.states != State.closed.value))
            self._is_still = self._changes_only_by_segments()
        if not (segments := now.segments - before.segments) and self._is_still:
            return Snapshot(time, 0, b"")
        with self._asking() as kernel:
            return Snapshot(time, segments, replies_to(kernel, self._requests))

    def decode(self, snapshot: Snapshot) -> Reading:
        """The next `read` finds those that have gone."""
        if not snapshot.replies:
            return _NO_NEWS
        wanted, _ = self._news_filter(self._followed())
        return self._without_remnants(decoded(snapshot.replies, wanted), _NO_NEWS.gone)

    def _news_filter(self, followed: Mask) -> tuple[Wanted, Mask]:
        """With the rows that it has been shown. A spare last one stands for new sockets."""
        table = self._tracker.table
        seen = np.zeros(len(table) + 1, np.bool_)
        always = np.append(followed | (table.states == State.closed.value), True)

        def wanted(cookies: NDArray[np.uint64], signs: Floats) -> NDArray[np.bool_]:
            rows = table.find(cookies)
            seen[rows] = True
            if not len(table):
                return rows < 0
            is_wanted: NDArray[np.bool_] = (table.notes[Note.signs, rows] != signs) | always[rows]
            return is_wanted

        return wanted, seen

    def _is_small(self) -> bool:
        """Few sockets, and all in this namespace."""
        table = self._tracker.table
        return len(table) <= _FEW_SOCKETS and not table.ends["namespace"].any()

    def _changes_only_by_segments(self) -> bool:
        return (
            self._is_small()
            and not self._tracker.table.stats[Stat.recv_q].any()
            and not self._followed().any()
        )

    def _read_others(
        self,
        time: float,
        others: Mapping[int, Channel],
        swept: set[int],
        followed: Mask,
        wanted: Wanted,
    ) -> tuple[Sockets, Mask]:
        """With the rows that would have been found if they still existed."""
        table, kernels = self._tracker.table, {number: it.kernel for number, it in others.items()}
        namespaces = table.ends["namespace"]
        is_settled = np.isin(namespaces, list(swept)) | ~np.isin(namespaces, list(others))
        # The idle ones take turns, so that each is looked up as often as a sweep would come.
        due_in = (table.ends["cookie"] % MAX_SWEEP_SECONDS - self._read_at) % MAX_SWEEP_SECONDS
        is_asked = self._is_active(time, followed) | (due_in < time - self._read_at)
        is_asked &= (table.states != State.closed.value) & ~is_settled
        self._read_at = time
        found = [
            self._look_up(chosen(table.ends, is_asked), kernels, wanted),
            self._dumper.dump_each({it: kernels[it] for it in swept}, wanted),
        ]
        return joined(found), is_settled | (is_asked & (table.states != State.listen.value))

    def _unknown_closes(self, closed: Sockets | None) -> Counter[int]:
        """By namespace, the connections that came and went unseen."""
        if not closed:
            return Counter()
        is_unknown = (self._tracker.table.find(closed.ends["cookie"]) < 0) & has_peer(closed.ends)
        return Counter(closed.ends["namespace"][is_unknown].tolist())

    def restart(self) -> None:
        """Sweep in the next poll, and let go of the kernel until then."""
        self._swept_at, self._walks, self._unseen = -math.inf, Walks(), math.nan
        if self._kernel:
            self._kernel.close()
            self._kernel = None

    def _without_remnants(self, found: Sockets, gone: Rows) -> Reading:
        if (is_open := is_whole(found)).all():
            return Reading(found, gone)
        table = self._tracker.table
        rows = table.find(found.ends["cookie"][~is_open])
        rows = rows[rows >= 0]
        return Reading(
            found[is_open], np.append(gone, rows[table.states[rows] != State.closed.value])
        )

    def _followed(self) -> NDArray[np.bool_]:
        """The sockets whose statistics change even while no packet moves."""
        table = self._tracker.table
        followed: NDArray[np.bool_] = table.stats[Stat.send_q] > 1
        followed &= table.states != State.listen.value
        followed[self._tracker.sending] = True
        return followed

    def _worth_asking(
        self, time: float, followed: Mask, is_open: Mask, unknown_closes: int
    ) -> Rows | None:
        """This namespace's rows to look up, or None if a sweep is due or would cost no more."""
        waited, size = time - self._swept_at + 0.25, np.count_nonzero(is_open)
        # A sweep walks past the other namespaces' sockets too.
        everyone = np.count_nonzero(self._tracker.table.states != State.closed.value)
        is_due = waited >= min(math.ceil(everyone / _SOCKETS_A_SECOND), MAX_SWEEP_SECONDS)
        if size <= _FEW_SOCKETS:
            # With no connection opened that may still be there, looking all up misses nothing.
            before, self._opens = self._opens, self._activity.opens
            self._unseen += self._opens - before - unknown_closes
            is_complete = self._unseen == 0 and not self._may_lack_listeners(waited)
            is_costly = everyone > _SOCKETS_A_SECOND and not is_due
            return np.flatnonzero(is_open) if is_complete or is_costly else None
        if is_due:
            return None
        is_active = self._is_active(time, followed, but_streams=round(waited) % _STREAM_SECONDS > 0)
        asked = np.flatnonzero(is_active & is_open)
        return asked if _LOOK_UP_COST * len(asked) < size else None

    def _may_lack_listeners(self, waited: float) -> bool:
        """A new one opens no connection, but it adds to the number of sockets."""
        if waited < MAX_SWEEP_SECONDS:
            return False
        return waited >= _SMALL_SWEEP_SECONDS or self._counters.sockets()[1] != self._allocated

    def _is_active(self, time: float, followed: Mask, *, but_streams: bool = False) -> Mask:
        table = self._tracker.table
        is_active: Mask = table.notes[Note.moved_at] > time - _ACTIVE_SECONDS
        if but_streams:
            is_active &= table.notes[Note.smooth_steps] < _ACTIVE_SECONDS
        is_active |= (
            followed | (table.states == State.listen.value) | (table.states == State.syn_sent.value)
        )
        return is_active

    def _look_up(self, ends: Ends, others: dict[int, socket.socket], wanted: Wanted) -> Sockets:
        with self._asking() as kernel:
            return look_up(kernel, ends, wanted, others)

    @contextmanager
    def _asking(self) -> Iterator[socket.socket]:
        self._kernel = self._kernel or open_sock_diag()
        try:
            yield self._kernel
        except OSError:
            self.restart()
            raise


def is_whole(sockets: Sockets) -> NDArray[np.bool_]:
    """Not so the stub that the kernel keeps of a closed socket, even while it says FIN-WAIT-2."""
    is_stub = sockets.stats[:, Stat.timer] == Timer.timewait.value
    whole: NDArray[np.bool_] = _IS_FOLLOWED[sockets.ends["state"]] & ~is_stub
    return whole
