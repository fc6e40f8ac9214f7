"""Each subject's work in each poll: asked, answered, late, given up and waiting."""

from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from htl_agent.core.rows import Floats, Mask
from htl_agent.core.tcp_stats import Stat, State
from htl_agent.flows.measure.counts import GOODBYE_BYTES
from htl_agent.flows.measure.subjects import Subjects, is_local
from htl_agent.flows.measure.work.habits import Habits, habits_of
from htl_agent.flows.measure.work.http2 import GRPC_PORT, PING_BYTES
from htl_agent.flows.measure.work.roster import Roster
from htl_agent.flows.measure.work.sums import Sum, per
from htl_agent.flows.measure.work.turns import TICK, Known, Turns, turns_of
from htl_agent.flows.measure.work.usual import BLOCK_SECONDS, Usual
from htl_agent.flows.measure.work.waits import Slots, Timed, Waiting, Waits
from htl_agent.sources.tcp.collector import Sample
from htl_agent.sources.tcp.peers import Keys
from htl_agent.sources.tcp.sockets import Ends
from htl_agent.sources.tcp.steps import Steps

_FEWER_ANSWERS = 0.6
_SSH = 22  # what is typed there is no request
NOW_SECONDS = 4
_VOTE_SECONDS = 120
_FIRST_WAITS = 10_000  # that are taken over from before the first poll


class Doubt(IntEnum):
    """How far the tests of a subject's work have come."""

    none = 0
    some = 1
    suspect = 2
    troubled = 3
    critical = 4


class Exchanges(NamedTuple):
    turns: Turns
    slots: Slots
    timed: Timed
    weights: Floats | float  # the sockets that each stands for


class WorkPoll(NamedTuple):
    time: float
    seconds: float
    sums: Floats  # Sum, slot
    exchanges: Exchanges | None
    waiting: Waiting


