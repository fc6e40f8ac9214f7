"""A table of sockets: who talks to whom, and each one's statistics."""

import ipaddress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from htl_agent.rows import Floats

ESTABLISHED = 1

# IPv4 addresses are held in their IPv6-mapped form, so that one comparison serves both families.
ENDS = np.dtype(
    [
        ("cookie", "u8"),
        ("local", "u1", 16),
        ("peer", "u1", 16),
        ("local_port", "u2"),
        ("peer_port", "u2"),
        ("state", "u1"),
    ],
    align=True,
)
MAPPED_PREFIX = bytes(10) + b"\xff\xff"

Ends = NDArray[np.void]
Address = ipaddress.IPv4Address | ipaddress.IPv6Address


@dataclass(frozen=True, slots=True)
class Sockets:
    ends: Ends
    stats: Floats  # socket, Stat

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> "Sockets":
        return Sockets(self.ends[rows], self.stats[rows])


def pack(address: Address) -> bytes:
    return address.packed if address.version == 6 else MAPPED_PREFIX + address.packed


def unpack(packed: bytes) -> Address:
    return ipaddress.ip_address(packed.removeprefix(MAPPED_PREFIX))


def endpoint(address: Address | str, port: int | str) -> str:
    return f"[{address}]:{port}" if ":" in str(address) else f"{address}:{port}"


def endpoints(ends: np.void) -> tuple[str, str]:
    """One socket's local and peer `address:port`."""
    return (
        endpoint(unpack(ends["local"].tobytes()), int(ends["local_port"])),
        endpoint(unpack(ends["peer"].tobytes()), int(ends["peer_port"])),
    )


def peer_networks(ends: Ends) -> tuple[NDArray[np.void], NDArray[np.intp]]:
    """The distinct networks of the peers, /24 or /64, and the one that each socket belongs to."""
    addresses = ends["peer"].copy()
    is_ipv4 = (addresses[:, :12] == np.frombuffer(MAPPED_PREFIX, np.uint8)).all(axis=1)
    addresses[:, 15] = 0
    addresses[~is_ipv4, 8:] = 0
    return np.unique(addresses.view("V16")[:, 0], return_inverse=True)


def network_name(packed: bytes) -> str:
    address = unpack(packed)
    return f"{address}/{24 if address.version == 4 else 64}"
