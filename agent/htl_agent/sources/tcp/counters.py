"""The network stack's counters under nstat's names, and its range of local ports."""

import math
import os
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from htl_agent.sources.procfs import ProcFiles

_OPENS = re.compile(rb"^Tcp:(?: -?\d+){4} (\d+) (\d+)", re.MULTILINE)
_ACTIVITY = re.compile(
    rb"\nTcp:(?: -?\d+){4} (\d+) (\d+)((?: \d+){3}) (\d+) (\d+)(.*)(?:\nUdp:.*\n(.*))?"
)
_FAILURES = re.compile(rb"^Tcp:(?: -?\d+){6} (\d+) (\d+)", re.MULTILINE)
_SOCKETS = re.compile(rb"^TCP: .* tw (\d+) alloc (\d+)", re.MULTILINE)
# The rest are in `snmp`.
_FILES = {"TcpExt": "netstat", "IpExt": "netstat", "Udp6": "snmp6", "Icmp6": "snmp6"}
_GROUP = re.compile(r"TcpExt|IpExt|[A-Z][a-z]+6?")
_PORT_SETTINGS = [Path("/proc/sys/net/ipv4", it) for it in ("ip_local_port_range", "tcp_tw_reuse")]
_FILE_BYTES = 16 << 10
OWN_RESETS = ("TcpExtTCPAbortOnClose", "TcpExtTCPAbortOnTimeout")  # count in TcpEstabResets too


class Failures(NamedTuple):
    connects: float  # that were refused or timed out, but not those that their program gave up
    resets: float  # at most, that open connections received
    overflows: float  # of accept queues; not read for other namespaces


class Activity(NamedTuple):
    """Running totals, which are NaN if /proc does not tell them."""

    opens: float  # by either end
    segments: float  # in and out
    events: tuple[bytes, ...]  # change with each close, reset, error, resent segment and datagram


class PortRange(NamedTuple):
    first: int
    last: int
    reuse: int  # tcp_tw_reuse: 1 reuses ports in TIME-WAIT, and 2 does on loopback alone

    @property
    def size(self) -> int:
        return self.last - self.first + 1


USUAL_PORTS = PortRange(32768, 60999, 2)


class Counters(ABC):
    def read(self, *names: str) -> list[float]:
        """NaN for those that /proc does not tell."""
        texts: dict[str, bytes] = {}
        values = []
        for name in names:
            group = _group(name)
            if (file := _FILES.get(group, "snmp")) not in texts:
                texts[file] = self._text(file)
            values.append(_value(texts[file], group, name))
        return values

    @abstractmethod
    def _text(self, file: str) -> bytes: ...


class GuestCounters(Counters):
    """Of another namespace, from its open files."""

    def __init__(self, snmp: int, netstat: int) -> None:
        self._descriptors = {"snmp": snmp, "netstat": netstat}
        self._connects = self._resets = self._own_resets = 0.0
        self._snmp = self._text("snmp")
        self.failures()

    def opens(self) -> float:
        """A poll reads this of each of a hundred pods, so `failures` takes the same text."""
        self._snmp = self._text("snmp")
        found = _OPENS.search(self._snmp)
        return int(found[1]) + int(found[2]) if found else math.nan

    def failures(self) -> Failures:
        """Since the last call, and up to the last of `opens`."""
        if not (found := _FAILURES.search(self._snmp)):
            return Failures(0, 0, 0)
        connects, resets, own = int(found[1]), int(found[2]), self._own_resets
        if resets > self._resets:
            own = sum(it for it in self.read(*OWN_RESETS) if it == it)
        received = resets - self._resets - (own - self._own_resets)
        failures = Failures(connects - self._connects, max(received, 0), 0)
        self._connects, self._resets, self._own_resets = connects, resets, own
        return failures

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def _text(self, file: str) -> bytes:
        with suppress(OSError, KeyError):
            return os.pread(self._descriptors[file], _FILE_BYTES, 0)
        return b""


class StackCounters(Counters):
    """Of the network namespace of the thread that reads them."""

    def __init__(self) -> None:
        self._proc = ProcFiles(Path("/proc/thread-self"))

    def sockets(self) -> tuple[int, int]:
        """How many are in TIME-WAIT, and how many are open in all namespaces together."""
        found = _SOCKETS.search(self._text("sockstat"))
        return (int(found[1]), int(found[2])) if found else (0, 0)

    def activity(self) -> Activity:
        if not (found := _ACTIVITY.search(self._text("snmp"))):
            return Activity(math.nan, math.nan, ())
        active, passive, closes, received, sent, errors, udp = found.groups(b"")
        opens, segments = int(active) + int(passive), int(received) + int(sent)
        return Activity(opens, segments, (closes, errors, udp))

    def close(self) -> None:
        self._proc.close()

    def _text(self, file: str) -> bytes:
        try:
            if file != "snmp":  # the others are read too seldom to be worth a descriptor
                return Path("/proc/thread-self/net", file).read_bytes()
            return self._proc.read(f"net/{file}")
        except OSError:
            return b""


@cache
def _group(name: str) -> str:
    return str(_GROUP.findall(name)[0])


def _value(text: bytes, group: str, name: str) -> float:
    with suppress(LookupError, ValueError):
        if group.endswith("6"):  # a line for each counter
            return int(text.split(name.encode() + b" ", 1)[1].split(None, 1)[0])
        _, names, values = (b"\n" + text).split(f"\n{group}:".encode(), 2)
        return int(values.split()[names.split().index(name.removeprefix(group).encode())])
    return math.nan


def port_range() -> PortRange | None:
    try:
        return PortRange(*map(int, b" ".join(it.read_bytes() for it in _PORT_SETTINGS).split()))
    except (OSError, TypeError, ValueError):
        return None
