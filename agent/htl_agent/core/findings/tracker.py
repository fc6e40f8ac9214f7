"""Opening, holding and ending findings, whichever pipeline observes them."""

import logging
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from htl_agent.core.findings.magnitude import GROWTH
from htl_agent.core.findings.resolve import Mute, resolve
from htl_agent.core.findings.types import Finding, Observation
from htl_agent.core.records import REMINDER_SECONDS, FindingEvent, FindingRecord
from htl_agent.core.severity import SEVERITIES, Harm, Severity

log = logging.getLogger(__name__)

MAX_FINDINGS = 200  # for each pipeline, the worst first
_GAP_SECONDS = 2.5  # a cause that hides for longer before it opens starts afresh
_TAIL_SECONDS = 10  # for which a cause outlasts itself, while one that it explains trails off
_GROWTH_SECONDS = 10  # harm that has grown is recorded again so soon
_HARMS = {"critical": Harm.most_work, "warning": Harm.some_work, "info": Harm.none}

_Key = tuple[str, str]  # cause and subject


@dataclass(slots=True)
class _Held:
    pipeline: str
    seen: Observation  # the latest at the severity that is held
    start: float | None  # on the wall clock; None once it has been hidden
    explains_more: bool = False  # that still shows
    is_fresh: bool = True  # it showed in its pipeline's last poll
    # For each severity, the first and last time of its present run, on the monotonic clock.
    runs: dict[Severity, tuple[float, float]] = field(default_factory=dict)

    @property
    def severity(self) -> Severity | None:
        """None until it has lasted."""
        return next((it for it in SEVERITIES if self._has_lasted(it)), None)

    def advance(self, seen: Observation | None, now: float) -> None:
        """Each severity opens and ends by the cause's own times, so the worst outlasts a lull."""
        self.is_fresh = seen is not None
        for severity in SEVERITIES[seen.rank :] if seen else ():
            self.runs[severity] = self.runs.get(severity, (now,))[0], now
        for severity, (_, last) in list(self.runs.items()):
            limit = self.seen.cause.ends_after if self._has_lasted(severity) else _GAP_SECONDS
            if now - last > limit + _TAIL_SECONDS * self.explains_more:
                del self.runs[severity]
        held = self.severity
        if seen and (held is None or SEVERITIES.index(held) >= seen.rank):
            self.seen = seen
        if held and held != self.seen.severity:
            self.seen = replace(self.seen, harm=_HARMS[held])

    def _has_lasted(self, severity: Severity) -> bool:
        first, last = self.runs.get(severity, (1, 0))
        return last - first >= 0.9 * self.seen.cause.opens_after  # polls are never quite on time


