"""One running service: its labels come in, its slots are scored, and its status is kept."""

import math
from collections import deque
from collections.abc import Mapping
from pathlib import Path

import msgspec

from htl_agent.core.errors import InputError
from htl_agent.core.records import (
    CallsRecord,
    FindingRecord,
    GoodbyeRecord,
    LabelIncident,
    LabelRecord,
    PredictionRecord,
    Record,
)
from htl_agent.core.rows import HostRow
from htl_agent.core.units import to_seconds
from htl_agent.latency.history import ServiceHistory
from htl_agent.latency.hosts.cpu import are_out_of_cpu
from htl_agent.latency.hosts.dependencies import SlowDependencies
from htl_agent.latency.hosts.fleet_view import FleetView, UnreadHosts
from htl_agent.latency.hosts.lineup import LineUp
from htl_agent.latency.hosts.membership import Membership
from htl_agent.latency.hosts.memory import HostsMemory
from htl_agent.latency.hosts.outages import PortWatch, probe_outage
from htl_agent.latency.hosts.requests import HostRequests
from htl_agent.latency.hosts.responses import Responses, SlowDependency
from htl_agent.latency.labels.incidents import IncidentMarker
from htl_agent.latency.labels.recent import HOLD_SECONDS, RecentValues, Value
from htl_agent.latency.outlook.sizing import Evidence, Sizing
from htl_agent.latency.prediction.model import LatencyModel, no_better_than_median
from htl_agent.latency.prediction.predictor import MEDIAN_LABELS, Predictor
from htl_agent.latency.settings import ServiceSettings, host_matcher
from htl_agent.latency.status import Breach, LabelStatus, Outage, ServiceStatus
from htl_agent.latency.watching.state import WatchStateReader
from htl_agent.models.reloader import Served
from htl_agent.sources.labels.feed import LabelFeed
from htl_agent.sources.labels.source import Measured

_RECALLED_SECONDS = 900  # of labels, besides those that a back-fill could repeat
_QUEUED_POLLS, _QUEUED_GOODBYES = 100, 10_000
_ECHO_SECONDS = 120  # for which the climb before an incident lifts the forecast


