"""A table of sockets: who talks to whom, and each one's statistics."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import Stat

# IPv4 addresses are held in their IPv6-mapped form, so that one comparison serves both families.
ENDS = np.dtype(
    [
        ("cookie", "u8"),
        ("local", "u1", 16),
        ("peer", "u1", 16),
        ("cgroup", "u8"),  # the inode of its folder; 0 before Linux 5.8
        ("uid", "u4"),
        ("inode", "u4"),
        ("namespace", "u4"),  # 0 for the agent's own
        ("local_port", ">u2"),
        ("peer_port", ">u2"),
        ("family", "u1"),
        ("state", "u1"),
        ("interface", "u4"),  # the index of the one that it is bound to, or 0
    ],
    align=True,
)
RAW_ENDS = np.dtype((np.void, ENDS.itemsize))  # numpy copies these whole, not field by field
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
        return Sockets(chosen(self.ends, rows), rows_of(self.stats, rows))


def chosen(ends: Ends, rows: NDArray[np.intp] | NDArray[np.bool_]) -> Ends:
    return ends.view(RAW_ENDS)[rows].view(ENDS)


def rows_of(stats: Floats, rows: NDArray[np.intp] | NDArray[np.bool_]) -> Floats:
    """`stats[rows]`, but with each statistic together in memory, where it is read fastest."""
    return stats.T.take(np.flatnonzero(rows) if rows.dtype == np.bool_ else rows, axis=1).T


def joined_ends(parts: Sequence[Ends]) -> Ends:
    return np.concatenate([part.view(RAW_ENDS) for part in parts]).view(ENDS)


NO_SOCKETS = Sockets(np.empty(0, ENDS), np.empty((0, len(Stat))))


def joined(parts: Sequence[Sockets]) -> Sockets:
    if len(parts := [part for part in parts if part]) <= 1:
        return parts[0] if parts else NO_SOCKETS
    stats = np.concatenate([part.stats.T for part in parts], axis=1).T  # keeps columns together
    return Sockets(joined_ends([part.ends for part in parts]), stats)


def pack(address: Address) -> bytes:
    return address.packed if address.version == 6 else MAPPED_PREFIX + address.packed


def unpack(packed: bytes) -> Address:
    return ipaddress.ip_address(packed.removeprefix(MAPPED_PREFIX))


def endpoint(address: Address | str, port: int | str) -> str:
    return f"[{address}]:{port}" if ":" in str(address) else f"{address}:{port}"


def address_words(addresses: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """A column of addresses as two rows: the high 64 bits of each, and the low."""
    return np.ascontiguousarray(addresses).view(">u8").astype(np.uint64).T


def address_of(end: str) -> str:
    return end.rpartition(":")[0].strip("[]")


def endpoints(ends: np.void) -> tuple[str, str]:
    """One socket's local and peer `address:port`."""
    return (
        endpoint(unpack(ends["local"].tobytes()), int(ends["local_port"])),
        endpoint(unpack(ends["peer"].tobytes()), int(ends["peer_port"])),
    )
