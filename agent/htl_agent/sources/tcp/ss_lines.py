"""Finding each socket in saved or pasted `ss` text, in any of its layouts."""

import io
import ipaddress
import math
import re
import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, NamedTuple

import numpy as np

from htl_agent.core.errors import InputError
from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import Stat, State
from htl_agent.sources.tcp.sockets import endpoint, pack, unpack
from htl_agent.sources.tcp.ss_clock import Clock
from htl_agent.sources.tcp.ss_fields import (
    has_fields,
    is_whole,
    parse_alike,
    parse_fields,
    rejoin,
    shape,
)

MAX_LINE_CHARS = 1 << 20
NO_ADDRESS = "?"

_STATES = {
    "ESTAB": State.established,
    "ESTABLISHED": State.established,
    "UNCONN": State.closed,
    **{state.name.upper().replace("_", "-"): state for state in State},
}
# netstat has the same columns, but the state comes after the addresses.
_NETSTAT_STATES = {name.replace("-", "_"): state for name, state in _STATES.items()} | {
    "FIN_WAIT1": _STATES["FIN-WAIT-1"],
    "FIN_WAIT2": _STATES["FIN-WAIT-2"],
    "CLOSE": State.closed,
}
_END = r"\S+:[\w*+.-]+"
_SOCKET = re.compile(
    r"[ >]*(?:(?P<netid>[a-z_?0-9]+) )?(?:(?P<state>[A-Z][A-Z0-9-]+) )?"
    r"(?P<recv_q>\d{1,20}) (?P<send_q>\d{1,20}) (?P<local>\S+)"
    r"(?: (?:[-=<]+>|\u2192))?(?: (?P<peer>\S+)(?P<rest>.*))?"
)
_BARE_SOCKET = re.compile(rf"[ >]*(?P<state>{'|'.join(_STATES)})\b(?P<rest>(?: \S+)+)")
_NAMED_QUEUE = re.compile(r"\b(Recv|Send)-Q[=: ]+(\d{1,20})", re.IGNORECASE)
_HIDDEN_SOCKET = re.compile(rf"\b\d+ \d+ {_END} {_END}|^{_END}$")
_PREFIXED_SOCKET = re.compile(rf"(?:{'|'.join(_STATES)}) (?:\d+ \d+ \S|Recv-Q|Send-Q)")
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")  # as `grep --color` adds
_QUOTE = re.compile(r"^(?:> ?)+")
_IDS = re.compile(r" (?:sk|cgroup):\S+")  # their letters would give each socket its own shape
_ENDPOINT = re.compile(r"(?P<host>\S+):(?P<port>[\w*+.-]+)")
_HEADER = re.compile(r"Recv-Q ?Send-Q", re.IGNORECASE)
_STARTS_WITH_FIELD = re.compile(r"(?:[\d.,]+ )?[a-z_]*:\d")
_FIELD = re.compile(r"[a-z]:\d|bps")
# As `ts`, `date`, awk and the journal's readers put it before each line.
_TIME_PREFIX = re.compile(
    r"\[?(?:(?:1[4-9]|2[01])\d{8}(?:[.,]\d+)?"
    r"|(?:(?:[A-Z][a-z]{2} ){1,2}\d\d? |\d{4}-\d\d-\d\d[ T])?\d\d:\d\d:\d\d(?:[.,]\d+)?"
    r"(?:Z|[+-]\d\d:?\d\d)?)\]?[:,]? "
)
_PREFIXED = "a socket's line may have only a time before it"
_ORPHAN = "statistics without their socket's line, which may have only a time before it"


class Stamp(NamedTuple):
    line: int
    time: float


@dataclass(slots=True)
class Sighting:
    """One socket in one snapshot."""

    line: int
    stamp: Stamp | None  # the last before it
    snapshot: int  # how many headers came before it
    state: State | None  # None where `ss` was given one state, and left out the column
    local: str
    peer: str
    fields: str
    recv_q: float = math.nan
    send_q: float = math.nan
    is_whole: bool = False  # whether its statistics run to their last fields
    stats: Floats | None = None  # once parsed


def lines_of(file: IO[bytes]) -> Iterator[str]:
    """A line over the limit comes in pieces, so that it is refused before it fills the memory."""
    text = io.TextIOWrapper(file, "utf-8-sig", "replace")
    return iter(lambda: text.readline(MAX_LINE_CHARS), "")


def parse_sighting(sighting: Sighting, origin: str) -> Floats:
    stats: Floats = parse_sightings([sighting], origin)[0]
    return stats


def parse_sightings(found: Sequence[Sighting], origin: str) -> Floats:
    """A row for each, which it keeps in place of its text."""
    new = [it for it in found if it.stats is None]
    stats = _parsed(new, origin)
    for sighting, own in zip(new, stats, strict=True):
        sighting.stats, sighting.fields = own, ""  # the text would be half of all memory
    return stats if len(new) == len(found) else np.array([it.stats for it in found])


