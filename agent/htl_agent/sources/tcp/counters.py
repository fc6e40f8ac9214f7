"""The host's TCP counters that say how connections ended, and its range of local ports."""

import math
import operator
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from htl_agent.sources.procfs import ProcFiles

_OPENS = re.compile(rb"^Tcp:(?: -?\d+){4} (\d+) (\d+)", re.MULTILINE)
_SOCKETS = re.compile(rb"^TCP: .* tw (\d+) alloc (\d+)", re.MULTILINE)


class Failures(NamedTuple):
    connects: int  # that were refused or timed out, but not those that their program gave up
    resets: int  # received on open connections
    overflows: int = 0  # of accept queues


class PortRange(NamedTuple):
    first: int
    last: int
    reuse: int  # tcp_tw_reuse: 1 reuses ports in TIME-WAIT, and 2 does on loopback alone

    @property
    def size(self) -> int:
        return self.last - self.first + 1


class FailureCounter:
    def __init__(self) -> None:
        self._last = _failures()

    def growth(self) -> Failures | None:
        """Since the last call. None where /proc does not tell."""
        before, now = self._last, _failures()
        self._last = now
        return before and now and Failures(*map(operator.sub, now, before))


class OpenCounter:
    def __init__(self) -> None:
        self._last = math.nan
        self._proc = ProcFiles(Path("/proc/thread-self"))

    def growth(self) -> float:
        """Connections opened by either end since the last call, or NaN if that is not known."""
        before, self._last = self._last, math.nan
        with suppress(OSError):
            if found := _OPENS.search(self._proc.read("net/snmp")):
                self._last = int(found[1]) + int(found[2])
        return self._last - before

    def close(self) -> None:
        self._proc.close()


def _failures() -> Failures | None:
    try:
        text = _read("thread-self/net/snmp") + _read("thread-self/net/netstat")
        lines = [line.split() for line in text.splitlines() if line.startswith(b"Tcp")]
        counters = dict(zip(lines[0] + lines[2], lines[1] + lines[3], strict=True))
        own = sum(int(counters[b"TCPAbortOn" + it]) for it in (b"Data", b"Close", b"Timeout"))
        failed, resets = int(counters[b"AttemptFails"]), int(counters[b"EstabResets"]) - own
        return Failures(failed, resets, int(counters[b"ListenOverflows"]))
    except (OSError, LookupError, ValueError):
        return None


def port_range() -> PortRange | None:
    try:
        ports = _read("sys/net/ipv4/ip_local_port_range")
        return PortRange(*map(int, [*ports.split(), _read("sys/net/ipv4/tcp_tw_reuse")]))
    except (OSError, TypeError, ValueError):
        return None


def socket_count() -> int:
    """An upper bound on the ports in use: open sockets, and those in TIME-WAIT."""
    try:
        found = _SOCKETS.search(_read("thread-self/net/sockstat"))
    except OSError:
        return 0
    return int(found[1]) + int(found[2]) if found else 0


def _read(name: str) -> bytes:
    descriptor = os.open(f"/proc/{name}", os.O_RDONLY)  # a third of what pathlib costs
    try:
        return b"".join(iter(lambda: os.read(descriptor, 16384), b""))
    finally:
        os.close(descriptor)