class WorkMeter:
    def __init__(self) -> None:
        self.roster, self.usual = Roster(), Usual()
        self.own_port = 0
        self.now = np.zeros((len(Sum), 0))  # the sums of the last few seconds
        self._take_notes(np.zeros((4, 0)))
        self.doubt = np.zeros(0, np.intp)  # a Doubt for each slot, which is set after each poll
        self._worst = np.zeros(0, np.intp)  # in this block
        self._waits = Waits()
        self._habits: tuple[Floats, Habits] | None = None
        self.waiting = self._waits.waiting(0)
        self._learned_at: float | None = None

    @property
    def habits(self) -> Habits:
        if not self._habits or self._habits[0] is not self.usual.mean:  # which learning replaces
            self._habits = self.usual.mean, habits_of(self.roster, self.usual)
        return self._habits[1]

    @property
    def is_troubled(self) -> Mask:
        return self.doubt >= Doubt.troubled.value

    @property
    def has_history(self) -> Mask:
        """Whether it has ever been seen to work."""
        lately = self.usual.lately
        has: Mask = (
            self.total + lately[Sum.answered] + lately[Sum.opened] > 0
        ) | self.usual.is_known
        return has

    def update(self, sample: Sample, subjects: Subjects) -> WorkPoll:
        time, seconds = sample.flows.time, sample.flows.seconds
        steps = sample.flows.steps if seconds else _waiting_already(sample, subjects)
        exchanges = self._follow(sample, steps, subjects)
        sums = np.zeros_like(self.now)
        self._waits.forget(time, sample.flows.sockets.ends)
        self.waiting = self._waits.waiting(time)
        if exchanges and seconds:
            self._add_exchanges(sums, exchanges, sample)
        if len(slots := self.waiting.slots):
            ages, count = self.waiting.silences, len(self.roster)
            held = np.bincount(slots, ages > self.usual.long_above[slots], count)
            sums[Sum.held_seconds], sums[Sum.held_squared] = held * seconds, held**2 * seconds
            sums[Sum.waiting_seconds] = np.bincount(slots, minlength=count) * seconds
            sums[Sum.waiting_ages] = np.bincount(slots, ages, count) * seconds
        sums[Sum.seconds] = seconds * (self.roster.active_at > 0)
        self.now *= np.exp(-seconds / NOW_SECONDS)
        self.now += sums
        return WorkPoll(time, seconds, sums, exchanges, self.waiting)

    def learn(self, poll: WorkPoll) -> None:
        self.usual.block += poll.sums
        self.usual.outgrow(self.now)
        self._worst = np.maximum(self._worst, self.doubt)
        self._learned_at = poll.time if self._learned_at is None else self._learned_at
        if poll.time - self._learned_at >= BLOCK_SECONDS - 0.25:
            worst, is_suspect = self._worst, self.doubt >= Doubt.suspect.value
            # Where a hang takes long to tell, it must not become usual meanwhile.
            is_silent = self.usual.block[Sum.answered] == 0
            is_suspect |= is_silent & (self.habits.may_poll | self.habits.is_on_timer)
            self.usual.learn(
                worst >= Doubt.troubled.value, is_suspect, worst == Doubt.critical.value
            )
            self._learned_at, self._worst = poll.time, self.doubt

    def fit(self) -> None:
        """After the roster has changed."""
        if more := len(self.roster) - len(self.total):
            self.usual.resize(len(self.roster))
            self.now = np.pad(self.now, ((0, 0), (0, more)))
            self._take_notes(np.pad(self._notes, ((0, 0), (0, more))))
            self.doubt, self._worst = np.pad(self.doubt, (0, more)), np.pad(self._worst, (0, more))
        if vacated := self.roster.vacated:
            self.usual.put(vacated)
            self._waits.forget_slots(vacated)
            self.now[:, vacated] = self._notes[:, vacated] = 0

    def _take_notes(self, notes: Floats) -> None:
        self._notes = notes
        self.answered_at, self.total, self._votes, self.ping_sizes = notes

    def _follow(self, sample: Sample, steps: Steps, subjects: Subjects) -> Exchanges | None:
        self.roster.vacated, self.roster.left_out = [], 0
        if not steps:
            return None
        ends, time = steps.ends, sample.flows.time
        is_server = subjects.is_server(ends)
        port = np.where(is_server, ends["local_port"], ends["peer_port"])
        if (is_scrape := port == self.own_port).any() and not is_server[is_scrape].all():
            # In a cluster every node's agent has this port, and pods read them.
            is_scrape &= is_server | is_local(ends) | bool(subjects.names.cluster)
        if is_scrape.all():
            return None
        is_work = ~np.isnan(steps.now[:, Stat.minrtt]) & (ends["state"] != State.listen.value)
        is_work &= (port != _SSH) & ~is_scrape
        if sample.own_inodes:
            is_work &= is_server | ~np.isin(ends["inode"], list(sample.own_inodes), kind="sort")
        if not is_work.all():
            steps, is_server = steps[is_work], is_server[is_work]
        keys = subjects.keys(steps.ends, is_server, by_port=True)
        slots = self.roster.admit(
            keys, steps.ends, is_server, time, self.doubt > 0, self.usual.is_known
        )
        self.fit()
        if not (followed := slots >= 0).all():
            steps, is_server, slots = steps[followed], is_server[followed], slots[followed]
        if not steps:
            return None
        is_grpc = (port == GRPC_PORT)[is_work][followed] & (self.ping_sizes[slots] == 0)
        self.ping_sizes[slots[is_grpc]] = PING_BYTES
        places = self._waits.find(steps)
        known = self._waits.recall(steps, places, is_server)
        turns = turns_of(
            steps,
            is_server,
            *known,
            Known(self._votes[slots], self.ping_sizes[slots], self.habits.answer_ratio[slots]),
        )
        seconds = sample.flows.seconds
        timed = self._waits.update(steps, turns, places, slots, time, seconds)
        if (is_polling := timed.is_polling).any():
            exchanges, is_waiting = turns.exchanges * ~is_polling, turns.is_waiting & ~is_polling
            turns = replace(turns, exchanges=exchanges, is_waiting=is_waiting)
        return Exchanges(turns, slots, timed, sample.weights(steps))

    def _add_exchanges(self, sums: Floats, exchanges: Exchanges, sample: Sample) -> None:
        (turns, slots, timed, weights), usual, seconds = exchanges, self.usual, sample.flows.seconds
        count = turns.exchanges * weights
        has_left = turns.is_closed & turns.is_waiting
        weight = np.where(np.isnan(timed.seconds) | has_left, 0, np.maximum(count, 1))
        time = np.fmax(timed.seconds, 0)
        is_long = time > usual.long_above[slots]
        # A socket's last exchange says little of its others, unless they could all have been slow.
        weight = np.where(time > 0, np.minimum(weight, np.ceil(seconds / (time + 1e-9))), weight)
        is_found, sized = (
            turns.is_ordinary_wait,
            count * (np.minimum(turns.request_bytes, turns.answer_bytes) > 2),  # not just a FIN
        )
        each, is_work = np.maximum(turns.exchanges, 1), ~timed.is_polling
        skew = per(self.now + 1, Sum.requests, Sum.answers)[slots].clip(0.8, 1.25)
        asked, answered = np.log1p(turns.request_bytes / each), np.log1p(turns.answer_bytes / each)
        columns: dict[Sum, ArrayLike] = {
            Sum.answered: count,
            Sum.late: weight * (time > usual.late_above[slots]) * ~turns.is_download,
            Sum.given_up: has_left
            & ((time > usual.given_up_above[slots]) | self._is_cut_off(exchanges)),
            Sum.opened: turns.is_new,
            Sum.timed: weight * ~is_long,
            Sum.time: weight * ~is_long * time + turns.resend_seconds,
            Sum.log_time: weight * ~is_long * np.log(time + TICK / 2),
            Sum.long: weight * is_long,
            Sum.long_time: weight * is_long * time,
            Sum.found: is_found,
            Sum.found_time: is_found * seconds,
            Sum.network_time: count * turns.rtt + turns.resend_seconds,
            Sum.looped: count * turns.is_waiting * (turns.gap < 2.5 * TICK + 0.1 * seconds / each),
            Sum.waits_again: count * turns.is_waiting,
            Sum.busy_seconds: np.minimum(count, seconds),
            Sum.requests: turns.requests * is_work * (turns.answers > 0),
            Sum.answers: turns.answers * is_work,
            Sum.imbalance: (turns.requests - skew * turns.answers) ** 2 * is_work,
            Sum.request_bytes: turns.request_bytes * is_work,
            Sum.answer_bytes: turns.answer_bytes * is_work,
            Sum.sized: sized,
            Sum.real: sized
            * ~(np.abs(answered - asked - usual.log_ratio[slots]) > usual.log_spread[slots]),
            Sum.log_ratio_squared: sized * (answered - asked) ** 2,
            Sum.log_request_bytes: sized * asked,
            Sum.log_answer_bytes: sized * answered,
        }
        for name, column in columns.items():
            sums[name] = np.bincount(slots, column, len(self.roster))
        self._votes *= np.exp(-seconds / _VOTE_SECONDS)
        self._votes += np.bincount(slots, turns.tie_votes, len(self.roster))
        if len(pings := np.flatnonzero(turns.ping_size)):
            self.ping_sizes[slots[pings]] = turns.ping_size[pings]
        self._add_arrivals(sums, sample.flows.time)
        self._add_calls(sums)

    def _is_cut_off(self, exchanges: Exchanges) -> Mask | bool:
        """Closed at once with a request and no answer, as by a worker that crashes on it."""
        turns, slots, *_ = exchanges
        is_cut: Mask = turns.is_closed & (turns.answers == 0) & (turns.requests > 0)
        if not is_cut.any():
            return False
        is_cut &= turns.is_new | (turns.request_bytes > GOODBYE_BYTES)
        # So are a scanner's probes, but those take nothing from a port's answers.
        now, before = (per(it, Sum.answered, Sum.seconds) for it in (self.now, self.usual.lately))
        is_cut &= ~turns.is_server | (now < _FEWER_ANSWERS * before)[slots]
        return is_cut

    def _add_arrivals(self, sums: Floats, time: float) -> None:
        """Checks come on a timer, so their gaps are all alike."""
        count = sums[Sum.answered]
        self.total += count
        is_next = (count > 0) & (self.answered_at > 0)
        gap = (time - self.answered_at) * is_next
        sums[Sum.gaps], sums[Sum.arrivals] = gap, count * is_next
        sums[Sum.gaps_squared] = gap**2 / np.maximum(count, 1)
        self.answered_at[count > 0] = time

    def _add_calls(self, sums: Floats) -> None:
        roster = self.roster
        is_call = ~roster.is_server & (roster.ends["inode"] > 0) & (sums[Sum.answered] > 0)
        if is_call.any() and roster.is_server.any():
            _, owners = np.unique(owner_keys(roster.ends), return_inverse=True)
            calls = np.bincount(owners, sums[Sum.answered] * is_call)
            sums[Sum.calls] = calls[owners] * roster.is_server


def owner_keys(ends: Ends) -> Keys:
    """Equal for the sockets of one user in one cgroup."""
    keys: Keys = ends["cgroup"] << np.uint64(32) ^ ends["uid"] ^ ends["namespace"] << 16
    return keys


def _waiting_already(sample: Sample, subjects: Subjects) -> Steps:
    """The sockets whose last words were a request, so that a restart does not end a hang."""
    sockets = sample.flows.sockets
    stats, ends = sockets.stats.T, sockets.ends
    lead = (stats[Stat.lastsnd] - stats[Stat.lastrcv]) * np.where(subjects.is_server(ends), 1, -1)
    is_waiting = (lead > 2e6 * TICK) & (stats[Stat.data_segs_in] + stats[Stat.data_segs_out] > 0)
    found = sockets[
        np.flatnonzero(is_waiting & (ends["state"] != State.closed.value))[:_FIRST_WAITS]
    ]
    return Steps(found.ends, found.stats, found.stats, np.zeros(len(found), np.bool_))
