"""Whether a connection from this host is a relay's, such as a proxy's, which asks for others."""

import re
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np

from htl_agent.core.tcp_stats import State
from htl_agent.sources.tcp.netlink import FOLLOWED_STATES, SocketDumper
from htl_agent.sources.tcp.owners import Owners, own_inodes, workload_name
from htl_agent.sources.tcp.sockets import Ends, unpack

_KEPT_SECONDS = 5  # a proxy may keep its connection, and use it for its next client
_SSH_PORT = 22
_SSH = re.compile(r"(sshd?|dropbear)([-@.].*)?")  # whose sessions are people's own tunnels

_Owner = Callable[[tuple[str, int], tuple[str, int]], int | None]


def is_relay(inode: int, uid: int, own_port: int, owner: _Owner) -> bool:
    """`owner` gives the uid of a socket on this host, by its two ends."""
    try:
        return _is_relay(inode, uid, own_port, owner, time.monotonic() // _KEPT_SECONDS)
    except OSError:
        return True


@lru_cache(maxsize=64)
def _is_relay(inode: int, uid: int, own_port: int, owner: _Owner, _period: float) -> bool:
    ends = SocketDumper(FOLLOWED_STATES).dump().ends
    if not len(client := ends[ends["inode"] == inode]):
        return True
    listeners, cgroup = ends[ends["state"] == State.listen], client["cgroup"][0]
    is_with_the_agent = cgroup in listeners["cgroup"][listeners["local_port"] == own_port]
    if not is_with_the_agent and (service := _service(int(cgroup))):
        return not _SSH.fullmatch(service)
    ends = ends[(ends["uid"] == uid) & (ends["cgroup"] == cgroup)]
    accepted = ends[_is_accepted(ends, listeners)]
    accepted = accepted[~np.isin(accepted["local_port"], (own_port, _SSH_PORT))]
    # Where the agent may not look into the process, all of its cgroup counts.
    if len(accepted) and (processes := _processes(inode)):
        if all(_SSH.fullmatch(name) and name != "ssh" for name, _ in processes):
            return False
        held = [it for _, pid in processes for it in own_inodes(pid)]
        accepted = accepted[np.isin(accepted["inode"], held)]
    return any(_is_anothers(it, uid, owner) for it in accepted)


def _is_accepted(ends: Ends, listeners: Ends) -> np.ndarray:
    """A relay for one client may have closed its listener."""
    low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    ports = ends["local_port"]
    is_served = np.isin(ports, listeners["local_port"]) | (ports < low) | (ports > high)
    return np.asarray(is_served & (ends["state"] != State.listen) & (ends["inode"] > 0))


def _is_anothers(ends: np.void, uid: int, owner: _Owner) -> bool:
    local, peer = unpack(ends["local"].tobytes()), unpack(ends["peer"].tobytes())
    found = owner((str(peer), int(ends["peer_port"])), (str(local), int(ends["local_port"])))
    has_left = peer.is_loopback or peer == local
    return not has_left if found is None else found != uid


@lru_cache(maxsize=256)
def _service(cgroup: int) -> str | None:
    """The system's service or the container that has this cgroup."""
    path = Owners().cgroup(cgroup) or ""
    name = workload_name(path) or ""
    is_service = path.startswith("/system.slice/") and name.endswith(".service")
    return name if is_service or name.startswith("container ") else None


@lru_cache(maxsize=64)
def _processes(inode: int) -> list[tuple[str, str]]:
    """The name and pid of each that holds the socket, as far as the agent may see."""
    labels = (it.removesuffix(")").rpartition(" (") for it in Owners().holders(inode))
    return [(name, pid) for name, _, pid in labels]
