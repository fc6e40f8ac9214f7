"""The findings of all pipelines."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from htl_agent.core.finding_tracker import FindingTracker, Mute, worst_first
from htl_agent.core.findings import Finding, Observation
from htl_agent.core.records import FindingRecord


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
        # A service that pages speaks for its port, whose findings then only add detail.
        paging = (it for it in self._trackers["latency"].open() if it.severity == "critical")
        covered = {f":{it.port}" for it in paging if it.port}
        records = []
        for pipeline, seen in by_pipeline.items():
            if seen is not None:
                seen = (
                    replace(it, severity="info") if it.subject.name in covered else it
                    for it in seen
                )
                records += self._trackers[pipeline].update(seen, monotonic, wall, mutes)
        return records

    def open(self) -> list[Finding]:
        return worst_first(it for tracker in self._trackers.values() for it in tracker.open())

    def end_all(self, wall: float) -> list[FindingRecord]:
        reason = "the agent stopped, and it may go on"
        return [it for tracker in self._trackers.values() for it in tracker.end_all(wall, reason)]
