"""Timing one request: an HTTP GET, a TCP handshake, or a Redis read or write."""

import re
import socket
import time
from contextlib import closing, suppress

from htl_agent.core.files import read_secret
from htl_agent.core.grid import Grid
from htl_agent.sources.labels.network import Endpoint
from htl_agent.sources.labels.source import LabelError, Measured, Reading

_KEY_MILLISECONDS = 10_000
_MAX_REDIS_REPLY = 4096
_REDIS_OUTAGES = (
    "BUSY",
    "CLUSTERDOWN",
    "LOADING",
    "MASTERDOWN",
    "MISCONF",
    "NOREPLICAS",
    "OOM",
    "READONLY",
)


class Probe:
    def __init__(self, endpoint: Endpoint, grid: Grid) -> None:
        self._endpoint = endpoint
        self._grid = grid

    def read(self) -> list[Reading]:
        # Counters are reported at the end of the span that they cover, so labels are too.
        moment = self._grid.time(self._grid.slot_from(time.time()))
        try:
            with self._endpoint.failures():
                return [Measured(moment, self._measure())]
        except LabelError as error:
            if error.reason == "timeout":
                error.lower_bound = Measured(moment, self._endpoint.settings.timeout_seconds, True)
            raise

    def close(self) -> None:
        pass

    def _measure(self) -> float:
        raise NotImplementedError


class HttpProbe(Probe):
    def _measure(self) -> float:
        url = self._endpoint.settings.url
        reply = self._endpoint.get((url.path or "/") + (f"?{url.query}" if url.query else ""))
        if reply.status // 100 != 2:
            problem = f"{self._endpoint.name} answers HTTP {reply.status}"
            raise LabelError("error_reply", problem, is_outage=reply.status >= 500)
        return reply.seconds


class TcpProbe(Probe):
    def _measure(self) -> float:
        """Neither the name lookup nor a refusal on another of the name's addresses is timed."""
        *others, last = socket.getaddrinfo(
            *self._endpoint.settings.address, type=socket.SOCK_STREAM
        )
        for family, *_, address in others:
            with suppress(OSError):
                return self._handshake(family, address)
        return self._handshake(last[0], last[-1])

    def _handshake(self, family: int, address: tuple[object, ...]) -> float:
        with closing(socket.socket(family)) as connection:
            connection.settimeout(self._endpoint.settings.timeout_seconds)
            started = time.monotonic()
            connection.connect(address)
            return self._endpoint.since(started)


class RedisProbe(Probe):
    """Keeps its connection, as clients do, and touches no key but `key`, which expires."""

    def __init__(self, endpoint: Endpoint, grid: Grid, key: str) -> None:
        super().__init__(endpoint, grid)
        self._connection: socket.socket | None = None
        self._command: tuple[str, ...] = ("GET", key)
        if endpoint.settings.operation == "write":
            self._command = ("SET", key, "1", "PX", str(_KEY_MILLISECONDS))

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _measure(self) -> float:
        settings = self._endpoint.settings
        try:
            if self._connection is None:
                self._connection = self._endpoint.connect()
                if settings.password_file:
                    user = [settings.username] if settings.username else []
                    password = read_secret(settings.password_file, "password_file")
                    self._ask(self._connection, "AUTH", *user, password)
                # Database 0 is the default, and a cluster proxy or an ACL may refuse SELECT.
                if database := int(settings.url.path.strip("/") or 0):
                    self._ask(self._connection, "SELECT", str(database))
            return self._ask(self._connection, *self._command)
        except Exception:
            self.close()  # or a late reply would pass for a fast one to the next request
            raise

    def _ask(self, connection: socket.socket, *words: str) -> float:
        parts = (b"$%d\r\n%b\r\n" % (len(word), word) for word in map(str.encode, words))
        request = b"*%d\r\n%b" % (len(words), b"".join(parts))
        reply = b""
        started = time.monotonic()
        connection.sendall(request)
        while not _is_whole(reply) and len(reply) < _MAX_REDIS_REPLY:
            if not (part := connection.recv(_MAX_REDIS_REPLY)):
                raise ConnectionError("the server closed the connection")
            reply += part
            self._endpoint.since(started)
        seconds = self._endpoint.since(started)
        if reply in (b"+OK\r\n", b"$-1\r\n", b"$1\r\n1\r\n"):
            return seconds
        # An error's text may quote the command, and with it the password.
        code = re.match(rb"-([A-Z]{1,20})\b", reply)
        answer = code[1].decode() if code else "an unexpected reply"
        problem = f"{self._endpoint.name}: {words[0]} got {answer}"
        is_outage = answer in _REDIS_OUTAGES or reply.startswith(b"-ERR max number of clients")
        raise LabelError("error_reply", problem, is_outage=is_outage)


def _is_whole(reply: bytes) -> bool:
    return reply.count(b"\r\n") >= (2 if re.match(rb"\$\d", reply) else 1)
