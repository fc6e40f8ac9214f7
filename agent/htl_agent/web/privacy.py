"""What is left for a client that may not learn of processes, containers or their peers."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress
from math import inf
from typing import TypeVar

import msgspec
import numpy as np

from htl_agent.core.findings import Finding, with_next_step
from htl_agent.core.incidents import Edge, HostSummary, Member, Node, Root
from htl_agent.core.records import IncidentRecord, MapRecord, ResponseEntry, ResponsesRecord
from htl_agent.flows.responses.status import ResponseTimes
from htl_agent.flows.status import FlowReport
from htl_agent.incidents.status import IncidentsStatus
from htl_agent.latency.status import ServiceStatus
from htl_agent.sinks.journal import History, PastFinding, PastIncident, Series
from htl_agent.sinks.journal.kinds import CONTAINER_MARK
from htl_agent.sources.tcp.peers import network_name, peer_keys
from htl_agent.sources.tcp.sockets import chosen, endpoint
from htl_agent.web.status import Status

MASK = "(container)"
_WITHHELD = "It concerns a container, so the rest is shown only to root and clients that log in"
_NEXT_STEP = "run `sudo htl-agent top` on the host"
_OF_RESPONSES = ("slow_responses", "not_answering")
_PATH = re.compile(r"(?<!\S)/\S+")
_LOCAL_PORT = re.compile(r":\d+")
# A mount point below a runtime's folder, or from a part that holds an id.
_GUEST_PATH = re.compile(
    r"(.*?/(?:containers|containerd|crio|docker|kubelet|lx[cd]|incus|machines|nspawn)/).+"
    r"|(.*?/)[^/]*(?:[0-9a-f]{32}|[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}).*",
    re.DOTALL,
)

_Finding = TypeVar("_Finding", bound=Finding)
_Endpoint = ResponseTimes | ResponseEntry
_Either = TypeVar("_Either", ResponseTimes, ResponseEntry)


def _is_private(it: _Endpoint) -> bool:
    """A container's port is no secret, but what it calls is."""
    return it.in_container and bool(it.peer)


def _shown(endpoints: Sequence[_Either]) -> list[_Either]:
    """Without their workloads' names a port would come twice. Then the host's own is shown."""
    ports = {it.port: it for it in reversed(endpoints) if not it.peer}
    ports |= {it.port: it for it in endpoints if not (it.peer or it.workload)}
    return [it for it in endpoints if not _is_private(it) and (it.peer or ports[it.port] is it)]


def public_findings(findings: Sequence[_Finding], endpoints: Iterable[_Endpoint]) -> list[_Finding]:
    """Each keeps its cause, severity and times. `endpoints` are those of the same moment."""
    names = _private_names(findings, endpoints)
    return [_public(it, names) for it in findings]


def public_status(status: Status) -> Status:
    endpoints, tcp = status.responses.endpoints, status.tcp
    has_words = status.findings or status.latency.services or status.incidents.open
    has_guests = status.has_containers or any(it.in_container or it.workload for it in endpoints)
    if not (has_words or has_guests or status.incidents.map):  # as in most scrapes
        return status
    names = _private_names(status.findings, endpoints)
    services = tuple(_public_service(it, names) for it in status.latency.services)
    shown = tuple(
        replace(it, subject=f":{it.port}", workload=None) if it.workload else it
        for it in _shown(endpoints)
    )
    status = replace(
        status,
        findings=[_public(it, names) for it in status.findings],
        responses=replace(status.responses, endpoints=shown),
        tcp=replace(tcp, baselines=[it for it in tcp.baselines if not it.in_container]),
        latency=replace(status.latency, services=services),
        incidents=_public_incidents(status.incidents, names),
    )
    return _with_own_networks(status, tcp.flows) if tcp.flows and status.has_containers else status


