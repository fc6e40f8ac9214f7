"""TLS and basic auth, from a file with the keys of Prometheus's web config."""

import base64
import hashlib
import re
import ssl
import threading
import time
from pathlib import Path
from typing import Annotated, Literal

import bcrypt
import msgspec
import yaml

from htl_agent.core.errors import InputError
from htl_agent.core.files import stamp
from htl_agent.core.settings import Section, paths_beside, read_settings

_BCRYPT = re.compile(r"\$2[aby]\$(0[4-9]|1[0-6])\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}")
_BCRYPT_BYTES = 72  # it reads no more of a password
_TURN_SECONDS = 3
_VERSIONS = {"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3}
_CLIENT_CERTS = {
    "NoClientCert": ssl.CERT_NONE,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}
_Header = Literal[
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
]


class TlsSettings(Section, frozen=True):
    cert_file: Path
    key_file: Path
    client_auth_type: Literal[
        "NoClientCert", "VerifyClientCertIfGiven", "RequireAndVerifyClientCert"
    ] = "NoClientCert"
    client_ca_file: Path | None = None
    min_version: Literal["TLS12", "TLS13"] = "TLS12"
    max_version: Literal["TLS12", "TLS13"] = "TLS13"

    def __post_init__(self) -> None:
        if (self.client_ca_file is None) != (self.client_auth_type == "NoClientCert"):
            raise ValueError("client_ca_file and client_auth_type must be set together")
        if self.min_version > self.max_version:
            raise ValueError("min_version is above max_version")

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.cert_file, self.key_file, self.client_ca_file) if path]


class HttpSettings(Section, frozen=True):
    http2: bool = True  # permits it; clients settle on HTTP/1.1
    headers: dict[_Header, Annotated[str, msgspec.Meta(pattern=r"\A[ -~]*\Z")]] = {}


class WebSettings(Section, frozen=True):
    tls_server_config: TlsSettings | None = None
    http_server_config: HttpSettings = HttpSettings()
    basic_auth_users: dict[str, str] = {}

    def __post_init__(self) -> None:
        for user, digest in self.basic_auth_users.items():
            if not _BCRYPT.fullmatch(digest):
                raise ValueError(f"basic_auth_users: {user} needs a bcrypt hash of cost 4 to 16")


def read_web_settings(path: Path) -> WebSettings:
    try:
        keys = yaml.safe_load(read_settings(path)) or {}
        return msgspec.convert(keys, WebSettings, dec_hook=paths_beside(path))
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The parser's own message quotes the file, hashes and all.
        mark = getattr(error, "problem_mark", None)
        raise InputError(
            f"{path}: {f'line {mark.line + 1}: ' if mark else ''}not valid YAML"
        ) from None


class Access:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.stamps = {path: stamp(path)}  # each before its file is read, so no change is missed
        settings = read_web_settings(path)
        tls = settings.tls_server_config
        self.stamps |= {file: stamp(file) for file in (tls.files if tls else ())}
        self.tls = _context(tls) if tls else None
        self.headers: dict[str, str] = dict(settings.http_server_config.headers.items())
        self.users = {user.encode(): it.encode() for user, it in settings.basic_auth_users.items()}
        self._accepted: set[bytes] = set()
        self._turn = threading.Lock()

    @property
    def demands(self) -> set[str]:
        """What a client cannot do without."""
        asked = {
            "passwords": self.users,
            "TLS": self.tls,
            "client certificates": self.tls and self.tls.verify_mode == ssl.CERT_REQUIRED,
        }
        return {name for name, is_asked in asked.items() if is_asked}

    def accepts(self, authorization: str) -> bool:
        """Hashing is slow by design, so a right password is hashed once and wrong ones queue."""
        scheme, _, encoded = authorization.partition(" ")
        try:
            user, _, password = base64.b64decode(encoded).partition(b":")
        except ValueError:
            return False
        password = password[:_BCRYPT_BYTES]
        if (digest := hashlib.sha256(user + b":" + password).digest()) in self._accepted:
            return True
        if scheme.lower() != "basic" or not self._turn.acquire(timeout=_TURN_SECONDS):
            return False
        try:
            started = time.thread_time()
            # An unknown user takes as long as a known one.
            expected = self.users.get(user) or next(iter(self.users.values()))
            if bcrypt.checkpw(password, expected) and user in self.users and b"\0" not in password:
                self._accepted.add(digest)
                return True
            time.sleep(4 * (time.thread_time() - started))
            return False
        finally:
            self._turn.release()


def _context(settings: TlsSettings) -> ssl.SSLContext:
    for path in settings.files:
        read_settings(path)  # OpenSSL does not say which one it cannot read
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = _VERSIONS[settings.min_version]
    context.maximum_version = _VERSIONS[settings.max_version]
    context.verify_mode = _CLIENT_CERTS[settings.client_auth_type]
    try:
        context.load_cert_chain(settings.cert_file, settings.key_file, password="")  # never prompt
        if settings.client_ca_file:
            context.load_verify_locations(settings.client_ca_file)
    except OSError as error:
        files = ", ".join(map(str, settings.files))
        raise InputError(f"{files}: not PEM certificates and their unencrypted key") from error
    return context
