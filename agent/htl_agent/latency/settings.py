"""A `[[services]]` entry of the config."""

import fnmatch
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta

from htl_agent.brokers.settings import KafkaSettings
from htl_agent.core.grid import Grid
from htl_agent.core.settings import Section
from htl_agent.models.registry import is_model_name
from htl_agent.sinks.journal import JournalSettings
from htl_agent.sources.labels.settings import LabelSettings

MAX_SERVICES = 100


class ServiceSettings(Section, frozen=True):
    name: str
    hosts: tuple[str, ...] = ()  # names or shell patterns; none is this host alone
    labels: LabelSettings | None = None
    step_seconds: Annotated[float, Meta(ge=0.1, le=60)] = 1.0  # from one row to the next

    def __post_init__(self) -> None:
        if not is_model_name(self.name):
            raise ValueError(
                "name must be up to 64 letters, digits, '_', '-' and '.', "
                "starting with a letter or digit"
            )
        for host in self.hosts:
            if not re.fullmatch(r"[\w.*?!\[\]-]{1,253}", host):
                raise ValueError(f'hosts: {host!r} is not a host name or a pattern like "kv*"')

    def has_other_hosts(self, hostname: str) -> bool:
        return any(host.casefold() != hostname.casefold() for host in self.hosts)

    @property
    def grid(self) -> Grid:
        return Grid(self.step_seconds)

    @property
    def unit(self) -> str | None:
        return self.labels.unit if self.labels else None

    @property
    def measure(self) -> str:
        return self.labels.measure if self.labels else ""


class LatencySettings(NamedTuple):
    """The parts of the config that the latency pipeline reads."""

    state_dir: Path
    hostname: str
    services: tuple[ServiceSettings, ...]
    kafka: KafkaSettings
    journal: JournalSettings

    @property
    def fleet_kafka(self) -> KafkaSettings | None:
        """None unless some service needs other hosts' rows."""
        is_needed = any(it.has_other_hosts(self.hostname) for it in self.services)
        return self.kafka if is_needed else None


def host_matcher(patterns: Iterable[str]) -> Callable[[str], object]:
    """True for a host that has one of these names or patterns, in any letter case."""
    either = "|".join(map(fnmatch.translate, patterns))
    return re.compile(either or "(?!)", re.IGNORECASE).match
