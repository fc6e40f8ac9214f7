"""What one poll must know of a socket from those before. A request that waits leaves no trace in
later polls, since its socket looks idle."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import Stat, State
from htl_agent.flows.responses.silence import POLLER_SECONDS, RECENT_DECAY
from htl_agent.flows.responses.tally import is_sampled
from htl_agent.flows.responses.turns import Mask, Turns
from htl_agent.sources.tcp.sockets import Ends
from htl_agent.sources.tcp.steps import Steps

_IDLE_SECONDS = 15  # after which a socket that does not wait is forgotten
_UNREAD_SECONDS = 2
_POLL_SECONDS = 0.4  # the shortest usual time-out of a long poll is 0.5 s
_POLLER_RECENT = 12  # exchanges; a socket with more has just been quick
_CHECK_SECONDS = 4  # between searches of all sockets for those that wait
_ROW = np.dtype(
    [
        ("cookie", "u8"),
        ("slot", "i8"),  # its endpoint's
        ("asked_at", "f8"),
        ("noticed_at", "f8"),  # its request; on a large host that may take a few polls
        ("moved_at", "f8"),
        ("polled_at", "f8"),  # when its last long wait was answered
        ("unsampled", "f8"),  # exchanges that no sample stands for yet
        ("recent", "f8"),  # exchanges
        ("waits", "?"),
        ("is_sure", "?"),
        ("is_shaking_hands", "?"),
        ("is_unread", "?"),
        ("is_polling", "?"),  # in a loop of long polls
    ],
    align=True,
)
_RAW = np.dtype((np.void, _ROW.itemsize))  # numpy copies these whole, not field by field
_UNKNOWN = np.zeros(1, _ROW)
_UNKNOWN["cookie"], _UNKNOWN["polled_at"] = 2**64 - 1, -np.inf


class Norms(NamedTuple):
    """Of each slot's endpoint."""

    long_wait: Floats  # seconds; endless in an incident, when every wait is long
    has_long_polls: Mask
    is_learning: Mask  # its usual time


class Weighed(NamedTuple):
    weights: Floats  # of each socket as a sample, or 0
    is_polling: Mask
    was_long: Mask


