"""The privileged half: it opens a sock_diag socket inside each namespace and hands that over.

It reads nothing from its client, and the sockets that it gives carry no privilege with them.
"""

import ctypes
import logging
import os
import socket
from contextlib import suppress
from pathlib import Path

from htl_agent.core.errors import InputError
from htl_agent.core.systemd import notify
from htl_agent.sources.namespaces.census import identity, visible_namespaces
from htl_agent.sources.tcp.netlink import open_sock_diag
from htl_agent.sources.tcp.owners import workload_name

log = logging.getLogger(__name__)

MAX_NAMESPACES = 500
CLONE_NEWNET = 0x40000000
_CLIENT_SECONDS = 2


def enter(descriptor: int) -> None:
    """Move this thread to a network namespace. os.setns needs Python 3.12."""
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def serve(path: Path) -> None:
    home = os.open("/proc/self/ns/net", os.O_RDONLY)
    try:
        enter(home)
    except OSError as error:
        raise InputError(f"entering namespaces takes CAP_SYS_ADMIN: {error.strerror}") from error
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        if path.is_socket():
            path.unlink()
        os.umask(0o117)  # its owner and its group
        try:
            listener.bind(str(path))
        except OSError as error:
            raise InputError(f"{path}: {error.strerror or error}") from error
        listener.listen()
        log.info("serving %s", path)
        notify("READY=1")
        while True:
            with listener.accept()[0] as client, suppress(ConnectionError, TimeoutError):
                client.settimeout(_CLIENT_SECONDS)
                _hand_over(client, home)


def _hand_over(client: socket.socket, home: int) -> None:
    namespaces = visible_namespaces()
    namespaces.pop(identity(Path("/proc/self")), None)
    for number, process in list(namespaces.items())[:MAX_NAMESPACES]:
        try:
            name = (
                workload_name((process / "cgroup").read_text(errors="replace"))
                or f"pid {process.name}"
            )
            kernel = _open_inside(process, home)
        except OSError as error:
            log.debug("%s: %s", process, error)  # the agent counts it as unseen
            continue
        with kernel:
            socket.send_fds(client, [f"{number} {name[:200]}".encode()], [kernel.fileno()])


def _open_inside(process: Path, home: int) -> socket.socket:
    with (process / "ns/net").open("rb") as namespace:
        enter(namespace.fileno())
    try:
        return open_sock_diag()
    finally:
        enter(home)
