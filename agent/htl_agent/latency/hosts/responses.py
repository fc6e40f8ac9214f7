"""What the sockets show of this host's ports and dependencies, as the daemon hands it over."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import msgspec


class SlowDependency(msgspec.Struct, frozen=True):
    name: str  # as in its own finding
    port: int | None
    seconds: float  # its response time, or for how long it has not answered
    usual_seconds: float | None  # None if it does not answer

    @property
    def trouble(self) -> str:
        return f"{self.name} {'does not answer' if self.usual_seconds is None else 'is slow'}"


def slow_dependency(
    cause: str, subject: str, port: int | None, measures: Mapping[str, float]
) -> SlowDependency | None:
    """From a finding about a dependency, if that is about its answers."""
    if cause == "slow_responses":
        usual = measures.get("usual_seconds", 0.0)
        return SlowDependency(subject, port, measures.get("mean_seconds", 0.0), usual)
    if cause == "not_answering":
        return SlowDependency(subject, port, measures.get("silent_seconds", 0.0), None)
    return None


class Responses(NamedTuple):
    time: float
    port_means: Mapping[int, float]  # seconds, of this poll's answers alone
    not_answering: Collection[int]
    listening: Collection[int]
    slow_dependencies: Sequence[SlowDependency]
    callers: Mapping[str, Collection[int]]  # the ports that wait for each of those
