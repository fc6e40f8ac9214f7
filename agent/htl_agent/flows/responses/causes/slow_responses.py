"""A port or dependency answers well above its own usual time."""

from collections.abc import Sequence

from htl_agent.core.findings import Cause, Finding, Observation, Severity
from htl_agent.core.wording import duration, size
from htl_agent.flows.responses.causes.dependencies import troubled_dependencies
from htl_agent.flows.responses.endpoint import Endpoint
from htl_agent.flows.responses.usual import Level

CAUSE = Cause(
    "slow_responses",
    "Answers are much slower than usual",
    """\
The mean response time of a port or dependency is over 2.5 times its usual, and at least 8 ms more.
The usual time is the median of the last three hours, without the slow periods. A slow time that
holds steady for an hour becomes the usual one.

The evidence says what rose with it: the network, a dependency, or trouble on this host. Start
there. If nothing did, the time goes in the server itself: look at its load, its slow requests and
its last deployment. Beside a warning about the path to the same subject, this is only `info`.
""",
)

_PATH_CAUSES = ("loss", "inbound_loss", "corrupt", "congested", "policed", "mtu_black_hole")
_HARMLESS_SECONDS = 0.1  # in a queue, as for `congested`
_LONG_BYTES = 8000  # which a busy link delays by more than a round trip shows


def observe(
    endpoint: Endpoint, endpoints: Sequence[Endpoint], findings: Sequence[Finding]
) -> Observation | None:
    usual, recent, subject = endpoint.usual.level, endpoint.recent, endpoint.subject
    if not (endpoint.is_slow and usual and recent):
        return None
    mean = endpoint.at_least
    measures = {"mean_seconds": mean, "usual_seconds": usual.mean}
    suspects = {}  # what to do about each clause
    if endpoint.side == "client":
        measures |= {"network_seconds": recent.network, "usual_network_seconds": usual.network}
        if _is_network(recent, usual):
            rise = f"from {duration(usual.network)} to {duration(recent.network)}"
            suspects[f"the network's part rose {rise}"] = (
                f"check the path with `mtr {subject.peer}`"
            )
    severity: Severity = "warning"
    for it in findings:
        if it.subject == subject.name and it.cause in _PATH_CAUSES and it.severity != "info":
            severity = "info"  # that finding has the ticket
            suspects[f"the network shows {it.cause}"] = f"see the {it.cause} finding"
        elif it.cause == "congested" and subject.peer and it.peer == subject.peer:
            queue = it.measures.get("queue_seconds", 0)
            if (mean - usual.mean) / 3 < queue:
                severity = "info" if mean - usual.mean < _HARMLESS_SECONDS else severity
                suspects[f"{it.subject} fills the link to it"] = "see the congested finding"
    for name, clause in troubled_dependencies(endpoint, endpoints).items():
        suspects[clause] = f"look at {name} first"
    is_remote = not subject.name.startswith(":")
    for it in findings:
        if it.cause.startswith("host_") and not it.muted:
            clause = f"this host has a {it.cause} finding on {it.subject}"
            suspects[clause] = f"see the {it.cause} finding"

    evidence = f"Answers take {duration(mean)}, where {usual.in_words} is usual. "
    if endpoint.side == "client" and not _is_network(recent, usual):
        evidence += f"The network's part is {duration(recent.network)}"
        evidence += ". " if suspects else ", so the time goes in the peer"
        if not suspects and (carried := recent.request_bytes + recent.answer_bytes) > _LONG_BYTES:
            evidence += f", or in carrying {size(carried)} a call"
    elif not suspects:
        evidence += "Nothing rose with it on this host, its network or its dependencies"
    if suspects:
        evidence += f"Meanwhile {', and '.join(suspects)}"
    server = subject.name if is_remote else f"the server on port {subject.port}"
    own_step = f"look at the load, slow requests and last deployment of {server}"
    # This host's trouble does not slow a peer down.
    is_peers = is_remote and all(clause.startswith("this host") for clause in suspects)
    next_step = own_step if is_peers else next(iter(suspects.values()), own_step)
    return Observation(CAUSE, subject, severity, evidence, next_step, measures)


def _is_network(recent: Level, usual: Level) -> bool:
    return recent.network - usual.network > (recent.mean - usual.mean) / 3
