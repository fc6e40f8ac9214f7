"""What the page says of one moment: the present from the status, the past from the journal."""

import time
from collections.abc import Sequence
from typing import TypeVar

import msgspec

from htl_agent import __version__
from htl_agent.core.findings import Finding
from htl_agent.core.incidents import Edge, HostSummary, Node
from htl_agent.core.places import place_of
from htl_agent.core.records import MapRecord, ResponsesRecord
from htl_agent.core.wording import plural, size
from htl_agent.sinks.journal import History, PastIncident, Span
from htl_agent.sinks.journal.trails import SILENCE_SECONDS
from htl_agent.web.headline import Headline, past_headline, present_headline
from htl_agent.web.latencies import (
    Endpoint,
    Service,
    before,
    past_endpoints,
    past_services,
    present_endpoints,
    present_services,
)
from htl_agent.web.privacy import PublicPast, public_map
from htl_agent.web.problems import notes, problems
from htl_agent.web.status import Status
from htl_agent.web.viewer import Viewer

MAX_FINDINGS = 500
MAX_INCIDENTS = 100

_Marked = TypeVar("_Marked", Node, Edge, HostSummary)


class Incident(PastIncident, frozen=True):
    places: tuple[str, ...] = ()  # of the root, and of the second candidate

    @classmethod
    def of(cls, it: PastIncident) -> "Incident":
        roots = filter(None, [it.record.root, it.record.alternative])
        return cls(**msgspec.structs.asdict(it), places=(*map(place_of, roots),))


class Moment(msgspec.Struct, kw_only=True):
    host: str
    now: float
    time: float
    health: str
    headline: Headline
    is_fleet: bool
    incidents: list[Incident]
    map: MapRecord | None  # of one host, only while it has an incident
    findings: list[Finding]
    problems: list[str]
    notes: list[str] = []
    endpoints: list[Endpoint]
    services: list[Service]


def health(status: Status) -> str:
    journal, kafka = status.journal, status.kafka
    working = sum(not it.error for it in status.collectors.values())
    dropped = sum(journal.dropped.values()) + (sum(kafka.dropped.values()) if kafka else 0)
    parts = [
        f"htl-agent {__version__}",
        f"{working} of {len(status.collectors)} collectors work",
        f"the journal holds {size(journal.bytes)}",
        kafka and f"{plural(kafka.sent, 'record')} sent to Kafka",
        dropped and f"{plural(dropped, 'record')} dropped",
    ]
    return " · ".join(str(it) for it in parts if it)


def present_moment(status: Status) -> Moment:
    known = status.incidents
    return Moment(
        host=status.hostname,
        now=time.time(),
        time=status.polled_at,
        health=health(status),
        headline=present_headline(status),
        is_fleet=known.is_fleet,
        incidents=[Incident.of(PastIncident(it)) for it in known.open[:MAX_INCIDENTS]],
        map=known.map if known.is_fleet or known.open else None,
        findings=status.findings[:MAX_FINDINGS],
        problems=list(problems(status)),
        notes=list(notes(status)),
        endpoints=present_endpoints(status),
        services=[*present_services(status)],
    )


def past_moment(status: Status, history: History, at: float, viewer: Viewer) -> Moment:
    is_fleet, moment = status.incidents.is_fleet, Span(at, at)
    findings = sorted(history.findings(at, at, limit=MAX_FINDINGS), key=lambda it: it.rank)
    incidents = history.incidents(at, at, MAX_INCIDENTS)
    gaps = history.coverage_of(moment).gaps(moment)
    has_run = all(it.has_rows for it in gaps)
    calls = _map_at(history, at, incidents) if incidents or (is_fleet and has_run) else None
    public = None if viewer is Viewer.TRUSTED else PublicPast(status, history)
    if public:
        # A finding's words are as old as its last record.
        lately = before(history, ResponsesRecord, at, SILENCE_SECONDS)
        incidents = public.incidents(incidents, findings, lately)
        findings, calls = public.findings(findings, lately), calls and public_map(calls)
    if is_fleet:  # whose agent need not watch its own connections
        gaps = [it for it in gaps if it.down or not it.off]
    records = [it.record for it in incidents]
    return Moment(
        host=status.hostname,
        now=time.time(),
        time=at,
        health=health(status),
        headline=past_headline(records, findings, gaps, calls, is_fleet),
        is_fleet=is_fleet,
        incidents=[*map(Incident.of, incidents)],
        map=calls,
        findings=[*findings],
        problems=[f"At this moment {it.collectors}" for it in gaps if it.collectors],
        endpoints=past_endpoints(history, at, findings, public),
        services=[*past_services(status, history, at, findings)],
    )


def _map_at(history: History, at: float, incidents: Sequence[PastIncident]) -> MapRecord | None:
    """A map is a little older than the moment, and must not mark what had ended by then."""
    if (found := history.map_at(at)) is None:
        return None
    open_ids = {it.record.incident for it in incidents}
    if all(open_ids.issuperset(it.incidents) for it in found.nodes):
        return found
    kept = {it.id for it in found.nodes if open_ids.intersection(it.incidents)}
    hosts = {host for it in found.nodes if it.id in kept for host in it.hosts}
    return msgspec.structs.replace(
        found,
        nodes=[it if it.id in kept else _unmarked(it) for it in found.nodes],
        edges=[it if it.caller in kept else _unmarked(it) for it in found.edges],
        hosts=[it if it.host in hosts else _unmarked(it) for it in found.hosts],
    )


def _unmarked(it: _Marked) -> _Marked:
    ended = {"findings": 0} if isinstance(it, HostSummary) else {}
    return msgspec.structs.replace(it, role=None, severity=None, **ended) if it.role else it
