import socket
from contextlib import ExitStack

import pytest


@pytest.fixture
def connections():
    """The port of a dual-stack server with a quiet IPv4 and a quiet IPv6 client."""
    with ExitStack() as stack:
        server = socket.create_server(("::", 0), family=socket.AF_INET6, dualstack_ipv6=True)
        port = stack.enter_context(server).getsockname()[1]
        for host, size in ("127.0.0.1", 30_000), ("::1", 7_000):
            client = stack.enter_context(socket.create_connection((host, port)))
            accepted = stack.enter_context(server.accept()[0])
            for _ in range(20):
                client.sendall(bytes(size))
                accepted.recv(size, socket.MSG_WAITALL)
                accepted.sendall(b"ok")
                client.recv(2)
        yield port
