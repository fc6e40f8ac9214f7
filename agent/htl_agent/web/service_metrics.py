"""Services and the fleet as samples of metrics."""

from collections.abc import Iterator

from htl_agent.core.units import to_seconds
from htl_agent.latency.status import LabelStatus, WatcherStatus
from htl_agent.web.metrics import Sample
from htl_agent.web.status import Status


def service_samples(status: Status) -> Iterator[Sample]:
    for service in status.services:
        name = service.name
        yield "service_hosts", service.hosts_reporting, name, "reporting"
        yield "service_hosts", len(service.hosts_silent), name, "silent"
        if service.prediction:
            yield "model_degraded", service.prediction.degraded is not None, name
        if service.unexplained_ratio is not None:
            yield "unexplained_latency_ratio", service.unexplained_ratio, name
            yield "slower_than_hosts_explain", bool(service.slower_than_hosts_explain), name
        if service.labels:
            yield from _labels(name, service.labels)
        if service.watcher:
            yield from _watcher(name, service.watcher)


def _labels(name: str, labels: LabelStatus) -> Iterator[Sample]:
    yield "labels_total", labels.count, name
    for reason, count in labels.failures.items():
        yield "label_failures_total", count, name, reason
    if labels.time is not None:
        yield "last_label_timestamp_seconds", labels.time, name
    if labels.value is not None:
        if (seconds := to_seconds(labels.value, labels.unit)) is None:
            yield "measured_value", labels.value, name
        else:
            yield "measured_latency_seconds", seconds, name


def _watcher(name: str, watcher: WatcherStatus) -> Iterator[Sample]:
    yield "watcher_last_run_timestamp_seconds", watcher.heartbeat, name
    for decision, count in watcher.decisions.items():
        yield "watcher_decisions_total", count, name, decision
    if watcher.promoted is not None:
        yield "model_promoted_timestamp_seconds", watcher.promoted, name


def fleet_samples(status: Status) -> Iterator[Sample]:
    if (fleet := status.fleet) is None:
        return
    yield "fleet_connected", fleet.connected
    yield "fleet_skewed_hosts", len(fleet.clock_corrections)
    yield "fleet_journal_writable", fleet.journal.writable
    if fleet.lag is not None:
        yield "fleet_lag_seconds", fleet.lag
    for outcome, count in fleet.records.items():
        yield "fleet_records_total", count, outcome
    for reason, count in fleet.journal.dropped.items():
        yield "fleet_journal_dropped_records_total", count, reason
