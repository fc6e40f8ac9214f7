"""The agent's URLs."""

import base64
import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from htl_agent import __version__
from htl_agent.flows.report import FlowReport
from htl_agent.sources.tcp.owners import Owners
from htl_agent.web.history import History, points_of
from htl_agent.web.metrics import CONTENT_TYPE, exposition
from htl_agent.web.problems import notes, problems
from htl_agent.web.server import Page
from htl_agent.web.status import Status
from htl_agent.web.viewer import Viewer

MAX_FLOWS_LISTED = 100
_JSON = "application/json"


def pages(status: Callable[[], Status], history: History) -> dict[str, Page]:
    owners = Owners()
    return {
        "/": Page("text/html; charset=utf-8", lambda _: status_page()),
        "/metrics": Page(CONTENT_TYPE, lambda _: exposition(status())),
        "/status": Page(_JSON, lambda it: status_json(status(), owners, it.viewer), private=True),
        "/history": Page(_JSON, lambda _: msgspec.json.encode(history.points()), private=True),
    }


@cache
def status_page() -> bytes:
    """One document, whose policy lets nothing run or load but its own parts and /status."""
    folder = Path(__file__).with_name("page")
    style = (folder / "style.css").read_bytes()
    script = b"".join((folder / name).read_bytes() for name in ("dom.js", "chart.js", "status.js"))
    style_hash, script_hash = (
        base64.b64encode(hashlib.sha256(it).digest()) for it in (style, script)
    )
    return (folder / "index.html").read_bytes() % (style_hash, script_hash, style, script)


def status_json(status: Status, owners: Owners, viewer: Viewer) -> bytes:
    flows, most = status.tcp.flows, status.tcp.max_peer_networks
    return msgspec.json.encode(
        {
            "version": __version__,
            "host": status.hostname,
            "time": status.polled_at,
            "findings": [it if viewer is Viewer.TRUSTED else it.public() for it in status.findings],
            "problems": list(problems(status)),
            "notes": list(notes(status)),
            "counts": flows.counts() if flows else None,
            "flows": _flows(flows, owners, viewer) if flows else [],
            "network_faults": flows.networks.faults[:most] if flows else [],
            "predictions": status.latency.predictions,
            "points": points_of(status),
            "models": status.latency.models,
            "services": status.latency.services,
            "fleet": status.latency.fleet,
            "collectors": status.collectors,
            "journal": status.journal,
            "kafka": status.kafka,
        }
    )


def _flows(report: FlowReport, owners: Owners, viewer: Viewer) -> list[dict[str, Any]]:
    rows = report.by_urgency()
    ends = report.ends
    if viewer is not Viewer.TRUSTED:
        rows = rows[(ends["namespace"][rows] == 0) & (viewer is Viewer.LOCAL_USER)]
        ends = ends.copy()
        ends["cgroup"] = ends["inode"] = 0
    rows = rows[:MAX_FLOWS_LISTED]
    return [
        msgspec.structs.asdict(flow) | {"owner": owners.of(ends[row])}
        for row, flow in zip(rows, report.explained(rows), strict=True)
    ]
