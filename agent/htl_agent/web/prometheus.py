"""The status as Prometheus metrics. Each scrape starts afresh, so what is gone leaves with it."""

import resource
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from prometheus_client.core import Metric as Family
from prometheus_client.exposition import generate_latest

from htl_agent import __version__
from htl_agent.core.units import to_seconds
from htl_agent.flows.verdicts import Diagnosis, Limit
from htl_agent.models.registry import DIAGNOSIS
from htl_agent.web.metrics import METRICS, Sample
from htl_agent.web.service_metrics import fleet_samples, service_samples
from htl_agent.web.status import Status

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _Scrape:
    def __init__(self, samples: Iterable[Sample]) -> None:
        self._families: dict[str, Family] = {}
        for key, value, *labels in samples:
            metric = METRICS[key]
            if key not in self._families:
                name = metric.name.removesuffix("_total")
                self._families[key] = Family(name, metric.meaning, metric.kind)
            named = dict(zip(metric.labels, labels, strict=True))
            self._families[key].add_sample(metric.name, named, value)

    def collect(self) -> Iterable[Family]:
        return self._families.values()


def exposition(status: Status) -> bytes:
    parts = (
        _flows,
        _receive_errors,
        _predictions,
        service_samples,
        fleet_samples,
        _collectors,
        _sinks,
        _process,
    )
    return generate_latest(_Scrape(sample for part in parts for sample in part(status)))


def _flows(status: Status) -> Iterator[Sample]:
    tcp = status.tcp
    yield "model_load_success", tcp.model_error is None, DIAGNOSIS
    for (sender, receiver), count in tcp.corrupt_flows.most_common(tcp.max_peer_networks):
        yield "corrupt_flows", count, sender, receiver
    if (flows := tcp.flows) is None:
        return  # zeros would claim that there are no flows
    for diagnosis, count in flows.counts().items():
        yield "tcp_flows", count, diagnosis
    judged = flows.verdicts.limit[flows.verdicts.diagnosis != Diagnosis.unknown]
    for limit, count in zip(Limit, np.bincount(judged, minlength=len(Limit)).tolist(), strict=True):
        yield "tcp_flows_limited", count, limit.name
    yield "tcp_poll_interval_seconds", tcp.interval_seconds
    yield "tcp_over_budget", tcp.over_budget
    if tcp.unseen_namespaces is not None:
        yield "unseen_network_namespaces", tcp.unseen_namespaces
    for diagnosis, count in flows.networks.counts.items():
        yield "peer_networks", count, diagnosis
    for fault in flows.networks.faults[: tcp.max_peer_networks]:
        yield "peer_network_fault", 1, fault.network, fault.diagnosis, fault.scope
    for peers in flows.worst_networks(tcp.max_peer_networks):
        for diagnosis, count in peers.flows.items():
            yield "peer_network_flows", count, peers.network, diagnosis
        yield "peer_network_retransmit_ratio", peers.retransmit_ratio, peers.network


def _receive_errors(status: Status) -> Iterator[Sample]:
    if status.receive_errors.tcp_checksum is not None:
        yield "tcp_checksum_errors_total", status.receive_errors.tcp_checksum
    for interface, count in status.receive_errors.crc.items():
        yield "interface_crc_errors_total", count, interface


def _predictions(status: Status) -> Iterator[Sample]:
    for record in status.predictions:
        if record.withheld:
            yield "prediction_withheld", 1, record.model, record.withheld
        for end, value in (
            ("", record.prediction),
            ("_lower", record.lower),
            ("_upper", record.upper),
        ):
            if value is None:
                continue
            if (seconds := to_seconds(value, record.unit)) is None:
                yield f"predicted_value{end}", value, record.model
            else:
                yield f"predicted_latency{end}_seconds", seconds, record.model
    for model in status.models:
        yield "model_load_success", model.error is None, model.name
        if model.version is not None:
            yield "model_version", model.version, model.name


def _collectors(status: Status) -> Iterator[Sample]:
    for name, health in status.collectors.items():
        yield "collector_success", health.error is None, name
        yield "polls_total", health.polls, name
        yield "poll_failures_total", health.failures, name
    yield "polls_missed_total", status.polls_missed
    yield "poll_duration_seconds", status.poll_seconds
    yield "last_poll_timestamp_seconds", status.polled_at


def _sinks(status: Status) -> Iterator[Sample]:
    yield "journal_writable", status.journal.writable
    yield "journal_size_bytes", status.journal.bytes
    yield "journal_records_total", status.journal.written
    for reason, count in status.journal.dropped.items():
        yield "journal_dropped_records_total", count, reason
    if kafka := status.kafka:
        yield "kafka_connected", kafka.connected
        yield "kafka_backlog_records", kafka.backlog
        yield "kafka_sent_records_total", kafka.sent
        for reason, count in kafka.dropped.items():
            yield "kafka_dropped_records_total", count, reason


def _process(status: Status) -> Iterator[Sample]:
    yield "config_last_reload_successful", status.config_error is None
    yield "process_cpu_seconds_total", time.process_time()
    pages = int(Path("/proc/self/statm").read_bytes().split()[1])
    yield "process_resident_memory_bytes", pages * resource.getpagesize()
    yield "build_info", 1, __version__, status.tcp.model_id
