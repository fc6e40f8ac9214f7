"""The causes that response times show."""

from collections.abc import Sequence

from htl_agent.core.findings import Finding, Observation
from htl_agent.flows.responses.causes import not_answering, slow_responses
from htl_agent.flows.responses.endpoint import Endpoint

CAUSES = (not_answering.CAUSE, slow_responses.CAUSE)


def observe(endpoints: Sequence[Endpoint], findings: Sequence[Finding]) -> list[Observation]:
    """A local client and its server are one subject, on which the server has the last word."""
    seen = {
        (it.cause.name, it.subject.name): it
        for endpoint in sorted(endpoints, key=lambda it: it.side == "server")
        for it in (
            not_answering.observe(endpoint, endpoints),
            slow_responses.observe(endpoint, endpoints, findings),
        )
        if it
    }
    return list(seen.values())
