"""Forwarding TCP connections, where the demo may not touch the host's routes or interfaces."""

import ipaddress
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

from htl_trainer.lab.namespace import Namespace

Endpoint = tuple[str, int]

_SO_MAX_PACING_RATE = 47
_ETHERNET_SEGMENT = 1448


class Relay:
    """Plays each broker's address on a namespace's loopback, so records take no shaped link."""

    def __init__(self, namespace: Namespace, brokers: Iterable[Endpoint]) -> None:
        self._names: dict[str, str] = {}
        self._added: set[str] = set()
        with ExitStack() as stack:
            for host, port in brokers:
                address = self._local_address(namespace, host)
                family = socket.AF_INET6 if ":" in address else socket.AF_INET
                with namespace.entered():
                    listener = socket.create_server((address, port), family=family)
                stack.enter_context(_forwarding(listener, (host, port)))
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def hosts_file(self) -> str:
        """An /etc/hosts that leads the brokers' names here."""
        return "".join(f"{address} {name}\n" for name, address in self._names.items())

    def _local_address(self, namespace: Namespace, host: str) -> str:
        try:
            address = ipaddress.ip_address(host)
        except ValueError:
            unused = "127.0.0.1" if host == "localhost" else f"127.0.9.{len(self._names) + 1}"
            return self._names.setdefault(host, unused)
        if not address.is_loopback and host not in self._added:
            self._added.add(host)
            with namespace.netlink() as netlink:
                loopback = socket.if_nametoindex("lo")
                netlink.addr("add", index=loopback, address=host, prefixlen=address.max_prefixlen)
        return host


@contextmanager
def paced_link(server: Endpoint, mbit: float) -> Iterator[Endpoint]:
    """An address for `server` whose answers queue as on a slow link. It takes no privilege."""
    listener = socket.create_server(("127.0.0.1", 0))
    with _forwarding(listener, server):
        # Accepted sockets inherit these.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, _ETHERNET_SEGMENT)
        listener.setsockopt(socket.SOL_SOCKET, _SO_MAX_PACING_RATE, round(mbit * 125_000))
        yield listener.getsockname()


@contextmanager
def _forwarding(listener: socket.socket, server: Endpoint) -> Iterator[None]:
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
