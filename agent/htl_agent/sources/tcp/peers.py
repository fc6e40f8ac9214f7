"""Peers and their networks, /24 or /64, as integers that numpy can sort."""

import ipaddress

import numpy as np
from numpy.typing import NDArray

from htl_agent.sources.tcp.sockets import Ends, address_words

Keys = NDArray[np.uint64]

_IPV4 = 0xFFFF << 32  # as a /64 this prefix is reserved, so the two families cannot collide
_LOOPBACK = (_IPV4 | 0x7F << 24) >> 24


def peer_keys(ends: Ends) -> tuple[Keys, Keys]:
    """Each peer's network, and its place within that."""
    high, low = address_words(ends["peer"])
    is_ipv4 = (high == 0) & (low >> 32 == 0xFFFF)
    return np.where(is_ipv4, low >> 8 << 8, high), np.where(is_ipv4, low & 0xFF, low)


def is_loopback(networks: Keys) -> NDArray[np.bool_]:
    inside: NDArray[np.bool_] = (networks == 0) | (networks >> 24 == _LOOPBACK)
    return inside


def peer_name(network: int, place: int = 0) -> str:
    if network >> 32 == 0xFFFF:
        return str(ipaddress.IPv4Address(network - _IPV4 + place))
    return str(ipaddress.IPv6Address((network << 64) + place))


def network_name(network: int) -> str:
    return f"{peer_name(network)}/{24 if network >> 32 == 0xFFFF else 64}"
