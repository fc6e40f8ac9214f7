"""From each poll's exchanges to the response times that are shown, and their records."""

from collections.abc import Iterator, Mapping

import numpy as np

from htl_agent.core.findings import Subject
from htl_agent.core.records import ResponseEntry, ResponsesRecord
from htl_agent.core.rows import Floats
from htl_agent.core.units import three_digits
from htl_agent.flows.measure.subjects import Subjects
from htl_agent.flows.measure.work.meter import Doubt, WorkMeter, WorkPoll
from htl_agent.flows.measure.work.replicas import Replicas
from htl_agent.flows.measure.work.turns import TICK
from htl_agent.flows.responses.distribution import MEAN_SECONDS
from htl_agent.flows.responses.endpoint import Endpoint, Standing
from htl_agent.flows.responses.histogram import BUCKETS, by_bucket
from htl_agent.flows.responses.status import ResponsesStatus, ResponseTimes, Side
from htl_agent.flows.responses.tally import Sum, tally

RECORD_SECONDS = 10
MAX_PER_SIDE = 32  # that have figures. Findings do not depend on those
MAX_FOR_GUESTS = 96  # more, one for each container or pod
_GOLDEN_RATIO = 1.618034  # the fractions of its multiples spread evenly
_MAX_GAP_SECONDS = 120  # between polls; what follows a longer one is no sample of anything
_TRIAL_SECONDS = 60  # after which an endpoint with no usual time makes room for another
_IDLE_SECONDS = 900  # after which any does


