"""Metrics of the agent itself."""

import io
import resource
import time
from collections.abc import Iterator

from htl_agent import __version__
from htl_agent.web.metrics.table import Sample, table
from htl_agent.web.status import Status

METRICS = table(
    ("collector_success{collector}", "1 if the collector's last poll worked."),
    ("polls_total{collector}", "Polls of the collector."),
    ("poll_failures_total{collector}", "Polls of the collector that failed."),
    ("polls_missed_total", "Polls that were skipped because the agent ran late."),
    ("poll_duration_seconds", "How long the last poll of all collectors took."),
    ("last_poll_timestamp_seconds", "When the last poll ran."),
    ("config_last_reload_successful", "0 if the last reload was refused."),
    ("journal_writable", "0 while the journal cannot be written."),
    ("journal_size_bytes", "The journal's size on disk."),
    ("journal_records_total", "Records written to the journal."),
    ("journal_dropped_records_total{reason}", "Records that the journal could not keep."),
    ("kafka_connected", "1 while the brokers acknowledge records."),
    ("kafka_backlog_records", "Records in the journal that Kafka has not acknowledged."),
    ("kafka_sent_records_total", "Records that Kafka acknowledged."),
    ("kafka_dropped_records_total{reason}", "Records that will never reach Kafka."),
    ("process_cpu_seconds_total", "CPU time that the agent has used."),
    ("process_resident_memory_bytes", "The agent's resident memory."),
    ("build_info{version,diagnosis_model}", "1, with the release and the diagnosis model's id."),
)


def samples(status: Status) -> Iterator[Sample]:
    yield from _collectors(status)
    yield from _sinks(status)
    yield from _process(status)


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
    with io.FileIO("/proc/self/statm") as sizes:
        pages = int(sizes.read(256).split()[1])
    yield "process_resident_memory_bytes", pages * resource.getpagesize()
    yield "build_info", 1, __version__, status.tcp.model_id
