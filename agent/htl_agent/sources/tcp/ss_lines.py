"""Finding each socket in saved or pasted `ss` text, in any of its layouts."""

import io
import ipaddress
import re
import socket
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, NamedTuple

from htl_agent.core.errors import InputError
from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import Stat, State
from htl_agent.sources.tcp.sockets import endpoint, pack, unpack
from htl_agent.sources.tcp.ss_clock import Clock
from htl_agent.sources.tcp.ss_fields import has_fields, is_whole, parse_fields, rejoin

MAX_LINE_CHARS = 1 << 20
NO_ADDRESS = "?"

_STATES = {
    "ESTAB": State.established,
    "ESTABLISHED": State.established,
    "UNCONN": State.closed,
    **{state.name.upper().replace("_", "-"): state for state in State},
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
    recv_q: float | None = None
    send_q: float | None = None
    stats: Floats | None = None  # once parsed


def lines_of(file: IO[bytes]) -> Iterator[str]:
    """A line over the limit comes in pieces, so that it is refused before it fills the memory."""
    text = io.TextIOWrapper(file, "utf-8-sig", "replace")
    return iter(lambda: text.readline(MAX_LINE_CHARS), "")


def parse_sighting(sighting: Sighting, origin: str) -> Floats:
    if sighting.stats is None:
        try:
            stats = parse_fields(sighting.fields, trimmed=not is_whole(sighting.fields))
        except ValueError as error:
            raise InputError(f"{origin}: socket at line {sighting.line}: {error}") from None
        stats[[Stat.recv_q, Stat.send_q]] = sighting.recv_q, sighting.send_q
        if sighting.send_q is None:
            stats[Stat.send_q] = stats[Stat.notsent] + stats[Stat.unacked] * stats[Stat.mss]
        sighting.stats = stats
    return sighting.stats


def sightings(lines: Iterable[str], origin: str) -> Iterator[Sighting]:
    """The TCP sockets, in order. Titles, prompts and other protocols are skipped."""
    reader = _Reader(origin)
    for number, raw in enumerate(lines, 1):
        if finished := reader.read(number, raw):
            yield finished
    if last := reader.finish(is_last=True):
        yield last
    if not reader.is_ss:
        raise InputError(f"{origin}: no sockets found: expected the output of `ss -tanioem`")


class _Reader:
    def __init__(self, origin: str) -> None:
        self.is_ss = False
        self._origin = origin
        self._clock = Clock()
        self._stamp: Stamp | None = None
        self._headers = 0
        self._current: Sighting | None = None
        self._in_socket = False  # also in one of another protocol
        self._has_socket_lines = False  # then statistics without one have lost it
        self._widths = 0, 0  # of the last two lines of this socket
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
        line = self._without_time(" ".join(_without_processes(raw).split()), number)
        widths = self._widths
        self._widths = widths[1], len(raw.rstrip("\r\n").expandtabs())
        if match := _SOCKET.fullmatch(line) or _BARE_SOCKET.fullmatch(line):
            finished = self.finish()
            self._current = self._begin(match, number)
            self._widths = 0, self._widths[1]
        elif _HEADER.search(line):
            finished = self.finish()
            self.is_ss, self._in_socket, self._headers = True, False, self._headers + 1
        elif current and not current.peer and line:
            peer, _, current.fields = line.partition(" ")
            current.peer, current.fields = _canonical(peer) or "", f" {current.fields}"
            self._current = current if current.peer else None
        elif (time := None if _FIELD.search(line) else self._clock.read(line)) is not None:
            self._stamp = Stamp(number, time)
        elif " cwnd:" in line and (" cwnd:" in current.fields if current else not self._in_socket):
            if self._has_socket_lines or _HIDDEN_SOCKET.search(line):
                raise InputError(f"{self._origin}: line {number}: {_ORPHAN}")
            finished = self.finish()
            self.is_ss, self._current = True, self._sighting(number, None, NO_ADDRESS, f" {line}")
        elif current and line and _continues(current.fields, line, 0 < widths[0] == widths[1]):
            current.fields = rejoin(current.fields, line)
        elif line:
            finished, self._in_socket = self.finish(), self._in_socket and not current
            self._has_socket_lines |= bool(_HIDDEN_SOCKET.search(line[:400]))
        self._is_line_whole = raw.endswith("\n")
        return finished

    def finish(self, *, is_last: bool = False) -> Sighting | None:
        done, self._current = self._current, None
        if done is None or not done.peer:
            return None
        if is_last and not self._is_line_whole and not is_whole(done.fields):
            if self._has_statistics:
                return None  # Ctrl-C cuts a recording anywhere, even in an address
            done.fields = done.fields.rpartition(" ")[0].removesuffix("_rate")  # cut in a word
        self._has_statistics |= is_whole(done.fields)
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
        parts = match.groupdict()
        state, rest = _STATES.get(parts["state"]), parts["rest"] or ""
        if "local" not in parts:
            found = self._sighting(number, state, NO_ADDRESS, rest)
            queues = {kind.lower(): float(size) for kind, size in _NAMED_QUEUE.findall(rest)}
            found.recv_q, found.send_q = queues.get("recv"), queues.get("send")
            return found
        if parts["netid"] not in (None, "tcp") or (parts["state"] and not state):
            return None
        local, peer = _canonical(parts["local"]), parts["peer"] and _canonical(parts["peer"])
        found = self._sighting(number, state, local or NO_ADDRESS, rest)
        found.recv_q, found.send_q = float(parts["recv_q"]), float(parts["send_q"])
        if local:
            found.peer = peer or ("" if parts["peer"] is None else NO_ADDRESS)
        elif state:  # its addresses were taken out
            found.fields = f" {parts['local']} {parts['peer'] or ''}{rest}"
        return found if local or state else None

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
