"""Tokens, by which a program on this host proves its user. A proxy on the host cannot.

The program listens on an abstract Unix socket that is named after a hash of its token. The agent
connects to it, and the kernel tells it whose socket that is. No secret is stored.
"""

import hashlib
import secrets
import socket
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

HEADER = "Htl-Token"
KEPT_HOURS = 12
_KEPT = "kept-"  # starts a token that is to outlast its program, as a browser's must
_MAX_KEPT = 100
_CREDENTIALS = struct.Struct("=iII")  # ucred

_Server = tuple[str, int]


def _socket_name(token: str, server: _Server) -> str:
    """It includes the server, so that another server that is given the token cannot use it here."""
    host = server[0].removeprefix("::ffff:")
    return f"\0htl-agent-{hashlib.sha256(repr((token, host, server[1])).encode()).hexdigest()}"


def new_token(*, is_kept: bool = False) -> str:
    return _KEPT * is_kept + secrets.token_hex(16)


@contextmanager
def vouching(token: str, server: _Server) -> Iterator[dict[str, str]]:
    """Gives the headers for one request to the server at this numeric address."""
    with socket.socket(socket.AF_UNIX) as proof:
        proof.bind(_socket_name(token, server))
        proof.listen()
        yield {HEADER: token}


def voucher(token: str, server: _Server) -> int | None:
    """The uid that vouches for the token now."""
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as proof:
            proof.connect(_socket_name(token, server))
            found = proof.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    except OSError:
        return None
    return int(_CREDENTIALS.unpack(found)[1])


class KeptTokens:
    def __init__(self) -> None:
        self._ends: dict[str, float] = {}  # the oldest first
        self._lock = threading.Lock()

    def __contains__(self, token: str) -> bool:
        return self._ends.get(token, 0) > time.monotonic()

    def offer(self, token: str) -> None:
        if token.startswith(_KEPT):
            with self._lock:
                self._ends[token] = time.monotonic() + 3600 * KEPT_HOURS
                if len(self._ends) > _MAX_KEPT:
                    del self._ends[next(iter(self._ends))]
