"""The `[kafka]` table: brokers, topic, TLS and SASL."""

import re
from pathlib import Path
from typing import Literal

from htl_agent.core.settings import Section

_BROKER = re.compile(r"(?:\[[0-9a-fA-F:.]+\]|[\w.-]+)(?::(\d{1,5}))?", re.ASCII)


class KafkaSettings(Section, frozen=True):
    brokers: tuple[str, ...] = ()
    topic: str = "htl-records"
    tls: bool | None = None  # unset: on with any certificate file or SASL
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    username: str | None = None
    password_file: Path | None = None
    compression: Literal["gzip", "none"] = "gzip"  # every consumer reads gzip
    api_version: str | None = None
    timeout_seconds: float = 15.0

    def __post_init__(self) -> None:
        for broker in self.brokers:
            match = _BROKER.fullmatch(broker)
            if not match or not 0 < int(match[1] or 9092) < 65536:
                # The value is not shown: a URL pasted here may hold a password.
                raise ValueError('brokers must be a list like ["kafka1:9092", "[::1]:9092"]')
        if not re.fullmatch(r"[\w.-]{1,249}", self.topic, re.ASCII) or self.topic in (".", ".."):
            raise ValueError("topic must be 1 to 249 letters, digits, dots, dashes or underscores")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise ValueError("tls is false, but ca_file or cert_file is set")
        sasl = (self.sasl_mechanism, self.username, self.password_file)
        if any(sasl) and not all(sasl):
            raise ValueError("sasl_mechanism, username and password_file must be set together")
        if self.api_version is not None and not re.fullmatch(
            r"[1-9]\.[0-9]+(\.[0-9]+)?", self.api_version
        ):
            raise ValueError('api_version must be a Kafka version from 1.0 on, like "2.3"')
        if not 0.1 <= self.timeout_seconds <= 300:
            raise ValueError("timeout_seconds must be from 0.1 to 300")

    @property
    def uses_tls(self) -> bool:
        if self.tls is None:
            return bool(self.ca_file or self.cert_file or self.sasl_mechanism)
        return self.tls
