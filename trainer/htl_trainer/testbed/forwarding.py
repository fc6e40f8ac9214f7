"""Passing a listener's connections on to a server, with two threads for each."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

Endpoint = tuple[str, int]


@contextmanager
def forwarding(listener: socket.socket, server: Endpoint) -> Iterator[None]:
    with listener:
        threading.Thread(target=_serve, args=(listener, server), daemon=True).start()
        try:
            yield
        finally:
            _hang_up(listener)


def _serve(listener: socket.socket, server: Endpoint) -> None:
    with suppress(OSError):  # it was hung up
        while True:
            inside = listener.accept()[0]
            threading.Thread(target=_join, args=(inside, server), daemon=True).start()


def _join(inside: socket.socket, server: Endpoint) -> None:
    # A server that is down shows as a closed connection, which its client reports.
    with inside, suppress(OSError), socket.create_connection(server) as outside:
        answers = threading.Thread(target=_copy, args=(outside, inside), daemon=True)
        answers.start()
        _copy(inside, outside)
        answers.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while chunk := source.recv(1 << 16):
            sink.sendall(chunk)
    _hang_up(sink)


def _hang_up(connection: socket.socket) -> None:
    """Unlike close, this wakes a thread that waits on the socket."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
