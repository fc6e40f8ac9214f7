"""A port or dependency that usually answers has stopped."""

from collections.abc import Sequence

from htl_agent.core.findings import Cause, Observation
from htl_agent.core.wording import duration, plural
from htl_agent.flows.responses.causes.dependencies import troubled_dependencies
from htl_agent.flows.responses.endpoint import Endpoint

CAUSE = Cause(
    "not_answering",
    "Requests get no answer",
    """\
A port or dependency that usually answers has answered nothing for 8 s, and for ten times its usual
response time. Also, its requests lie unread, or nearly all of its busy connections are stuck, or
new requests keep coming. One request that waits by itself may be a long poll, and opens nothing.

The server is stopped, deadlocked, out of workers, or waiting for a dependency of its own. Find its
process with `ss -tlnp` on its host, and take a stack dump before you restart it.
""",
    explains=("slow_responses",),
    ends_after=5,
)


def observe(endpoint: Endpoint, endpoints: Sequence[Endpoint]) -> Observation | None:
    if not (outage := endpoint.outage):
        return None
    subject, usual, waiting = endpoint.subject, endpoint.usual.level, outage.waiting
    if endpoint.side == "client" and any(
        it.side == "server" and it.subject.name == subject.name for it in endpoints
    ):
        return None  # its server is on this host, and more is known of that
    evidence = f"No answer for {duration(outage.seconds)}"
    if usual:
        evidence += f", where {usual.in_words} is usual"
    evidence += f", with {plural(waiting.requests, 'request')} waiting"
    if waiting.unread:
        evidence += f" ({waiting.unread:,.0f} not even read)"
    if outage.abandoned:
        evidence += f" and {outage.abandoned:,.0f} given up"
    if dependencies := troubled_dependencies(endpoint, endpoints):
        evidence += f". Meanwhile {', and '.join(dependencies.values())}"
        next_step = f"look at {next(iter(dependencies))} first"
    else:
        where = "" if subject.name.startswith(":") else f"on {endpoint.peer}, "
        command = f"`ss -tlnp 'sport = :{subject.port}'`"
        next_step = f"{where}find the server with {command}, and see if it is stopped or stuck"
    measures = {"silent_seconds": outage.seconds, "waiting": waiting.requests}
    return Observation(CAUSE, subject, "critical", evidence, next_step, measures)