def _parsed(found: Sequence[Sighting], origin: str) -> Floats:
    """Those that differ only in their digits are parsed together."""
    stats, alike = np.empty((len(found), len(Stat))), defaultdict(list)
    for row, sighting in enumerate(found):
        alike[shape(sighting.fields)].append(row)
    for rows in alike.values():
        texts, trimmed = [found[row].fields for row in rows], not found[rows[0]].is_whole
        if len(rows) > 2 and (together := parse_alike(texts, trimmed=trimmed)) is not None:
            stats[rows] = together
            continue
        for row in rows:
            try:
                stats[row] = parse_fields(found[row].fields, trimmed=not found[row].is_whole)
            except ValueError as error:
                raise InputError(f"{origin}: socket at line {found[row].line}: {error}") from None
    stats[:, Stat.recv_q] = [it.recv_q for it in found]
    queued = np.array([it.send_q for it in found])
    likely = stats[:, Stat.notsent] + stats[:, Stat.unacked] * stats[:, Stat.mss]
    stats[:, Stat.send_q] = np.where(np.isnan(queued), likely, queued)
    return stats


def sightings(lines: Iterable[str], origin: str) -> Iterator[Sighting]:
    """The TCP sockets, in order. Titles, prompts and other protocols are skipped."""
    reader = _Reader(origin)
    for number, raw in enumerate(lines, 1):
        if finished := reader.read(number, raw):
            yield finished
    if last := reader.finish(is_last=True):
        yield last
    if reader.prefixed_at and not reader.has_tcp:  # which must not pass for a healthy host
        raise InputError(f"{origin}: line {reader.prefixed_at}: {_PREFIXED}")
    if not reader.is_ss:
        raise InputError(f"{origin}: no sockets found: expected the output of `ss -tanioem`")


class _Reader:
    def __init__(self, origin: str) -> None:
        self.is_ss = self.has_tcp = False
        self.prefixed_at = 0  # the first socket that was skipped for what stands before it
        self._origin = origin
        self._clock = Clock()
        self._stamp: Stamp | None = None
        self._headers = 0
        self._current: Sighting | None = None
        self._in_socket = False  # also in one of another protocol
        self._has_socket_lines = False  # then statistics without one have lost it
        self._lines = "", "", ""  # the last of this socket
        self._is_line_whole = True
        self._has_statistics = False
        self._nameless: dict[str, int] = {}

    def read(self, number: int, raw: str) -> Sighting | None:
        """Take a line, and give the socket that it ends."""
        current, finished = self._current, None
        if len(raw) + len(current.fields if current else "") >= MAX_LINE_CHARS:
            raise InputError(f"{self._origin}: line {number}: over {MAX_LINE_CHARS:,} characters")
        if "\0" in raw:
            raise InputError(f"{self._origin}: line {number}: binary or UTF-16, not UTF-8 text")
        if "\x1b" in raw:
            raw = _COLOUR.sub("", raw)
        if raw[:1] == ">":  # quoted, as in a reply
            raw = _QUOTE.sub("", raw)
        if "```" in raw:  # a chat's code fence, which may touch the text
            raw = raw.replace("```", "") + "\n" * raw.endswith("```")
        self._is_line_whole = raw[-1:] == "\n"
        self._lines = earlier, previous, _ = *self._lines[1:], raw
        # Most text is just as `ss` printed it, and the checks below would take most of the time.
        if current and current.peer and raw[:2] == "\t " and " cwnd:" not in current.fields:
            current.fields += raw[1:].rstrip()
            return None
        line = " ".join((_without_processes(raw) if "users:" in raw else raw).split())
        if not (match := _SOCKET.fullmatch(line)):
            line = self._without_time(line, number)
            match = _SOCKET.fullmatch(line) or _BARE_SOCKET.fullmatch(line)
        if match:
            finished = self.finish()
            self._current = self._begin(match, number)
            self._lines = "", "", raw
        elif _HEADER.search(line) and not _PREFIXED_SOCKET.search(line[:400]):
            finished = self.finish()
            self.is_ss, self._in_socket, self._headers = True, False, self._headers + 1
        elif current and not current.peer and line:
            peer, _, current.fields = line.partition(" ")
            current.peer, current.fields = _canonical(peer) or "", f" {current.fields}"
            self._current = current if current.peer else None
        elif " cwnd:" not in line and _PREFIXED_SOCKET.search(line[:400]):
            finished, self._in_socket = self.finish(), False
            self._has_socket_lines, self.prefixed_at = True, self.prefixed_at or number
        elif (time := None if _FIELD.search(line) else self._clock.read(line)) is not None:
            self._stamp = Stamp(number, time)
        elif " cwnd:" in line and (" cwnd:" in current.fields if current else not self._in_socket):
            if self._has_socket_lines or _HIDDEN_SOCKET.search(line):
                raise InputError(f"{self._origin}: line {number}: {_ORPHAN}")
            finished = self.finish()
            self.is_ss, self._current = True, self._sighting(number, None, NO_ADDRESS, f" {line}")
        elif (
            current
            and line
            and _continues(current.fields, line, 0 < _width(earlier) == _width(previous))
        ):
            current.fields = rejoin(current.fields, line)
        elif line:
            finished, self._in_socket = self.finish(), self._in_socket and not current
            self._has_socket_lines |= bool(_HIDDEN_SOCKET.search(line[:400]))
        return finished

    def finish(self, *, is_last: bool = False) -> Sighting | None:
        done, self._current = self._current, None
        if done is None or not done.peer:
            return None
        self.has_tcp = True
        done.is_whole = is_whole(done.fields)
        if is_last and not self._is_line_whole and not done.is_whole:
            if self._has_statistics:
                return None  # Ctrl-C cuts a recording anywhere, even in an address
            done.fields = done.fields.rpartition(" ")[0].removesuffix("_rate")  # cut in a word
        self._has_statistics |= done.is_whole
        done.state = done.state or _likely_state(done)
        if done.local == NO_ADDRESS:
            # The least RTT has microseconds, which tells one socket from another.
            mark = " ".join(re.findall(r"\b(?:wscale|minrtt):\S+", done.fields))
            done.local += f":{self._nameless.setdefault(mark, len(self._nameless))}".removesuffix(
                ":0"
            )
        return done

    def _without_time(self, line: str, number: int) -> str:
        if not (prefix := _TIME_PREFIX.match(line)):
            return line
        rest = line[prefix.end() :]
        if not (_SOCKET.fullmatch(rest) or _HEADER.search(rest) or _FIELD.search(rest)):
            return line  # a line of `date`
        if (time := self._clock.read(prefix[0].strip("[]:, "))) is not None:
            self._stamp = Stamp(number, time)
        return rest

    def _begin(self, match: re.Match[str], number: int) -> Sighting | None:
        self.is_ss = self._in_socket = self._has_socket_lines = True
        if match.re is _BARE_SOCKET:
            found = self._sighting(number, _STATES[match["state"]], NO_ADDRESS, match["rest"])
            queues = {
                kind.lower(): float(size) for kind, size in _NAMED_QUEUE.findall(match["rest"])
            }
            found.recv_q, found.send_q = queues.get("recv", math.nan), queues.get("send", math.nan)
            return found
        protocol, named, recv_q, send_q, first, second, rest = match.groups()
        state, local = _STATES.get(named), _canonical(first)
        if not named and rest and (state := _NETSTAT_STATES.get(rest.split(None, 1)[0])):
            protocol = "tcp" if protocol == "tcp6" else protocol
            send_q = "nan" if state is State.listen else send_q  # netstat gives no backlog
        if protocol not in (None, "tcp") or (named and not state) or not (local or state):
            return None
        rest = _IDS.sub("", rest) if rest else ""
        peer = "" if second is None else _canonical(second) or NO_ADDRESS
        if not local:  # its addresses were taken out
            local, peer, rest = NO_ADDRESS, NO_ADDRESS, f" {first} {second or ''}{rest}"
        stamp, snapshot = self._stamp, self._headers
        return Sighting(
            number, stamp, snapshot, state, local, peer, rest, float(recv_q), float(send_q)
        )

    def _sighting(self, line: int, state: State | None, local: str, fields: str) -> Sighting:
        return Sighting(line, self._stamp, self._headers, state, local, NO_ADDRESS, fields)


