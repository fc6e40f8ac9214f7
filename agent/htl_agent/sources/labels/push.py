"""Labels that clients send to a private unix datagram socket: `VALUE [TIME]` on each line."""

import os
import socket
import time
from pathlib import Path

from htl_agent.core.errors import InputError
from htl_agent.sources.labels.source import LabelError, Measured, Reading

MAX_DATAGRAM_BYTES = 65_536
_WAIT_SECONDS = 0.25


def socket_path(state_dir: Path, service: str) -> Path:
    return state_dir / "labels" / f"{service}.sock"


class PushedLabels:
    """Only for the holder of the state directory, since it replaces a socket that is there."""

    def __init__(self, path: Path) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.settimeout(_WAIT_SECONDS)
        try:
            path.parent.mkdir(mode=0o700, exist_ok=True)
            path.unlink(missing_ok=True)
            folder = os.open(path.parent, os.O_PATH)
            try:
                os.fchmod(self._socket.fileno(), 0o600)
                # An address holds 107 bytes, and a state directory's path may be longer.
                self._socket.bind(f"/proc/self/fd/{folder}/{path.name}")
            finally:
                os.close(folder)
        except OSError as error:
            self._socket.close()
            raise InputError(f"{path}: {error.strerror}") from None

    def read(self) -> list[Reading]:
        try:
            datagram = self._socket.recv(MAX_DATAGRAM_BYTES + 1)
        except TimeoutError:
            return []
        if len(datagram) > MAX_DATAGRAM_BYTES:
            return [LabelError("invalid", f"a datagram is over {MAX_DATAGRAM_BYTES:,} bytes")]
        return parse(datagram, time.time())

    def close(self) -> None:
        self._socket.close()


def parse(datagram: bytes, now: float) -> list[Reading]:
    return [_line(words, now) for line in datagram.splitlines() if (words := line.split())]


def _line(words: list[bytes], now: float) -> Reading:
    try:
        value, moment = map(float, words) if len(words) > 1 else (float(words[0]), now)
    except ValueError:
        return LabelError("invalid", "a pushed line is not VALUE or VALUE EPOCH_SECONDS")
    return Measured(moment, value)
