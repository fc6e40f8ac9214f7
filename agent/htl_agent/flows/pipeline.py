"""The agent's work on flows: when to poll them, their records, and what goes unseen."""

import time
from typing import NamedTuple

import numpy as np

from htl_agent.core.findings import Observation
from htl_agent.core.rows import HostRow
from htl_agent.flows.budget import Budget
from htl_agent.flows.flow_events import FlowEvents
from htl_agent.flows.network_events import NetworkEvents
from htl_agent.flows.report import FlowReport
from htl_agent.flows.serving import ServedClassifier
from htl_agent.flows.settings import FlowSettings
from htl_agent.flows.status import FlowsStatus
from htl_agent.flows.two_ends import DamageReports, TwoEnds
from htl_agent.flows.watch import FlowWatch
from htl_agent.sinks.journal import Appendable
from htl_agent.sources.namespaces.census import other_namespaces
from htl_agent.sources.tcp.filter import SocketFilter

_CENSUS_SECONDS = 60
_UNWATCHED = "the agent stopped watching, and the fault may go on"


class FlowsPoll(NamedTuple):
    records: list[Appendable]
    errors: dict[str, str | None]  # of the collector, if it ran
    skipped: list[str]  # the collector, if the budget kept it from running
    observations: list[Observation] | None = None  # None if there was no data


class FlowPipeline:
    def __init__(self, settings: FlowSettings) -> None:
        self.two_ends = TwoEnds()
        self._settings = settings
        self._model = ServedClassifier(settings.state_dir, settings.diagnosis.model)
        self._watch = FlowWatch(SocketFilter(settings.tcp), self._model.classifier)
        self._budget = Budget()
        self._flow_events, self._network_events = FlowEvents(), NetworkEvents()
        self._damage = DamageReports()
        self._report: FlowReport | None = None
        self._namespaces: set[int] | None = None
        self._census_at = -np.inf

    def model_for(self, settings: FlowSettings) -> ServedClassifier:
        """The part of a reload that can fail, with InputError."""
        return self._model.for_config(settings.diagnosis.model)

    def reconfigure(self, settings: FlowSettings, model: ServedClassifier) -> None:
        self._settings, self._model = settings, model
        self._watch.sockets = SocketFilter(settings.tcp)
        if not settings.tcp.enabled:
            self.close()

    def close(self) -> None:
        self._watch.close()

    def last_records(self, wall: float) -> list[Appendable]:
        """An end for each open fault, since the next agent will not know of them."""
        return [*self._unwatched(wall), *self.two_ends.end_all(wall, _UNWATCHED)]

    def poll(self, row: HostRow | None, monotonic: float, wall: float) -> FlowsPoll:
        records: list[Appendable] = [*self.two_ends.records(monotonic, wall)]
        errors: dict[str, str | None] = {}
        skipped = []
        if not self._settings.tcp.enabled:
            self._report = None
            records += self._unwatched(wall)
        elif self._budget.is_due():
            errors["tcp"] = self._poll_flows(monotonic)
            if self._report:  # a failed poll says nothing about whether a fault ended
                records += self._events(self._report, monotonic, wall)
        else:
            skipped.append("tcp")
        if row and self._report:
            own = self._report.local_addresses
            records += self._damage.records(row, self._settings.poll_seconds, own)
        if monotonic - self._census_at >= _CENSUS_SECONDS:
            self._census_at, self._namespaces = monotonic, other_namespaces()
        return FlowsPoll(records, errors, skipped)

    def _poll_flows(self, monotonic: float) -> str | None:
        self._model.refresh()
        self._watch.classifier, self._report = self._model.classifier, None
        started = time.thread_time()
        try:
            self._report = self._watch.poll(monotonic)
        except OSError as error:
            return f"sock_diag: {error.strerror}"
        except Exception as error:  # even a fault of our own must not stop the other collectors
            return f"{type(error).__name__}: {error}"
        allowed = self._settings.tcp.cpu_budget * self._settings.poll_seconds
        self._budget.spent(time.thread_time() - started, allowed)
        return None

    def _events(self, report: FlowReport, monotonic: float, wall: float) -> list[Appendable]:
        every = self._settings.diagnosis.record_every_verdict
        return [
            *self._flow_events.records(report, monotonic, wall, every_verdict=every),
            *self._network_events.records(report.networks.faults, monotonic, wall),
        ]

    def _unwatched(self, wall: float) -> list[Appendable]:
        return [
            *self._flow_events.end_all(wall, _UNWATCHED),
            *self._network_events.end_all(wall, _UNWATCHED),
        ]

    def status(self) -> FlowsStatus:
        seen = self._report.containers.keys() if self._report else set()
        return FlowsStatus(
            flows=self._report,
            max_peer_networks=self._settings.diagnosis.max_peer_networks,
            model_id=self._model.classifier.id,
            model_error=self._model.error,
            interval_seconds=self._budget.every * self._settings.poll_seconds,
            over_budget=self._budget.every > 1,
            unseen_namespaces=None if self._namespaces is None else len(self._namespaces - seen),
            corrupt_flows=self.two_ends.counts(),
        )
