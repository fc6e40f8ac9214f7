"""The course of a fleet's recent findings, and which of them came and went unseen."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from htl_agent.core.findings import Finding
from htl_agent.core.records import REMINDER_SECONDS, CallsRecord

if TYPE_CHECKING:
    from htl_agent.sources.fleet.reception import HostReception

_LATE_SECONDS = 10
_SHORTEST_SECONDS = 5  # a briefer finding may just have fallen between two polls
_OLDEST_SECONDS = 86_400  # before that, today's map may not fit
_SETTLES_SECONDS, _PATIENCE_SECONDS = 10, 120  # once all hosts have caught up; if some never do
_CALLS_SECONDS = 10  # between the records of calls that are kept
_MAX_COURSES, _MAX_FIGURES = 10_000, 50_000

Key = tuple[str, str, str, float]  # a finding's host, cause, subject and start


@dataclass(slots=True)
class Course:
    steps: list[tuple[float, Finding]] = field(default_factory=list)  # one for each severity
    last: float = -inf  # the time of its last record
    has_ended: bool = False

    @property
    def since(self) -> float:
        return self.steps[0][0]

    @property
    def until(self) -> float:
        """Its end may have been lost with its agent."""
        return self.last if self.has_ended else self.last + 1.25 * REMINDER_SECONDS

    def at(self, time: float) -> Finding | None:
        known = [it for since, it in self.steps if since <= time < self.until]
        return known[-1] if known and known[-1].severity != "info" else None


class Past(NamedTuple):
    unseen: set[Key]
    courses: dict[Key, Course]  # also the seen ones
    troubled_calls: dict[str, list[CallsRecord]]  # by host and time

    def calls_at(self, host: str, time: float) -> CallsRecord | None:
        own = self.troubled_calls.get(host, [])
        place = bisect_right(own, time + _CALLS_SECONDS / 2, key=lambda it: it.time)
        return own[place - 1] if place and time - own[place - 1].time < 2 * _CALLS_SECONDS else None


class Backlog:
    """Not thread-safe."""

    def __init__(self) -> None:
        self._courses: dict[Key, Course] = {}  # the oldest first
        self._unseen: set[Key] = set()
        self._calls: dict[str, list[CallsRecord]] = {}
        self._figures = 0
        self._now = self._waiting_since = self._caught_up_at = inf

    def add_finding(self, host: str, finding: Finding, time: float, *, has_ended: bool) -> None:
        if (key := _key(host, finding)) not in self._courses:
            if has_ended or finding.severity == "info":
                return
            self._courses[key] = Course()
            self._unseen.add(key)
            if len(self._courses) > _MAX_COURSES:
                self._unseen.discard(oldest := next(iter(self._courses)))
                del self._courses[oldest]
        if time >= (course := self._courses[key]).last:
            course.last, course.has_ended = time, has_ended
            if not course.steps or course.steps[-1][1].severity != finding.severity:
                course.steps.append((time, finding))

    def add_calls(self, host: str, record: CallsRecord) -> None:
        """Only late and troubled ones are kept. For the rest, the present's stand in."""
        is_late = record.time < self._now - _LATE_SECONDS
        if is_late and self._figures < _MAX_FIGURES and _is_troubled(record):
            own = self._calls.setdefault(host, [])
            if not own or record.time >= own[-1].time + _CALLS_SECONDS - 1:
                own.append(record)
                self._figures += _size(record)

    def mark_seen(self, host: str, findings: Iterable[Finding]) -> None:
        if self._unseen:
            self._unseen.difference_update(_key(host, it) for it in findings)

    def take(self, reception: Mapping[str, "HostReception"], now: float) -> Past | None:
        """Once the backlog has been read, if findings came and went in it."""
        self._now = now
        if not (self._unseen or self._calls):
            self._waiting_since = self._caught_up_at = inf
            return None
        behind = {host for host, it in reception.items() if not it.is_caught_up}
        if len(behind) == len(reception):
            self._waiting_since = self._caught_up_at = inf
            return None
        self._waiting_since = min(self._waiting_since, now)
        is_waiting = behind and now - self._waiting_since < _PATIENCE_SECONDS
        self._caught_up_at = inf if is_waiting else min(self._caught_up_at, now)
        if now - self._caught_up_at < _SETTLES_SECONDS:
            return None
        over = {it for it in self._unseen if it[0] not in behind and self._courses[it].until < now}
        self._unseen -= over
        calls, self._calls = self._calls, {it: self._calls[it] for it in behind & {*self._calls}}
        self._figures = sum(_size(it) for own in self._calls.values() for it in own)
        self._waiting_since = self._caught_up_at = inf
        missed = {it for it in over if self._courses[it].since > now - _OLDEST_SECONDS}
        lengths = (self._courses[it].until - self._courses[it].since for it in missed)
        is_worth_it = max(lengths, default=0) >= _SHORTEST_SECONDS
        return Past(missed, dict(self._courses), calls) if is_worth_it else None


def _key(host: str, finding: Finding) -> Key:
    return host, finding.cause, finding.subject, finding.start or 0


def _size(record: CallsRecord) -> int:
    return 1 + len(record.ports) + len(record.calls)


def _is_troubled(record: CallsRecord) -> bool:
    return any(it.waiters for it in record.calls) or any(
        it.unanswered or (it.mean or 0) > 1.5 * (it.usual or inf)
        for it in (*record.ports, *record.calls)
    )
