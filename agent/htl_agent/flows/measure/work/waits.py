"""The requests that wait. One leaves no trace in later polls, since its socket looks idle."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats, Mask
from htl_agent.core.tcp_stats import Stat, State
from htl_agent.flows.measure.counts import GOODBYE_BYTES
from htl_agent.flows.measure.work.turns import TICK, Turns
from htl_agent.sources.tcp.sockets import Ends
from htl_agent.sources.tcp.steps import Steps

Slots = NDArray[np.intp]

_IDLE_SECONDS = 15  # after which a socket that does not wait is forgotten
_POLL_SECONDS = 0.4  # the shortest usual time-out of a long poll is 0.5 s
_RECENT_SECONDS = 5
_POLLER_RECENT = 12  # exchanges; a socket with more has just been quick
_LOOPS = 5
_GREETINGS = 4  # segments of a handshake or a login
_CHECK_SECONDS = 4  # between searches of all sockets for those that wait
_ROW = np.dtype(
    [
        ("cookie", "u8"),
        ("slot", "i8"),  # its subject's
        ("asked_at", "f8"),  # the last request
        ("since", "f8"),  # the first that has had no answer
        ("moved_at", "f8"),
        ("unsampled", "f8"),  # exchanges that no sample stands for yet
        ("recent", "f8"),  # exchanges
        ("repeats", "f8"),  # polls in which it asked again, with no answer
        ("loops", "i1"),  # above 0 in a loop of long polls, which outlasts a burst of quick ones
        ("consumes", "i1"),  # likewise, where it waits for less, but nearly all the time
        ("has_worked", "?"),
        ("waits", "?"),
        ("is_sure", "?"),
        ("is_shaking_hands", "?"),
        ("is_unread", "?"),
        ("is_reply", "?"),  # what it said last needs no answer
        ("is_in_transit", "?"),  # it waits for the network, not for the server
    ],
    align=True,
)
_RAW = np.dtype((np.void, _ROW.itemsize))  # numpy copies these whole, not field by field
_UNKNOWN = np.zeros(1, _ROW)
_UNKNOWN["cookie"] = 2**64 - 1


class Timed(NamedTuple):
    """For each step."""

    seconds: Floats  # that its exchanges took, or NaN
    weights: Floats  # as a sample of the response times, or 0
    is_polling: Mask


class Waiting(NamedTuple):
    """For each socket that waits."""

    slots: Slots
    ages: Floats  # of its last request
    silences: Floats  # since its first request that has had no answer
    repeats: Floats
    is_work: Mask  # it surely waits, and is not meant to
    is_polling: Mask
    is_unread: Mask
    is_consumer: Mask
    has_worked: Mask


class Waits:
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
        slots: Slots,
        now: float,
        seconds: float,
    ) -> Timed:
        """Take in a poll.

        A sample stands for its socket's unsampled exchanges, so that a busy socket outweighs an
        idle one. Those of this poll go to the next sample: they are fewer when this one is slow.
        """
        rows, exchanges, gap = self._rows.view(_RAW)[places].view(_ROW), turns.exchanges, turns.gap
        has_data, sampled = turns.requests + turns.answers > 0, turns.is_sampled
        waited = np.minimum(steps.before[:, Stat.lastsnd], steps.before[:, Stat.lastrcv]) / 1e6
        # A ping moves the socket's clocks, but the time of the call before it is remembered.
        is_pinged = turns.is_multiplexed & turns.was_waiting & (places >= 0)
        waited = np.where(is_pinged, now - seconds - rows["asked_at"], waited)
        is_pinged &= turns.requests == 0
        gap = np.where(is_pinged, waited + seconds - turns.answer_age, gap)
        cycle = (waited + seconds - turns.request_age) / np.maximum(exchanges, 1)
        loops = _loops(turns, cycle, rows["loops"] > 0, slots, sampled)
        rows["recent"] *= np.exp((rows["moved_at"] - now).clip(-50, 0) / _RECENT_SECONDS)
        loops &= (rows["loops"] > 0) | (rows["recent"] < _POLLER_RECENT)
        rows["loops"] = (rows["loops"] + np.where(loops, 1, -1 * (turns.answers > 0))).clip(
            0, _LOOPS
        )
        is_polling = rows["loops"] > 0
        consumes = _consumes(turns, cycle, slots)
        rows["consumes"] = (
            rows["consumes"] + np.where(consumes, 1, -1 * (turns.answers > 0))
        ).clip(0, _LOOPS)
        rows["has_worked"] = (
            np.minimum(steps.now[:, Stat.data_segs_in], steps.now[:, Stat.data_segs_out])
            > _GREETINGS
        )
        sampled &= ~is_polling & ~turns.may_be_ping
        # A socket that waits again shows the time from its last request to this one.
        is_again = turns.was_waiting & turns.is_waiting & (exchanges > 0) & turns.is_sure
        is_again &= ~rows["is_reply"] & ~is_polling & ((exchanges == 1) | (gap < 2 * TICK))
        times = np.where(sampled, np.where(turns.is_waiting, turns.request_age, gap), np.nan)
        times[is_again] = (cycle - gap)[is_again].clip(0)

        others = np.maximum(exchanges - sampled, 0)
        weights: Floats = sampled * (1 + rows["unsampled"] + others * turns.is_closed)
        rows["unsampled"] = rows["unsampled"] * ~sampled + others
        rows["cookie"], rows["slot"], rows["moved_at"] = steps.ends["cookie"], slots, now
        rows["recent"] += exchanges
        is_same_wait = (places >= 0) & turns.was_waiting & (turns.answers == 0)
        rows["asked_at"] = np.where(is_pinged, rows["asked_at"], now - turns.request_age)
        rows["since"] = np.where(is_same_wait, rows["since"], rows["asked_at"])
        rows["repeats"] = (rows["repeats"] + (turns.requests > 0) * seconds) * is_same_wait
        rows["waits"], rows["is_shaking_hands"] = turns.is_waiting, turns.is_shaking_hands
        rows["is_sure"] = np.where(has_data | (places < 0), turns.is_sure, rows["is_sure"])
        rows["is_reply"] = np.where(has_data, _is_reply(steps, turns), rows["is_reply"])
        rows["is_in_transit"] = turns.is_receiving | (steps.now[:, Stat.backoff] > 0)
        fin = steps.ends["state"] != State.established.value  # it counts as a byte
        unread = steps.now[:, Stat.recv_q]
        is_streaming = rows["is_reply"] & (turns.answers == 0) & (turns.request_bytes > unread)
        rows["is_unread"] = turns.is_server & (unread > fin) & ~is_streaming

        kept = np.ones(len(self._rows), np.bool_)
        kept[places] = False
        kept[-1] = True
        new = rows.view(_RAW)[~turns.is_closed & (has_data | (places >= 0) | turns.is_waiting)]
        rows = np.concatenate([self._rows.view(_RAW)[kept], new]).view(_ROW)
        self._rows = rows.view(_RAW)[np.argsort(rows["cookie"], kind="stable")].view(_ROW)
        return Timed(times, weights, is_polling)

    def forget(self, now: float, present: Ends) -> None:
        """Drop the sockets that are idle or gone."""
        if now - self._checked_at < _CHECK_SECONDS:
            return
        rows, self._checked_at = self._rows, now
        kept = rows["waits"] | (now - rows["moved_at"] < _IDLE_SECONDS)
        # The news of a close may be lost.
        if len(quiet := np.flatnonzero(rows["waits"] & (now - rows["moved_at"] > 2))):
            is_open = present["state"] != State.closed.value
            kept[quiet] = np.isin(rows["cookie"][quiet], present["cookie"][is_open])
        self._keep(kept)

    def forget_slots(self, slots: list[int]) -> None:
        self._keep(~np.isin(self._rows["slot"], slots))

    def waiting(self, now: float) -> Waiting:
        rows = self._rows.view(_RAW)[self._rows["waits"]].view(_ROW)
        is_unread = rows["is_unread"]
        is_polling = ((rows["loops"] > 0) | rows["is_reply"]) & ~is_unread
        return Waiting(
            rows["slot"],
            now - rows["asked_at"],
            now - rows["since"],
            rows["repeats"],
            (rows["is_sure"] & ~is_polling & ~rows["is_in_transit"]) | is_unread,
            is_polling,
            is_unread,
            rows["consumes"] > 1,
            rows["has_worked"],
        )

    def _keep(self, kept: Mask) -> None:
        kept[-1] = True
        if not kept.all():
            self._rows = self._rows.view(_RAW)[kept].view(_ROW)


def _is_reply(steps: Steps, turns: Turns) -> Mask:
    """A pong or an acknowledgement follows the other side at once. So do the requests of a client
    that asks back to back, but those come many to a poll, or are longer."""
    is_prompt = (turns.gap < turns.rtt + 2.5 * TICK) & (turns.answers > 0) & (turns.exchanges <= 2)
    is_pong = is_prompt & (turns.request_bytes < GOODBYE_BYTES / 2 * turns.requests)
    # A sender that has never had answers to speak of expects none.
    stats = steps.now.T
    answers = np.where(turns.is_server, stats[Stat.data_segs_out], stats[Stat.data_segs_in])
    reply: Mask = is_pong | (
        (turns.lead > _GREETINGS) & (answers <= _GREETINGS) & (turns.answers == 0)
    )
    return reply


def _consumes(turns: Turns, cycle: Floats, slots: Slots) -> Mask:
    """The sockets that always ask, and get no more than others bring, as a queue's workers."""
    # It is found either waiting after a short pause, or in that pause after a long wait.
    is_short = np.where(turns.is_waiting, turns.gap, cycle - turns.gap) < cycle / 5
    loops: Mask = is_short & (turns.exchanges > 0) & (turns.was_waiting | (turns.exchanges > 1))
    if not (loops := loops & (cycle > 10 * TICK)).any():
        return loops
    brought = np.bincount(slots, turns.exchanges * (~loops & (turns.gap < 1.5 * TICK)))
    return loops & (2 * brought > np.bincount(slots, turns.exchanges * loops))[slots]


def _loops(turns: Turns, cycle: Floats, was_polling: Mask, slots: Slots, sampled: Mask) -> Mask:
    """The sockets that do nothing but wait, while most requests are answered far sooner."""
    loops = (
        turns.is_waiting & (turns.answers > 0) & (cycle > _POLL_SECONDS) & (turns.gap < cycle / 5)
    )
    is_prompt = sampled & ~turns.is_waiting & (turns.gap < _POLL_SECONDS / 10)
    lead = np.bincount(slots, turns.exchanges * is_prompt - (loops & ~was_polling))
    pauses = ~turns.is_waiting & (turns.gap > _POLL_SECONDS)  # found between two polls
    found: Mask = np.where(was_polling, loops | pauses, loops & (lead[slots] > 0))
    return found
