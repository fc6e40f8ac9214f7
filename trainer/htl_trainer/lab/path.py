"""A sender, a receiver and the path between them."""

from contextlib import ExitStack
from itertools import pairwise
from typing import Literal, Self

from htl_trainer.lab.namespace import Namespace
from htl_trainer.lab.qdiscs import limit_rate

Topology = Literal["loopback", "direct", "routed", "two-routers"]
Family = Literal["ipv4", "ipv6"]

_LINKS: dict[Topology, int] = {"loopback": 0, "direct": 1, "routed": 2, "two-routers": 3}
# From the receiver backwards. All are reserved for documentation.
_NETWORKS = {
    "ipv4": ("203.0.113.", "198.51.100.", "192.0.2."),
    "ipv6": ("2001:db8:1::", "2001:db8:2::", "2001:db8:3::"),
}
_PREFIX_LENGTH = {"ipv4": 24, "ipv6": 64}
_FORWARDING = {"ipv4": "net.ipv4.ip_forward", "ipv6": "net.ipv6.conf.all.forwarding"}


class NetworkPath:
    """`direct` queues on the sender's own interface, which pushes back on TCP. `routed` queues
    on a router, which can only drop.

    Data leaves each namespace by eth0. A router's eth1 faces the sender.
    """

    def __init__(
        self, topology: Topology = "direct", family: Family = "ipv4", mtu: int = 1500
    ) -> None:
        with ExitStack() as stack:
            self.hops = [stack.enter_context(Namespace()) for _ in range(_LINKS[topology] + 1)]
            self.sender, self.receiver = self.hops[0], self.hops[-1]
            self.receiver_address = "127.0.0.1" if family == "ipv4" else "::1"
            if topology != "loopback":
                self._join(family, mtu)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _join(self, family: Family, mtu: int) -> None:
        networks = _NETWORKS[family][: len(self.hops) - 1][::-1]
        length, zero = _PREFIX_LENGTH[family], "0" if family == "ipv4" else ""
        self.receiver_address = f"{networks[-1]}2"
        for (near, far), network in zip(pairwise(self.hops), networks, strict=True):
            # Hosts are .2 and their routers .1.
            near_end, far_end = (1, 2) if far is self.receiver else (2, 1)
            far_device = "eth0" if far is self.receiver else "eth1"
            near_address, far_address = f"{network}{near_end}", f"{network}{far_end}"
            near.connect(
                "eth0", f"{near_address}/{length}", far, far_device, f"{far_address}/{length}", mtu
            )
            far.route("0.0.0.0/0" if family == "ipv4" else "::/0", near_address)
            if far is not self.receiver:
                far.sysctl(_FORWARDING[family], 1)
                near.route(f"{networks[-1]}{zero}/{length}", far_address)

    def shape(self, mbit: float, queue_ms: float = 50, burst_kb: int = 32) -> None:
        """Limit the rate of the last link."""
        burst = burst_kb << 10
        limit_rate(self.hops[-2], mbit, burst, round(mbit * 125 * queue_ms) + burst)

    def drop(self, percent: float) -> None:
        """Lose this share of the packets that reach the receiver, at random."""
        _drop(self.receiver, "input", f"iifname eth0 {at_random(percent)}" if percent else None)

    def drop_on_router(self, match: str | None) -> None:
        """Lose the packets that this nftables expression matches, ahead of the router's queue."""
        _drop(self.hops[-2], "forward", match)


def at_random(percent: float) -> str:
    return f"numgen random mod 100000 < {round(percent * 1000)}" if percent < 100 else ""


def _drop(hop: Namespace, hook: str, match: str | None) -> None:
    rules = "flush ruleset\n"
    if match:
        rules += f"""table inet lab {{
            chain faults {{
                type filter hook {hook} priority 0
                {match} drop
            }}
        }}\n"""
    hop.run("nft -f -", rules)
