"""What the latency pipeline shows after a poll."""

from dataclasses import dataclass

import msgspec

from htl_agent.core.records import PredictionRecord
from htl_agent.models.reloader import ModelStatus
from htl_agent.sinks.journal import JournalHealth


class LabelStatus(msgspec.Struct, frozen=True):
    unit: str
    count: int
    failures: dict[str, int]  # every reason is always there
    error: str | None  # of the latest measurement
    time: float | None  # of the latest label
    value: float | None  # None once labels have stopped


class WatcherStatus(msgspec.Struct, frozen=True):
    heartbeat: float
    phase: str  # "stopped" once the heartbeat is stale
    decisions: dict[str, int]  # every kind is always there
    last_decision: str | None
    last_decision_time: float | None
    promoted: float | None


class ServiceStatus(msgspec.Struct, frozen=True):
    name: str
    prediction: PredictionRecord | None
    hosts_reporting: int
    hosts_silent: list[str]
    labels: LabelStatus | None
    unexplained_ratio: float | None  # None while that cannot be judged
    slower_than_hosts_explain: bool | None
    watcher: WatcherStatus | None
    watcher_error: str | None


class FleetStatus(msgspec.Struct, frozen=True):
    connected: bool
    error: str | None
    records: dict[str, int]  # every outcome is always there
    lag: float | None
    clock_corrections: dict[str, float]  # seconds added to a host's times
    journal: JournalHealth


@dataclass(frozen=True, slots=True)
class LatencyStatus:
    predictions: list[PredictionRecord]  # the latest of each model, with or without a service
    models: list[ModelStatus]
    services: tuple[ServiceStatus, ...]
    fleet: FleetStatus | None
