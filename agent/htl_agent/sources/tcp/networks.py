"""Finding which of many networks each address lies in."""

import ipaddress
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from htl_agent.sources.tcp.sockets import MAPPED_PREFIX, address_words, pack

_IPV4_BITS = 8 * len(MAPPED_PREFIX)


class NetworkTable:
    """Costs one search for each prefix length, however many networks there are."""

    def __init__(self, networks: Iterable[str]) -> None:
        by_length: dict[int, dict[bytes, int]] = defaultdict(dict)
        for place, text in enumerate(networks):
            network = ipaddress.ip_network(text, strict=False)
            length = network.prefixlen + _IPV4_BITS * (network.version == 4)
            by_length[length].setdefault(pack(network.network_address), place)
        self._lengths = []
        for length, places in sorted(by_length.items()):
            mask = np.packbits(np.arange(128) < length)
            prefixes = sorted(places)
            found = np.array([places[prefix] for prefix in prefixes])
            self._lengths.append((length, mask, np.array(prefixes, "S16"), found))

    def find(self, addresses: NDArray[np.uint8]) -> NDArray[np.intp]:
        """The place of the narrowest network that holds each address, or -1."""
        found = np.full(len(addresses), -1)
        for length, mask, prefixes, places in self._lengths:
            masked = np.ascontiguousarray(addresses & mask).view("S16")[:, 0]
            nearest = prefixes.searchsorted(masked).clip(max=len(prefixes) - 1)
            inside = prefixes[nearest] == masked
            if length < _IPV4_BITS:  # the mapped form would put every IPv4 peer inside ::/0
                high, low = address_words(addresses)
                inside &= (high != 0) | (low >> 32 != 0xFFFF)
            found[inside] = places[nearest[inside]]
        return found


def check_networks(key: str, networks: Iterable[str]) -> None:
    for network in networks:
        try:
            ipaddress.ip_network(network, strict=False)
        except ValueError:
            raise ValueError(f"{key}: {network!r} is not like 10.0.3.7 or 10.0.0.0/8") from None