class FindingTracker:
    def __init__(self) -> None:
        self.left_out: Counter[Severity] = Counter()  # open, but past MAX_FINDINGS
        self._held: dict[_Key, _Held] = {}
        self._open: dict[_Key, Finding] = {}
        self._recorded: dict[_Key, tuple[float, Finding]] = {}

    def open(self) -> list[Finding]:
        """The worst first and, among equals, the subjects that have a name."""
        return sorted(self._open.values(), key=self._urgency)

    def update(
        self,
        by_pipeline: Mapping[str, Iterable[Observation] | None],
        mutes: Sequence[Mute],
        monotonic: float,
        wall: float,
    ) -> list[FindingRecord]:
        """None stands for a pipeline with no data in this poll, whose findings stay as they are."""
        for pipeline, observed in by_pipeline.items():
            if observed is not None:
                self._hold(pipeline, observed, monotonic, wall)
        if not (self._held or self._open):
            return []
        # What was hidden is not brought out when it no longer shows itself.
        candidates = {
            key: it.seen
            for key, it in self._held.items()
            if it.severity and (it.is_fresh or key in self._open)
        }
        resolved = {(it.cause, it.subject): it for it in resolve(candidates.values(), mutes)}
        shown = self._within_cap(resolved)
        records = []
        for key in [key for key in self._open if key not in shown]:
            reason = "it no longer shows"
            if key in candidates:
                is_explained = key not in resolved
                reason = (
                    "another cause explains it" if is_explained else "worse ones take its place"
                )
            records.append(self._end(key, wall, reason))
        for key in candidates.keys() - shown.keys():
            self._held[key].start = None
        for key, finding in shown.items():
            trailing = (self._held.get((it, finding.subject)) for it in finding.also_seen)
            self._held[key].explains_more = any(
                it and it.is_fresh and it.severity == finding.severity for it in trailing
            )
            records += self._refresh(key, finding, monotonic, wall)
        return records

    def end_all(
        self, wall: float, reason: str, pipelines: Container[str] | None = None
    ) -> list[FindingRecord]:
        """Of these pipelines, or of all."""
        self._held = {
            key: it
            for key, it in self._held.items()
            if pipelines is not None and it.pipeline not in pipelines
        }
        return [self._end(key, wall, reason) for key in list(self._open) if key not in self._held]

    def _hold(
        self, pipeline: str, observed: Iterable[Observation], monotonic: float, wall: float
    ) -> None:
        worst = {it.key: it for it in sorted(observed, key=lambda it: -it.rank)}
        for key, seen in worst.items():
            self._held.setdefault(key, _Held(pipeline, seen, wall))
        for key, held in list(self._held.items()):
            if held.pipeline == pipeline:
                held.advance(worst.get(key), monotonic)
                if not held.runs:
                    del self._held[key]

    def _within_cap(self, resolved: dict[_Key, Finding]) -> dict[_Key, Finding]:
        self.left_out = Counter()
        if len(resolved) <= MAX_FINDINGS:
            return resolved
        shown, taken = {}, Counter[str]()
        for key in sorted(resolved, key=lambda it: self._urgency(self._dated(resolved[it]))):
            taken[pipeline := self._held[key].pipeline] += 1
            if taken[pipeline] <= MAX_FINDINGS:
                shown[key] = resolved[key]
            else:
                self.left_out[resolved[key].severity] += 1
        return shown

    def _dated(self, finding: Finding) -> Finding:
        before = self._open.get((finding.cause, finding.subject))
        return msgspec.structs.replace(finding, start=before.start if before else float("inf"))

    @staticmethod
    def _urgency(it: Finding) -> tuple[int, bool, bool, float, str, str]:
        is_unnamed = bool(it.peer and it.peer in it.subject)
        return it.rank, it.muted, is_unnamed, it.start or 0, it.cause, it.subject

    def _refresh(
        self, key: _Key, now: Finding, monotonic: float, wall: float
    ) -> list[FindingRecord]:
        before = self._open.get(key)
        if before:  # a socket's owner may be known in one poll and not in the next
            route, process = now.route or before.route, now.process or before.process
            now = msgspec.structs.replace(now, start=before.start, route=route, process=process)
        else:
            now = msgspec.structs.replace(now, start=self._held[key].start or wall)
        self._open[key] = now
        if now.severity != "info" and now.rank < (before.rank if before else len(SEVERITIES)):
            log.warning("%s (%s) on %s: %s", now.cause, now.severity, now.subject, now.evidence)
        is_same = before and (before.severity, bool(before.process)) == (
            now.severity,
            bool(now.process),
        )
        if is_same:
            at, recorded = self._recorded[key]
            if monotonic - at < (
                _GROWTH_SECONDS if _has_grown(recorded, now) else REMINDER_SECONDS
            ):
                return []
        self._recorded[key] = monotonic, now
        return [_record(wall, "ongoing" if before else "start", now)]

    def _end(self, key: _Key, wall: float, reason: str) -> FindingRecord:
        finding = self._open.pop(key)
        del self._recorded[key]
        if finding.severity != "info":
            log.info("%s on %s ended: %s", finding.cause, finding.subject, reason)
        return _record(wall, "end", finding, reason)


def _has_grown(before: Finding, now: Finding) -> bool:
    return now.severity != "info" and any(
        now.measures.get(name, 0) > GROWTH * value > 0 for name, value in before.measures.items()
    )


def _record(
    wall: float, event: FindingEvent, finding: Finding, reason: str | None = None
) -> FindingRecord:
    fields = msgspec.structs.asdict(finding)
    del fields["end"]
    return FindingRecord(wall, event, **fields, reason=reason)
