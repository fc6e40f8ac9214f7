"""The signs that a subject's work is slow, hangs, or has stopped getting real answers."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from htl_agent.core.rows import Floats, Mask
from htl_agent.core.wording import duration
from htl_agent.flows.measure.context import without_stats
from htl_agent.flows.measure.signs import Sign, Signal
from htl_agent.flows.measure.work.answers import changes
from htl_agent.flows.measure.work.habits import LONGEST_POLL_SECONDS
from htl_agent.flows.measure.work.meter import NOW_SECONDS, Doubt, WorkMeter, WorkPoll
from htl_agent.flows.measure.work.sums import Sum, mean_time, per
from htl_agent.flows.measure.work.usual import CLOCK_FLOOR, slow_over

_HUNG_SECONDS = 5
_RECENT_SECONDS = 10
_OVERLAP, _LEVEL, _STRAY = 2.5, 0.4, 10
_SEVERAL, _MOSTLY = 3, 0.7
_STAGGER_SECONDS = 2
_SILENT_SECONDS, _MISSED_ANSWERS = 2.5, 5
_OTHERS_RATE = 2  # answers a second; fewer may be health checks
_REPEATS = 4  # seconds in which a socket asked again, with no answer


class Work(NamedTuple):
    """One subject's, of the last seconds. Times are seconds."""

    mean: float  # at least
    usual: float  # 0 if it is not known
    network: float
    usual_network: float
    rate: float  # of prompt answers
    bytes: float  # of an exchange

    @property
    def usual_words(self) -> str:
        return (
            duration(self.usual) if self.usual > CLOCK_FLOOR else f"under {duration(CLOCK_FLOOR)}"
        )


