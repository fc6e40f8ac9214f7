"""The agent's work on flows: when to poll them, their records, and what goes unseen."""

import logging
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from htl_agent.core.budget import Budget
from htl_agent.core.findings import Finding, Observation
from htl_agent.core.findings.guard import Guard
from htl_agent.core.records import CallsRecord
from htl_agent.core.rows import HostRow
from htl_agent.flows.calls import CallReports
from htl_agent.flows.corruption.fleet import CorruptFlows
from htl_agent.flows.diagnosis.serving import ServedClassifier
from htl_agent.flows.events.flows import FlowEvents
from htl_agent.flows.events.networks import NO_NETWORKS, NetworkEvents, review
from htl_agent.flows.measure.damage import DamageReports
from htl_agent.flows.measure.subjects import PeerNames
from htl_agent.flows.measure.window import RECENT_SECONDS
from htl_agent.flows.measure.work.store import UsualStore
from htl_agent.flows.responses.pods import PodResponses
from htl_agent.flows.responses.status import ResponsesStatus
from htl_agent.flows.settings import FlowSettings
from htl_agent.flows.status import FlowReport, FlowsStatus
from htl_agent.flows.watch import FlowWatch
from htl_agent.sinks.journal import Appendable
from htl_agent.sources.cluster import Cluster
from htl_agent.sources.host import ReceiveErrors
from htl_agent.sources.namespaces.census import other_namespaces
from htl_agent.sources.tcp.collector import SocketCollector
from htl_agent.sources.tcp.counters import Counters
from htl_agent.sources.tcp.filter import Peers, SocketFilter
from htl_agent.sources.tcp.kernel import Kernel
from htl_agent.sources.tcp.sockets import Ends

log = logging.getLogger(__name__)

_CENSUS_SECONDS = 60
_MODEL_CHECK_SECONDS = 3
_REVIEW_SECONDS = 4
_UNWATCHED = "the agent stopped watching, and the fault may go on"


class FlowsPoll(NamedTuple):
    records: list[Appendable]
    errors: dict[str, str | None]  # of the collector, if it ran
    skipped: list[str]  # the collector, if the budget kept it from running
    observations: list[Observation] | None = None  # None if there was no data
    calls: CallsRecord | None = None  # if one was due


