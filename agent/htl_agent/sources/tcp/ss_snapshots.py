"""Saved `ss` text as one table of sockets after another, like the kernel's dumps."""

import hashlib
import ipaddress
import socket
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from htl_agent.core.tcp_stats import WRAP, Stat, State
from htl_agent.sources.tcp.sockets import ENDS, Sockets, pack
from htl_agent.sources.tcp.ss_fields import has_fields, is_whole
from htl_agent.sources.tcp.ss_lines import NO_ADDRESS, Sighting, parse_sighting
from htl_agent.sources.tcp.ss_text import MAX_FLOWS, MIN_STEP_SECONDS, too_many

_STAND_IN = bytes([1, 0, 0, 0, 0, 0, 0, 0])  # 100::/64, which no real packet goes to

_Key = tuple[str, str]


class Snapshot(NamedTuple):
    time: float  # as the text gives it, or else counted in seconds from the first
    sockets: Sockets


class SavedSnapshots:
    def __init__(self, origin: str) -> None:
        self.spellings: dict[bytes, str] = {}  # of the hosts that are named, or left out
        self._origin = origin
        self._known: dict[_Key, tuple[int, float]] = {}  # each socket's cookie, and segments sent
        self._cookies = self._count = 0
        self._shown: set[str] = set()

    def read(self, found: Iterable[Sighting]) -> Iterator[Snapshot]:
        """Thinned to about one a second, and ending with the last."""
        time, stamp, given_at, skipped = 0.0, None, -np.inf, None
        for group in self._groups(found):
            now = next(iter(group.values())).stamp
            if not self._count:
                time = now.time if now else 0.0
            elif stamp and now and now != stamp and now.time >= stamp.time:
                time += now.time - stamp.time
            else:
                time += 1  # also under one time line for them all, and where the clock was set back
            stamp, skipped = now, group
            self._count += 1
            if time - given_at >= MIN_STEP_SECONDS:
                given_at, skipped = time, None
                yield Snapshot(time, self._table(group))
        if skipped and time > given_at:
            yield Snapshot(time, self._table(skipped))

    def advice(self) -> str | None:
        """What would tell more than the text did."""
        wanted = {
            "i": "-i for each connection's statistics",
            "a": "-a for listeners and connections that are opening or closing",
            "o": "-o for timers",
            "m": "-m for buffers",
        }
        lacking = [words for flag, words in wanted.items() if flag not in self._shown]
        lacking += ["several snapshots, to tell the present from the past"] * (self._count == 1)
        if not lacking or not self._count:
            return None
        command = "for i in $(seq 10); do date +%s; ss -tanioem; sleep 1; done"
        return f"This would tell more with {'; '.join(lacking)}. Save: {command}"

    def _groups(self, found: Iterable[Sighting]) -> Iterator[dict[_Key, Sighting]]:
        """A snapshot ends at a header, or where one of its sockets comes again."""
        group: dict[_Key, Sighting] = {}
        header, copies, previous = 0, 0, None
        for sighting in found:
            key = sighting.local, sighting.peer
            if sighting.state is State.listen:  # several may share a port, one after another
                copies = copies + 1 if key == previous and sighting.snapshot == header else 0
                previous, key = key, (sighting.local, str(copies))
            else:
                previous = None
            if group and (sighting.snapshot != header or key in group):
                yield group
                group = {}
            group[key], header = sighting, sighting.snapshot
            if len(group) > MAX_FLOWS:
                raise too_many(sighting, self._origin)
        if group:
            yield group

    def _table(self, group: dict[_Key, Sighting]) -> Sockets:
        stats = np.array([parse_sighting(it, self._origin) for it in group.values()], order="F")
        ends, known = np.zeros(len(group), ENDS), {}
        for key, sent in zip(group, stats[:, Stat.segs_out].tolist(), strict=True):
            cookie, before = self._known.get(key, (0, 0))
            # Counters fall, other than by wrapping, when a new connection has taken the same ports.
            if not cookie or (sent - before) % WRAP > WRAP / 2:
                cookie = self._cookies = self._cookies + 1
            known[key] = cookie, sent
        self._known = known
        ends["cookie"] = [cookie for cookie, _ in known.values()]
        ends["state"] = [it.state for it in group.values()]
        for side in "local", "peer":
            addresses, ports, families = zip(
                *(self._end(getattr(it, side)) for it in group.values()), strict=True
            )
            ends[side] = np.frombuffer(b"".join(addresses), np.uint8).reshape(-1, 16)
            ends[f"{side}_port"], ends["family"] = ports, families
        self._note_flags(group.values())
        return Sockets(ends, stats)

    def _end(self, text: str) -> tuple[bytes, int, int]:
        host, _, port = text.rpartition(":") if ":" in text else (text, "", "")
        packed, family = _address(host := host.strip("[]"))
        if not family:
            self.spellings[packed] = "PEER" if host == NO_ADDRESS else host
        is_port = host != NO_ADDRESS and port.isascii() and port.isdigit() and len(port) <= 5
        return packed, int(port) & 0xFFFF if is_port else 0, family

    def _note_flags(self, found: Iterable[Sighting]) -> None:
        for it in found if len(self._shown) < 4 else ():
            signs = {
                "i": has_fields(it.fields) and is_whole(it.fields),
                "a": it.state is not State.established or " ino:" in it.fields,
                "o": " timer:" in it.fields or " ino:" in it.fields,
                "m": "skmem:" in it.fields,
            }
            self._shown.update(flag for flag, is_shown in signs.items() if is_shown)


@lru_cache(maxsize=1 << 16)
def _address(host: str) -> tuple[bytes, int]:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return _STAND_IN + hashlib.blake2b(host.encode(errors="replace"), digest_size=8).digest(), 0
    return pack(address), socket.AF_INET if address.version == 4 else socket.AF_INET6
