"""A sender, a receiver and the path between them."""

from contextlib import ExitStack
from typing import Literal, Self

from htl_trainer.lab.namespace import Namespace

Topology = Literal["loopback", "direct", "routed"]


class NetworkPath:
    """`direct` queues on the sender's own interface, which pushes back on TCP. `routed` queues
    on a router, which can only drop."""

    def __init__(self, topology: Topology = "direct") -> None:
        self._stack = ExitStack()
        self.sender = self.receiver = self._bottleneck = self._namespace()
        self.receiver_address = "127.0.0.1"
        if topology == "loopback":
            return
        self.receiver = self._namespace()
        self.receiver_address = "203.0.113.2"
        if topology == "routed":
            self._bottleneck = router = self._namespace()
            router.sysctl("net.ipv4.ip_forward", 1)
            self.sender.connect("eth0", "198.51.100.2/24", router, "eth1", "198.51.100.1/24")
            self.sender.run("ip route add default via 198.51.100.1")
        self._bottleneck.connect("eth0", "203.0.113.1/24", self.receiver, "eth0", "203.0.113.2/24")
        self.receiver.run("ip route add default via 203.0.113.1")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _namespace(self) -> Namespace:
        return self._stack.enter_context(Namespace())

    def shape(self, mbit: float, queue_ms: float = 50, burst_kb: int = 32) -> None:
        self._bottleneck.run(
            f"tc qdisc replace dev eth0 root tbf rate {mbit}mbit burst {burst_kb}kb"
            f" latency {queue_ms}ms"
        )

    def drop(self, percent: float) -> None:
        """Lose this share of the packets that reach the receiver, at random."""
        rules = "flush ruleset\n"
        if percent:
            rules += f"""table inet lab {{
                chain arriving {{
                    type filter hook input priority 0
                    iifname eth0 numgen random mod 100000 < {round(percent * 1000)} drop
                }}
            }}\n"""
        self.receiver.run("nft -f -", rules)