class FlowPipeline:
    def __init__(self, settings: FlowSettings, guard: Guard, kernel: Kernel | None = None) -> None:
        self.corrupt_flows = CorruptFlows()
        self.is_awaited = False  # a service takes each poll's response times as labels
        self._settings, self._guard = settings, guard
        self._model = ServedClassifier(settings.state_dir, settings.diagnosis.model)
        collector = SocketCollector(SocketFilter(settings.tcp), kernel)
        self._watch = FlowWatch(collector, self._model.classifier, PeerNames(settings.peers), guard)
        self._usual: UsualStore | None = None
        self._budget = Budget()
        self._flow_events, self._network_events = FlowEvents(), NetworkEvents()
        self._damage, self._calls = DamageReports(), CallReports(self._watch)
        self._report: FlowReport | None = None
        self._networks, self._affected = NO_NETWORKS, dict[tuple[str, str], Ends]()
        self._namespaces: set[int] | None = None
        self._census_at = self._refreshed_at = self._reviewed_at = -np.inf
        self._polled_at, self._has_failed = 0.0, False

    @property
    def callers(self) -> Mapping[str, set[int]]:
        """For each troubled peer, the ports of this host that wait for it."""
        return self._watch.examined.callers

    @property
    def responses(self) -> ResponsesStatus:
        """Empty while the collector is down, so that old figures are not served as new."""
        return self._watch.responses.status if self._report else ResponsesStatus()

    @property
    def listening_ports(self) -> set[int]:
        return self._watch.engine.subjects.listening_ports

    def name_by(self, cluster: Cluster | None) -> None:
        self._watch.collector.names.cluster = cluster

    def time_each_pod_of(self, workloads: Collection[str]) -> None:
        watch = self._watch
        watch.pod_responses = PodResponses(watch.meter, watch.engine.subjects, workloads)

    def responses_of_pod(self, title: str) -> ResponsesStatus:
        pods = self._watch.pod_responses
        return pods.of(title) if pods and self._report else ResponsesStatus()

    def stacks_of_pods(self) -> dict[str, Counters]:
        """The counters of each one's network namespace, by its uid."""
        collector = self._watch.collector
        return {
            pod.uid: it.counters
            for number, it in collector.kernel.namespaces.channels.items()
            if (pod := collector.names.of(number).pod)
        }

    def leave_out(self, own_port: int) -> None:
        self._watch.meter.own_port = own_port

    def leave_out_fleet(self, agents: Peers, readers: Peers) -> None:
        self._watch.collector.filter.leave_out(agents, readers)

    def model_for(self, settings: FlowSettings) -> ServedClassifier:
        """The part of a reload that can fail, with InputError."""
        return self._model.for_config(settings.diagnosis.model)

    def reconfigure(self, settings: FlowSettings, model: ServedClassifier) -> None:
        if settings.tcp != self._settings.tcp:
            self._watch.collector.refilter(SocketFilter(settings.tcp))
            self._watch.report = None
        if settings.peers != self._settings.peers:
            self._watch.engine.subjects.rename(PeerNames(settings.peers))
        self._settings, self._model = settings, model
        if not settings.tcp.enabled:
            self._watch.collector.kernel.close()

    def close(self, timeout: float = 0.2) -> None:
        if self._usual:
            self._usual.save(self._watch.meter, self._polled_at, timeout)
        self._watch.collector.kernel.close()

    def last_records(self, wall: float) -> list[Appendable]:
        """An end for each open fault, since the next agent will not know of them."""
        return [*self._unwatched(wall), *self.corrupt_flows.end_all(wall, _UNWATCHED)]

    def poll(
        self,
        row: HostRow | None,
        damaged: ReceiveErrors,
        monotonic: float,
        wall: float,
        findings: Sequence[Finding] = (),
    ) -> FlowsPoll:
        """`findings` are the open ones of every pipeline."""
        records: list[Appendable] = []
        errors: dict[str, str | None] = {}
        skipped = []
        # A poll that fails, or is skipped, says nothing about whether a fault has ended.
        observed: list[Observation] | None = None
        if row:
            own = self._report.sockets.ends["local"] if self._report else None
            records += self._damage.records(row, damaged, self._settings.poll_seconds, own)
        if not self._settings.tcp.enabled:
            self._report, observed = None, []
            records += self._unwatched(wall)
        elif self._budget.is_due():
            errors["tcp"] = self._poll_flows(records, monotonic, wall, findings)
            observed = None if errors["tcp"] else self._watch.observations(monotonic)
        else:
            skipped.append("tcp")
        self.corrupt_flows.own_records(self._settings.hostname, records)
        records += self._guard.run("corrupt", self.corrupt_flows.records, monotonic, wall) or ()
        if observed is not None:
            observed += self.corrupt_flows.observations()
        if monotonic - self._census_at >= _CENSUS_SECONDS:
            self._census_at, self._namespaces = monotonic, other_namespaces()
        calls = self._guard.run(
            "calls",
            self._calls.record,
            monotonic,
            wall,
            self._settings.poll_seconds,
            row,
            has_data=self._report is not None,
        )
        return FlowsPoll(records, errors, skipped, observed, calls)

    def _poll_flows(
        self, records: list[Appendable], monotonic: float, wall: float, findings: Sequence[Finding]
    ) -> str | None:
        watch, report, self._report, self._polled_at = self._watch, self._report, None, wall
        if not self._usual:
            self._usual = UsualStore(self._settings.state_dir)
            self._usual.load(watch.meter, monotonic, wall)
        if monotonic - self._refreshed_at >= _MODEL_CHECK_SECONDS:
            self._refreshed_at = monotonic
            self._model.refresh()
        watch.classifier = self._model.classifier
        started = time.thread_time()
        try:
            may_wait = bool(report) and not self.is_awaited
            has_news = watch.poll(monotonic, self._damage.lately(), findings, may_wait=may_wait)
            records += watch.responses.records(monotonic, wall)
            has_faults = self._affected or self._networks.faults
            if has_news or has_faults or self._settings.diagnosis.record_every_verdict:
                records += self._events(monotonic, wall, findings)
            else:
                self._report = report
        except OSError as error:
            return f"sock_diag: {error.strerror}"
        except Exception as error:  # even a fault of our own must not stop the other collectors
            if not self._has_failed:
                log.exception("reading the sockets failed")
            self._has_failed = True
            return f"{type(error).__name__}: {error}"
        allowed = self._settings.tcp.cpu_budget * self._settings.poll_seconds
        self._budget.spent(time.thread_time() - started, allowed)
        self._usual.save_if_due(watch.meter, monotonic, wall)
        return None

    def _events(
        self, monotonic: float, wall: float, findings: Sequence[Finding]
    ) -> list[Appendable]:
        watch = self._watch
        # A finding is held for a while after its sockets last showed it.
        held = [(it.cause, it.subject) for it in findings]
        self._affected = {it: self._affected[it] for it in held if it in self._affected}
        self._affected |= watch.examined.sockets
        period = _REVIEW_SECONDS - 0.25 if held or self._networks.faults else RECENT_SECONDS
        if monotonic - self._reviewed_at >= period:
            self._reviewed_at = monotonic
            self._networks = review(findings, self._affected, watch.engine.window.last())
        report = watch.report or FlowReport.empty()
        self._report = report = replace(report, networks=self._networks, affected=self._affected)
        every = self._settings.diagnosis.record_every_verdict
        return [
            *self._flow_events.records(report, monotonic, wall, every_verdict=every),
            *self._network_events.records(self._networks.faults, monotonic, wall),
        ]

    def _unwatched(self, wall: float) -> list[Appendable]:
        return [
            *self._flow_events.end_all(wall, _UNWATCHED),
            *self._network_events.end_all(wall, _UNWATCHED),
        ]

    def status(self) -> FlowsStatus:
        seen = self._watch.collector.kernel.namespaces.inodes if self._report else set()
        return FlowsStatus(
            flows=self._report,
            max_peer_networks=self._settings.diagnosis.max_peer_networks,
            model_id=self._model.classifier.id,
            model_error=self._model.error,
            interval_seconds=self._budget.every * self._settings.poll_seconds,
            over_budget=self._budget.every > 1,
            unseen_namespaces=None if self._namespaces is None else len(self._namespaces - seen),
            baselines=self._watch.engine.baselines.current if self._report else [],
            corrupt_flows=self.corrupt_flows.counts(),
            missed_closes=self._watch.collector.missed_closes,
            unjudged_subjects=self._watch.meter.roster.left_out,
        )
