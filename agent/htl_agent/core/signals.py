"""Signals as events for a main loop, so that none interrupts a step halfway."""

import queue
import signal


class Signals:
    def __init__(self) -> None:
        self._received: queue.SimpleQueue[int] = queue.SimpleQueue()  # its put is reentrant
        for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda received, _: self._received.put(received))

    def wait(self, seconds: float) -> int | None:
        try:
            return self._received.get(timeout=max(seconds, 0))
        except queue.Empty:
            return None
