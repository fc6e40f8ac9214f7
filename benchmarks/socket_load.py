"""Holds loopback connections open, some of them sending: python -m benchmarks.socket_load N SENDING

Each connection is two sockets. It prints a line when ready, and ends with its standard input.
"""

import resource
import select
import socket
import sys
import time
from contextlib import suppress

SENDS_A_SECOND = 30  # enough for a verdict on every sending flow
PER_LISTENER = 5000


def main(connections, sending):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    pairs = []
    for index in range(connections):
        if index % PER_LISTENER == 0:
            listener = socket.create_server(("127.0.0.1", 0))
        client = socket.create_connection(listener.getsockname())
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        pairs.append((client, listener.accept()[0]))
        for end in pairs[-1]:
            end.setblocking(False)  # so that a fault on one connection holds up no other
    print("ready", flush=True)
    payload, due = bytes(1000), time.monotonic()
    while not select.select([sys.stdin], [], [], max(0, due - time.monotonic()))[0]:
        due += 1 / SENDS_A_SECOND
        for client, server in pairs[:sending]:
            with suppress(BlockingIOError):
                client.send(payload)
                server.recv(1 << 16)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
