"""The sharding client, run as a process of its own so that nothing else delays its clock.

Standard input takes JSON lines: `Settings`, then an `Routing` whenever the servers change.
Each tick it prints a `Measurement`, and pushes the mean read latency to the agent as a label.
"""

import os
import random
import select
import socket
import sys
import time
from bisect import bisect
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from statistics import fmean
from typing import Literal, TypeVar

import msgspec

from htl_trainer.testbed.load import LOADS, arrivals

VALUE_BYTES = 4096
_VALUE = b"v" * VALUE_BYTES
_KEYS = [b"key:%d" % number for number in range(1000)]
_WRITE_SHARE = 0.2

T = TypeVar("T")
Kind = Literal["read", "write", "setup"]


class Settings(msgspec.Struct):
    load: str
    seed: int
    tick_seconds: float  # a shorter one speeds the load up too
    password: str
    label_socket: str


class Routing(msgspec.Struct):
    servers: list[tuple[str, int]]
    weights: list[float]  # their shares of the keys
    peak: float  # requests a second


class Measurement(msgspec.Struct):
    """One tick, which ends at `time`. Latencies are means, in milliseconds."""

    time: float
    servers: list[tuple[str, int]]
    requests: float  # answered, a second
    read: float | None
    write: float | None


class Shard:
    """One pipelined connection."""

    def __init__(self, address: tuple[str, int], password: str) -> None:
        self.waiting: deque[tuple[Kind, float]] = deque()
        self._unread = b""
        self._socket = socket.socket()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.connect(address)
        self.fileno, self.close = self._socket.fileno, self._socket.close
        self.send("setup", b"AUTH", password.encode())
        # The server makes the values itself: sending them would clog the link for seconds.
        fill = b"for n = 0, %d do redis.call('SETRANGE', 'key:' .. n, %d, 'v') end return 0"
        self.send("setup", b"EVAL", fill % (len(_KEYS) - 1, VALUE_BYTES - 1), b"0")

    def send(self, kind: Kind, *words: bytes) -> None:
        self.waiting.append((kind, time.monotonic()))
        parts = (b"$%d\r\n%s\r\n" % (len(word), word) for word in words)
        self._socket.sendall(b"*%d\r\n%s" % (len(words), b"".join(parts)))

    def receive(self) -> Iterator[tuple[Kind, float]]:
        """The requests that are now answered in full, and how long each took."""
        received, now = self._socket.recv(1 << 16), time.monotonic()
        if not received:
            raise ConnectionError("the server closed the connection")
        self._unread += received
        while length := reply_length(self._unread):
            self._unread = self._unread[length:]
            kind, sent = self.waiting.popleft()
            yield kind, now - sent


def reply_length(stream: bytes) -> int:
    """The size of the first reply, or 0 until all of it is there."""
    end = stream.find(b"\r\n")
    if end < 0:
        return 0
    if stream.startswith((b"-", b"$-")):  # quick, and so not to be measured
        raise ConnectionError(f"the server answered {stream[:end].decode()}")
    length = end + 2 + (int(stream[1:end]) + 2 if stream.startswith(b"$") else 0)
    return length if len(stream) >= length else 0


def owners(shards: Sequence[T], weights: Sequence[float]) -> list[tuple[bytes, T]]:
    """Each key with its shard. A shard holds one range of keys, as long as its weight asks."""
    ends = [*accumulate(len(_KEYS) * weight / sum(weights) for weight in weights)]
    return [(key, shards[bisect(ends, place + 0.5)]) for place, key in enumerate(_KEYS)]


class Client:
    def __init__(self, settings: Settings, routing: Routing) -> None:
        self._settings = settings
        self._rng = random.Random(settings.seed)
        level = LOADS[settings.load](settings.seed)
        self._level = lambda seconds: level(seconds / settings.tick_seconds)
        self._started = time.monotonic()
        self._labels = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._shards: dict[tuple[str, int], Shard] = {}
        self._took: dict[Kind, list[float]] = {"read": [], "write": [], "setup": []}
        self._follow(routing)

    def run(self) -> None:
        tick = self._settings.tick_seconds
        opened = time.monotonic()
        closes = opened + tick - time.time() % tick
        while True:
            due = self._started + self._next
            timeout = max(0, min(due, closes) - time.monotonic())
            watched: list[int | Shard] = [0, *self._shards.values()]
            for ready in select.select(watched, [], [], timeout)[0]:
                if isinstance(ready, Shard):
                    for kind, seconds in ready.receive():
                        self._took[kind].append(seconds)
                elif line := _next_line():
                    self._follow(msgspec.json.decode(line, type=Routing))
                    break
                else:
                    return
            now = time.monotonic()
            if now >= self._started + self._next:
                self._request()
            if now >= closes:
                self._publish(now - opened)
                opened, closes = now, closes + tick * (1 + (now - closes) // tick)

    def _follow(self, routing: Routing) -> None:
        old, password = self._shards, self._settings.password
        self._shards = {
            address: old.pop(address) if address in old else Shard(address, password)
            for address in routing.servers
        }
        for retired in old.values():
            retired.close()
        self._routing = routing
        self._owners = owners([*self._shards.values()], routing.weights)
        elapsed = time.monotonic() - self._started
        self._arrivals = arrivals(self._level, routing.peak, elapsed, self._rng)
        self._next = next(self._arrivals)

    def _request(self) -> None:
        key, shard = self._rng.choice(self._owners)
        if self._rng.random() < _WRITE_SHARE:
            shard.send("write", b"SET", key, _VALUE)
        else:
            shard.send("read", b"GET", key)
        self._next = next(self._arrivals)

    def _publish(self, seconds: float) -> None:
        reads, writes = self._took["read"], self._took["write"]
        self._took = {kind: [] for kind in self._took}
        measured = Measurement(
            time=time.time(),
            servers=self._routing.servers,
            requests=(len(reads) + len(writes)) / seconds,
            read=1000 * fmean(reads) if reads else None,
            write=1000 * fmean(writes) if writes else None,
        )
        os.write(sys.stdout.fileno(), msgspec.json.encode(measured) + b"\n")
        if measured.read is not None:
            line = f"{measured.read:.4f} {measured.time:.3f}\n"
            with suppress(FileNotFoundError, ConnectionError, BlockingIOError):  # agents restart
                self._labels.sendto(line.encode(), self._settings.label_socket)


def _next_line() -> bytes:
    """Unbuffered, since select cannot see what a buffer has taken in."""
    with open(0, "rb", buffering=0, closefd=False) as stdin:
        return stdin.readline()


if __name__ == "__main__":
    Client(
        msgspec.json.decode(_next_line(), type=Settings),
        msgspec.json.decode(_next_line(), type=Routing),
    ).run()