class Service:
    """Raises InputError if its labels' files or socket cannot be used.

    Other threads use `take_record`, `requests`, `lineup` and `responses`. All else is for the
    services' own.
    """

    def __init__(
        self,
        settings: ServiceSettings,
        hostname: str,
        state_dir: Path,
        now: float,
        fleet: FleetView | None = None,
    ) -> None:
        self.settings = settings
        self.has = host_matcher(settings.hosts)
        self.dependencies = SlowDependencies(settings, hostname)
        self.lineup = LineUp(settings.grid, now)
        self.responses: deque[Responses] = deque(maxlen=_QUEUED_POLLS)
        self.requests = HostRequests(settings)
        self._members = Membership(has_pods=bool(settings.workload))
        self._goodbyes: deque[tuple[str, float]] = deque(maxlen=_QUEUED_GOODBYES)
        self._unread = UnreadHosts(settings, fleet if fleet and settings.hosts else FleetView())
        objective = settings.objective_seconds
        self._memory = HostsMemory(state_dir, settings) if objective and settings.hosts else None
        if self._memory:
            self._memory.recall(self._members, now)
        self._sizing = Sizing(objective, settings.step_seconds) if objective else None
        self._predictor = Predictor(settings, hostname)
        self._watcher = WatchStateReader(state_dir, settings.name)
        self._prediction: PredictionRecord | None = None
        self._reporting = self._label_count = 0
        self._measured = RecentValues(settings.fresh_seconds)
        self._while_up = RecentValues(settings.fresh_seconds)  # those that no outage explains
        self._predicted = RecentValues(settings.fresh_seconds)
        self._port = PortWatch(settings.own_port) if settings.own_port else None
        self._has_port = False  # the labels' port has had requests on this host
        self._outage: Outage | None = None
        self._hurt_at = -math.inf
        self._slow_dependency: SlowDependency | None = None
        self._window = settings.window
        self._incidents = IncidentMarker(self._window)
        self._feed = None
        if settings.labels:
            since = now - _RECALLED_SECONDS - 60 * settings.labels.backfill_minutes
            try:
                recorded = ServiceHistory(state_dir, settings).labels(since, now, incidents=True)
            except InputError:  # the journal reports its own trouble, and mends it
                recorded = {}
            for time in list(recorded)[-MEDIAN_LABELS:]:
                self._learn(Measured(time, recorded[time]), is_recalled=True)
            self._feed = LabelFeed(
                settings.labels, settings.grid, settings.name, hostname, state_dir, recorded
            )

    def take_record(self, host: str, record: Record) -> None:
        """Of one of the service's hosts."""
        if isinstance(record, FindingRecord):
            self.dependencies.take_finding(host, record)
        elif isinstance(record, CallsRecord):
            self.dependencies.take_calls(host, record)
        elif isinstance(record, GoodbyeRecord):
            self._goodbyes.append((host, record.time))
            self.lineup.retire(host, record.time)
        else:
            self.requests.take(host, record)

    def advance(
        self, now: float, served: Served[LatencyModel] | None
    ) -> list[LabelRecord | PredictionRecord]:
        for past in self._predictor, self._measured, self._while_up, self._predicted:
            past.forget_after(now + self.settings.step_seconds)
        self._follow_incidents(now)
        return [*self._take_labels(now), *self._score_slots(now, served)]

    def status(self, now: float) -> ServiceStatus:
        is_measured = self._measured.is_fresh(now)
        unexplained = self._predictor.unexplained(now) if is_measured else None
        measured = self._measured_breach(now)
        if measured or self._is_down:
            self._hurt_at = now
        record = self._prediction
        predicted = self._breach(self._predicted, record.unit, now) if record else None
        watched = self._watcher.read()
        unread = self._members.missing if self._sizing and self._sizing.needed else ()
        return ServiceStatus(
            name=self.settings.name,
            prediction=record,
            hosts_reporting=self._reporting,
            hosts_silent=sorted({*self.lineup.silent(), *unread}),
            labels=self._label_status(now),
            unexplained_ratio=unexplained.ratio if unexplained else None,
            slower_than_hosts_explain=unexplained.slower if unexplained else None,
            watcher=watched.status(now) if watched else None,
            watcher_error=watched.error if watched else self._watcher.error,
            port=self.settings.own_port,
            objective=self.settings.objective_seconds,
            measured_breach=measured,
            predicted_breach=None if is_measured else predicted,
            outage=self._outage,
            slow_dependency=self._slow_dependency,
            capacity=self._sizing.capacity if self._sizing else None,
            hosts_needed=self._sizing.needed_at(now) if self._sizing else None,
            hosts_unlike=dict(self._predictor.answer.hosts.unlike),
            is_recovering=0 < now - self._hurt_at < _ECHO_SECONDS,
        )

    def stop(self) -> None:
        if self._feed:
            self._feed.stop()

    @property
    def _is_down(self) -> bool:
        return self._outage is not None and self._outage.is_total

    def _follow_incidents(self, now: float) -> None:
        while self.responses:
            self._take_responses(self.responses.popleft(), now)
        self._slow_dependency = self.dependencies.slowest(now, self.requests.port)
        outages = [
            self._port.outage if self._port else None,
            probe_outage(self._feed.attempts(), now) if self._feed else None,
        ]
        self._outage = next(filter(None, outages), None)
        if self._is_down:
            self._incidents.down.mark(now)
        if self._slow_dependency:
            self._incidents.slow_dependency.mark(now)

    def _take_responses(self, responses: Responses, now: float) -> None:
        settings = self.settings
        self.dependencies.take_local(responses)
        if self._port:
            self._port.update(responses)
        port = settings.labels.port if settings.labels else None
        if self._feed and port and port in responses.port_means:
            self._has_port = True
            is_waiting = port in responses.not_answering
            self._feed.add(Measured(responses.time, responses.port_means[port], is_waiting), now)

    def _take_labels(self, now: float) -> list[LabelRecord]:
        settings, records = self.settings, []
        for label in self._feed.finished(now) if self._feed else ():
            about = settings.unit, settings.measure, self._window, self._incident(label)
            records.append(LabelRecord(label.time, settings.name, label.value, *about))
            self._learn(label)
            if self._sizing and (seconds := to_seconds(label.value, settings.unit)) is not None:
                self._sizing.strain.add(label.time, seconds, now)
            self._label_count += not label.is_lower_bound
        return records

    def _learn(self, label: Measured, *, is_recalled: bool = False) -> None:
        is_outage = self._incidents.down.affect_once(label.time, self._window)
        # Labels from before a restart may be an incident's, which forecasts would take for usual.
        is_odd = is_outage or label.is_lower_bound or is_recalled
        self._predictor.learn(label.time, label.value, is_hang=is_odd)
        self._measured.add(Value(*label))
        if not is_outage:
            self._while_up.add(Value(*label))

    def _incident(self, label: Measured) -> LabelIncident | None:
        if label.is_lower_bound:
            return "unanswered"
        if self._sizing and self._sizing.is_backlog(label.time):
            return "backlog"
        is_explained = self._predictor.explains(label.time, label.value)
        return self._incidents.incident(label.time, label.value, is_explained)

    def _score_slots(
        self, now: float, served: Served[LatencyModel] | None
    ) -> list[PredictionRecord]:
        settings, records = self.settings, []
        for slot, rows in self.lineup.due(now):
            self._reporting = len(rows)
            if settings.cgroup_place and not (settings.labels or served):
                self._prediction = None  # the entry only collects counters for a fleet agent
                continue
            watched, time = self._watcher.read(), settings.grid.time(slot)
            reason = watched.degraded if watched and watched.is_alive(now) else None
            self._pool_labels(time, rows, now)
            response_times = self.requests.response_times(rows)
            record = self._predictor.predict(time, rows, served, reason, response_times)
            self._count_hosts(time, rows)
            self._prediction = record = self._with_outlook(record, rows, served, now)
            records.append(record)
            if record.from_counters is not None and not record.degraded:
                self._predicted.add(Value(time, record.from_counters))
        return records

    def _count_hosts(self, time: float, rows: Mapping[str, HostRow]) -> None:
        goodbyes = [self._goodbyes.popleft() for _ in range(len(self._goodbyes))]
        if self._sizing:
            unread = self._unread.find(time, rows, self.requests.port)
            self._members.update(time, rows, self._predictor.answer.hosts.idle, goodbyes, unread)
        if self._memory:
            self._memory.keep(self._members, time)

    def _pool_labels(self, time: float, rows: Mapping[str, HostRow], now: float) -> None:
        """A port that this agent does not have is that of the service's hosts."""
        port = self.settings.labels.port if self.settings.labels else None
        is_remote = self.settings.hosts and not self._has_port
        if self._feed and port and is_remote and (label := self.requests.label(time, rows, port)):
            self._feed.add(label, now)

    def _with_outlook(
        self,
        record: PredictionRecord,
        rows: Mapping[str, HostRow],
        served: Served[LatencyModel] | None,
        now: float,
    ) -> PredictionRecord:
        capacity, needed, ceiling = None, None, math.inf
        if sizing := self._sizing:
            seen = self._evidence(record, served)
            if self.settings.hosts and sizing.is_over:
                seen = seen._replace(is_out_of_cpu=are_out_of_cpu(rows.values()))
            sizing.update(record.time, now, self._members, seen)
            capacity, needed, ceiling = sizing.capacity, sizing.needed, sizing.ceiling
            self._members.asked = needed.count if needed else self._members.asked
            self._predictor.is_overloaded = bool(needed and needed.reason == "overload")
        forecasts = self._predictor.forecasts(record, ceiling)
        return msgspec.structs.replace(
            record,
            forecasts=[] if self._is_down else forecasts,  # they would read as good news
            headroom=capacity.headroom if capacity else None,
            full_in_seconds=capacity.full_in_seconds if capacity else None,
            hosts_needed=needed.count if needed else None,
            objective=self.settings.objective_seconds,
        )

    def _evidence(self, record: PredictionRecord, served: Served[LatencyModel] | None) -> Evidence:
        hosts, labels = self._predictor.answer.hosts, self.settings.labels
        second = to_seconds(1, served.model.manifest.unit) if served else None
        doubt = None
        if not served:
            doubt = "There is no model yet"
        elif record.degraded:
            doubt = f"The model is degraded ({record.degraded.replace('_', ' ')})"
        elif not record.model_version or no_better_than_median(served.model.manifest):
            doubt = "The model has not clearly beaten the median"
        return Evidence(
            curve=served.model.curve if served and second else None,
            second=second or 1.0,
            host_load=hosts.load,
            idle_hosts=len(hosts.idle),
            doubt=doubt,
            slow_dependency=self._slow_dependency.trouble if self._slow_dependency else None,
            is_down=self._is_down,
            expects_labels=bool(labels and not labels.port),
        )

    def _measured_breach(self, now: float) -> Breach | None:
        """An outage's labels count only while it lasts, or they would make a second finding."""
        # A hang stops some sources' labels, as idleness does. Only the port tells the two apart.
        hold = HOLD_SECONDS if self._port and self._port.has_listened else math.inf
        of_all = self._breach(self._measured, self.settings.unit, now, hold)
        while_up = self._breach(self._while_up, self.settings.unit, now, hold)
        return (of_all if self._is_down else None) or while_up

    def _breach(
        self, values: RecentValues, unit: str | None, now: float, hold: float = HOLD_SECONDS
    ) -> Breach | None:
        objective, second = self.settings.objective_seconds, to_seconds(1, unit)
        return values.breach(now, objective, second, hold) if objective and second else None

    def _label_status(self, now: float) -> LabelStatus | None:
        if not (self._feed and (source := self.settings.labels)):
            return None
        latest, is_fresh = self._measured.latest, self._measured.is_fresh(now)
        return LabelStatus(
            unit=source.unit,
            count=self._label_count,
            failures=dict(self._feed.failures),
            error=self._feed.error,
            time=latest.time if latest else None,
            value=latest.value if latest and is_fresh else None,
            median=self._measured.median() if is_fresh else None,
            timed_out=bool(latest and is_fresh and latest.is_lower_bound),
        )
