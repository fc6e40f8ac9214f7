"""A link that delays, reorders, copies and damages packets, for a kernel without netem."""

import fcntl
import heapq
import itertools
import os
import random
import select
import struct
import threading
import time
from contextlib import ExitStack, suppress

from htl_trainer.lab.namespace import Namespace

_TUNSETIFF, _TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
_QUEUE_SECONDS = 0.03


class TunWire:
    """The faults are attributes, and hit what goes from `near` to `far`."""

    NEAR, FAR = "192.0.2.2", "198.51.100.2"

    def __init__(self, delay_ms, mbit):
        self.duplicate = self.reorder = self.corrupt = self.jitter_ms = 0
        self._delay, self._rate = delay_ms / 1000, mbit * 125_000
        self._stack, self._stop = ExitStack(), threading.Event()
        self.near, self.far = (self._stack.enter_context(Namespace()) for _ in range(2))
        self._ends = [
            self._plug(self.near, self.NEAR, self.FAR),
            self._plug(self.far, self.FAR, self.NEAR),
        ]
        self._thread = threading.Thread(target=self._carry, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        self._stack.close()

    def _plug(self, host, own, other):
        with host.entered():
            end = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
            self._stack.callback(os.close, end)
            fcntl.ioctl(end, _TUNSETIFF, struct.pack("16sH22x", b"eth0", _TUN_WITHOUT_HEADER))
        host.run("ip -batch -", f"addr add {own} peer {other} dev eth0\nlink set eth0 up\n")
        return end

    def _carry(self):
        rng, order, flying, free_at = random.Random(0), itertools.count(), [], 0
        near, far = self._ends
        while not self._stop.is_set():
            wait = max(flying[0][0] - time.monotonic(), 0) if flying else 0.1
            for end in select.select(self._ends, [], [], wait)[0]:
                packet, now = os.read(end, 2048), time.monotonic()
                if end == far:
                    heapq.heappush(flying, (now + self._delay, next(order), near, packet))
                elif free_at - now < _QUEUE_SECONDS:
                    free_at = max(free_at, now) + len(packet) / self._rate
                    due = free_at + self._delay + rng.uniform(0, self.jitter_ms / 1000)
                    due += 0.012 * (rng.random() < self.reorder)
                    if len(packet) > 200 and rng.random() < self.corrupt:
                        packet = packet[:-1] + bytes([packet[-1] ^ 1])
                    for _ in range(1 + (rng.random() < self.duplicate)):
                        heapq.heappush(flying, (due, next(order), far, packet))
            while flying and flying[0][0] <= time.monotonic():
                with suppress(OSError):
                    os.write(*heapq.heappop(flying)[2:])
