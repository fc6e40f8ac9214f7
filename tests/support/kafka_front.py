"""A loopback proxy that adds what the mock broker lacks: TLS, and SASL PLAIN and SCRAM."""

import base64
import hashlib
import hmac
import secrets
import socket
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress

API_VERSIONS, SASL_HANDSHAKE, SASL_AUTHENTICATE = 18, 17, 36
UNSUPPORTED_VERSION, AUTHENTICATION_FAILED = 35, 58


def string(text):
    return struct.pack(">h", len(text)) + text


def read_frame(stream):
    if len(size := stream.read(4)) < 4:
        raise EOFError
    return stream.read(int.from_bytes(size))


def framed(payload):
    return len(payload).to_bytes(4) + payload


def plain_login(username, password):
    token = yield
    yield b"" if token.split(b"\0")[1:] == [username, password] else None


def scram_login(username, password, digest):
    """The server's side of RFC 5802."""
    first = (yield).removeprefix(b"n,,")
    name, nonce = (part[2:] for part in first.split(b","))
    salt = secrets.token_bytes(16)
    challenge = b"r=%sfront,s=%s,i=4096" % (nonce, base64.b64encode(salt))
    final, _, proof = (yield challenge).rpartition(b",p=")
    transcript = b",".join([first, challenge, final])
    salted = hashlib.pbkdf2_hmac(digest, password, salt, 4096)
    client_key = hmac.digest(salted, b"Client Key", digest)
    signature = hmac.digest(hashlib.new(digest, client_key).digest(), transcript, digest)
    expected = bytes(a ^ b for a, b in zip(client_key, signature, strict=True))
    verifier = hmac.digest(hmac.digest(salted, b"Server Key", digest), transcript, digest)
    is_right = name == username and base64.b64decode(proof) == expected
    yield b"v=" + base64.b64encode(verifier) if is_right else None


class Session(socketserver.BaseRequestHandler):
    def handle(self):
        front = self.server
        with suppress(OSError, EOFError), socket.create_connection(front.upstream) as broker:
            client = self.request
            if front.tls:
                client = front.tls.wrap_socket(client, server_side=True)
            with client, client.makefile("rb") as requests, broker.makefile("rb") as answers:
                front.clients.append(client)
                self.relay(client, requests, broker, answers)

    def relay(self, client, requests, broker, answers):
        front = self.server
        admitted = front.password is None
        while True:
            request = read_frame(requests)
            key, version, correlation, name_size = struct.unpack_from(">hh4sh", request)
            body = request[10 + name_size :]
            if key == SASL_HANDSHAKE:
                mechanism = body[2:]
                account = (b"agent", front.password.encode())
                if mechanism == b"PLAIN":
                    login = plain_login(*account)
                else:
                    login = scram_login(*account, f"sha{mechanism[-3:].decode()}")
                next(login)
                answer = correlation + struct.pack(">hi", 0, 1) + string(mechanism)
            elif key == SASL_AUTHENTICATE:
                token = login.send(body[4:])
                admitted = token is not None and not token.startswith(b"r=")
                code, text = (AUTHENTICATION_FAILED, b"bad login") if token is None else (0, b"")
                answer = correlation + struct.pack(">h", code) + string(text) + framed(token or b"")
                answer += bytes(8 if version else 0)  # the session never expires
            elif key == API_VERSIONS and version > 2:  # as Kafka does, name the versions on offer
                answer = correlation + struct.pack(">hi3h", UNSUPPORTED_VERSION, 1, key, 0, 2)
            elif admitted or key == API_VERSIONS:
                broker.sendall(framed(request))
                answer = read_frame(answers)
                if key == API_VERSIONS:
                    answer = with_sasl_versions(answer)
            else:
                return
            client.sendall(framed(answer))


def with_sasl_versions(answer):
    """Add the two SASL requests to an ApiVersions answer of version 0 to 2."""
    code, count = struct.unpack_from(">hi", answer, 4)
    if code:
        return answer
    added = struct.pack(">6h", SASL_HANDSHAKE, 0, 1, SASL_AUTHENTICATE, 0, 1)
    return answer[:6] + struct.pack(">i", count + 2) + added + answer[10:]


class Front(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def disconnect(self):
        for client in self.clients:
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)


@contextmanager
def secured(broker, tls=None, password=None):
    """Put a front before a mock broker. Its one account is named `agent`."""
    host, port = broker.address.split(":")
    with Front(("127.0.0.1", 0), Session) as front:
        front.upstream, front.tls, front.password = (host, int(port)), tls, password
        front.clients = []
        front.address = f"127.0.0.1:{front.server_address[1]}"
        threading.Thread(target=front.serve_forever, args=(0.02,), daemon=True).start()
        broker.mock.advertise(*front.server_address)
        try:
            yield front
        finally:
            broker.mock.advertise(*front.upstream)
            front.shutdown()
            front.disconnect()
