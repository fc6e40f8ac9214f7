"""Clients that time their own requests, and a small server that takes as long as it is asked to."""

import random
import socket
import socketserver
import ssl
import struct
import threading
import time
from contextlib import suppress

_SO_TIMESTAMP = 29


def _read_until(connection, ending):
    """Returns when the end arrived, which on a busy machine is well before this thread wakes."""
    data, arrived = b"", None
    while not data.endswith(ending):
        for _, _, stamp in socket.socket.recvmsg(connection, 1 << 16, 64, socket.MSG_PEEK)[1]:
            seconds, microseconds = struct.unpack("ll", stamp)
            arrived = seconds + microseconds / 1e6
        connection.setblocking(False)
        try:
            more = connection.recv(1 << 16)
        except ssl.SSLWantReadError:  # that was a session ticket
            continue
        finally:
            connection.setblocking(True)
        if not more:
            raise ConnectionError("the server closed the connection")
        data = data[-16:] + more
    return arrived or time.time()


class Lines:
    """What `SleepyServer` speaks. Each protocol asks for an answer after so many seconds."""

    def greet(self, connection):
        return connection

    def ask(self, connection, seconds):
        connection.sendall(b"%f\n" % seconds)
        return _read_until(connection, b"done\n")

    def leave(self, connection):
        pass


class Http(Lines):
    def __init__(self, path="/"):
        self._path = path.encode()

    def ask(self, connection, seconds):
        connection.sendall(b"GET %s?t=%.3f HTTP/1.1\r\nHost: x\r\n\r\n" % (self._path, seconds))
        return _read_until(connection, b"0\r\n\r\n")


class Https(Http):
    def __init__(self, certificate, says_goodbye=False):
        super().__init__()
        self._context = ssl.create_default_context(cafile=certificate)
        self._says_goodbye = says_goodbye

    def greet(self, connection):
        return self._context.wrap_socket(connection, server_hostname="localhost")

    def leave(self, connection):
        if self._says_goodbye:
            connection.unwrap()


class Redis(Lines):
    def __init__(self, command="DEBUG SLEEP {:f}"):
        self._command = command

    def ask(self, connection, seconds):
        connection.sendall(self._command.format(seconds).encode() + b"\r\n")
        return _read_until(connection, b"\r\n")


class Postgres(Lines):
    _READY = b"Z\0\0\0\x05I"

    def greet(self, connection):
        body = struct.pack("!I", 3 << 16) + b"user\0postgres\0\0"
        connection.sendall(struct.pack("!I", len(body) + 4) + body)
        _read_until(connection, self._READY)
        return connection

    def ask(self, connection, seconds):
        query = b"select pg_sleep(%f)\0" % seconds
        connection.sendall(b"Q" + struct.pack("!I", len(query) + 4) + query)
        return _read_until(connection, self._READY)

    def leave(self, connection):
        connection.sendall(b"X\0\0\0\x04")


class Load:
    """Threads that each ask, wait and pause. `seconds` and `pause` may be changed meanwhile."""

    def __init__(
        self, namespace, address, protocol, seconds, *, clients=8, pause=0.2, spread=0.5, kept=True
    ):
        self.seconds, self.pause = seconds, pause
        self.timings = []  # when each answer came, and how long it took
        self.wake_ups = []  # how much later this process saw it
        self._stopped, self._connections = threading.Event(), {}
        self._threads = [
            threading.Thread(
                target=self._run,
                args=(seed, namespace, address, protocol, spread, kept),
                daemon=True,
            )
            for seed in range(clients)
        ]
        for thread in self._threads:
            thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopped.set()
        for connection in list(self._connections.values()):
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()

    def between(self, start, end):
        return [took for at, took in list(self.timings) if start < at <= end]

    def _run(self, seed, namespace, address, protocol, spread, kept):
        rng = random.Random(f"{seed} {address[1]}")
        self._stopped.wait(rng.random() * (self.pause + min(self.seconds, 2)))
        with namespace.entered():
            while not self._stopped.is_set():
                with suppress(OSError), socket.create_connection(address) as plain:
                    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    plain.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, 1)
                    self._connections[seed] = plain
                    with protocol.greet(plain) as connection:
                        self._connections[seed] = connection
                        while not self._stopped.is_set():
                            self._ask(connection, protocol, rng, spread)
                            if not kept:
                                break
                            if self.pause:
                                self._stopped.wait(rng.expovariate(1 / self.pause))
                        protocol.leave(connection)
                self._stopped.wait(rng.expovariate(1 / max(self.pause, 0.01)))

    def _ask(self, connection, protocol, rng, spread):
        seconds = self.seconds * rng.lognormvariate(-(spread**2) / 2, spread)
        started = time.time()
        arrived = protocol.ask(connection, seconds)
        self.wake_ups.append(time.time() - arrived)
        self.timings.append((arrived, arrived - started))


class SleepyServer(socketserver.ThreadingTCPServer):
    """Reads each request at once, and answers it only while `answering` is set."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, namespace, address=("127.0.0.1", 0), greeting=b""):
        self.greeting, self.answering = greeting, threading.Event()
        self.answering.set()
        with namespace.entered():
            super().__init__(address, _Sleeper)
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()


class _Sleeper(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            self.wfile.write(self.server.greeting)
            for line in self.rfile:
                time.sleep(float(line))
                self.server.answering.wait()
                self.wfile.write(b"done\n")
