"""What was wrong at a time or over a span, and which parts of it have no data."""

import time
from math import inf
from typing import NamedTuple

import msgspec

from htl_agent.api.changes import Change, changes_with
from htl_agent.api.filters import Filter
from htl_agent.api.journals import Source, only_host, open_sources
from htl_agent.api.past_incidents import Incident, chosen_incidents
from htl_agent.core.errors import InputError
from htl_agent.core.times import Moment, parse_span, parse_time
from htl_agent.sinks.journal import Gap, PastFinding, Span
from htl_agent.sinks.journal.database import AnyPath
from htl_agent.sinks.journal.gaps import Coverage

MAX_FINDINGS = 10_000
_EXPLAINED = 10
_DEFAULT_SECONDS = 86_400


class ExplainedFinding(PastFinding, frozen=True, kw_only=True):
    moved: list[Change] | None = None  # worked out for the ten worst findings


class Report(NamedTuple):
    since: float
    until: float
    findings: list[ExplainedFinding]  # by start
    gaps: list[Gap]
    left_out: int  # findings past MAX_FINDINGS, the mildest and oldest
    kept: Span | None  # the whole journal's first and last time
    is_fleet: bool
    has_data: bool  # without any, having no findings says nothing
    incidents: list[Incident]  # by start


def history(
    state_dir: AnyPath | None = None,
    *,
    at: Moment | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    port: int | None = None,
    peer: str | None = None,
    cause: str | None = None,
    host: str | None = None,
) -> Report:
    """The findings and incidents open `at` a time, or at any time in a span.

    By default that is the last day kept.
    """
    return read_report(state_dir, at, since, until, Filter(port, peer, cause), host)


def read_report(
    state_dir: AnyPath | None,
    at: Moment | None,
    since: Moment | None,
    until: Moment | None,
    wanted: Filter,
    host: str | None,
    members: int | None = None,
) -> Report:
    """`members` is for a reader of incidents alone, who needs so many findings of each.

    A fleet's findings are many, so the report then lacks the others, unless it has no incident.
    """
    now = time.time()
    if at is None:
        start, end = parse_span(since, until, now)
    elif since is None and until is None:
        start = end = parse_time(at, now)
    else:
        raise InputError("give a time with --at, or a span with --since and --until, not both")
    with open_sources(state_dir, None) as all_sources:
        sources = all_sources if host is None else only_host(all_sources, host)
        kept = sources[0].journal.extent()
        span = _span(start, end, kept or Span(now, now), now)
        recorded = all_sources[0].journal.incidents(*span, MAX_FINDINGS)
        among = None
        if members and recorded and host is None and wanted == Filter(None, None, None):
            among = {it.host for past in recorded for it in past.record.findings[:members]}
        every = [
            (finding, source)
            for source in all_sources
            for finding in source.journal.findings(*span, limit=100 * MAX_FINDINGS, among=among)
        ]
        host = sources[0].host
        found = [
            (finding, source)
            for finding, source in every
            if wanted.matches(finding)
            and (host is None or (finding.host == host and source.journal is sources[0].journal))
        ]
        incidents = [*chosen_incidents(recorded, [it for it, _ in every], wanted, host)]
        if not (found or incidents):
            wanted.check_names()
        found = [] if among else found
        found.sort(key=lambda it: (it[0].rank, -(it[0].end or inf)))
        findings = [
            ExplainedFinding(
                **msgspec.structs.asdict(finding),
                moved=changes_with(source.journal, finding) if place < _EXPLAINED else None,
            )
            for place, (finding, source) in enumerate(found[:MAX_FINDINGS])
        ]
        covered = [it for source in sources for it in _coverage(source, span)]
        is_fleet = any(source.journal.is_fleet for source in sources)
    gaps = sorted((gap for it in covered for gap in it.gaps(span)), key=lambda gap: gap.start)
    has_data = bool(findings or incidents) or any(it.watched(span, wholly=False) for it in covered)
    findings.sort(key=lambda it: (it.start, it.rank, it.host, it.cause, it.subject))
    incidents.sort(key=lambda it: (it.start, it.rank))
    left_out = len(found) - len(findings)
    return Report(*span, findings, gaps, left_out, kept, is_fleet, has_data, incidents)


def _span(since: float | None, until: float | None, kept: Span, now: float) -> Span:
    present = max(now, kept.end)
    until = present if until is None else until
    if since is None:
        since = min(max(min(until, kept.end) - _DEFAULT_SECONDS, kept.start), until)
    return Span(since, max(since, min(until, present)))


def _coverage(source: Source, span: Span) -> list[Coverage]:
    journal = source.journal
    if source.host or not (journal.is_fleet or source.skipped):
        return [journal.coverage_of(span, source.host)]
    return [it for it in journal.coverage_of_each(span) if it.host != source.skipped]
