"""An HTTP server that slow, idle or numerous clients cannot tie up."""

import contextlib
import errno
import logging
import resource
import socket
import socketserver
import sys
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl

from htl_agent.core.address import Address
from htl_agent.core.errors import InputError
from htl_agent.web.gate import Gate
from htl_agent.web.viewer import Viewer, is_listed, viewer_of

log = logging.getLogger(__name__)

MAX_CLIENTS = 64
CLIENT_SECONDS = 10.0  # for each request, from waiting for it to the last byte of its answer
_OWN_DESCRIPTORS = 32  # about as many stay open all the time
_DESCRIPTOR_SHARE = 8  # clients get one in so many of the rest
_BACKOFF_SECONDS = 0.1
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


class Busy(Exception):
    """The request is sound, and may work later."""


@dataclass(frozen=True)
class Request:
    viewer: Viewer
    query: Mapping[str, str]
    client: tuple[str, int]  # its address, and the port that it came to
    accept: str = ""  # the header


@dataclass(frozen=True)
class Page:
    content_type: str | Callable[[str], str]  # or what chooses it by the Accept header
    render: Callable[[Request], bytes]  # raises InputError for a bad query
    private: bool = False  # it is not for a remote client that has not logged in
    is_records: bool = False  # only for one that has logged in, or that records are shared with


