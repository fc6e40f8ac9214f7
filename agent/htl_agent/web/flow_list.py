"""All flows of one moment as columns, with the verdict that the page gives each."""

import ipaddress
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.findings import Finding
from htl_agent.core.records import FlowRecord
from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import Stat, State, Timer
from htl_agent.core.wording import duration, size
from htl_agent.flows.diagnosis.verdicts import FAULTS, Diagnosis
from htl_agent.flows.measure.counts import PILE_BYTES
from htl_agent.flows.measure.subjects import PeerNames, is_local
from htl_agent.flows.status import FlowReport
from htl_agent.sources.tcp.networks import NetworkTable
from htl_agent.sources.tcp.owners import Owner, Owners, workload_name
from htl_agent.sources.tcp.sockets import ENDS, Ends, address_of, chosen, pack
from htl_agent.web.viewer import Viewer

# The worst first. A flow that sends too little for a diagnosis gets one of the other words.
VERDICTS = (
    "stalled",
    "unread",
    "waiting",
    *(it.name for it in reversed(FAULTS)),
    "connecting",
    "close-wait",
    "normal",
    "active",
    "closing",
    "idle",
)
_RANK = {name: rank for rank, name in enumerate(VERDICTS)}
_RANK_OF_DIAGNOSIS = np.array([_RANK.get(it.name, -1) for it in Diagnosis])
_VERDICT_OF_CAUSE = {
    "not_reading": "unread",
    "peer_not_reading": "stalled",
    "unreachable": "stalled",
    "mtu_black_hole": "stalled",
}
_IDLE_MICROSECONDS = 10e6
_STUCK_MICROSECONDS = 3e6


@dataclass(frozen=True, slots=True)
class FlowList:
    ends: Ends
    verdicts: NDArray[np.intp]  # places in VERDICTS
    rows: NDArray[np.intp]  # those that the viewer may see
    evidence: Callable[[int], str]
    owners: Callable[[NDArray[np.intp]], list[str]]
    peers: PeerNames
    findings: Sequence[Finding]
    concerned: NDArray[np.intp]  # each flow's place in `findings`, or -1

    def finding(self, row: int) -> Finding | None:
        return self.findings[self.concerned[row]] if self.concerned[row] >= 0 else None


def findings_of(ends: Ends, findings: Sequence[Finding], peers: PeerNames) -> NDArray[np.intp]:
    """For each socket, the place of the first finding above `info` on its port or peer, or -1."""
    places = np.full(len(ends), -1)
    local_port, peer_port = (ends[it].astype(np.intp) for it in ("local_port", "peer_port"))
    is_inside, is_own_host = ends["namespace"] != 0, is_local(ends)
    for place, it in reversed([*enumerate(findings)]):
        if it.severity == "info" or not it.port:
            continue
        has_port = peer_port == it.port
        if it.served_port:  # a local port, or a service on it
            has_port = (local_port == it.port) | (has_port & is_own_host)
        rows = np.flatnonzero(has_port & (is_inside == bool(it.container)))
        name = it.subject.partition(" from ")[2] or it.subject.rpartition(":")[0]
        if name in peers.names:
            rows = rows[peers.find(chosen(ends, rows)) == peers.names.index(name)]
        elif name and it.peer:
            rows = rows[NetworkTable([it.peer]).find(chosen(ends, rows)["peer"]) >= 0]
        places[rows] = place
    return places


def may_see(ends: Ends, viewer: Viewer) -> NDArray[np.bool_]:
    """Which of these present connections."""
    is_own_namespace: NDArray[np.bool_] = ends["namespace"] == 0
    return (is_own_namespace & (viewer is Viewer.LOCAL_USER)) | (viewer is Viewer.TRUSTED)


def owner_for(ends: np.void, owners: Owners, viewer: Viewer) -> Owner:
    if viewer is not Viewer.TRUSTED:
        ends = ends.copy()
        ends["cgroup"] = ends["inode"] = 0
    return owners.of(ends)


def present_flows(
    report: FlowReport, owners: Owners, viewer: Viewer, findings: Sequence[Finding] = ()
) -> FlowList:
    """`findings` are the open ones, the worst first."""
    ends, stats = report.sockets.ends, report.sockets.stats
    judged = np.flatnonzero(report.verdicts.diagnosis != Diagnosis.unknown)
    _, rows, found = np.intersect1d(ends["cookie"], report.ends["cookie"][judged], False, True)
    diagnosed = np.full(len(ends), -1)  # each socket's row in the report
    diagnosed[rows] = judged[found]
    verdicts = _by_state(ends, stats)
    by_model = _RANK_OF_DIAGNOSIS[report.verdicts.diagnosis[diagnosed[rows]]]
    verdicts[rows] = np.minimum(verdicts[rows], by_model)
    concerned = findings_of(ends, findings, report.peers)
    # `normal` speaks only of the path, and would read as "all is well" beside a finding.
    verdicts[(concerned >= 0) & (verdicts == _RANK["normal"])] = _RANK["active"]
    is_waiting = _waits(ends, stats, findings, concerned)
    verdicts[is_waiting] = np.minimum(verdicts[is_waiting], _RANK["waiting"])
    for it in findings:
        named = report.affected.get((it.cause, it.subject))
        verdict = _VERDICT_OF_CAUSE.get(it.cause)
        if verdict and named is not None and (it.severity != "info" or verdict == "unread"):
            is_named = np.isin(ends["cookie"], named["cookie"])
            verdicts[is_named] = np.minimum(verdicts[is_named], _RANK[verdict])

    def evidence(row: int) -> str:
        if VERDICTS[verdicts[row]] not in Diagnosis.__members__:
            found = findings[concerned[row]] if concerned[row] >= 0 else None
            is_queued = bool(found and "congested" in (found.cause, *found.also_seen))
            return _state_evidence(VERDICTS[verdicts[row]], stats[row], is_queued)
        (flow,) = report.explained([diagnosed[row]])
        is_held = flow.limited_by not in ("unknown", "application")
        return flow.evidence + f"; limited by the {flow.limited_by.replace('_', ' ')}" * is_held

    def names(rows: NDArray[np.intp]) -> list[str]:
        keys = ends[["uid", "cgroup", "inode", "namespace"]][rows].tolist()
        is_trusted = viewer is Viewer.TRUSTED
        known: dict[tuple[object, ...], str] = {}
        found = []
        for row, (uid, cgroup, inode, namespace) in zip(rows.tolist(), keys, strict=True):
            key = uid, cgroup, bool(inode), is_trusted and owners.process(inode), namespace
            if key not in known:
                owner = owner_for(ends[row], owners, viewer)
                known[key] = _owner_name(owner, report.containers.get(namespace), bool(inode))
            found.append(known[key])
        return found

    is_flow = ~np.isin(ends["state"], [State.listen, State.closed])
    shown = np.flatnonzero(may_see(ends, viewer) & is_flow)
    return FlowList(ends, verdicts, shown, evidence, names, report.peers, findings, concerned)


