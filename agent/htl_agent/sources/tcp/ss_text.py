"""Reading saved `ss -ti` text, in any of its layouts, into each flow's last snapshots."""

import io
import ipaddress
import re
import socket
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import IO, NamedTuple

import numpy as np

from htl_agent.core.errors import InputError
from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import WINDOW_SNAPSHOTS, WRAP, Stat
from htl_agent.sources.tcp.sockets import endpoint, pack, unpack
from htl_agent.sources.tcp.ss_clock import Clock
from htl_agent.sources.tcp.ss_fields import has_fields, is_whole, parse_fields, rejoin

MAX_LINE_CHARS = 1 << 20
MAX_FLOWS = 500_000
_MIN_STEP_S = 0.75  # faster snapshots are thinned to about one a second, as the model learned

_SOCKET = re.compile(
    r"[ >]*(?:(?P<netid>[a-z_?0-9]+) )?(?:(?P<state>[A-Z][A-Z0-9-]+) )?\d+ \d+ "
    r"(?P<local>\S+) (?P<peer>\S+)(?P<rest>.*)"
)
_ENDPOINT = re.compile(r"(?P<host>\S+):(?P<port>[\w*+.-]+)")
_HEADER = re.compile(r"Recv-Q ?Send-Q", re.IGNORECASE)
_STARTS_WITH_FIELD = re.compile(r"(?:[\d.,]+ )?[a-z_]*:\d")
_FIELD = re.compile(r"[a-z]:\d|bps")
_ORPHAN = "statistics without their socket's line, which must be whole and have no prefix"


class Stamp(NamedTuple):
    line: int
    time: float


@dataclass(slots=True)
class Sighting:
    """One established socket in one snapshot."""

    line: int
    stamp: Stamp | None  # the last before it
    local: str
    peer: str
    fields: str


@dataclass(slots=True)
class SavedFlow:
    local: str
    peer: str
    times: Floats
    stats: Floats  # snapshot, Stat


@dataclass(slots=True)
class _Trail:
    kept: deque[tuple[float, Sighting]] = field(
        default_factory=lambda: deque(maxlen=WINDOW_SNAPSHOTS + 1)
    )

    def add(self, sighting: Sighting) -> None:
        if not self.kept:
            self.kept.append((sighting.stamp.time if sighting.stamp else 0.0, sighting))
            return
        time, previous = self.kept[-1]
        then, now = previous.stamp, sighting.stamp
        step = 1.0  # also under one time line for them all, and where the clock was set back
        if then and now and now != then and now.time >= then.time:
            step = now.time - then.time
        if len(self.kept) > 1 and time - self.kept[-2][0] < _MIN_STEP_S:
            self.kept.pop()
        self.kept.append((time + step, sighting))


def lines_of(file: IO[bytes]) -> Iterator[str]:
    """A line over the limit comes in pieces, so that it is refused before it fills the memory."""
    text = io.TextIOWrapper(file, "utf-8-sig", "replace")
    return iter(lambda: text.readline(MAX_LINE_CHARS), "")


def read_flows(lines: Iterable[str], origin: str) -> list[SavedFlow]:
    """Every flow that was seen established, with its last snapshots."""
    trails: dict[tuple[str, str], _Trail] = {}
    damaged: Sighting | None = None
    for sighting in sightings(lines, origin):
        if damaged:
            raise _incomplete(damaged, origin)
        if not is_whole(sighting.fields):
            damaged = sighting  # forgiven as the last one: Ctrl-C cuts a recording anywhere
            continue
        trails.setdefault((sighting.local, sighting.peer), _Trail()).add(sighting)
        if len(trails) > MAX_FLOWS:
            raise InputError(f"{origin}: line {sighting.line}: more than {MAX_FLOWS:,} flows")
    if damaged and (damaged.local, damaged.peer) not in trails and not _several_snapshots(trails):
        raise _incomplete(damaged, origin)
    return [_saved_flow(trail, origin) for trail in trails.values()]


def _several_snapshots(trails: dict[tuple[str, str], _Trail]) -> bool:
    return any(len(trail.kept) > 1 for trail in trails.values())


def _incomplete(sighting: Sighting, origin: str) -> InputError:
    cause = "are cut off" if has_fields(sighting.fields) else "are missing: run ss with -i"
    return InputError(f"{origin}: line {sighting.line}: the socket's statistics {cause}")