def _likely_state(sighting: Sighting) -> State:
    fields = sighting.fields
    if sighting.peer.endswith(":*"):
        return State.listen
    if "timer:(timewait" in fields:
        return State.time_wait
    is_unanswered = "unacked:1" in fields and " rtt:" not in fields and "bytes_" not in fields
    return State.syn_sent if is_unanswered and "segs_in" not in fields else State.established


def _width(line: str) -> int:
    return len(line.rstrip("\r\n").expandtabs())


def _without_processes(line: str) -> str:
    """A process may name itself anything."""
    before, _, rest = line.partition('users:(("')
    _, closed, after = rest.rpartition("))")
    return before + after if closed else line


def _continues(fields: str, line: str, wrapped: bool) -> bool:
    """Another command's output, such as `64 bytes from`, must not lengthen the last number."""
    if is_whole(fields) and not _STARTS_WITH_FIELD.match(line):
        return wrapped and " " not in line
    return has_fields(fields) or wrapped or bool(re.search(r"[a-z]:[\d(]", line))


@lru_cache(maxsize=1 << 16)
def _canonical(text: str) -> str | None:
    """`address:port` as the live collector spells it."""
    if not (match := _ENDPOINT.fullmatch(text)) or has_fields(f" {text}"):
        return None
    host = match["host"].partition("%")[0].strip("[]")
    try:
        return endpoint(unpack(pack(ipaddress.ip_address(host))), _port(match["port"]))
    except ValueError:  # a name, from `ss -r`
        return endpoint(host, _port(match["port"]))


def _port(service: str) -> str:
    try:
        return service if service.isdigit() else str(socket.getservbyname(service, "tcp"))
    except (OSError, UnicodeError):  # known only to the machine that saved the text
        return service
