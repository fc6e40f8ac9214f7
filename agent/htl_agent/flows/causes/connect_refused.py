"""Connections to a port on which nothing listens."""

from collections.abc import Iterator

from htl_agent.core.findings import Cause, Observation
from htl_agent.core.wording import duration, plural
from htl_agent.flows.counts import Count
from htl_agent.flows.scene import Hit, Scene
from htl_agent.flows.subjects import is_local

CAUSE = Cause(
    "connect_refused",
    "Connections are refused",
    """Attempts to connect keep failing at once: nothing listens on that port, or a firewall or
router rejects them. See whether the service is running, and on which address it listens.

After a blocking `connect()` fails the kernel keeps only the peer's address, so the subject may
lack its port.""",
    explains=("reset",),
)

_LEAST_ATTEMPTS = 3
_LEAST_SHARE = 0.02


def find(scene: Scene) -> Iterator[Observation]:
    for hit, tally in scene.tallies(Count.refused, _LEAST_ATTEMPTS):
        refused, opened = tally.total(Count.refused), tally.total(Count.opened)
        polls, lately = scene.ledger.polls_with(Count.refused, hit.key), hit.tally(5)
        is_back = lately.total(Count.opened) and not lately.total(Count.refused)
        if polls < 3 or refused < _LEAST_SHARE * opened or is_back or falls_back(hit, refused):
            continue
        port = hit.subject.port
        yield hit.observe(
            CAUSE,
            "critical" if lately.total(Count.refused) >= lately.total(Count.opened) else "warning",
            f"{refused:,.0f} of {plural(refused + opened, 'attempt')} to connect were refused in "
            f"{duration(round(tally.seconds))}",
            f"on {hit.peer}, see what listens with `ss -ltnp{f' sport = :{port}' if port else ''}`",
            failed=refused,
            opened=opened,
        )


def falls_back(hit: Hit, failed: float) -> bool:
    """Whether as many then open in the other address family, as with `localhost` and ::1."""
    tally, socket = hit.scene.ledger.last(), hit.ends[0]
    ends = tally.ends
    twins = (ends["family"] != socket["family"]) & (is_local(ends) == is_local(hit.ends[:1]))
    twins &= (ends["peer_port"] == socket["peer_port"]) | (socket["peer_port"] == 0)
    twins &= ~hit.scene.subjects.is_server(ends)
    return bool(2 * tally[Count.opened][twins].sum() >= failed)
