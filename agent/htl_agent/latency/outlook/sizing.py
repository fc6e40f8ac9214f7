"""From a service's load and its model's curve to the room left and the hosts that it needs."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from htl_agent.core.resources import REQUESTS, resource_of
from htl_agent.latency.hosts.membership import Membership
from htl_agent.latency.outlook.capacity import Capacity, LoadCurve
from htl_agent.latency.outlook.hosts_needed import Situation, hosts_needed
from htl_agent.latency.outlook.load import AHEAD_SECONDS, Crowd, LoadTrend, Standstill
from htl_agent.latency.outlook.strain import Strain
from htl_agent.latency.status import CapacityStatus, HostsNeeded

MIN_HEADROOM = 0.15  # that the hosts needed leave, and under which a service is near its capacity
_FULL_SHARE = 0.9  # of the capacity: from here on, load explains a breach
_UNSEEN_SHARE = 1.05  # of the highest load seen: so it does from here
_SPARSE_SHARE, _BUSY_SHARE = 0.05, 0.5  # of one host's capacity
_SURE_SHARE = 0.9  # of the capacity's lower bound, which a second's bursts still flatter
_FAR_RATIO = 1.5  # over the highest load seen
_SLOW_RATIO = 1.5  # over the curve
_CATCHING_UP = 0.95  # demand over what is served
_SETTLE_SECONDS = 30  # after the start, and after an incident, whose backlog looks like load
_SLOW_SECONDS = 10  # for which slow answers keep hosts from going
_CATCH_UP_SECONDS, _MOST_CATCH_UP = 10, 0.5  # to work queues off in, and the most load that adds
_BACKLOG_SPAN = (15, 600)  # seconds into an overload
_STALE_SECONDS = 10
_DRAIN_SECONDS = 120
_FULL_IN_SECONDS = 1800
_PEAK_SECONDS = 1800


class Evidence(NamedTuple):
    """What is known of a service in one slot, besides its labels."""

    curve: LoadCurve | None
    second: float  # the curve's unit, in seconds
    host_load: float | None
    idle_hosts: int
    doubt: str | None  # why the model is not believed
    slow_dependency: str | None  # what is wrong with it
    is_down: bool
    expects_labels: bool  # even of an idle service
    is_out_of_cpu: bool = False


class Sizing:
    """`objective` is in seconds."""

    def __init__(self, objective: float, step_seconds: float) -> None:
        self._stale_seconds = _STALE_SECONDS + step_seconds
        self.strain = Strain()
        self.capacity: CapacityStatus | None = None
        self.needed: HostsNeeded | None = None
        self.is_over = False  # the objective, in the last few seconds
        self.ceiling = math.inf  # the highest latency that the load allows, in seconds
        self._overloaded_at = math.inf
        self._updated_at = -math.inf
        self._objective = objective
        self._counter: str | None = None
        self._trend = LoadTrend()
        self._standstill, self._crowd = Standstill(), Crowd()
        self._host_loads: deque[float] = deque(maxlen=4)
        self._peaks: deque[tuple[float, float]] = deque()  # falling, so the first is the highest
        self._first_time = math.inf
        self._full_at = self._slow_at = self._incident_at = -math.inf
        self._incident = ""
        self._starved_at = math.inf
        self._before_gap = 1  # the hosts needed before one's data stopped
        self._before_trouble = 1

    def update(self, time: float, now: float, hosts: Membership, seen: Evidence) -> None:
        curve, latency = seen.curve, self.strain.present(now)
        if curve and curve.counter != self._counter:
            self._counter, self._trend = curve.counter, LoadTrend()
            self._standstill, self._crowd = Standstill(), Crowd()
            self._host_loads.clear()
            self._peaks.clear()
        if is_belied := self._is_belied(seen, latency):
            seen = seen._replace(host_load=None)
        is_over = self.is_over = latency is not None and latency > self._objective
        serving = max(hosts.count - seen.idle_hosts, 1)
        each = curve.capacity(self._objective / seen.second, 1) if curve else None
        is_starved = self._follow_cpu(time, seen)
        is_full = is_over and (is_starved or self._is_full(seen, each))
        is_overloaded = self._follow_overload(time, is_over, is_full)
        ratio = self.strain.demand_ratio() if is_full else 1.0
        is_behind = is_full and ratio >= _CATCHING_UP
        if seen.host_load is not None:
            self._host_loads.append(seen.host_load)
        load = None if seen.host_load is None else seen.host_load * serving * ratio
        # Sparse requests stop all the time.
        was_steady = each and not is_belied and self._trend.mean > _SPARSE_SHARE * each.lower
        self._standstill.add(time, load, self._trend.mean if was_steady else 0.0)
        self._trend.add(time, load, is_guess=is_overloaded or bool(hosts.restarting))
        self.capacity, self.ceiling = None, math.inf
        if curve and each and self._trend.now is not None:
            self._measure(time, curve, seen.second, serving, is_behind)
        expected = self.capacity.expected_share * self._objective if self.capacity else math.inf
        if latency is not None and latency > min(self._objective, _SLOW_RATIO * expected):
            self._slow_at = time
        has_room = bool(self.capacity and self.capacity.headroom > MIN_HEADROOM)
        is_unexplained = is_over and has_room and not is_overloaded
        # Hosts that hang serve little, which is no room.
        is_stuck = is_unexplained or self._standstill.goes_on or (seen.is_down and has_room)
        if is_stuck or not hosts.reporting or (has_room and _is_a_guess(curve, each)):
            self.capacity = None
        if hosts.count:
            self._first_time = min(self._first_time, time)
        if time - self._first_time < _SETTLE_SECONDS:  # not every host may have been heard yet
            return
        is_held = hosts.restarting or not hosts.reporting
        planned = _planned_load(curve, each) if curve and each and _has_room(each) else 0
        by_load = self._trend.peak / planned if planned and self._trend.now is not None else None
        if by_load and is_behind and latency:  # the queues must be worked off too
            by_load *= 1 + min(latency / _CATCH_UP_SECONDS, _MOST_CATCH_UP)
        if by_load and hosts.reporting:  # were those that left still serving like the others
            at_most = math.ceil(by_load * (1 + hosts.restarting / serving))
            self._before_gap = min(self._before_gap, at_most)
        incident = self._follow_incident(time, seen, is_over, is_overloaded, is_unexplained)
        if is_over and seen.host_load is not None:
            self._crowd.add(time, seen.host_load * serving * self.strain.demand_ratio())
        else:
            self._crowd.pause(None if incident else self._trend.mean)
        before_trouble = self._follow_trouble(hosts, bool(incident) or is_over)
        situation = Situation(
            present=hosts.replicas,
            by_load=by_load,
            doubt=seen.doubt or self._doubt(time, each, seen.slow_dependency),
            missing=self._missing(hosts, seen, latency, each, is_belied),
            incident=incident,
            is_overloaded=is_overloaded,
            is_catching_up=not is_behind,
            least=max(self._before_gap if is_held else 1, self._still_awaited(hosts, is_behind)),
            before_trouble=max(before_trouble, hosts.asked if hosts.unread else 1),
            by_crowd=self._crowd.load / planned if planned else 0,
            uncounted=0 if hosts.asked else len(hosts.unknown),
        )
        self.needed = hosts_needed(situation) if hosts.count else None
        if self.needed and not is_held:
            self._before_gap = self.needed.count
        self._updated_at = now

    def needed_at(self, now: float) -> HostsNeeded | None:
        """An autoscaler must not follow a number that is no longer being worked out."""
        return self.needed if abs(now - self._updated_at) < self._stale_seconds else None

    def is_backlog(self, time: float) -> bool:
        """Whether a label tells how long an overload has lasted, more than at which load.

        Its start shows the knee. One that never ends may be the model's mistake, so it is learned.
        """
        first, last = _BACKLOG_SPAN
        return first < time - self._overloaded_at < last

    def _follow_overload(self, time: float, is_over: bool, is_full: bool) -> bool:
        """New hosts lower the mean load at once, while the old ones still have their queues."""
        if is_full or not is_over:
            self._full_at = time if is_full else -math.inf
        goes_on = abs(time - self._full_at) < _DRAIN_SECONDS
        self._overloaded_at = min(self._overloaded_at, time) if goes_on else math.inf
        return goes_on

    def _follow_cpu(self, time: float, seen: Evidence) -> bool:
        """Hosts can be full below the curve's capacity, as after a release that costs more."""
        if not self.is_over or seen.slow_dependency:
            self._starved_at = math.inf
        elif seen.is_out_of_cpu:
            self._starved_at = min(self._starved_at, time)
        return seen.is_out_of_cpu and time - self._starved_at >= _SETTLE_SECONDS

    def _still_awaited(self, hosts: Membership, is_behind: bool) -> int:
        """Time-outs end a queue's growth, which then no longer shows the demand."""
        last = self.needed
        is_unmet = last and last.reason == "overload" and hosts.replicas <= last.present
        return last.count if last and is_unmet and is_behind else 1

    def _follow_trouble(self, hosts: Membership, is_in_trouble: bool) -> int:
        """Pods that fail their readiness checks leave as if they had been retired."""
        if is_in_trouble:
            return self._before_trouble
        asked = self.needed.count if self.needed else 1
        self._before_trouble = max(hosts.replicas, min(asked, hosts.count + hosts.restarting), 1)
        return 1

    def _is_belied(self, seen: Evidence, latency: float | None) -> bool:
        """A counter that also counts other work, such as a backup, and reads past any capacity."""
        curve, load = seen.curve, seen.host_load
        if not (curve and load and latency) or resource_of(curve.counter) == REQUESTS:
            return False
        least = curve.at(np.array([load * curve.hosts]))[0, 1].item() * seen.second
        return _SLOW_RATIO * latency < self._objective < least

    def _is_full(self, seen: Evidence, each: Capacity | None) -> bool:
        if not (seen.curve and each and self._host_loads) or seen.host_load is None:
            return False
        load = sum(self._host_loads) / len(self._host_loads)
        unseen = _UNSEEN_SHARE * seen.curve.highest_seen / seen.curve.hosts
        return _has_room(each) and load >= min(_FULL_SHARE * each.lower, unseen)

    def _measure(
        self, time: float, curve: LoadCurve, second: float, hosts: int, is_behind: bool
    ) -> None:
        trend, peaks, load = self._trend, self._peaks, self._trend.now or 0.0
        while peaks and peaks[-1][1] <= trend.peak:
            peaks.pop()
        peaks.append((time, trend.peak))
        while abs(time - peaks[0][0]) > _PEAK_SECONDS:
            peaks.popleft()
        lines = curve.at(np.array([load, peaks[0][1]]) * curve.hosts / hosts) * second
        self.ceiling = lines[1, 2].item() if curve.rises else math.inf
        capacity = curve.capacity(self._objective / second, hosts)
        if capacity.at_objective is None:
            return
        full = min(capacity.at_objective, load) if is_behind else capacity.at_objective
        full_in = trend.seconds_until(full)
        self.capacity = CapacityStatus(
            counter=capacity.load,
            load=load,
            at_objective=full,
            lower=min(capacity.lower, full),
            upper=capacity.upper,
            headroom=1 - (capacity._replace(at_objective=full).used(load) or 0.0),
            expected_share=lines[0, 0].item() / self._objective,
            hosts=hosts,
            full_in_seconds=full_in if full_in and full_in < _FULL_IN_SECONDS else None,
            fills_soon=bool(full_in and full_in <= min(AHEAD_SECONDS, trend.rising_seconds)),
        )

    def _doubt(self, time: float, each: Capacity | None, slow_dependency: str | None) -> str | None:
        if each is None:
            return "The model knows no load"
        if not _has_room(each):
            return "The objective may be missed at any load"
        if abs(time - self._slow_at) < _SLOW_SECONDS:
            return "Answers are slower than the load explains"
        if slow_dependency:  # workers that wait for it carry less than the curve says
            return slow_dependency
        return None

    def _missing(
        self,
        hosts: Membership,
        seen: Evidence,
        latency: float | None,
        each: Capacity | None,
        is_belied: bool,
    ) -> str | None:
        if not hosts.reporting:
            return "No host reports"
        if hosts.unread:
            return f"{hosts.unread} is silent"
        if is_belied:
            return "Other work, such as a backup, hides the load"
        if seen.curve and seen.host_load is None:
            return "The load is not known"
        # After a light load, one host is enough when it comes again.
        if each and self._standstill.goes_on and self._standstill.before > _BUSY_SHARE * each.lower:
            return "Requests have suddenly stopped"
        return "Latency is not being measured" if latency is None and seen.expects_labels else None

    def _follow_incident(
        self, time: float, seen: Evidence, is_over: bool, is_overloaded: bool, is_unexplained: bool
    ) -> str | None:
        if seen.slow_dependency and (is_over or seen.is_down):
            self._incident_at, self._incident = time, seen.slow_dependency
        elif seen.is_down and not is_overloaded:
            self._incident_at, self._incident = time, "The service does not answer"
        if abs(time - self._incident_at) < _SETTLE_SECONDS:
            return self._incident
        if is_unexplained and not seen.doubt:
            return "Latency is over the objective while the hosts have room"
        return None


def _planned_load(curve: LoadCurve, each: Capacity) -> float:
    """Of one host. With many workers it is quick until it is full, which no curve foresees."""
    full = math.inf if each.at_objective is None else each.at_objective
    if (seen := curve.highest_seen / curve.hosts) < each.lower:
        full = min(full, (seen + each.lower) / 2)
    planned = min(_SURE_SHARE * each.lower, (1 - MIN_HEADROOM) * full)
    if curve.has_knee:
        return planned
    # A load that has hardly varied is no reason for more hosts.
    usual = (curve.loads[0] / curve.hosts + seen) / 2
    carried = min((1 + MIN_HEADROOM) * usual, seen, each.lower / _SURE_SHARE)
    return max(min(planned, curve.highest_steady / curve.hosts), carried)


def _is_a_guess(curve: LoadCurve | None, each: Capacity | None) -> bool:
    """Whether the capacity lies far past the loads seen, on a line that has yet to bend."""
    if not (curve and each and each.at_objective) or curve.has_knee:
        return False
    return each.at_objective > _FAR_RATIO * curve.highest_seen / curve.hosts


def _has_room(capacity: Capacity) -> bool:
    return capacity.lower > 0 and (capacity.at_objective is None or capacity.at_objective > 0)