class PublicPast:
    """Release 0.2.0 did not mark containers' dependencies, so where there are any, all may be."""

    def __init__(self, status: Status, history: History) -> None:
        self._marked_since = history.containers_since() if status.has_containers else -inf

    def findings(
        self, findings: Sequence[PastFinding], responses: Sequence[ResponsesRecord] = ()
    ) -> list[PastFinding]:
        marked = [
            msgspec.structs.replace(it, container=MASK)
            if it.cause in _OF_RESPONSES and (it.start or 0) < self._marked_since
            else it
            for it in findings
        ]
        return public_findings(marked, (it for each in responses for it in self._marked(each)))

    def incidents(
        self,
        incidents: Sequence[PastIncident],
        findings: Sequence[PastFinding],
        responses: Sequence[ResponsesRecord] = (),
    ) -> list[PastIncident]:
        names = _private_names(findings, (it for each in responses for it in each.endpoints))
        return [
            msgspec.structs.replace(it, record=_public_incident(it.record, names))
            for it in incidents
        ]

    def endpoints(self, record: ResponsesRecord) -> list[ResponseEntry]:
        return [msgspec.structs.replace(it, workload=None) for it in _shown(self._marked(record))]

    def series(self, series: Series) -> Series:
        """Of response times."""
        is_port = np.array([it.startswith(":") for it in series.names], bool)
        is_own = np.array([not it.startswith(CONTAINER_MARK) for it in series.names], bool)
        is_shown = is_port | (is_own & (series.times >= self._marked_since)[:, np.newaxis])
        kept = (is_shown & np.isfinite(series.mean)).any(axis=0)
        tables = (np.where(is_shown, it, np.nan) for it in (series.mean, series.low, series.peak))
        names = tuple(compress(series.names, kept))
        return Series(names, series.times, *(it[:, kept] for it in tables))

    def _marked(self, record: ResponsesRecord) -> list[ResponseEntry]:
        if record.time >= self._marked_since:
            return record.endpoints
        return [msgspec.structs.replace(it, in_container=True) for it in record.endpoints]


def _private_names(findings: Iterable[Finding], endpoints: Iterable[_Endpoint]) -> set[str]:
    """The subjects that another finding's words must not give away."""
    names, endpoints = {it.subject for it in findings if it.container}, list(endpoints)
    names |= {endpoint(it.peer, it.port) for it in endpoints if _is_private(it)}
    names |= {it.subject for it in endpoints if _is_private(it) and isinstance(it, ResponseTimes)}
    names |= {f"{it.workload}:{it.port}" for it in endpoints if it.workload and not it.peer}
    return {it for it in names if not _LOCAL_PORT.fullmatch(it)}


def _public(finding: _Finding, private_names: set[str]) -> _Finding:
    subject, facts, step = finding.subject, finding.facts, finding.next_step
    if subject.startswith("/") and (path := _GUEST_PATH.fullmatch(subject)):
        subject, step = f"{path[1] or path[2]}{MASK}", _NEXT_STEP
        facts = facts.replace(finding.subject, subject)
    elif finding.container:
        facts, step = _WITHHELD, _NEXT_STEP
        port = finding.served_port
        subject = _public_subject(subject, True, port)
        finding = msgspec.structs.replace(finding, port=port, peer=None, route=None)
    else:
        facts, step = _masked(facts, private_names), _masked(step, private_names)
    words = {"subject": subject, "evidence": with_next_step(facts, step), "next_step": step}
    return msgspec.structs.replace(finding, **words, process=None, container=None)


def _masked(text: str, names: set[str]) -> str:
    for name in sorted((it for it in names if it in text), key=len, reverse=True):
        text = re.sub(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)", MASK, text)
    return text


def _public_subject(subject: str, in_container: bool, served_port: int | None = None) -> str:
    if subject.startswith("/") and (path := _GUEST_PATH.fullmatch(subject)):
        return f"{path[1] or path[2]}{MASK}"
    if not in_container:
        return subject
    if served_port:
        return f":{served_port}"
    return local[0] if (local := _LOCAL_PORT.match(subject)) else MASK


def _public_incidents(known: IncidentsStatus, private_names: set[str]) -> IncidentsStatus:
    return replace(
        known,
        open=[_public_incident(it, private_names) for it in known.open],
        members={key: [*map(_public_member, each)] for key, each in known.members.items()},
        map=known.map and public_map(known.map),
    )


def _public_member(it: Member) -> Member:
    """As its own agent masks it, since the alerts join the two."""
    subject = _public_subject(it.subject, it.in_container, it.port)
    return it if subject == it.subject else msgspec.structs.replace(it, subject=subject)