def _waits(
    ends: Ends, stats: Floats, findings: Sequence[Finding], concerned: NDArray[np.intp]
) -> NDArray[np.bool_]:
    """Where a finding says that requests hang, the sockets whose last data was a request."""
    hung_ports = [
        (it.port or 0) * ("not_answering" in (it.cause, *it.also_seen)) for it in findings
    ]
    port = np.array([*hung_ports, 0])[concerned]
    sent, received = stats[:, Stat.lastsnd], stats[:, Stat.lastrcv]
    is_last = np.where(ends["local_port"] == port, received < sent, sent < received)
    waits: NDArray[np.bool_] = is_last & (np.fmin(sent, received) > _STUCK_MICROSECONDS)
    waits &= (port != 0) & (ends["state"] == State.established)
    return waits


def past_flows(records: Sequence[FlowRecord], peers: PeerNames) -> FlowList:
    records = [it for it in records if it.diagnosis in _RANK]
    ends = np.zeros(len(records), ENDS)
    for row, record in enumerate(records):
        for side, end in ("local", record.local), ("peer", record.peer):
            ends[side][row] = list(pack(ipaddress.ip_address(address_of(end))))
            ends[f"{side}_port"][row] = int(end.rpartition(":")[2])
    return FlowList(
        ends,
        np.array([_RANK[it.diagnosis] for it in records], np.intp),
        np.arange(len(records)),
        lambda row: records[row].evidence,
        lambda rows: [records[row].container or "" for row in rows],
        peers,
        (),
        np.full(len(records), -1),
    )


def _owner_name(owner: Owner, container: str | None, is_held: bool) -> str:
    """No process holds a socket that it has closed or not yet accepted, and its uid is then 0."""
    workload = container or workload_name(owner.cgroup or "")
    user = f"user {owner.user}" if is_held else "no process"
    return ", ".join(filter(None, [owner.process, owner.script, workload])) or user


def _by_state(ends: Ends, stats: Floats) -> NDArray[np.intp]:
    state = ends["state"]
    since_sent, since_received = stats[:, Stat.lastsnd], stats[:, Stat.lastrcv]
    is_blocked = (stats[:, Stat.timer] == Timer.persist) & (since_sent > _STUCK_MICROSECONDS)
    conditions = {
        "connecting": (state == State.syn_sent) | (state == State.syn_recv),
        "stalled": (stats[:, Stat.send_q] > 0) & (is_blocked | (stats[:, Stat.retries] > 1)),
        "close-wait": state == State.close_wait,
        "unread": (stats[:, Stat.recv_q] > 0) & (since_received > _STUCK_MICROSECONDS),
        "closing": state != State.established,
        "active": np.fmin(since_sent, since_received) < _IDLE_MICROSECONDS,
    }
    return np.select([*conditions.values()], [_RANK[it] for it in conditions], _RANK["idle"])


def _state_evidence(verdict: str, stats: Floats, is_queued: bool) -> str:
    stats = np.nan_to_num(stats)
    silence = duration(min(stats[Stat.lastsnd], stats[Stat.lastrcv]) / 1e6)
    if verdict == "connecting":
        return f"no answer yet, after {stats[Stat.retries]:.0f} retries"
    if verdict == "stalled":
        is_closed = stats[Stat.timer] == Timer.persist
        cause = "the peer's window is closed" if is_closed else "nothing is acknowledged"
        return f"{size(stats[Stat.send_q])} to send, and {cause}"
    if verdict == "unread":
        is_still = stats[Stat.lastrcv] > _STUCK_MICROSECONDS
        since = f" for {duration(stats[Stat.lastrcv] / 1e6)}" * bool(is_still)
        return f"{size(stats[Stat.recv_q])} unread{since}"
    if verdict == "waiting":
        return f"its last request was {silence} ago"
    if verdict == "close-wait":
        return f"the peer has closed, and this end has not; no data for {silence}"
    if verdict == "active":
        totals = (
            f"{size(stats[Stat.bytes_acked])} sent, {size(stats[Stat.bytes_received])} received"
        )
        totals += f", {size(stats[Stat.recv_q])} unread" * bool(stats[Stat.recv_q] >= PILE_BYTES)
        now, best = (duration(stats[it] / 1e6) for it in (Stat.rtt, Stat.minrtt))
        trip = f"round trip {now}, and {best} at best" if is_queued else f"best round trip {best}"
        return f"{totals}; {trip}"
    return f"no data for {silence}"