class ResponsePipeline:
    def __init__(self, meter: WorkMeter, subjects: Subjects, replicas: Replicas) -> None:
        self.status = ResponsesStatus()
        self._meter, self._subjects, self._replicas = meter, subjects, replicas
        self._endpoints: dict[int, Endpoint] = {}  # by the key of its replicas, like the next
        self.times: dict[int, ResponseTimes] = {}
        self._untracked, self._polled_at = 0, 0.0
        self._recorded_at = self._crowded_at = -np.inf

    def take(self, polls: list[WorkPoll], silences: Mapping[int, float]) -> None:
        """`silences` are the seconds for which subjects have answered next to nothing."""
        polls = [it for it in polls if 0 < it.seconds < _MAX_GAP_SECONDS]
        for key in {key for poll in polls for key in self._take(poll, silences)}:
            if key in self._endpoints:
                self.times[key] = self._endpoints[key].times()
        if polls:
            self._polled_at = polls[-1].time
            self.status = self._status(self.times)

    def records(self, now: float, wall: float) -> list[ResponsesRecord]:
        if now - self._recorded_at < RECORD_SECONDS - 0.5:
            return []
        entries = [_entry(it) for it in self.status.endpoints if it.mean is not None]
        if not entries:
            return []
        self._recorded_at = now
        return [ResponsesRecord(wall, entries)]

    def _take(self, poll: WorkPoll, silences: Mapping[int, float]) -> Iterator[int]:
        """Gives the keys of the endpoints that it changed."""
        meter, now, seconds = self._meter, poll.time, poll.seconds
        usual, count, is_troubled = meter.usual, len(meter.roster), meter.is_troubled
        sums, times = np.zeros((count, len(Sum))), np.zeros((count, BUCKETS))
        # Where long polls are usual, they are no part of the response time.
        longest = np.where(usual.has_long_polls & ~is_troubled, usual.long_above, np.inf)
        leaders = self._replicas.leaders(meter)
        if poll.exchanges:
            turns, slots, timed, stands_for = poll.exchanges
            weights = timed.weights * ~(timed.seconds > longest[slots]) * stands_for
            sums, times = tally(
                turns, timed.seconds, weights, leaders[slots], count, seconds, stands_for
            )
        self._admit(sums[:, Sum.active] + sums[:, Sum.abandoned], now)
        waiting, ages = poll.waiting, np.zeros((count, BUCKETS))
        is_overtaken = usual.is_known & ~is_troubled
        is_counted = ~waiting.is_polling & ~(
            is_overtaken[waiting.slots] & (waiting.ages > usual.long_above[waiting.slots])
        )
        if len(waits := waiting.ages[is_counted]):
            # Ages come in whole ticks, which would leave the narrow buckets between them empty.
            waits = np.abs(waits + TICK * ((now + np.arange(len(waits))) * _GOLDEN_RATIO % 1 - 0.5))
            ages = by_bucket(waits, None, leaders[waiting.slots[is_counted]], count)
            sums[:, Sum.waiting_seconds] = ages.sum(axis=1) * seconds
        requests = np.bincount(leaders[waiting.slots], waiting.is_work, count)
        has_news = np.count_nonzero(sums, axis=1)
        sums[:, Sum.seconds], sums[:, Sum.polls] = seconds, 1
        for key, endpoint in list(self._endpoints.items()):
            if not (members := self._replicas.slots_of(meter, key)):
                self._drop(key)
            elif has_news[slot := members[0]] or not endpoint.is_dormant(now):
                standing = self._standing(members, silences, now, requests[slot])
                endpoint.update(now, sums[slot], times[slot], ages[slot], standing)
                yield key

    def _standing(
        self, slots: list[int], silences: Mapping[int, float], now: float, waiting: float
    ) -> Standing:
        """Of a workload's pods together, which are silent only if all that are left are."""
        meter, usual, roster = self._meter, self._meter.usual, self._meter.roster
        troubled = [it for it in slots if int(meter.doubt[it]) >= Doubt.troubled]
        if len(slots) > 1:
            live = [it for it in slots if now - roster.active_at[it] < MEAN_SECONDS]
            slots = [*live, *troubled] or slots
        means = [float(usual.mean[it]) or 1e-6 for it in slots if usual.is_known[it]]
        silence = min(silences.get(roster.keys[it], 0) for it in slots) if silences else 0
        return Standing(sum(means) / max(len(means), 1), bool(troubled), float(silence), waiting)

    def _admit(self, activity: Floats, now: float) -> None:
        roster, full = self._meter.roster, set[Side]()
        busiest = np.argsort(-activity, kind="stable")[: np.count_nonzero(activity)]
        self._untracked = 0
        for slot, is_server in zip(
            busiest.tolist(), roster.is_server[busiest].tolist(), strict=True
        ):
            side: Side = "server" if is_server else "client"
            key = self._replicas.key_of(self._meter, slot)
            if key in self._endpoints or not self._is_wanted(slot):
                continue
            if side in full or not self._has_room(side, now):
                full.add(side)
                self._untracked += 1
            elif (subject := self._subjects.of(roster.keys[slot], roster.ends[slot:])).port:
                endpoint = self._endpoints[key] = Endpoint(side, subject, _peer_of(subject), now)
                endpoint.is_on_trial = now - self._crowded_at < _IDLE_SECONDS

    def _is_wanted(self, slot: int) -> bool:
        return not self._replicas.is_a_probe(self._meter, slot)

    def _has_room(self, side: Side, now: float) -> bool:
        rivals = {
            key: _protected_until(it) for key, it in self._endpoints.items() if it.side == side
        }
        if len(rivals) >= MAX_PER_SIDE + min(len(self._subjects.names.guests), MAX_FOR_GUESTS):
            if rivals[first := min(rivals, key=rivals.__getitem__)] >= now:
                return False
            self._drop(first)
            self._crowded_at = now
        return True

    def _drop(self, key: int) -> None:
        del self._endpoints[key]
        self.times.pop(key, None)

    def _status(self, times: Mapping[int, ResponseTimes]) -> ResponsesStatus:
        # A series must not come twice, as it would for one name of two addresses.
        shown = {
            (it.side != "server", it.workload or "", it.peer, it.port): (
                it,
                self._endpoints[key],
            )
            for key, it in sorted(times.items(), key=lambda it: not it[1].in_container)
            if self._endpoints[key].is_shown(self._polled_at)
        }
        # A service's `port` may be a container's, but the host's own wins.
        ports = [
            (it.port, endpoint)
            for it, endpoint in sorted(shown.values(), key=lambda it: not it[0].in_container)
            if it.side == "server"
        ]
        return ResponsesStatus(
            tuple(shown[labels][0] for labels in sorted(shown)),
            {port: it.poll_mean for port, it in ports if it.poll_mean is not None},
            self._untracked + self._meter.roster.left_out,
            {port: it.poll_rate for port, it in ports},
        )


def _peer_of(subject: Subject) -> str:
    is_own_port = subject.is_served_here and subject.workload
    name = "" if is_own_port else subject.name.rpartition(":")[0].strip("[]")
    return name or subject.peer or ""


def _protected_until(endpoint: Endpoint) -> float:
    if endpoint.standing.is_troubled:
        return np.inf
    if endpoint.standing.usual:
        return endpoint.active_at + _IDLE_SECONDS
    return endpoint.since + _TRIAL_SECONDS


def _entry(times: ResponseTimes) -> ResponseEntry:
    def short(value: float | None) -> float | None:
        return None if value is None else three_digits(value)

    return ResponseEntry(
        side=times.side,
        port=times.port,
        mean=short(times.mean) or 0.0,
        peer=times.peer,
        p95=short(times.p95),
        usual=short(times.usual),
        network=short(times.network),
        rate=short(times.rate),
        in_container=times.in_container,
        unanswered=times.unanswered,
        workload=times.workload,
    )
