"""The agent's URLs."""

from collections.abc import Callable

import msgspec

from htl_agent import __version__
from htl_agent.sinks.prometheus import CONTENT_TYPE, exposition
from htl_agent.sinks.status import Status
from htl_agent.sinks.web.server import Page

MAX_FLOWS_LISTED = 200
_INDEX = (
    b"htl-agent\n\n/metrics  for Prometheus\n/status   as JSON; `htl-agent top` shows it live\n"
)


def pages(status: Callable[[], Status]) -> dict[str, Page]:
    return {
        "/": Page("text/plain; charset=utf-8", lambda: _INDEX),
        "/metrics": Page(CONTENT_TYPE, lambda: exposition(status())),
        "/status": Page("application/json", lambda: _status_json(status()), private=True),
    }


def _status_json(status: Status) -> bytes:
    flows = status.flows
    return msgspec.json.encode(
        {
            "version": __version__,
            "host": status.hostname,
            "time": status.polled_at,
            "counts": flows.counts() if flows else None,
            "flows": flows.explained(flows.by_urgency()[:MAX_FLOWS_LISTED]) if flows else [],
            "peer_networks": flows.worst_networks(status.max_peer_networks) if flows else [],
            "predictions": status.predictions,
            "models": status.models,
            "services": status.services,
            "fleet": status.fleet,
            "collectors": status.collectors,
            "config_error": status.config_error,
            "journal": status.journal,
            "kafka": status.kafka,
        }
    )