class SocketMemory:
    def __init__(self) -> None:
        self._rows = _UNKNOWN.copy()  # by cookie; the last stands for any other socket
        self._checked_at = -np.inf

    def __len__(self) -> int:
        return len(self._rows) - 1

    def find(self, steps: Steps) -> NDArray[np.intp]:
        cookies = self._rows["cookie"]
        places = cookies.searchsorted(steps.ends["cookie"])
        places[cookies[places] != steps.ends["cookie"]] = -1
        return places

    def recall(self, steps: Steps, places: NDArray[np.intp], is_server: Mask) -> tuple[Mask, Mask]:
        """Whether each socket was waiting, and whether it was shaking hands."""
        lead = steps.before[:, Stat.lastsnd] - steps.before[:, Stat.lastrcv]
        by_clock = np.where(is_server, lead > 0, lead < 0)
        was_waiting = np.where(places < 0, by_clock, self._rows["waits"][places])
        return was_waiting, self._rows["is_shaking_hands"][places]

    def update(
        self,
        steps: Steps,
        turns: Turns,
        places: NDArray[np.intp],
        slots: NDArray[np.intp],
        norms: Norms,
        now: float,
        seconds: float,
    ) -> Weighed:
        """Take in a poll.

        A sample stands for its socket's unsampled exchanges, so that a busy socket outweighs an
        idle one. Those of this poll go to the next sample: they are fewer when this one is slow.
        """
        rows = self._rows.view(_RAW)[places].view(_ROW)
        has_data = turns.requests + turns.answers > 0
        waited = np.minimum(steps.before[:, Stat.lastsnd], steps.before[:, Stat.lastrcv]) / 1e6
        was_long = turns.was_waiting & (waited > norms.long_wait[slots])
        has_polled = now - rows["polled_at"] < POLLER_SECONDS
        sampled = is_sampled(turns) & ~(was_long & (has_polled | norms.has_long_polls[slots]))
        # A long wait that nothing overtook may as well be the start of an incident.
        was_meant = (places < 0) | has_polled | norms.is_learning[slots]
        rows["polled_at"][was_long & was_meant & (turns.answers > 0)] = now

        since_asked = waited + seconds
        loops = _loops(turns, since_asked, rows["is_polling"], slots, sampled)
        may_begin = (rows["recent"] < _POLLER_RECENT) & np.isfinite(norms.long_wait[slots])
        is_polling = rows["is_polling"] & (loops | (turns.answers == 0)) | (loops & may_begin)
        rows["is_polling"] = is_polling
        sampled &= ~is_polling
        others = np.maximum(turns.exchanges - sampled, 0)
        weights: Floats = sampled * (1 + rows["unsampled"] + others * turns.is_closed)
        rows["unsampled"] = rows["unsampled"] * ~sampled + others
        rows["cookie"], rows["slot"], rows["moved_at"] = steps.ends["cookie"], slots, now
        rows["recent"] += turns.exchanges / RECENT_DECAY  # which `forget` applies
        rows["waits"], rows["is_shaking_hands"] = turns.is_waiting, turns.is_shaking_hands
        rows["noticed_at"][has_data & (~turns.was_waiting | (turns.answers > 0))] = now
        rows["asked_at"] = now - turns.request_age
        rows["is_sure"] = np.where(has_data, turns.is_sure, rows["is_sure"])
        fin = steps.ends["state"] != State.established  # it counts as a byte
        rows["is_unread"] = turns.is_server & (steps.now[:, Stat.recv_q] > fin)

        kept = np.ones(len(self._rows), np.bool_)
        kept[places] = False
        kept[-1] = True
        new = rows.view(_RAW)[~turns.is_closed & (has_data | (places >= 0))]
        rows = np.concatenate([self._rows.view(_RAW)[kept], new]).view(_ROW)
        self._rows = rows.view(_RAW)[np.argsort(rows["cookie"], kind="stable")].view(_ROW)
        return Weighed(weights, is_polling, was_long)

    def forget(self, now: float, present: Ends, prompt_at: Floats, long_waits: Floats) -> Floats:
        """Drop sockets that are idle or gone, and requests that others have long overtaken.

        Returns the number of those requests. It is by slot, as the last two arguments are.
        """
        rows = self._rows
        rows["recent"] *= RECENT_DECAY
        slots, asked_at = rows["slot"], rows["asked_at"]
        is_overtaken = (now - asked_at > long_waits[slots]) & (asked_at < prompt_at[slots] - 2)
        is_overtaken &= ~rows["is_polling"]
        is_unanswered = np.isinf(prompt_at[slots]) & (now - asked_at > 60)
        kept = np.where(
            rows["waits"], ~(is_overtaken | is_unanswered), now - rows["moved_at"] < _IDLE_SECONDS
        )
        # The news of a close may be lost.
        quiet = np.flatnonzero(kept & rows["waits"] & (now - rows["moved_at"] > 2))
        if len(quiet) and now - self._checked_at > _CHECK_SECONDS:
            self._checked_at = now
            kept[quiet] = np.isin(rows["cookie"][quiet], present["cookie"])
        kept[-1] = True
        if not kept.all():
            self._rows = rows.view(_RAW)[kept].view(_ROW)
        is_overtaken &= rows["waits"] & rows["is_sure"]
        return np.bincount(slots, is_overtaken, len(prompt_at)).astype(float)

    def forget_slot(self, slot: int) -> None:
        kept = self._rows["slot"] != slot
        kept[-1] = True
        self._rows = self._rows[kept]

    def waiting(self, now: float, count: int) -> tuple[NDArray[np.intp], Floats, Floats]:
        """The slot and age of each request that waits, and each slot's fields of `Waiting`."""
        rows = self._rows
        is_counted = rows["waits"] & (~rows["is_polling"] | rows["is_unread"])
        rows = rows.view(_RAW)[is_counted].view(_ROW)
        slots, ages = rows["slot"], now - rows["asked_at"]
        is_sure = (rows["is_sure"] & (now - rows["polled_at"] > POLLER_SECONDS)) | rows["is_unread"]
        fields = np.zeros((5, count))
        fields[0] = np.bincount(slots, is_sure, count)
        fields[1] = np.bincount(slots, rows["is_unread"] & (ages > _UNREAD_SECONDS), count)
        np.maximum.at(fields[2], slots, ages * is_sure)
        fields[3] = np.bincount(slots, rows["recent"] * (is_sure & (ages > 1)), count)
        fields[4] = np.bincount(slots, is_sure & (rows["noticed_at"] == now), count)
        return slots, ages, fields.T


def _loops(
    turns: Turns, since_asked: Floats, was_polling: Mask, slots: NDArray[np.intp], sampled: Mask
) -> Mask:
    """The sockets that do nothing but wait, while most requests are answered far sooner."""
    cycle = (since_asked - turns.request_age) / np.maximum(turns.exchanges, 1)
    loops = (
        turns.is_waiting & (turns.answers > 0) & (cycle > _POLL_SECONDS) & (turns.gap < cycle / 5)
    )
    is_prompt = sampled & ~turns.is_waiting & (turns.gap < _POLL_SECONDS / 10)
    lead = np.bincount(slots, turns.exchanges * is_prompt - (loops & ~was_polling))
    pauses = ~turns.is_waiting & (turns.gap > _POLL_SECONDS)  # found between two polls
    found: Mask = np.where(was_polling, loops | pauses, loops & (lead[slots] > 0))
    return found