def _public_incident(it: IncidentRecord, private_names: set[str]) -> IncidentRecord:
    """It keeps its cause, severity and times, and its agents' names."""
    roots, members = [it.root, *filter(None, [it.alternative])], [*map(_public_member, it.findings)]
    names = {*private_names, *it.private_names}
    names |= {old.subject for old, new in zip(it.findings, members, strict=True) if old is not new}
    for root in roots:
        names |= {name for name in (root.process, root.container) if name}
        if _public_subject(root.subject, bool(root.container)) != root.subject:
            names.add(root.subject)
        if root.container and all(root.host != member.host for member in members):
            names |= {root.host, it.page}  # peers, and no agents

    # Its evidence and next step are quoted from the findings at its root.
    is_inside = bool(it.root.container) or any(f.at_root and f.in_container for f in it.findings)

    def public_root(root: Root) -> Root:
        subject = _public_subject(root.subject, bool(root.container) or root.subject in names)
        is_withheld = is_inside or bool(root.container) or subject != root.subject
        return msgspec.structs.replace(
            root,
            host=_masked(root.host, names),
            subject=subject,
            next_step=_NEXT_STEP if is_withheld else _masked(root.next_step, names),
            port=None if MASK in subject else root.port,
            process=None,
            container=None,
        )

    def masked(texts: list[str]) -> list[str]:
        texts = [_PATH.sub(lambda path: _public_subject(path[0], False), text) for text in texts]
        return [_masked(text, names) for text in texts]

    return msgspec.structs.replace(
        it,
        summary=_masked(it.summary, names),
        root=public_root(it.root),
        page=_masked(it.page, names),
        evidence=[f"{_WITHHELD}."] if is_inside else masked(it.evidence),
        findings=members,
        ruled_out=it.ruled_out and _masked(it.ruled_out, names),
        alternative=it.alternative and public_root(it.alternative),
        changes=masked(it.changes),
        victims=[*dict.fromkeys(masked(it.victims))],
        private_names=[],
    )


def public_map(calls: MapRecord) -> MapRecord:
    """Of containers it keeps their ports and what has a part in an incident, without names."""
    parts: list[Node | Edge | HostSummary] = [*calls.nodes, *calls.edges, *calls.hosts]
    if not any(it.in_container for it in parts):
        return calls
    edges = [it for it in calls.edges if it.role or not it.in_container]
    joined = {end for it in edges for end in (it.caller, it.callee)}
    agents = {it.host for it in calls.hosts}
    nodes = [
        it
        for it in calls.nodes
        if not it.in_container or it.role or it.id in joined or agents.intersection(it.hosts)
    ]
    ids = {it.id: f"{MASK}{place}" if it.in_container else it.id for place, it in enumerate(nodes)}
    return msgspec.structs.replace(
        calls,
        nodes=[_nameless(it, ids[it.id], agents) if it.in_container else it for it in nodes],
        edges=[
            msgspec.structs.replace(it, caller=ids[it.caller], callee=ids[it.callee])
            for it in edges
            if it.caller in ids and it.callee in ids
        ],
        hosts=[
            msgspec.structs.replace(it, subject=None) if it.in_container else it
            for it in calls.hosts
        ],
    )


def _nameless(node: Node, new_id: str, agents: set[str]) -> Node:
    hosts = [it for it in node.hosts if it in agents]  # the others are a container's peers
    port = node.port if hosts else None
    name = MASK + f":{port}" * bool(port)
    return msgspec.structs.replace(node, id=new_id, name=name, port=port, hosts=hosts)


def _public_service(service: ServiceStatus, private_names: set[str]) -> ServiceStatus:
    if needed := service.hosts_needed:
        needed = msgspec.structs.replace(needed, why=_masked(needed.why, private_names))
        service = msgspec.structs.replace(service, hosts_needed=needed)
    if (slow := service.slow_dependency) is None or slow.name not in {*private_names, MASK}:
        return service
    slow = msgspec.structs.replace(slow, name=MASK, port=None)
    return msgspec.structs.replace(service, slow_dependency=slow)


def _with_own_networks(status: Status, flows: FlowReport) -> Status:
    """Peer networks pool all namespaces. One is named only if `ss` would show a peer in it."""
    own: set[str] = set()
    if flows.networks.faults or flows.worst_networks(1):
        ends = chosen(flows.sockets.ends, flows.sockets.ends["namespace"] == 0)
        own = set(map(network_name, np.unique(peer_keys(ends)[0]).tolist()))
    faults = {}
    for it in flows.networks.faults:
        network = it.network if it.network in own else MASK
        # Even in the host's own network, the one peer that is hit may be a container's.
        evidence = it.evidence.replace(it.peer, "one peer") if it.peer else it.evidence
        fault = msgspec.structs.replace(it, network=network, peer=None, evidence=evidence)
        faults[network, it.diagnosis, it.scope] = fault
    networks = msgspec.structs.replace(flows.networks, faults=[*faults.values()])
    tcp = replace(status.tcp, flows=replace(flows, networks=networks))
    return replace(status, tcp=tcp, named_networks=frozenset(own))
