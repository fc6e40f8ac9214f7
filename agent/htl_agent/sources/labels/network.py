"""Connections to the one address that the config names: no proxy, and no redirect."""

import base64
import errno
import http.client
import socket
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from htl_agent import __version__
from htl_agent.core.address import Address
from htl_agent.core.errors import InputError
from htl_agent.core.files import check_small_file, read_secret
from htl_agent.core.tls import client_context
from htl_agent.sources.labels.settings import LabelSettings
from htl_agent.sources.labels.source import LabelError

MAX_REPLY_BYTES = 8_000_000
_PAUSE_SECONDS = 5
_OWN_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)


class Reply(NamedTuple):
    status: int
    body: bytes
    seconds: float  # from the request to the last byte, on a connection that was already open


class Endpoint:
    def __init__(self, settings: LabelSettings) -> None:
        self.settings = settings
        self.name = str(Address(*settings.address))  # the rest of a URL may hold a secret
        self._tls = None
        if settings.url.scheme in ("https", "rediss"):
            check_small_file(settings.ca_file, "ca_file")
            try:
                self._tls = client_context(settings.ca_file)
            except OSError as error:
                raise InputError(f"ca_file {settings.ca_file}: {error.strerror}") from None
        self._authorization()

    @contextmanager
    def failures(self) -> Iterator[None]:
        """Turns what can go wrong on the way into LabelError."""
        try:
            yield
        except TimeoutError:
            problem = f"{self.name}: no answer in {self.settings.timeout_seconds:g} s"
            raise LabelError("timeout", problem, is_outage=True) from None
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            is_outage = getattr(error, "errno", None) not in _OWN_SHORTAGES
            raise LabelError("unreachable", f"{self.name}: {cause}", is_outage=is_outage) from None
        except http.client.HTTPException:
            problem = f"{self.name}: not a whole HTTP reply"
            raise LabelError("error_reply", problem, is_outage=True) from None
        except InputError as error:
            raise LabelError("invalid", str(error)) from None

    def connect(self) -> socket.socket:
        plain = socket.create_connection(self.settings.address, self.settings.timeout_seconds)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._tls is None:
            return plain
        return self._tls.wrap_socket(plain, server_hostname=self.settings.address[0])

    def since(self, started: float) -> float:
        """A socket's time-out is for each read, so a reply that trickles in needs this too."""
        seconds, timeout = time.monotonic() - started, self.settings.timeout_seconds
        if seconds > 2 * timeout + _PAUSE_SECONDS:  # a read would have timed out by now
            raise LabelError("stale", f"{self.name}: the agent was paused while it waited")
        if seconds > timeout:
            raise TimeoutError
        return seconds

    def get(self, target: str) -> Reply:
        headers = {"Host": self.settings.url.netloc, "User-Agent": f"htl-agent/{__version__}"}
        headers |= {name.title(): value for name, value in self.settings.headers.items()}
        with self.failures(), closing(http.client.HTTPConnection(*self.settings.address)) as web:
            headers |= self._authorization()
            web.sock = self.connect()
            started = time.monotonic()
            web.request("GET", target, headers=headers)
            with web.getresponse() as response:
                body = bytearray()
                while part := response.read1(1 << 16):
                    body += part
                    self.since(started)
                    if len(body) > MAX_REPLY_BYTES:
                        problem = f"{self.name}: the reply is over {MAX_REPLY_BYTES:,} bytes"
                        raise LabelError("error_reply", problem)
                if response.length:
                    raise http.client.IncompleteRead(b"")
                return Reply(response.status, bytes(body), self.since(started))

    def _authorization(self) -> dict[str, str]:
        """Read each time, since tokens are renewed in place."""
        if path := self.settings.token_file:
            token = read_secret(path, "token_file").strip()
            if not (token.isascii() and token.isprintable()):
                raise InputError(f"token_file {path}: not one line of ASCII")
            return {"Authorization": f"Bearer {token}"}
        if path := self.settings.password_file:
            login = f"{self.settings.username}:{read_secret(path, 'password_file')}"
            return {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
        return {}
