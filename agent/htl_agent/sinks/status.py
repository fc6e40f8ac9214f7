"""The agent's state after a poll. It is replaced whole, so other threads need no lock."""

from collections import Counter
from dataclasses import dataclass

from htl_agent.models.serving import ModelStatus
from htl_agent.records import PredictionRecord
from htl_agent.sinks.flow_report import FlowReport
from htl_agent.sinks.journal import JournalHealth
from htl_agent.sinks.kafka import KafkaHealth
from htl_agent.sinks.service_status import FleetStatus, ServiceStatus
from htl_agent.sources.host import ReceiveErrors


@dataclass(frozen=True, slots=True)
class CollectorHealth:
    polls: int = 0
    failures: int = 0
    error: str | None = None  # of the last poll


@dataclass(frozen=True, slots=True)
class TcpStatus:
    flows: FlowReport | None  # None while the collector is down or switched off
    max_peer_networks: int
    model_id: str
    model_error: str | None
    interval_seconds: float
    over_budget: bool
    unseen_namespaces: int | None  # None where there is no telling
    corrupt_flows: Counter[tuple[str, str]]  # by sending and receiving host


@dataclass(frozen=True, slots=True)
class Status:
    hostname: str
    polled_at: float  # seconds since the epoch
    poll_seconds: float
    next_poll_at: float  # on the monotonic clock
    polls_missed: int
    config_error: str | None  # why the last reload was refused
    collectors: dict[str, CollectorHealth]
    tcp: TcpStatus
    receive_errors: ReceiveErrors
    predictions: list[PredictionRecord]
    models: list[ModelStatus]
    journal: JournalHealth
    kafka: KafkaHealth | None
    services: tuple[ServiceStatus, ...]
    fleet: FleetStatus | None
