"""`/status`: the present, for `top` and for scripts."""

from typing import Any

import msgspec

from htl_agent import __version__
from htl_agent.core.findings import Finding
from htl_agent.flows.status import FlowReport
from htl_agent.sources.tcp.owners import Owners
from htl_agent.sources.tcp.sockets import chosen
from htl_agent.web.flow_list import findings_of, may_see, owner_for
from htl_agent.web.headline import present_headline
from htl_agent.web.problems import notes, problems
from htl_agent.web.status import Status
from htl_agent.web.viewer import Viewer

MAX_FLOWS_LISTED = 100


def status_json(status: Status, owners: Owners, viewer: Viewer) -> dict[str, Any]:
    flows, most = status.tcp.flows, status.tcp.max_peer_networks
    return {
        "version": __version__,
        "host": status.hostname,
        "time": status.polled_at,
        "headline": present_headline(status),
        "incidents": status.incidents.open,
        "findings": status.findings,
        "problems": list(problems(status)),
        "notes": list(notes(status)),
        "sees_everything": viewer is Viewer.TRUSTED,
        "responses": [
            {name: getattr(it, name) for name in it.__match_args__ if name != "histogram"}
            for it in status.responses.endpoints
        ],
        "counts": flows.counts if flows else None,
        "flows": _flows(flows, status.findings, owners, viewer) if flows else [],
        "network_faults": flows.networks.faults[:most] if flows else [],
        "predictions": status.latency.predictions,
        "models": status.latency.models,
        "services": status.latency.services,
        "fleet": status.fleet,
        "collectors": status.collectors,
        "journal": status.journal,
        "kafka": status.kafka,
    }


def _flows(
    report: FlowReport, findings: list[Finding], owners: Owners, viewer: Viewer
) -> list[dict[str, Any]]:
    rows = report.by_urgency()
    rows = rows[may_see(report.ends, viewer)[rows]][:MAX_FLOWS_LISTED]
    causes = [*(it.cause for it in findings), None]
    concerned = findings_of(chosen(report.ends, rows), findings, report.peers)
    return [
        msgspec.structs.asdict(flow)
        | {"owner": owner_for(report.ends[row], owners, viewer), "finding": causes[place]}
        for row, flow, place in zip(rows, report.explained(rows), concerned, strict=True)
    ]
