"""The agent's work on flows: when to poll them, their records, and what goes unseen."""

import time
from typing import NamedTuple

import numpy as np

from htl_agent.config import Config
from htl_agent.daemon.budget import Budget
from htl_agent.daemon.flow_events import FlowEvents
from htl_agent.daemon.flows import FlowWatch
from htl_agent.daemon.network_events import NetworkEvents
from htl_agent.daemon.two_ends import DamageReports, TwoEnds
from htl_agent.models.diagnosis.serving import ServedClassifier
from htl_agent.rows import HostRow
from htl_agent.sinks.flow_report import FlowReport
from htl_agent.sinks.journal import Appendable
from htl_agent.sinks.status import TcpStatus
from htl_agent.sources.namespaces.census import other_namespaces
from htl_agent.sources.tcp.filter import SocketFilter

_CENSUS_SECONDS = 60
_UNWATCHED = "the agent stopped watching, and the fault may go on"


class TcpPoll(NamedTuple):
    records: list[Appendable]
    errors: dict[str, str | None]  # of the collector, if it ran
    skipped: list[str]  # the collector, if the budget kept it from running


class Tcp:
    def __init__(self, config: Config) -> None:
        self.two_ends = TwoEnds()
        self._config = config
        self._model = ServedClassifier(config.state_dir, config.diagnosis.model)
        self._watch = FlowWatch(SocketFilter(config.tcp), self._model.classifier)
        self._budget = Budget()
        self._flow_events, self._network_events = FlowEvents(), NetworkEvents()
        self._damage = DamageReports()
        self._report: FlowReport | None = None
        self._namespaces: set[int] | None = None
        self._census_at = -np.inf

    def reconfigure(self, config: Config, model: ServedClassifier) -> None:
        self._config, self._model = config, model
        self._watch.sockets = SocketFilter(config.tcp)
        if not config.tcp.enabled:
            self.close()

    def close(self) -> None:
        self._watch.close()

    def last_records(self, wall: float) -> list[Appendable]:
        """An end for each open fault, since the next agent will not know of them."""
        return [*self._unwatched(wall), *self.two_ends.end_all(wall, _UNWATCHED)]

    def poll(self, row: HostRow | None, monotonic: float, wall: float) -> TcpPoll:
        records: list[Appendable] = [*self.two_ends.records(monotonic, wall)]
        errors: dict[str, str | None] = {}
        skipped = []
        if not self._config.tcp.enabled:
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
            records += self._damage.records(row, self._config.poll_seconds, own)
        if monotonic - self._census_at >= _CENSUS_SECONDS:
            self._census_at, self._namespaces = monotonic, other_namespaces()
        return TcpPoll(records, errors, skipped)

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
        allowed = self._config.tcp.cpu_budget * self._config.poll_seconds
        self._budget.spent(time.thread_time() - started, allowed)
        return None

    def _events(self, report: FlowReport, monotonic: float, wall: float) -> list[Appendable]:
        every = self._config.diagnosis.record_every_verdict
        return [
            *self._flow_events.records(report, monotonic, wall, every_verdict=every),
            *self._network_events.records(report.networks.faults, monotonic, wall),
        ]

    def _unwatched(self, wall: float) -> list[Appendable]:
        return [
            *self._flow_events.end_all(wall, _UNWATCHED),
            *self._network_events.end_all(wall, _UNWATCHED),
        ]

    def status(self) -> TcpStatus:
        seen = self._report.containers.keys() if self._report else set()
        return TcpStatus(
            flows=self._report,
            max_peer_networks=self._config.diagnosis.max_peer_networks,
            model_id=self._model.classifier.id,
            model_error=self._model.error,
            interval_seconds=self._budget.every * self._config.poll_seconds,
            over_budget=self._budget.every > 1,
            unseen_namespaces=None if self._namespaces is None else len(self._namespaces - seen),
            corrupt_flows=self.two_ends.counts(),
        )
