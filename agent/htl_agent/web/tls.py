"""The web config's `tls_server_config`, and the OpenSSL context that it stands for."""

import re
import ssl
from pathlib import Path
from typing import Literal

from htl_agent.core.errors import InputError
from htl_agent.core.files import check_small_file
from htl_agent.core.settings import Section

_Version = Literal["TLS10", "TLS11", "TLS12", "TLS13"]
_VERIFY_MODES = {
    "NoClientCert": ssl.CERT_NONE,
    "RequestClientCert": ssl.CERT_NONE,  # which admits everyone and verifies no one
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}
# The one that most clients have comes first, because Python can offer only one.
_CURVES = {
    "CurveP256": "prime256v1",
    "CurveP384": "secp384r1",
    "CurveP521": "secp521r1",
    "X25519": "X25519",
}
_TLS12_SUITE = re.compile(
    r"TLS_(?:RSA|(ECDHE_(?:RSA|ECDSA)))_WITH_"
    r"(?:(CHACHA20_POLY1305)_SHA256|(AES_(?:128|256))_(?:CBC_(SHA)|(GCM_SHA(?:256|384))))"
)
_TLS13_SUITE = re.compile(r"TLS_(AES_128_GCM_SHA256|AES_256_GCM_SHA384|CHACHA20_POLY1305_SHA256)")


class TlsSettings(Section, frozen=True):
    cert_file: Path
    key_file: Path
    client_auth_type: str = "NoClientCert"
    client_ca_file: Path | None = None
    min_version: _Version = "TLS12"
    max_version: _Version = "TLS13"
    cipher_suites: tuple[str, ...] = ()
    curve_preferences: tuple[str, ...] = ()
    prefer_server_cipher_suites: str = ""  # the server's order always counts, as in Prometheus

    def __post_init__(self) -> None:
        if self.client_auth_type not in _VERIFY_MODES:
            raise ValueError(
                f"client_auth_type {self.client_auth_type} is not supported:"
                f" use one of {', '.join(_VERIFY_MODES)}"
            )
        asks = self.client_auth_type != "NoClientCert"
        if (self.client_ca_file and not asks) or (self.verifies and not self.client_ca_file):
            raise ValueError("client_ca_file and client_auth_type must be set together")
        if self.max_version < "TLS12":
            raise ValueError("max_version: versions before TLS12 are not supported")
        if self.min_version > self.max_version:
            raise ValueError("min_version is above max_version")
        for suite in self.cipher_suites:
            if not (_TLS12_SUITE.fullmatch(suite) or _TLS13_SUITE.fullmatch(suite)):
                raise ValueError(f"cipher_suites: {suite} is unknown or not secure")
        if unknown := set(self.curve_preferences) - set(_CURVES):
            raise ValueError(f"curve_preferences: {min(unknown)} is unknown")

    @property
    def verifies(self) -> bool:
        return _VERIFY_MODES[self.client_auth_type] != ssl.CERT_NONE

    @property
    def files(self) -> dict[str, Path]:
        keys = "cert_file", "key_file", "client_ca_file"
        return {key: path for key in keys if (path := getattr(self, key))}


def server_context(settings: TlsSettings) -> ssl.SSLContext:
    for key, path in settings.files.items():
        check_small_file(path, key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = _VERIFY_MODES[settings.client_auth_type]
    _restrict(context, settings)
    try:
        context.load_cert_chain(settings.cert_file, settings.key_file, password="")  # never prompt
        if settings.client_ca_file:
            context.load_verify_locations(settings.client_ca_file)
    except OSError as error:
        files = ", ".join(map(str, settings.files.values()))
        raise InputError(f"{files}: not PEM certificates and their unencrypted key") from error
    return context


def _restrict(context: ssl.SSLContext, settings: TlsSettings) -> None:
    """As in Prometheus, `cipher_suites` leaves those of TLS 1.3 alone."""
    ciphers = [*filter(None, map(_openssl_name, settings.cipher_suites))]
    allows_tls12 = settings.min_version != "TLS13" and (ciphers or not settings.cipher_suites)
    context.minimum_version = ssl.TLSVersion.TLSv1_2 if allows_tls12 else ssl.TLSVersion.TLSv1_3
    if settings.max_version == "TLS12":
        if not allows_tls12:
            raise InputError("cipher_suites: none is for max_version TLS12")
        context.maximum_version = ssl.TLSVersion.TLSv1_2
    try:
        if ciphers:
            context.set_ciphers(":".join(ciphers))
        if curves := [name for name in _CURVES if name in settings.curve_preferences]:
            context.set_ecdh_curve(_CURVES[curves[0]])
    except (ssl.SSLError, ValueError) as error:
        raise InputError(
            "this Python's OpenSSL cannot keep to cipher_suites or curve_preferences:"
            " add a common one, such as CurveP256"
        ) from error


def _openssl_name(suite: str) -> str | None:
    """From the IANA name of a TLS 1.2 suite."""
    if match := _TLS12_SUITE.fullmatch(suite):
        return "-".join(filter(None, match.groups())).replace("AES_", "AES").replace("_", "-")
    return None
