"""The findings of all pipelines."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from htl_agent.core.finding_tracker import FindingTracker, Mute, worst_first
from htl_agent.core.findings import SEVERITIES, Finding, Observation
from htl_agent.core.records import FindingRecord


class _Told:
    """The ports whose trouble an open finding already tells under another name."""

    def __init__(self, of_flows: list[Finding], of_services: list[Finding]) -> None:
        self._paged = {f":{it.port}" for it in of_services if it.severity == "critical"}
        self._worst = {it.subject: it.rank for it in reversed(worst_first(of_flows))}

    def once(self, seen: Observation) -> Observation:
        """A service speaks for its port, and a port for the name under which this host calls it."""
        subject, rank = seen.subject, SEVERITIES.index(seen.severity)
        is_told = subject.name in self._paged or (
            subject.is_served_here and self._worst.get(f":{subject.port}", rank + 1) <= rank
        )
        return replace(seen, severity="info") if is_told else seen


class Findings:
    def __init__(self) -> None:
        self._trackers: dict[str, FindingTracker] = defaultdict(FindingTracker)

    def update(
        self,
        by_pipeline: Mapping[str, Iterable[Observation] | None],
        mutes: Sequence[Mute],
        monotonic: float,
        wall: float,
    ) -> list[FindingRecord]:
        """None stands for a pipeline with no data in this poll, whose findings stay as they are."""
        told = _Told(self._trackers["flows"].open(), self._trackers["latency"].open())
        return [
            record
            for pipeline, seen in by_pipeline.items()
            if seen is not None
            for record in self._trackers[pipeline].update(
                map(told.once, seen), monotonic, wall, mutes
            )
        ]

    def open(self) -> list[Finding]:
        return worst_first(it for tracker in self._trackers.values() for it in tracker.open())

    def end_all(self, wall: float) -> list[FindingRecord]:
        reason = "the agent stopped, and it may go on"
        return [it for tracker in self._trackers.values() for it in tracker.end_all(wall, reason)]
