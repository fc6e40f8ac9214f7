"""Kafka for namespaces that have no route out, so that the host needs no interface for them."""

import ipaddress
import socket
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Self

from htl_trainer.lab.namespace import Namespace
from htl_trainer.testbed.forwarding import Endpoint, forwarding


class Relay:
    """Proxies each broker's address on a namespace's loopback, so records avoid the shaped link."""

    def __init__(self, namespace: Namespace, brokers: Iterable[Endpoint]) -> None:
        self._names: dict[str, str] = {}
        self._added: set[str] = set()
        with ExitStack() as stack:
            for host, port in brokers:
                address = self._local_address(namespace, host)
                family = socket.AF_INET6 if ":" in address else socket.AF_INET
                with namespace.entered():
                    listener = socket.create_server((address, port), family=family)
                stack.enter_context(forwarding(listener, (host, port)))
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def hosts_file(self) -> str:
        """An /etc/hosts that resolves the brokers' names to the proxies."""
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
