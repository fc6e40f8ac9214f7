"""A port or dependency that answers well above its own usual time."""

from htl_agent.core.findings import Cause
from htl_agent.core.wording import duration, percent, size
from htl_agent.flows.causes.trouble import Trouble, Words
from htl_agent.flows.measure.signs import Signal

CAUSE = Cause(
    "slow_responses",
    "Answers are much slower than usual",
    """A port or dependency keeps answering several times more slowly than
[usual](response-times.md#the-usual-time), or a share of its answers has become very late.

The evidence says what rose with it: the network, a dependency, or trouble on this host. Start
there. If nothing did, the time goes in the server itself: look at its load, its slow requests and
its last deployment.""",
)
SIGNALS = (
    Signal.slow,
    Signal.late,
    Signal.backlog,
)

_LONG_BYTES = 8000  # which a busy link delays by more than a round trip shows
_HIDDEN_QUEUE_SECONDS = 0.06  # a queue's first 40 ms look like an ACK that waits for its answer


def describe(it: Trouble) -> Words | None:
    if not (work := it.work):
        return None
    subject, suspects = it.subject, {}  # what to do about each clause
    measures = {"mean_seconds": work.mean, "usual_seconds": work.usual}
    evidence = f"Answers take {duration(work.mean)}, where {work.usual_words} is usual"
    if it.signal is Signal.late and work.mean < 2 * work.usual:
        share = percent(it.test.events / max(it.test.trials, 1))
        evidence = f"{share} of the answers take over a second, where {work.usual_words} is usual"
    if it.signal is Signal.backlog:
        ratio = max(40 * it.test.events / it.test.trials, 2)
        evidence = "Its calls overlap and cannot be timed, "
        evidence += f"but they take about {ratio:.0f} times as long as usual, or more"
        measures = {"ratio": ratio}
    elif not it.is_server:
        measures |= {"network_seconds": work.network, "usual_network_seconds": work.usual_network}
        if 3 * (work.network - work.usual_network) > work.mean - work.usual > 0:
            rise = f"from {duration(work.usual_network)} to {duration(work.network)}"
            suspects[f"the network's part rose {rise}"] = f"check the path with `mtr {it.peer}`"
        elif work.mean - work.usual < _HIDDEN_QUEUE_SECONDS:
            evidence += ". The time goes in the peer, or in a queue too short to be told from it"
        else:
            evidence += (
                f". The network's part is {duration(work.network)}, so the time goes in the peer"
            )
            evidence += f", or in carrying {size(work.bytes)} a call" * bool(
                work.bytes > _LONG_BYTES
            )
    suspects |= it.meanwhile()
    is_local = subject.is_served_here
    for other in it.findings if is_local else ():  # this host's trouble does not slow a peer
        if other.cause.startswith("host_") and not other.muted:
            clause = f"this host has a {other.cause} finding on {other.subject}"
            suspects[clause] = f"see the {other.cause} finding"
    if suspects:
        evidence += f". Meanwhile {', and '.join(suspects)}"
    elif it.is_server:
        evidence += ". Nothing rose with it on this host, its network or its dependencies"
    server = f"the server on port {subject.port}" if is_local else subject.name
    step = f"look at the load, slow requests and last deployment of {server}"
    return Words(evidence, next(iter(suspects.values()), step), measures)
