"""Imposing a scenario's bottleneck, delay and fault on a path."""

from dataclasses import replace

from htl_trainer.lab import qdiscs
from htl_trainer.lab.path import NetworkPath
from htl_trainer.lab.qdiscs import Netem
from htl_trainer.lab.scenario import Scenario

_TUNED_BUFFER_BYTES = 512 << 20
_SUPER_PACKET_BYTES = 70_000  # 64 KB, and the headers of its segments
_FEWEST_QUEUED_PACKETS = 6


class VethConditions:
    """What any kernel can do: a rate limit, and loss by nftables."""

    def __init__(self, path: NetworkPath, scenario: Scenario) -> None:
        self._path, self._fault = path, scenario.fault
        if scenario.mbit:
            path.shape(scenario.mbit, scenario.queue_ms, scenario.burst_kb)

    def set_fault(self, *, present: bool) -> None:
        self._path.drop(self._fault.severity if present else 0)

    def drops(self) -> dict[str, int]:
        return {}


class NetemConditions:
    """One router delays the data and holds the fault. The other router, or the sender's own
    interface, is the bottleneck. ACKs meet the other half of the delay and no queue."""

    def __init__(self, path: NetworkPath, scenario: Scenario) -> None:
        self._scenario = scenario
        sender, first, second, _ = path.hops
        self._bottleneck, self._faulty = {
            "sender": (sender, first),
            "before-fault": (first, second),
            "after-fault": (second, first),
        }[scenario.bottleneck]
        self._prepare_hosts(path)
        self._limit_rate()
        fault = scenario.fault
        if fault.style == "two-path":
            qdiscs.lay_two_paths(self._faulty, _one_way_us(scenario), round(fault.detour_ms * 1000))
        else:
            qdiscs.emulate(self._faulty, "eth0", Netem(_one_way_us(scenario)))
        qdiscs.emulate(self._faulty, "eth1", backward_netem(scenario, faulty=False))

    def set_fault(self, *, present: bool) -> None:
        scenario = self._scenario
        if scenario.fault.style == "two-path":
            qdiscs.divert(self._faulty, scenario.fault.severity if present else 0)
        else:
            qdiscs.emulate(self._faulty, "eth0", forward_netem(scenario, faulty=present))
        if scenario.fault.both_ways:
            qdiscs.emulate(self._faulty, "eth1", backward_netem(scenario, faulty=present))

    def drops(self) -> dict[str, int]:
        return {
            "queue_drops": qdiscs.dropped(self._bottleneck),
            "fault_drops": qdiscs.dropped(self._faulty),
        }

    def _prepare_hosts(self, path: NetworkPath) -> None:
        scenario = self._scenario
        if scenario.tuned_buffers:
            path.sender.sysctl("net.ipv4.tcp_wmem", f"4096 16384 {_TUNED_BUFFER_BYTES}")
            path.receiver.sysctl("net.ipv4.tcp_rmem", f"4096 131072 {_TUNED_BUFFER_BYTES}")
        if not scenario.offloads:
            path.sender.disable_offloads("eth0")

    def _limit_rate(self) -> None:
        scenario = self._scenario
        burst = scenario.burst_kb << 10
        qdiscs.limit_rate(self._bottleneck, scenario.mbit, burst, queue_bytes(scenario))
        if scenario.qdisc == "fq_codel":
            qdiscs.queue_fairly(self._bottleneck)


def queue_bytes(scenario: Scenario) -> int:
    """A queue must hold the largest packet that reaches it, or that one never gets through."""
    least = _FEWEST_QUEUED_PACKETS * scenario.mtu
    if scenario.offloads or scenario.bottleneck == "sender":
        least = max(least, min(scenario.burst_kb << 10, _SUPER_PACKET_BYTES))
    return max(round(scenario.mbit * 125 * scenario.queue_ms), least)


def forward_netem(scenario: Scenario, *, faulty: bool) -> Netem:
    fault, healthy = scenario.fault, Netem(_one_way_us(scenario))
    if not faulty:
        return replace(healthy, corrupt=0) if fault.kind == "corrupt" else healthy
    return {
        "jitter": _jittery(scenario),
        "loss": replace(healthy, loss=fault.severity, burst_packets=fault.burst_packets),
        "duplicate": replace(healthy, duplicate=fault.severity),
        "reorder": replace(healthy, reorder=fault.severity),
        "corrupt": replace(healthy, corrupt=fault.severity),
    }[fault.kind]


def backward_netem(scenario: Scenario, *, faulty: bool) -> Netem:
    if faulty and scenario.fault.both_ways:
        return _jittery(scenario)
    noise_us = round(scenario.noise_ms * 1000)
    return Netem(_one_way_us(scenario), noise_us, in_order=noise_us > 0)


def _jittery(scenario: Scenario) -> Netem:
    fault = scenario.fault
    jitter_us = scenario.rtt_ms * 10 * fault.severity / (2 if fault.both_ways else 1)
    return Netem(_one_way_us(scenario), round(jitter_us), in_order=fault.style == "in-order")


def _one_way_us(scenario: Scenario) -> int:
    return round(scenario.rtt_ms * 500)
