"""The dependencies that are in trouble at the same time as a local port."""

from collections.abc import Sequence

from htl_agent.core.wording import duration
from htl_agent.flows.responses.endpoint import Endpoint

_MAX_NAMED = 3


def troubled_dependencies(port: Endpoint, endpoints: Sequence[Endpoint]) -> dict[str, str]:
    """A clause for each, by its name, the worst first."""
    if port.side != "server":
        return {}
    found = []
    for it in endpoints:
        if it.side != "client" or (name := it.subject.name) == port.subject.name:
            continue
        if it.is_local and it.subject.port == port.subject.port:
            continue  # the port itself, by its name in `[peers]`
        usual, recent = it.usual.level, it.recent
        if it.outage:
            found.append((float("inf"), name, f"{name} is not answering"))
        elif it.is_slow and usual and recent:
            clause = f"{name} rose from {usual.in_words} to {duration(recent.mean)}"
            found.append((recent.mean - usual.mean, name, clause))
    return {name: clause for _, name, clause in sorted(found, reverse=True)[:_MAX_NAMED]}
