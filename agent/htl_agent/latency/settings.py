"""A `[[services]]` entry of the config."""

import fnmatch
import re
from collections.abc import Callable, Iterable
from typing import Annotated

from msgspec import Meta

from htl_agent.core.grid import Grid
from htl_agent.core.settings import Section
from htl_agent.models.registry import is_model_name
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

    @property
    def grid(self) -> Grid:
        return Grid(self.step_seconds)

    @property
    def unit(self) -> str | None:
        return self.labels.unit if self.labels else None

    @property
    def measure(self) -> str:
        return self.labels.measure if self.labels else ""


def host_matcher(patterns: Iterable[str]) -> Callable[[str], object]:
    """True for a host that has one of these names or patterns, in any letter case."""
    either = "|".join(map(fnmatch.translate, patterns))
    return re.compile(either or "(?!)", re.IGNORECASE).match
