"""The last statistics of sockets as the kernel destroys them, however short their life was."""

import errno
import socket

import numpy as np

from htl_agent.sources.tcp.decode import decode
from htl_agent.sources.tcp.netlink import open_sock_diag
from htl_agent.sources.tcp.sockets import Sockets

MAX_PER_POLL = 1000
_TCP_DESTROY_GROUPS = 0b101  # SKNLGRP_INET_TCP_DESTROY and SKNLGRP_INET6_TCP_DESTROY
_MESSAGE_BYTES = 512
_QUEUE_BYTES = MAX_PER_POLL * 640  # the kernel doubles it, and charges 1,280 for a message


class ClosedSockets:
    """What does not fit the queue between two polls is lost, which leaves a sample."""

    def __init__(self) -> None:
        self.overflowed = False  # before the last drain
        self._buffer = memoryview(np.empty((MAX_PER_POLL + 8) * _MESSAGE_BYTES, np.uint8).data)
        self._kernel = open_sock_diag()
        self._kernel.setblocking(False)
        try:
            self._kernel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _QUEUE_BYTES)
            self._kernel.bind((0, _TCP_DESTROY_GROUPS))
        except OSError:
            self._kernel.close()
            raise

    def drain(self) -> Sockets | None:
        """Those that closed since the last call, if any did."""
        filled, self.overflowed = 0, False
        while filled < MAX_PER_POLL * _MESSAGE_BYTES:
            try:
                filled += self._kernel.recv_into(self._buffer[filled:])
            except BlockingIOError:
                break
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                self.overflowed = True
        return decode(self._buffer[:filled]) if filled else None

    def close(self) -> None:
        self._kernel.close()
