"""Kafka for namespaces that have no route out: each broker's address is played on their loopback.

Records so stay off the shaped links, and the host needs no interface, route or firewall rule.
"""

import ipaddress
import socket
import threading
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import Self

from htl_trainer.lab.namespace import Namespace

Endpoint = tuple[str, int]


class Relay:
    def __init__(self, namespace: Namespace, brokers: Iterable[Endpoint]) -> None:
        self._names: dict[str, str] = {}
        self._added: set[str] = set()
        with ExitStack() as stack:
            for host, port in brokers:
                address = self._local_address(namespace, host)
                family = socket.AF_INET6 if ":" in address else socket.AF_INET
                with namespace.entered():
                    listener = socket.create_server((address, port), family=family)
                stack.enter_context(listener)
                stack.callback(_hang_up, listener)
                threading.Thread(target=_serve, args=(listener, (host, port)), daemon=True).start()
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


def _serve(listener: socket.socket, broker: Endpoint) -> None:
    with suppress(OSError):  # it was hung up
        while True:
            inside = listener.accept()[0]
            threading.Thread(target=_join, args=(inside, broker), daemon=True).start()


def _join(inside: socket.socket, broker: Endpoint) -> None:
    # A broker that is down shows as a closed connection, which the agent logs and tries again.
    with inside, suppress(OSError), socket.create_connection(broker) as outside:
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
