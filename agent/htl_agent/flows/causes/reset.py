"""Connections that are reset in mid-request."""

from collections.abc import Iterator

from htl_agent.core.findings import Cause, Observation
from htl_agent.core.wording import duration, plural
from htl_agent.flows.counts import Count
from htl_agent.flows.scene import Scene
from htl_agent.sources.tcp.sockets import chosen

CAUSE = Cause(
    "reset",
    "Connections are reset",
    """Connections keep being reset while a request or its data is under way. Resets of idle
connections do not count.

Capture one, and compare its TTL with that of the peer's other packets. If they differ, a firewall
or load balancer sent it. If not, read the peer's log for crashes, time-outs and limits.""",
)

_LEAST_RESETS = 3
_LEAST_POLLS = 3  # a program that exits resets all of its connections at once
_LEAST_SHARE = 0.005


def find(scene: Scene) -> Iterator[Observation]:
    for hit, tally in scene.tallies(Count.reset, _LEAST_RESETS):
        resets, closed = tally.total(Count.reset), tally.total(Count.closed)
        if (
            resets < _LEAST_SHARE * closed
            or scene.ledger.polls_with(Count.reset, hit.key) < _LEAST_POLLS
        ):
            continue
        # A client may leave in the middle of a download whenever it likes.
        is_leaving = hit.is_server and 2 * resets < closed
        yield hit.observe(
            CAUSE,
            "info" if is_leaving else hit.severity(chosen(tally.ends, tally[Count.reset] == 0)),
            f"{resets:,.0f} of the {plural(closed, 'connection')} that ended in "
            f"{duration(round(tally.seconds))} were reset in mid-request",
            f"see who sends them with `tcpdump -vn 'tcp[13] & 4 != 0 and port {hit.subject.port}'`",
            resets=resets,
            closed=closed,
        )
