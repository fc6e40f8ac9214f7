"""The agent's half: the sock_diag sockets that the helper opens in other namespaces."""

import os
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

REFRESH_SECONDS = 10
_HELPER_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Channel:
    number: int
    name: str  # of the container or unit
    kernel: socket.socket


def fetch_channels(path: Path) -> list[Channel]:
    """Empty where no helper runs."""
    channels = []
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as helper:
        helper.settimeout(_HELPER_SECONDS)
        helper.connect(str(path))
        while (message := socket.recv_fds(helper, 1024, 1, socket.MSG_CMSG_CLOEXEC))[1]:
            number, _, name = message[0].decode(errors="replace").partition(" ")
            channels.append(Channel(int(number), name, socket.socket(fileno=message[1][0])))
    return channels


class OtherNamespaces:
    """A channel keeps its namespace alive, so each refresh replaces them all."""

    def __init__(self) -> None:
        self.names: dict[int, str] = {}
        self._channels: list[Channel] = []
        self._coming: Future[list[Channel]] | None = None
        self._due = -np.inf

    def channels(self, helper: Path, monotonic: float) -> dict[int, socket.socket]:
        self._refresh(helper, monotonic)
        return {channel.number: channel.kernel for channel in self._channels}

    def connect(self, helper: Path, monotonic: float) -> None:
        """Wait for the helper now, so that the very first dump has its namespaces."""
        self._replace(fetch_channels(helper))
        self._due = monotonic + REFRESH_SECONDS

    def _refresh(self, helper: Path, monotonic: float) -> None:
        if self._coming and self._coming.done():
            self._replace(self._coming.result())
            self._coming = None
        if self._coming is None and monotonic >= self._due:
            self._due = monotonic + REFRESH_SECONDS
            if not os.access(helper, os.W_OK):
                self._replace([])
                return
            coming = self._coming = Future()
            # A helper that hangs must not hold up a poll.
            fetch = threading.Thread(
                target=lambda: coming.set_result(fetch_channels(helper)), daemon=True
            )
            fetch.start()

    def _replace(self, channels: list[Channel]) -> None:
        for channel in self._channels:
            channel.kernel.close()
        self._channels = channels
        self.names = {channel.number: channel.name for channel in channels}

    def close(self) -> None:
        self._replace([])
