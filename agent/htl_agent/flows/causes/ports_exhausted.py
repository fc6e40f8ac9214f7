"""Running out of local ports towards one peer."""

from collections.abc import Iterator

import numpy as np

from htl_agent.core.findings import Cause, Observation
from htl_agent.core.tcp_stats import State
from htl_agent.flows.scene import Scene
from htl_agent.flows.subjects import address_hashes, is_local, peer_hashes
from htl_agent.sources.tcp.sockets import chosen, joined_ends

CAUSE = Cause(
    "ports_exhausted",
    "Local ports are used up",
    """Connections to one address and port, open or in TIME-WAIT, hold most of the local port range.
Once they hold all of it, `connect()` fails with "Cannot assign requested address".

Make the client keep its connections open. Until then, `sysctl net.ipv4.tcp_tw_reuse=1` or a wider
`net.ipv4.ip_local_port_range` gives room.""",
    explains=("connect_refused", "slow_responses"),
)

WARNING_SHARE = 0.85
_CRITICAL_SHARE = 0.97
_LEAST_IN_TEXT = 100
_LEAST_OPEN_IN_TEXT = 1000


def find(scene: Scene) -> Iterator[Observation]:
    ports, sockets = scene.port_range, scene.flows.sockets.ends
    least = WARNING_SHARE * ports.size if ports else _LEAST_IN_TEXT
    if len(sockets) + len(scene.time_wait) < least:
        return
    waiting = scene.time_wait
    if ports and ports.reuse:
        waiting = chosen(waiting, ~is_local(waiting) & (ports.reuse != 1))
    ends = joined_ends([chosen(sockets, scene.states != State.closed), waiting])
    ends = chosen(ends, ~scene.subjects.is_server(ends) & (ends["namespace"] == 0))
    # Each pair of a local and a remote address, and remote port, has the whole range to itself.
    tuples = peer_hashes(ends) + 3 * address_hashes(ends["local"]) + ends["peer_port"]
    distinct, sizes = np.unique(tuples, return_counts=True)
    for crowded in distinct[sizes >= least]:
        ((hit, rows),) = scene.hits(ends, tuples == crowded)
        used = np.unique(ends["local_port"][rows])
        # Linux takes even ports first, so in text a run with no gaps shows the whole range.
        total = ports.size if ports else int(used[-1]) - int(used[0]) + 1
        if len(used) < (WARNING_SHARE if ports else _CRITICAL_SHARE) * total:
            continue
        closed = int((hit.ends["state"] == State.time_wait).sum())
        if not (ports or closed or len(used) >= _LEAST_OPEN_IN_TEXT):
            continue  # a pool whose ports were renumbered for a paste looks the same
        yield hit.observe(
            CAUSE,
            "critical" if len(used) >= _CRITICAL_SHARE * total else "warning",
            f"{len(used):,} of {total:,} local ports are taken, {closed:,} of them in TIME-WAIT",
            f"find the client that keeps no connections with `ss -tnp {hit.selector}`",
            sockets=len(used),
            ports=total,
        )
