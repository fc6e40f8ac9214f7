"""Nameless network namespaces. The kernel removes one with its last user, even after kill -9."""

import ctypes
import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from htl_agent.errors import InputError

_CLONE_NEWNET = 0x40000000
_OWN = "/proc/thread-self/ns/net"
_libc = ctypes.CDLL(None, use_errno=True)  # os.setns and os.unshare need Python 3.12


def _check(status: int) -> None:
    if status != 0:
        reason = os.strerror(ctypes.get_errno())
        raise InputError(f"cannot use a network namespace (this takes root): {reason}")


@contextmanager
def _returning() -> Iterator[None]:
    home = os.open(_OWN, os.O_RDONLY)
    try:
        yield
    finally:
        if not os.path.samestat(os.fstat(home), Path(_OWN).stat()):
            _check(_libc.setns(home, _CLONE_NEWNET))
        os.close(home)


class Namespace:
    def __init__(self) -> None:
        with _returning():
            _check(_libc.unshare(_CLONE_NEWNET))
            self._descriptor = os.open(_OWN, os.O_RDONLY)
        self.run("ip link set lo up")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets and processes that this thread makes meanwhile belong to the namespace."""
        with _returning():
            _check(_libc.setns(self._descriptor, _CLONE_NEWNET))
            yield

    def run(self, command: str, stdin: str | None = None) -> str:
        """Run a command whose words are separated by spaces. No shell is involved."""
        with self.entered():
            done = subprocess.run(command.split(), input=stdin, capture_output=True, text=True)
        if done.returncode:
            raise InputError(f"`{command}` failed: {done.stderr.strip()}")
        return done.stdout

    def socket(self, family: int = socket.AF_INET) -> socket.socket:
        with self.entered():
            return socket.socket(family)

    def sysctl(self, name: str, value: object) -> None:
        with self.entered():
            Path("/proc/sys", name.replace(".", "/")).write_text(str(value))

    def connect(
        self, device: str, address: str, peer: Self, peer_device: str, peer_address: str
    ) -> None:
        """Join two namespaces by a veth pair. Addresses carry their prefix length."""
        handle = f"/proc/{os.getpid()}/fd/{peer._descriptor}"
        self.run(f"ip link add {device} type veth peer name {peer_device} netns {handle}")
        for side, name, own in (self, device, address), (peer, peer_device, peer_address):
            side.run("ip -batch -", f"address add {own} dev {name}\nlink set {name} up\n")
