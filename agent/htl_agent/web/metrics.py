"""Every metric that the agent exports: its name, labels and meaning."""

from typing import Literal, NamedTuple

Sample = tuple[str, float, *tuple[str, ...]]  # a key of METRICS, the value, then the labels


class Metric(NamedTuple):
    name: str
    labels: tuple[str, ...]
    meaning: str

    @property
    def kind(self) -> Literal["counter", "gauge"]:
        return "counter" if self.name.endswith("_total") else "gauge"


def _table(*rows: tuple[str, str]) -> dict[str, Metric]:
    metrics = {}
    for series, meaning in rows:
        name, _, labels = series.removesuffix("}").partition("{")
        metrics[name] = Metric(f"htl_{name}", tuple(filter(None, labels.split(","))), meaning)
    return metrics


METRICS = _table(
    ("tcp_flows{diagnosis}", "Established TCP flows."),
    ("tcp_flows_limited{limited_by}", "Flows with a verdict, by what holds them back."),
    ("tcp_poll_interval_seconds", "How often flows are polled. The CPU budget may raise it."),
    ("tcp_over_budget", "1 while the CPU budget has flows polled less often."),
    ("unseen_network_namespaces", "Other network namespaces, whose flows the agent cannot see."),
    ("peer_networks{diagnosis}", "Peer networks with a verdict, their short flows pooled."),
    ("peer_network_fault{network,diagnosis,scope}", "1 for each of the worst faulty networks."),
    ("corrupt_flows{sender,receiver}", "Flows whose losses match their receiver's bad packets."),
    ("peer_network_flows{network,diagnosis}", "Flows with a verdict, in the worst peer networks."),
    ("peer_network_retransmit_ratio{network}", "Share of their segments that were retransmitted."),
    ("tcp_checksum_errors_total", "TCP segments that reached this host with a bad checksum."),
    ("interface_crc_errors_total{interface}", "Frames that reached this host with a bad CRC."),
    ("predicted_latency_seconds{model}", "The latency that the service's clients should see now."),
    ("predicted_latency_lower_seconds{model}", "The low end of its 90% interval."),
    ("predicted_latency_upper_seconds{model}", "The high end of its 90% interval."),
    ("predicted_value{model}", "The prediction, in the labels' unit, where that is not a time."),
    ("predicted_value_lower{model}", "The low end of its 90% interval."),
    ("predicted_value_upper{model}", "The high end of its 90% interval."),
    (
        "prediction_withheld{model,reason}",
        "1 while the model gives no prediction, with the reason.",
    ),
    ("model_version{model}", "The registry version that is being scored."),
    ("model_load_success{model}", "0 while the promoted version cannot be loaded or scored."),
    ("model_degraded{model}", "1 while a service's prediction is only the best that there is."),
    ("measured_latency_seconds{model}", "The service's latest label, while labels keep coming."),
    ("measured_value{model}", "The same, in the labels' unit, where that is not a time."),
    ("unexplained_latency_ratio{model}", "Measured over predicted: the median of recent labels."),
    ("slower_than_hosts_explain{model}", "1 while clients are slower than the hosts explain."),
    ("labels_total{model}", "Labels recorded, at most one for each second."),
    ("label_failures_total{model,reason}", "Measurements that failed or were refused."),
    ("last_label_timestamp_seconds{model}", "The time of the latest label."),
    ("service_hosts{model,state}", "The service's hosts that are reporting, or silent."),
    ("fleet_connected", "1 while the fleet's topic can be read."),
    ("fleet_records_total{outcome}", "Records of the fleet's topic, by what became of them."),
    ("fleet_lag_seconds", "The median age, on arrival, of the hosts' latest rows."),
    ("fleet_skewed_hosts", "Hosts whose clock is being corrected."),
    ("fleet_journal_writable", "0 while the journal of the fleet's rows cannot be written."),
    ("fleet_journal_dropped_records_total{reason}", "Rows that this journal could not keep."),
    ("watcher_decisions_total{model,decision}", "Decisions of `htl-trainer watch`."),
    ("watcher_last_run_timestamp_seconds{model}", "When the watcher last looked at the service."),
    ("model_promoted_timestamp_seconds{model}", "When the serving model was promoted."),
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
