"""The `[tcp]` config table, and choosing sockets by port and network."""

import ipaddress
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from htl_agent.core.settings import Section
from htl_agent.sources.tcp.sockets import MAPPED_PREFIX, Ends, Sockets, pack

Ports = tuple[Annotated[int, Meta(ge=1, le=65535)], ...]
Networks = Annotated[tuple[str, ...], Meta(max_length=1000)]


class TcpSettings(Section, frozen=True):
    enabled: bool = True
    ports: Ports = ()  # at either end
    exclude_ports: Ports = ()
    networks: Networks = ()  # of the peer
    exclude_networks: Networks = ()
    cpu_budget: Annotated[float, Meta(ge=0.001, le=1)] = 0.2  # of one core
    namespaces_socket: Path = Path("/run/htl-agent-namespaces/socket")

    def __post_init__(self) -> None:
        for key in "networks", "exclude_networks":
            for network in getattr(self, key):
                try:
                    ipaddress.ip_network(network, strict=False)
                except ValueError:
                    raise ValueError(f"{key}: {network!r} is not like 10.0.0.0/8") from None


class SocketFilter:
    def __init__(self, settings: TcpSettings) -> None:
        self.settings = settings
        self._rules = [
            (match(values), wanted)
            for match, values, wanted in [
                (_Ports, settings.ports, True),
                (_Ports, settings.exclude_ports, False),
                (_Networks, settings.networks, True),
                (_Networks, settings.exclude_networks, False),
            ]
            if values
        ]

    def keeps(self, ends: Ends) -> NDArray[np.bool_]:
        kept = np.ones(len(ends), np.bool_)
        for rule, wanted in self._rules:
            kept &= rule.matches(ends) == wanted
        return kept

    def apply(self, sockets: Sockets) -> Sockets:
        return sockets[self.keeps(sockets.ends)] if self._rules else sockets


class _Ports:
    def __init__(self, ports: tuple[int, ...]) -> None:
        self._listed = np.zeros(1 << 16, np.bool_)
        self._listed[list(ports)] = True

    def matches(self, ends: Ends) -> NDArray[np.bool_]:
        listed: NDArray[np.bool_] = self._listed[ends["local_port"]]
        return listed | self._listed.take(ends["peer_port"])


class _Networks:
    def __init__(self, networks: tuple[str, ...]) -> None:
        self._prefixes = []
        for text in networks:
            network = ipaddress.ip_network(text, strict=False)
            mask = network.netmask.packed.rjust(16, b"\xff")
            address = pack(network.network_address)
            is_ipv4 = address.startswith(MAPPED_PREFIX)
            self._prefixes.append(
                (np.frombuffer(address, np.uint64), np.frombuffer(mask, np.uint64), is_ipv4)
            )

    def matches(self, ends: Ends) -> NDArray[np.bool_]:
        high, low = np.ascontiguousarray(ends["peer"]).view(np.uint64).T
        inside = np.zeros(len(ends), np.bool_)
        # The mapped form would put every IPv4 peer inside ::/0.
        ipv6 = (high != 0) | (low.byteswap() >> 32 != 0xFFFF)
        for address, mask, is_ipv4 in self._prefixes:
            match = (high & mask[0] == address[0]) & (low & mask[1] == address[1])
            inside |= match if is_ipv4 else match & ipv6
        return inside
