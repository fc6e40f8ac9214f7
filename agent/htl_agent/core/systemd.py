"""Telling systemd how the service is doing. Without NOTIFY_SOCKET this does nothing."""

import contextlib
import os
import socket
import time


def notify(*lines: str) -> None:
    """Send assignments such as READY=1. It never blocks."""
    if not (path := os.environ.get("NOTIFY_SOCKET")):
        return
    address = "\0" + path[1:] if path.startswith("@") else path
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.sendto("\n".join(lines).encode(), socket.MSG_DONTWAIT, address)


def notify_reloading() -> None:
    """Follow it with READY=1."""
    notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")


class Watchdog:
    """Call `feed` from the loop whose hanging should restart the service, every `seconds`."""

    def __init__(self) -> None:
        self.seconds = int(os.environ.get("WATCHDOG_USEC") or 0) / 4e6 or float("inf")
        self._fed_at = -float("inf")

    def feed(self) -> None:
        if (now := time.monotonic()) - self._fed_at >= self.seconds / 2:
            self._fed_at = now
            notify("WATCHDOG=1")