def _saved_flow(trail: _Trail, origin: str) -> SavedFlow:
    kept = list(trail.kept)
    if len(kept) > 1 and kept[-1][0] - kept[-2][0] < _MIN_STEP_S:
        del kept[-2]
    kept = kept[-WINDOW_SNAPSHOTS:]
    stats = np.array([parse_sighting(sighting, origin) for _, sighting in kept])
    # Counters fall, other than by wrapping, when a new connection has taken the same ports.
    grown = np.diff(stats, axis=0)
    fell = (grown[:, Stat.bytes_sent] < 0) | (grown[:, Stat.segs_out] % WRAP > WRAP / 2)
    first = np.flatnonzero(fell).max(initial=-1) + 1
    times = np.array([time for time, _ in kept])
    return SavedFlow(kept[-1][1].local, kept[-1][1].peer, times[first:], stats[first:])


def parse_sighting(sighting: Sighting, origin: str) -> Floats:
    try:
        return parse_fields(sighting.fields)
    except ValueError as error:
        raise InputError(f"{origin}: socket at line {sighting.line}: {error}") from None


def sightings(lines: Iterable[str], origin: str) -> Iterator[Sighting]:
    """The established TCP sockets, in order. Titles, prompts and other sockets are skipped."""
    clock = Clock()
    stamp: Stamp | None = None
    current: Sighting | None = None
    is_ss = in_socket = False
    widths = 0, 0  # of the last two lines of this socket
    for number, raw in enumerate(lines, 1):
        if len(raw) + len(current.fields if current else "") >= MAX_LINE_CHARS:
            raise InputError(f"{origin}: line {number}: over {MAX_LINE_CHARS:,} characters")
        if "\0" in raw:
            raise InputError(f"{origin}: line {number}: binary or UTF-16, not UTF-8 text")
        line = " ".join(_without_processes(raw).split())
        if match := _SOCKET.fullmatch(line):
            is_ss = in_socket = True
            if current:
                yield current
            current = _established(match, number, stamp)
        elif _HEADER.search(line):
            is_ss, in_socket = True, False
        elif (time := None if _FIELD.search(line) else clock.read(line)) is not None:
            stamp = Stamp(number, time)
        elif " cwnd:" in line and (" cwnd:" in current.fields if current else not in_socket):
            raise InputError(f"{origin}: line {number}: {_ORPHAN}")
        elif current and line and _continues(current.fields, line, 0 < widths[0] == widths[1]):
            current.fields = rejoin(current.fields, line)
        elif current and line:
            yield current
            current, in_socket = None, False
        widths = 0 if match else widths[1], len(raw.rstrip("\r\n").expandtabs())
    if current:
        yield current
    if not is_ss:
        raise InputError(f"{origin}: no sockets found: expected the output of `ss -ti`")


def _without_processes(line: str) -> str:
    """A process may name itself anything."""
    before, _, rest = line.partition('users:(("')
    _, closed, after = rest.rpartition("))")
    return before + after if closed else line


def _continues(fields: str, line: str, wrapped: bool) -> bool:
    """Another command's output, such as `64 bytes from`, must not lengthen the last number."""
    if is_whole(fields) and not _STARTS_WITH_FIELD.match(line):
        return wrapped and " " not in line
    return True


def _established(match: re.Match[str], line: int, stamp: Stamp | None) -> Sighting | None:
    if match["netid"] not in (None, "tcp") or match["state"] not in (None, "ESTAB"):
        return None
    local, peer = _canonical(match["local"]), _canonical(match["peer"])
    return Sighting(line, stamp, local, peer, match["rest"]) if local and peer else None


@lru_cache(maxsize=1 << 16)
def _canonical(text: str) -> str | None:
    """`address:port` as the live collector spells it. None for a listener's `*`."""
    if not (match := _ENDPOINT.fullmatch(text)) or match["port"] == "*":
        return None
    host = match["host"].partition("%")[0].strip("[]")
    try:
        return endpoint(unpack(pack(ipaddress.ip_address(host))), _port(match["port"]))
    except ValueError:  # a name, from `ss -r`
        return endpoint(host, _port(match["port"]))


def _port(service: str) -> str:
    try:
        return service if service.isdigit() else str(socket.getservbyname(service, "tcp"))
    except OSError:  # known only to the machine that saved the text
        return service