def client_limit() -> int:
    """Low enough to leave descriptors for polling."""
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(max((descriptors - _OWN_DESCRIPTORS) // _DESCRIPTOR_SHARE, 1), MAX_CLIENTS)


class WebServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    block_on_close = False
    allow_reuse_address = True
    request_queue_size = 256

    def __init__(
        self, address: Address, pages: Mapping[str, Page], gate: Gate | None = None
    ) -> None:
        self.pages = pages
        self.gate = gate or Gate()  # may be replaced, as on a reload
        self._deadlines: dict[socket.socket, float] = {}
        self._connections = 0  # also those that were dropped, until their threads close them
        self._lock = threading.Condition()
        self._open = True
        host = address.host or ("::" if socket.has_dualstack_ipv6() else "")
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, address.port), _Handler)
        except (OSError, UnicodeError, TypeError) as error:  # the last two: a bad host name
            cause = getattr(error, "strerror", error)
            raise InputError(f"cannot listen on {address}: {cause}") from error
        self.address = Address(address.host, self.socket.getsockname()[1])
        threading.Thread(target=self._serve, name="http", daemon=True).start()

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:  # whatever net.ipv6.bindv6only says
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def close(self) -> None:
        self._open = False
        _hang_up(self.socket)
        with self._lock:
            for client in self._deadlines:
                _hang_up(client)

    def _serve(self) -> None:
        while self._open:
            with self._lock:
                has_room = self._lock.wait_for(self._has_room, _BACKOFF_SECONDS)
                due = next(iter(self._deadlines.values()), None)
                self.timeout = CLIENT_SECONDS if due is None else max(due - time.monotonic(), 0)
            if has_room:
                self.handle_request()
            self._evict()
        self.server_close()

    def _has_room(self) -> bool:
        """For one past the limit, which then takes the place of the longest waiting."""
        return self._connections <= client_limit()

    def _evict(self) -> None:
        """Drop those who are overdue and, past the limit, those who have waited longest."""
        with self._lock:
            for client, deadline in list(self._deadlines.items()):
                if deadline > time.monotonic() and len(self._deadlines) <= client_limit():
                    break
                del self._deadlines[client]
                _hang_up(client)

    def renew(self, client: socket.socket) -> None:
        with self._lock:
            self._deadlines.pop(client, None)  # to the back: the dict stays in deadline order
            self._deadlines[client] = time.monotonic() + CLIENT_SECONDS

    def get_request(self) -> tuple[socket.socket, Any]:
        try:
            client, address = super().get_request()
        except OSError as error:
            if error.errno in _OUT_OF_RESOURCES:  # the client still waits, so a retry would spin
                time.sleep(_BACKOFF_SECONDS)
            raise
        self.gate.refresh()
        if (access := self.gate.access) and access.tls:
            # The handshake happens on the first read, in the client's thread and on its clock.
            client = access.tls.wrap_socket(client, True, do_handshake_on_connect=False)
        return client, address

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._lock:
            self._connections += 1
        self.renew(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._deadlines.pop(request, None)
            super().shutdown_request(request)
            self._connections -= 1
            self._lock.notify()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):
            log.exception("a request failed")


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        # A TLS socket's own method would let its thread carry on in the clear.
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    server: WebServer
    protocol_version = "HTTP/1.1"
    wbufsize = 64 << 10  # headers and body leave together
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        access = self.server.gate.access
        path, _, query = self.path.partition("?")
        page = self.server.pages.get(path)
        has_passwords = bool(access and access.users)
        # A kept-alive connection must not outlast the TLS settings that let it in.
        if getattr(self.connection, "context", None) is not (access.tls if access else None):
            self.close_connection = True
        authorization = self.headers.get("Authorization", "")
        if page and page.is_records and not authorization and self._is_shared_with():
            self._render(page, query, self._has_certificate() and not has_passwords)
            self.server.renew(self.connection)
        elif access and has_passwords and not access.accepts(authorization):
            self.close_connection = True
            self._answer(HTTPStatus.UNAUTHORIZED, b"A user and a password are needed.\n")
        elif page is None:
            self._answer(HTTPStatus.NOT_FOUND, b"See / and /metrics.\n")
        else:
            self._render(page, query, has_passwords or self._has_certificate())
            self.server.renew(self.connection)

    def _render(self, page: Page, query: str, has_logged_in: bool) -> None:
        viewer = Viewer.TRUSTED if has_logged_in else Viewer.REMOTE
        if page.is_records and not (has_logged_in or self._is_shared_with()):
            reason = b"Records are for clients that log in, and those in share_records_with.\n"
            self._answer(HTTPStatus.FORBIDDEN, reason)
            return
        if page.private and not has_logged_in:
            viewer = viewer_of(self.connection, self.headers)
        if page.private and viewer is Viewer.REMOTE:
            reason = b"This is shown on the agent's own host, or to clients that log in.\n"
            self._answer(HTTPStatus.FORBIDDEN, reason)
            return
        accept = self.headers.get("Accept", "")
        try:
            client = self.client_address[0], self.server.address.port
            body = page.render(Request(viewer, dict(parse_qsl(query)), client, accept))
        except InputError as error:
            self._answer(HTTPStatus.BAD_REQUEST, f"{error}\n".encode(errors="replace"))
        except Busy as error:
            self._answer(HTTPStatus.SERVICE_UNAVAILABLE, f"{error}\n".encode())
        except Exception:
            log.exception("a request failed")
            self._answer(HTTPStatus.INTERNAL_SERVER_ERROR, b"The agent failed; its log says why.\n")
        else:
            kind = page.content_type
            self._answer(HTTPStatus.OK, body, kind if isinstance(kind, str) else kind(accept))

    def _answer(self, status: HTTPStatus, body: bytes, content_type: str = "text/plain") -> None:
        access = self.server.gate.access
        headers = {
            "Server": "htl-agent",
            "Content-Type": content_type,
            "Content-Length": str(len(body)),
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
            **(access.headers if access else {}),
        }
        if status is HTTPStatus.UNAUTHORIZED:
            headers["WWW-Authenticate"] = 'Basic realm="htl-agent", charset="UTF-8"'
        if self.close_connection:
            headers["Connection"] = "close"
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def _is_shared_with(self) -> bool:
        return is_listed(self.connection, self.headers, self.server.gate.shared_with)

    def _has_certificate(self) -> bool:
        # Only a verified certificate shows, and only on a TLS socket.
        return bool(hasattr(self.connection, "getpeercert") and self.connection.getpeercert())

    def version_string(self) -> str:
        return "htl-agent"

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Clients must not be able to fill the log."""
