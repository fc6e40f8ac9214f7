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
from htl_agent.web.tls import TlsSettings, server_context

_BCRYPT = re.compile(r"\$2[aby]\$(0[4-9]|1[0-6])\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}")
_BCRYPT_BYTES = 72  # it reads no more of a password
_TURN_SECONDS = 3
_UNSET = ("", "~", "null", "Null", "NULL")
_TLS_SWITCHES = {"cert_file", "key_file", "client_ca_file", "client_auth_type"}
_UNSUPPORTED = {
    "cert": "put it in a file, and name that in cert_file",
    "key": "put it in a file, and name that in key_file",
    "client_ca": "put it in a file, and name that in client_ca_file",
    "client_allowed_sans": "name a CA that signs only these clients in client_ca_file",
    "rate_limit": "remove it; the agent limits its clients by itself",
}
_Header = Literal[
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
]


class HttpSettings(Section, frozen=True):
    http2: str = ""  # only permits it; clients settle on HTTP/1.1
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
        # Every value stays a string, as in Prometheus: a user may be called 1234 or `no`.
        keys = _set_keys(path, yaml.load(read_settings(path), yaml.BaseLoader) or {})
        return msgspec.convert(keys, WebSettings, dec_hook=paths_beside(path))
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The parser's own message quotes the file, hashes and all.
        mark = getattr(error, "problem_mark", None)
        raise InputError(
            f"{path}: {f'line {mark.line + 1}: ' if mark else ''}not valid YAML"
        ) from None


def _set_keys(path: Path, table: object) -> object:
    """Without the keys that are left empty, which Prometheus reads as not set."""
    if not isinstance(table, dict):
        return table
    keys = {key: value for key, value in table.items() if value not in _UNSET}
    for key in keys.keys() & _UNSUPPORTED:
        raise InputError(f"{path}: {key} is not supported: {_UNSUPPORTED[key]}")
    for key in keys.keys() & {"tls_server_config", "http_server_config"}:
        keys[key] = _set_keys(path, keys[key])
    tls = keys.get("tls_server_config")
    if isinstance(tls, dict) and tls.keys() <= set(TlsSettings.__struct_fields__) - _TLS_SWITCHES:
        del keys["tls_server_config"]
    return keys


class Access:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.stamps = {path: stamp(path)}  # each before its file is read, so no change is missed
        settings = read_web_settings(path)
        tls = settings.tls_server_config
        self.stamps |= {file: stamp(file) for file in (tls.files.values() if tls else ())}
        self.tls = server_context(tls) if tls else None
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
