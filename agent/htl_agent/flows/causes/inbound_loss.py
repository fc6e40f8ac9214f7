"""Packets that vanish on their way to this host."""

from collections.abc import Iterator

from htl_agent.core.findings import Cause, Observation
from htl_agent.core.wording import duration, percent
from htl_agent.flows.counts import Count
from htl_agent.flows.scene import Hit, Scene
from htl_agent.flows.subjects import is_local
from htl_agent.sources.tcp.sockets import chosen

CAUSE = Cause(
    "inbound_loss",
    "Packets are lost on the way here",
    """Second after second, segments arrive behind a gap, and no full queue explains it. A receiver
cannot tell a lost segment from a late one, so heavy reordering looks the same. It is `info` while
the link stays full.

The sender knows more: run the agent or `ss -tin` there. Then find the hop with `mtr`, from the
sender's side.""",
    opens_after=3,
)

_SECONDS = 8
_LEAST_STEPS = 5
_LEAST_SHARE = 0.02  # of the segments; each loss puts the rest of its flight out of order
_STEADY_SHARE = 0.6  # of the steps; a queue overflows only now and then


def find(scene: Scene) -> Iterator[Observation]:
    for hit, tally in scene.tallies(Count.unqueued_out_of_order_steps, _LEAST_STEPS, _SECONDS):
        steady = (
            tally[Count.unqueued_out_of_order_steps] >= _STEADY_SHARE * tally[Count.stream_steps]
        )
        is_hit = steady & (tally[Count.out_of_order] > _LEAST_SHARE * tally[Count.received])
        is_hit &= ~is_local(tally.ends)
        if tally[Count.unqueued_out_of_order_steps][is_hit].sum() < _LEAST_STEPS:
            continue
        late, received = (tally[it][is_hit].sum() for it in (Count.out_of_order, Count.received))
        hit = Hit(scene, chosen(tally.ends, is_hit), hit.key)
        spared = chosen(tally.ends, ~is_hit & (tally[Count.stream_steps] > 0))
        outbound, inbound, _ = hit.path
        # A queue on the way out lengthens the same round trip, but makes no gaps.
        is_full = inbound.is_full and (inbound.is_saturated or not outbound.is_saturated)
        queue = "on a full link, which may explain it" if is_full else "with no queue building"
        yield hit.observe(
            CAUSE,
            "info" if is_full else hit.severity(spared),
            f"{percent(late / received)} of {received:,.0f} segments arrived behind a gap in "
            f"{duration(round(tally.seconds))}, {queue}",
            f"run `mtr -rw` from {hit.peer} to this host, and `ip -s link` here",
            segments=received,
            out_of_order=late,
        )
