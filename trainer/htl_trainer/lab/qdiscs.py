"""Queueing disciplines, through pyroute2 and, for what it lacks, `tc`."""

import socket
from dataclasses import dataclass

from htl_trainer.lab.namespace import Namespace

_ROOT = 0x10000  # the handle 1:
_NETEM_PACKETS = 1_000_000  # netem holds all that is in flight, and must never overflow
_IN_ORDER_RATE = "100gbit"  # given any rate, netem keeps packets in order


@dataclass(frozen=True)
class Netem:
    """Shares are in percent."""

    delay_us: int
    jitter_us: int = 0
    in_order: bool = False
    loss: float = 0
    burst_packets: float = 0  # the mean length of a run of losses; 0 is independent loss
    duplicate: float = 0
    reorder: float = 0
    corrupt: float | None = None  # netem remembers this one until it is told 0


def limit_rate(hop: Namespace, mbit: float, burst_bytes: int, queue_bytes: int) -> None:
    with hop.netlink() as netlink:
        index = socket.if_nametoindex("eth0")
        netlink.tc(
            "replace",
            "tbf",
            index,
            _ROOT,
            rate=mbit * 125_000,
            burst=burst_bytes,
            limit=queue_bytes,
        )


def queue_fairly(hop: Namespace) -> None:
    """Put fq_codel in place of the rate limit's plain queue."""
    with hop.netlink() as netlink:
        netlink.tc("add", "fq_codel", socket.if_nametoindex("eth0"), 2 * _ROOT, parent=_ROOT + 1)


def emulate(hop: Namespace, device: str, netem: Netem) -> None:
    """Set netem, or change it and keep the packets that it holds."""
    if netem.in_order or netem.burst_packets or netem.corrupt == 0:
        hop.run(f"tc qdisc replace dev {device} root handle 1: {_tc_words(netem)}")
        return
    with hop.netlink() as netlink:
        netlink.tc(
            *("replace", "netem", socket.if_nametoindex(device), _ROOT),
            limit=_NETEM_PACKETS,
            delay=netem.delay_us,
            jitter=netem.jitter_us,
            loss=netem.loss,
            duplicate=netem.duplicate,
            prob_reorder=netem.reorder,
            prob_corrupt=netem.corrupt or 0,
        )


def _tc_words(netem: Netem) -> str:
    words = f"netem limit {_NETEM_PACKETS} delay {netem.delay_us}us {netem.jitter_us}us"
    if netem.in_order:
        words += f" rate {_IN_ORDER_RATE}"
    if netem.corrupt is not None:
        words += f" corrupt {netem.corrupt}%"
    if netem.loss and not netem.burst_packets:
        words += f" loss {netem.loss}%"
    if netem.burst_packets:
        # Gilbert's model: the chances of entering and of leaving the state that loses everything.
        leave = 100 / netem.burst_packets
        words += f" loss gemodel {leave * netem.loss / (100 - netem.loss):.6f}% {leave:.6f}%"
    return words


def lay_two_paths(hop: Namespace, delay_us: int, detour_us: int) -> None:
    """All packets take the first path until `divert` is called."""
    hop.run(
        "tc -batch -",
        f"qdisc add dev eth0 root handle 1: prio bands 2 priomap{' 0' * 16}\n"
        f"qdisc add dev eth0 parent 1:1 {_tc_words(Netem(delay_us))}\n"
        f"qdisc add dev eth0 parent 1:2 {_tc_words(Netem(delay_us + detour_us))}\n",
    )


def divert(hop: Namespace, percent: float) -> None:
    """Send a random share of the packets down the second path: one in a whole number."""
    choice = f"action gact continue random netrand ok {round(100 / percent)}"
    hop.run(f"tc filter add dev eth0 parent 1: matchall classid 1:2 {choice}")


def police(hop: Namespace, mbit: float, bucket_kb: int) -> None:
    """Drop what exceeds the rate on the first path, without queueing it."""
    policer = f"police rate {mbit:f}mbit burst {bucket_kb}kb mtu 128kb conform-exceed drop/ok"
    hop.run(f"tc filter add dev eth0 parent 1: matchall classid 1:1 action {policer}")


def remove_filters(hop: Namespace) -> None:
    """Undo `divert` or `police`."""
    hop.run("tc filter delete dev eth0 parent 1:")


def dropped(hop: Namespace) -> int:
    """Packets dropped so far on the way out of eth0."""
    with hop.netlink() as netlink:
        qdiscs = netlink.get_qdiscs(socket.if_nametoindex("eth0"))
        return sum(qdisc.get("TCA_STATS")["drop"] for qdisc in qdiscs if qdisc["handle"] == _ROOT)
