"""One TCP connection and the application at each end of it."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable
from typing import Literal, Self

from htl_trainer.lab.path import NetworkPath

App = Literal["bulk", "paced", "slow-reader", "rpc", "bursty"]

_BULK_BYTES = 256 << 10
_TICK_S = 0.02
_BURST_PERIOD_S = 2.5


class Transfer:
    """Sends from construction until it is closed. `mbit` is the pace of all apps but `bulk`."""

    def __init__(
        self, path: NetworkPath, cca: str = "cubic", app: App = "bulk", mbit: float = 10
    ) -> None:
        with path.receiver.socket() as listener:
            listener.bind((path.receiver_address, 0))
            listener.listen()
            self._sending = path.sender.socket()
            self._sending.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, cca.encode())
            self._sending.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, app == "rpc")
            self._sending.connect(listener.getsockname())
            self._receiving, (_, self.port) = listener.accept()
        self._app = app
        self._period = _BURST_PERIOD_S if app == "bursty" else _TICK_S
        self._quantum = round(mbit * 1e6 / 8 * self._period)
        self._closing = threading.Event()
        self._threads = [self._repeat(self._send, app in ("paced", "rpc", "bursty"))]
        self._threads.append(self._repeat(self._receive, app == "slow-reader"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        for end in self._sending, self._receiving:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        self._receiving.close()
        self._sending.close()

    def _repeat(self, step: Callable[[bytearray], None], paced: bool) -> threading.Thread:
        buffer = bytearray(self._quantum if paced or self._app == "rpc" else _BULK_BYTES)

        def loop() -> None:
            with contextlib.suppress(OSError):  # closing interrupts a blocked call
                while not self._closing.is_set():
                    due = time.monotonic() + self._period
                    step(buffer)
                    if paced:
                        self._closing.wait(due - time.monotonic())

        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        return thread

    def _send(self, buffer: bytearray) -> None:
        self._sending.sendall(buffer)
        if self._app == "rpc":
            self._sending.recv(1)

    def _receive(self, buffer: bytearray) -> None:
        # MSG_TRUNC discards the bytes in the kernel.
        self._receiving.recv_into(buffer, 0, socket.MSG_WAITALL | socket.MSG_TRUNC)
        if self._app == "rpc":
            self._receiving.sendall(b"k")
