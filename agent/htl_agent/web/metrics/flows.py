"""Metrics of flows and peer networks."""

from collections.abc import Iterator

from htl_agent.models.registry import DIAGNOSIS
from htl_agent.web.metrics.table import Sample, table
from htl_agent.web.status import Status

METRICS = table(
    ("tcp_flows{diagnosis}", "Established TCP flows."),
    ("tcp_flows_limited{limited_by}", "Flows with a verdict, by what holds them back."),
    ("tcp_poll_interval_seconds", "How often flows are polled. The CPU budget may raise it."),
    ("tcp_over_budget", "1 while the CPU budget has flows polled less often."),
    ("tcp_missed_closes_total", "Closed sockets that the kernel had no room to report."),
    ("tcp_unjudged_subjects", "Subjects whose work is not followed, as there are too many."),
    ("unseen_network_namespaces", "Other network namespaces, whose flows the agent cannot see."),
    ("peer_networks{diagnosis}", "Peer networks with traffic, by the findings on their paths."),
    ("peer_network_fault{network,diagnosis,scope}", "1 for each of the worst faulty networks."),
    ("corrupt_flows{sender,receiver}", "Flows whose losses match their receiver's bad packets."),
    ("peer_network_flows{network,diagnosis}", "Flows with a verdict, in the worst peer networks."),
    (
        "peer_network_retransmit_ratio{network}",
        "The share of segments retransmitted to those networks.",
    ),
    ("peer_rtt_seconds{subject}", "The mean round trip over 15 s, for the busiest subjects."),
    ("peer_usual_rtt_seconds{subject}", "The median round trip of the last healthy 15 minutes."),
    ("peer_retransmit_ratio{subject}", "The share of segments retransmitted over 15 s."),
    ("peer_usual_retransmit_ratio{subject}", "The usual share of segments retransmitted."),
    ("tcp_checksum_errors_total", "TCP segments that reached this host with a bad checksum."),
    ("interface_crc_errors_total{interface}", "Frames that reached this host with a bad CRC."),
)


def samples(status: Status) -> Iterator[Sample]:
    yield from _flows(status)
    yield from _receive_errors(status)


def _flows(status: Status) -> Iterator[Sample]:
    tcp = status.tcp
    yield "model_load_success", tcp.model_error is None, DIAGNOSIS
    for (sender, receiver), count in tcp.corrupt_flows.most_common(tcp.max_peer_networks):
        yield "corrupt_flows", count, sender, receiver
    if (flows := tcp.flows) is None:
        return  # zeros would claim that there are no flows
    for diagnosis, count in flows.counts.items():
        yield "tcp_flows", count, diagnosis
    for limit, count in flows.limits.items():
        yield "tcp_flows_limited", count, limit
    yield "tcp_poll_interval_seconds", tcp.interval_seconds
    yield "tcp_over_budget", tcp.over_budget
    yield "tcp_missed_closes_total", tcp.missed_closes
    yield "tcp_unjudged_subjects", tcp.unjudged_subjects
    if tcp.unseen_namespaces is not None:
        yield "unseen_network_namespaces", tcp.unseen_namespaces
    for subject, now, usual, _ in tcp.baselines:
        yield "peer_rtt_seconds", now.rtt, subject
        yield "peer_retransmit_ratio", now.resent, subject
        if usual:
            yield "peer_usual_rtt_seconds", usual.rtt, subject
            yield "peer_usual_retransmit_ratio", usual.resent, subject
    for diagnosis, count in flows.networks.counts.items():
        yield "peer_networks", count, diagnosis
    for fault in flows.networks.faults[: tcp.max_peer_networks]:
        yield "peer_network_fault", 1, fault.network, fault.diagnosis, fault.scope
    for peers in flows.worst_networks(tcp.max_peer_networks):
        if status.named_networks is not None and peers.network not in status.named_networks:
            continue
        for diagnosis, count in peers.flows.items():
            yield "peer_network_flows", count, peers.network, diagnosis
        yield "peer_network_retransmit_ratio", peers.retransmit_ratio, peers.network


def _receive_errors(status: Status) -> Iterator[Sample]:
    if status.receive_errors.tcp_checksum is not None:
        yield "tcp_checksum_errors_total", status.receive_errors.tcp_checksum
    for interface, count in status.receive_errors.crc.items():
        yield "interface_crc_errors_total", count, interface