class WorkSigns:
    """Of one poll. Every array is by slot."""

    def __init__(self, meter: WorkMeter, poll: WorkPoll) -> None:
        self.meter, self.usual, self.poll = meter, meter.usual, poll
        self.habits = meter.habits
        self.is_judged = self.habits.is_judged

    def of(self, slot: int) -> Work:
        now, level = self.meter.now[:, slot], self.usual.level[:, slot]
        timed = (now[Sum.time] + now[Sum.long_time]) / max(now[Sum.timed] + now[Sum.long], 1e-9)
        mean = max(float(mean_time(now)), timed * (not self.usual.has_long_polls[slot]))
        if now[Sum.answered] < 0.5:  # then the last answers say less than the requests that wait
            waiting = self.poll.waiting
            mean = waiting.silences[waiting.is_work & (waiting.slots == slot)].max(initial=mean)
        return Work(
            mean,
            max(self.usual.mean[slot], 1e-6) * self.usual.is_known[slot],
            min(float(per(now, Sum.network_time, Sum.answered)), mean),
            min(float(per(level, Sum.network_time, Sum.answered)), self.usual.mean[slot]),
            self.prompt[slot] * (not self.has_stopped(slot)),
            (now[Sum.request_bytes] + now[Sum.answer_bytes]) / max(now[Sum.answered], 1),
        )

    def rate(self, what: Sum) -> Floats:
        return per(self.meter.now, what, Sum.seconds)

    def usual_rate(self, what: Sum) -> Floats:
        return np.maximum(
            *(per(it, what, Sum.seconds) for it in (self.usual.level, self.usual.lately))
        )

    @cached_property
    def asks_again(self) -> Mask:
        """For each waiting socket. With HTTP/2, every call is sure to expect an answer."""
        waiting = self.poll.waiting
        is_late = waiting.silences - waiting.ages > _HUNG_SECONDS
        is_late &= (waiting.repeats > 0) & (self.meter.ping_sizes[waiting.slots] > 0)
        asks: Mask = (waiting.repeats >= _REPEATS) | is_late
        return asks

    @cached_property
    def _quiet_seconds(self) -> Floats:
        """Since the last answer, at most."""
        seconds: Floats = self.poll.time + self.poll.seconds - self.meter.answered_at
        return seconds

    @cached_property
    def _is_missed_beat(self) -> Mask:
        """For each waiting socket: whether a timer's requests went unanswered from this one on."""
        slots, silences = self.poll.waiting.slots, self.poll.waiting.silences
        return self.habits.is_on_timer[slots] & (silences <= self._quiet_seconds[slots])

    def waiting_over(self, seconds: Floats, patience: Floats) -> tuple[Floats, Mask]:
        """How many more requests have waited that long than usually do, and which those may be."""
        waiting, count = self.poll.waiting, len(self.is_judged)
        is_over = waiting.silences > seconds[waiting.slots]
        is_work = is_over & waiting.is_work & ~waiting.is_unread & ~waiting.is_consumer
        is_work &= waiting.silences > patience[waiting.slots]
        # Where work comes on kept connections, new ones that only wait are something else.
        is_busy = np.bincount(waiting.slots, is_work & waiting.has_worked, count) > 0
        is_work &= (is_busy | self.habits.reconnects | (self.meter.doubt >= Doubt.suspect.value))[
            waiting.slots
        ]
        is_work |= is_over & waiting.is_work & ~waiting.is_unread & self._is_missed_beat
        # A client with one connection sends its further requests down that.
        asked = np.where(self.asks_again, _SEVERAL, 1)
        work, every = (np.bincount(waiting.slots, it * asked, count) for it in (is_work, is_over))
        is_unread = is_over & waiting.is_unread
        unread = np.bincount(waiting.slots, is_unread, count)
        unread *= self.usual.is_known | self.usual.is_checks | (unread >= _SEVERAL)
        return np.minimum(work, every - unread - self.usual.held).clip(
            0
        ) + unread, is_work | is_unread

    @cached_property
    def _stuck(self) -> tuple[Floats, Mask]:
        habits = self.habits
        patience = np.where(habits.may_poll, np.inf, habits.patience)
        # Waits for news never page. Steady calls do, as soon as anything else speaks against them.
        patience[habits.may_poll & habits.is_steady & self.is_judged & self.meter.is_troubled] = 0
        return self.waiting_over(self.usual.late_above, patience)

    @property
    def stuck(self) -> Floats:
        """The requests that will be late, if they are answered at all."""
        return self._stuck[0]

    @cached_property
    def prompt(self) -> Floats:
        """Answers a second that were not late."""
        return np.maximum(self.rate(Sum.answered) - self.rate(Sum.late), 0)

    def displaced(self, stuck: Floats | float) -> Floats:
        """The share of the work that is not even asked for, since its clients are all waiting."""
        before = per(self.usual.lately, Sum.answered, Sum.seconds)
        busy = self.rate(Sum.busy_seconds) * self.prompt / np.maximum(self.rate(Sum.answered), 1e-9)
        missing = 1 - self.prompt / np.maximum(before, 1e-9)
        chance = (2 * before * NOW_SECONDS + 1e-9) ** -0.5  # thin traffic has lulls
        return np.where(stuck > busy, missing - chance.clip(max=0.4), 0)

    def has_stopped(self, slot: int) -> bool:
        """Whether no more is answered than the health checks that may still be."""
        before = per(self.usual.lately, Sum.answered, Sum.seconds)[slot]
        return bool(4 * self.rate(Sum.answered)[slot] < before)

    # The mean rate would not do for these two: the higher it was, the longer it outlasts a stop.

    def has_fallen_silent(self, slot: int) -> bool:
        quiet = self.poll.time - self.meter.answered_at[slot]
        return bool(quiet > _SILENT_SECONDS and self.prompt[slot] * quiet > _MISSED_ANSWERS)

    def answers_others(self, slot: int) -> bool:
        now = self.poll.sums[Sum.answered, slot] / max(self.poll.seconds, 1e-9)
        mean = self.prompt[slot]
        return bool(mean > _OTHERS_RATE and now > min(_OTHERS_RATE, mean / 4))

    def stuck_ages(self, slot: int) -> Floats:
        waiting = self.poll.waiting
        ages: Floats = waiting.silences[self._stuck[1] & (waiting.slots == slot)]
        return ages

    def keeps_hanging(self, slot: int) -> bool:
        """Whether new requests hang too, long after the first."""
        ages, waiting = self.stuck_ages(slot), self.poll.waiting
        if self.asks_again[waiting.slots == slot].any():
            return True
        # A pool that has filled up, one by one, has no room for new ones.
        is_full = len(ages) >= _SEVERAL and self.has_stopped(slot)
        is_recent = len(ages) > 1 and (ages.min() < _RECENT_SECONDS or is_full)
        was_late = self.meter.now[[Sum.late, Sum.given_up], slot].sum() > 1
        return bool(is_recent and (was_late or np.ptp(ages) > _HUNG_SECONDS))

    def newly_stuck(self, slot: int) -> float:
        """Requests a second. They are late already, and may never be counted as answered."""
        recent = self.stuck_ages(slot) < self.usual.late_above[slot] + _RECENT_SECONDS
        return min(float(recent.sum()), self.stuck[slot]) / _RECENT_SECONDS

    def __iter__(self) -> Iterator[Sign]:
        if len(self.poll.waiting.slots) and self.poll.waiting.silences.max() > _HUNG_SECONDS:
            yield from self._hung()
        if self.usual.is_known.any():
            yield from self._slow()
            is_judged = self.is_judged & ~self.habits.blocks & ~self._has_run_dry
            yield from self._counted(Signal.late, Sum.late, is_judged)
            yield from self._changed()
            yield from self._backlog()
        if self.meter.doubt.any() or self.poll.sums[Sum.given_up].any():
            beat = per(self.usual.lately, Sum.gaps, Sum.arrivals) + 2 * self.poll.seconds
            is_judged = self.is_judged | (self.habits.is_on_timer & (self._quiet_seconds > beat))
            yield from self._counted(Signal.given_up, Sum.given_up, is_judged)

    def _hung(self) -> Iterator[Sign]:
        waiting, now = self.poll.waiting, self.meter.now
        answers_take = per(now, Sum.long_time, Sum.long) * (now[Sum.long] > 0.5)
        limit = np.maximum(self.usual.long_above, 1.5 * answers_take).clip(_HUNG_SECONDS)
        hung, is_hung = self.waiting_over(limit, self.habits.patience)
        if not hung.any():
            return
        is_stopped = (hung > 1.5) & (self.displaced(self.stuck) > 0.5)
        # One request may just be a long one. But not for a minute, where the next is long due.
        is_overdue = is_hung & (waiting.silences > LONGEST_POLL_SECONDS)
        is_overdue &= self.habits.may_poll[waiting.slots] | self._is_missed_beat
        is_stopped[waiting.slots[is_overdue]] |= (
            self._quiet_seconds[waiting.slots[is_overdue]] > LONGEST_POLL_SECONDS
        )
        for slot in np.flatnonzero(hung).tolist():
            own = is_hung & (waiting.slots == slot)
            ages, unread = waiting.silences[own], waiting.is_unread[own].sum()
            # Requests that began to wait together, beside others that are answered, are a batch.
            keeps_on = np.ptp(ages) > _STAGGER_SECONDS or self.asks_again[own].any()
            if unread or is_stopped[slot] or (hung[slot] > _SEVERAL - 0.5 and keeps_on):
                facts = {"waiting": len(ages), "unread": unread, "silent_seconds": ages.max()}
                yield self._sign(Signal.hung, slot, self.poll.seconds, self.poll.seconds, 0, facts)

    @cached_property
    def _has_run_dry(self) -> Mask:
        """A consumer with nothing to fetch waits out its time-out, and gets next to nothing."""
        sums, size = self.poll.sums, per(self.usual.level, Sum.answer_bytes, Sum.answered)
        is_dry: Mask = (2 * sums[Sum.answer_bytes] < size * sums[Sum.answered]) & self.habits.loops
        return is_dry

    def _slow(self) -> Iterator[Sign]:
        """Each second with answers is a trial, and an event if their mean is far over usual."""
        sums, usual, waiting, seconds = (
            self.poll.sums,
            self.usual,
            self.poll.waiting,
            self.poll.seconds,
        )
        timed = sums[Sum.timed] + sums[Sum.long] * ~usual.has_long_polls
        time = sums[Sum.time] + sums[Sum.long_time] * ~usual.has_long_polls
        # Larger answers may take longer, as when the mix of requests changes.
        sizes = per(self.meter.now, Sum.log_answer_bytes, Sum.sized) - per(
            usual.level, Sum.log_answer_bytes, Sum.sized
        )
        slow_above = usual.slow_above * np.exp(sizes).clip(1, _SEVERAL)
        is_slow = time > slow_above * timed
        # The requests that are overdue make a lower bound on the mean, by Little's law.
        is_overdue = waiting.is_work & ~usual.has_long_polls[waiting.slots]
        is_overdue &= waiting.ages > slow_above[waiting.slots]
        is_overdue &= (
            waiting.ages < np.minimum(usual.long_above, slow_above + seconds)[waiting.slots]
        )
        overdue = np.bincount(waiting.slots, is_overdue, len(timed))
        is_slow |= overdue > np.minimum(slow_above / max(seconds, 1e-9), 0.9) * np.maximum(
            sums[Sum.answered], 1
        )
        if (is_mixed := ~np.isnan(self.habits.typical)).any():
            typical = np.exp(per(sums, Sum.log_time, Sum.timed)) * (sums[Sum.timed] > 0)
            is_slow[is_mixed] = (typical > slow_over(self.habits.typical))[is_mixed]
        trials = np.minimum(np.maximum(timed, overdue), seconds) * self.is_judged
        # Checks that go on when the work has left are not compared with it.
        trials *= ~(usual.is_checks & (self.rate(Sum.answered) < 2))
        # Nor are calls of which none could be timed, or a queue's consumers once they are alone.
        trials *= usual.level[Sum.timed] + usual.level[Sum.long] > 1
        are_consumers = per(self.meter.now, Sum.looped, Sum.answered) > _MOSTLY
        is_empty = self._has_run_dry | (is_mixed & are_consumers & ~self.habits.loops)
        events = trials * (is_slow & ~is_empty)
        if (
            is_troubled := self.meter.doubt >= Doubt.troubled.value
        ).any():  # then no answer is worse
            is_stuck = is_troubled & (self.displaced(self.stuck) > 0.5)
            events[is_stuck] = trials[is_stuck] = seconds
        sums[Sum.judged_seconds], sums[Sum.slow_seconds] = trials, events
        expected = trials * per(usual.level, Sum.slow_seconds, Sum.judged_seconds).clip(max=0.3)
        for slot in np.flatnonzero((events > 0) | ((self.meter.doubt > 0) & (trials > 0))).tolist():
            yield self._sign(Signal.slow, slot, events[slot], trials[slot], expected[slot])

    def _backlog(self) -> Iterator[Sign]:
        """Overlapping calls cannot be timed. But the number under way is their rate times their
        time, and so is its variance, which shows in how requests and answers differ by poll."""
        level, sums, now = self.usual.level, self.poll.sums, self.meter.now
        overlaps = self.is_judged & (
            per(level, Sum.imbalance, Sum.busy_seconds) * self.poll.seconds > _OVERLAP
        )
        if not overlaps.any():
            return
        for it in level, now:  # only where a segment is a message
            overlaps &= np.abs(np.log(per(it + 1, Sum.requests, Sum.answers))) < _LEVEL
        usual = per(level, Sum.imbalance, Sum.answered) * np.maximum(sums[Sum.answered], 1)
        for slot in np.flatnonzero(overlaps & (sums[Sum.requests] > 0)).tolist():
            # These counts give the gain for a normal variable whose variance rises fivefold.
            events = min(sums[Sum.imbalance, slot] / usual[slot], _STRAY) / 4
            yield self._sign(Signal.backlog, slot, events, 10, 0)

    def _counted(self, signal: Signal, what: Sum, is_judged: Mask) -> Iterator[Sign]:
        sums = self.poll.sums
        events = sums[what] * is_judged
        trials = sums[Sum.answered] + sums[Sum.given_up]
        if len(slots := np.flatnonzero((events > 0) | ((self.meter.doubt > 0) & (trials > 0)))):
            expected = 1.5 * self.usual_rate(what) * self.poll.seconds
            for slot in slots.tolist():
                yield self._sign(signal, slot, events[slot], trials[slot], expected[slot])

    def _changed(self) -> Iterator[Sign]:
        is_judged = self.is_judged & ~self.usual.is_checks & (self.poll.sums[Sum.answered] > 0)
        is_changed, facts = changes(
            self.meter.now, self.usual.lately, is_judged, self.meter.is_troubled
        )
        for slot in np.flatnonzero(is_changed).tolist():
            own = {name: float(it[slot]) for name, it in facts.items()}
            yield self._sign(Signal.changed, slot, self.poll.seconds, self.poll.seconds, 0, own)

    def _sign(
        self,
        signal: Signal,
        slot: int,
        events: float,
        trials: float,
        expected: float,
        facts: dict[str, float] | None = None,
    ) -> Sign:
        roster = self.meter.roster
        sockets = without_stats(roster.ends[slot : slot + 1].copy())
        return Sign(signal, roster.keys[slot], sockets, events, trials, expected, facts or {})
