"""Packets that reach this host damaged."""

from collections.abc import Iterator

from htl_agent.core.findings import Cause, Observation
from htl_agent.core.wording import duration
from htl_agent.flows.counts import Count
from htl_agent.flows.scene import Scene
from htl_agent.sources.tcp.sockets import chosen

CAUSE = Cause(
    "corrupt",
    "Packets arrive damaged",
    """This host keeps counting bad checksums or CRCs while the subject's segments go missing. Or a
[fleet agent](services.md) matched one host's losses with another's damaged packets. TCP's checksum
is weak, so some damage may reach applications.

If the receiver's `htl_interface_crc_errors_total` rises, replace its cable or optics. If only
`htl_tcp_checksum_errors_total` does, the damage happens inside a router, a network card or its
offloads. Move traffic off the path.""",
    explains=("loss", "inbound_loss", "policed", "reorder"),
)

NEXT_STEP = "read the receiver's `ip -s -s link` and `nstat -az TcpInCsumErrors`"
_LEAST_ERRORS = 5
_SEGMENTS_A_HOLE = 200  # at most, that arrive out of order behind one that is missing


def find(scene: Scene) -> Iterator[Observation]:
    damage = scene.damage
    if not damage or damage.errors < _LEAST_ERRORS:
        return
    for count in Count.out_of_order_steps, Count.loss_steps:
        for hit, tally in scene.tallies(count, 3):
            # The internet sends every host a few bad checksums, which explain no real loss.
            holes = tally.total(Count.out_of_order) / _SEGMENTS_A_HOLE + tally.total(count)
            if 2 * damage.errors >= holes and (CAUSE.name, hit.subject.name) not in scene.samples:
                yield hit.observe(
                    CAUSE,
                    hit.severity(chosen(tally.ends, tally[count] == 0)),
                    f"{damage.errors:,.0f} of this host's {damage.segments:,.0f} packets in "
                    f"{duration(round(damage.seconds))} had a bad checksum or CRC, while the "
                    "subject's segments went missing",
                    NEXT_STEP,
                    damaged=damage.errors,
                )
