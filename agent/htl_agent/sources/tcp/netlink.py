"""Asking the kernel for every TCP or UDP socket of this network namespace, without privilege."""

import ctypes
import errno
import os
import socket
import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from itertools import product
from pathlib import Path

import numpy as np

from htl_agent.core.tcp_stats import State
from htl_agent.sources.tcp.decode import (
    INET_DIAG_INFO,
    INET_DIAG_SKMEMINFO,
    Wanted,
    decode,
    numbered,
)
from htl_agent.sources.tcp.sockets import Sockets, joined

_NETLINK_SOCK_DIAG = 4
# Unlike SOCK_DIAG_BY_FAMILY, this request dumps both families in one walk of the kernel's
# table, and on a quiet host the walk is most of the cost.
_TCPDIAG_GETSOCK = 18
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST_DUMP = 0x301
_NLMSG_ERROR, _NLMSG_DONE = 2, 3
_REQUEST = struct.Struct("=IHHII BBBB 48x II")  # nlmsghdr, inet_diag_req
_UDP_REQUEST = struct.Struct("=IHH8x BBBx I48x")  # nlmsghdr, inet_diag_req_v2
# An INET_DIAG_REQ_BYTECODE attribute of one S_GE operation, its two jumps, and the port.
_PORT_TEST = struct.Struct("=HH BBH 2xH")
_LAST_MESSAGE = struct.Struct("=IHH8xi")  # nlmsghdr, status
_DATAGRAM_BYTES = 64 << 10  # the kernel fills 32 KB at most
_BATCH_BYTES = 1 << 20  # smaller ones pay numpy more for its calls, larger ones miss the cache
_TIMEOUT = struct.pack("ll", 1, 0)  # a second; settimeout would add a poll to each read
_CAPABILITY_VERSION_3, _CAP_NET_ADMIN = 0x20080522, 12
_LIBC = ctypes.CDLL(None)

EXTENSIONS = 1 << (INET_DIAG_INFO - 1) | 1 << (INET_DIAG_SKMEMINFO - 1)
# The other states have no statistics, and a busy or flooded host has them by the ten thousand.
FOLLOWED_STATES = frozenset(State) - {State.syn_recv, State.time_wait, State.closed}


class SocketDumper:
    def __init__(self, states: Iterable[State] = (State.established,), from_port: int = 0) -> None:
        """The kernel leaves out sockets in other states, or with a local port below `from_port`."""
        test = _PORT_TEST.pack(_PORT_TEST.size, 1, 2, 8, 12, from_port) if from_port else b""
        request = _REQUEST.pack(
            *(_REQUEST.size + len(test), _TCPDIAG_GETSOCK, _NLM_F_REQUEST_DUMP, 0, 0),
            *(socket.AF_UNSPEC, 0, 0, EXTENSIONS, sum(1 << state for state in states), 0),
        )
        self._requests = [request + test]
        self._buffer = memoryview(np.empty(_BATCH_BYTES, np.uint8).data)

    def dump(self, kernel: socket.socket | None = None, wanted: Wanted | None = None) -> Sockets:
        """Those of this namespace, or of the one in which `kernel` was opened.

        Raises OSError where there is no sock_diag, as under gVisor and WSL 1.
        """
        # A new socket each time: one that was left in the middle of a dump stays busy.
        with nullcontext(kernel) if kernel else open_sock_diag() as channel:
            return self.dump_each({0: channel}, wanted)

    def dump_each(self, kernels: Mapping[int, socket.socket], wanted: Wanted | None) -> Sockets:
        """`kernels` has a sock_diag socket for each namespace, by its number."""
        batches = self._batches(kernels)
        return joined([decoded(it, wanted, is_numbered=any(kernels)) for it in batches])

    def _batches(self, kernels: Mapping[int, socket.socket]) -> Iterator[memoryview]:
        filled = 0
        for (namespace, kernel), request in product(kernels.items(), self._requests):
            try:
                kernel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _TIMEOUT)
                kernel.send(numbered(request, namespace))
                is_done = False
                while not is_done:
                    if filled > _BATCH_BYTES - _DATAGRAM_BYTES:
                        yield self._buffer[:filled]
                        filled = 0
                    datagram = self._buffer[filled : filled + _DATAGRAM_BYTES]
                    size = kernel.recv_into(datagram)
                    is_done = _ends_the_dump(datagram[:size])
                    filled += size
            except OSError:
                if not namespace:  # any other must not hide the rest
                    raise
                discard_replies(kernel)
        yield self._buffer[:filled]


class UdpDumper(SocketDumper):
    def __init__(self) -> None:
        super().__init__()
        header = _UDP_REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST_DUMP
        self._requests = [
            _UDP_REQUEST.pack(*header, family, socket.IPPROTO_UDP, EXTENSIONS, 2**32 - 1)
            for family in (socket.AF_INET, socket.AF_INET6)[: 1 + Path("/proc/net/udp6").exists()]
        ]


def open_sock_diag() -> socket.socket:
    with _without_net_admin():
        return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG)


def decoded(
    replies: bytes | memoryview, wanted: Wanted | None, *, is_numbered: bool = False
) -> Sockets:
    try:
        return decode(replies, wanted, is_numbered=is_numbered)
    except ValueError as error:
        raise OSError(errno.EBADMSG, str(error)) from error


def discard_replies(kernel: socket.socket) -> None:
    """After an error, on a socket that cannot be opened anew."""
    with suppress(OSError):
        while kernel.recv(_DATAGRAM_BYTES, socket.MSG_DONTWAIT):
            pass


@contextmanager
def _without_net_admin() -> Iterator[None]:
    """Whoever opens sock_diag with that capability is also sent each socket's TCP-MD5 keys, and a
    socket with too many of them ends the dump."""
    header, held = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3), (ctypes.c_uint32 * 6)()
    if _LIBC.capget(header, held) or not held[0] >> _CAP_NET_ADMIN & 1:
        yield
        return
    _LIBC.capset(header, (ctypes.c_uint32 * 6)(held[0] & ~(1 << _CAP_NET_ADMIN), *held[1:]))
    try:
        yield
    finally:
        _LIBC.capset(header, held)


def _ends_the_dump(datagram: memoryview) -> bool:
    """The closing message comes alone or, from some kernels, behind the last sockets."""
    for offset in 0, len(datagram) - _LAST_MESSAGE.size:
        length, kind, _, status = _LAST_MESSAGE.unpack_from(datagram, offset)
        closes = kind in (_NLMSG_ERROR, _NLMSG_DONE) and offset + length == len(datagram)
        # The port id tells a header from a socket's counters that happen to look like one.
        if closes and datagram[offset + 8 : offset + 16] == datagram[8:16]:
            if status < 0:
                raise OSError(-status, os.strerror(-status))
            return True
    return False
