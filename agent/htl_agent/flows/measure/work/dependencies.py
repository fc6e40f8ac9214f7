"""Which troubled peers a troubled port depends on."""

from collections.abc import Callable

import numpy as np

from htl_agent.flows.measure.subjects import is_local
from htl_agent.flows.measure.work.meter import Doubt, owner_keys
from htl_agent.flows.measure.work.signs import WorkSigns
from htl_agent.flows.measure.work.sums import Sum, mean_time

_LEAST_SHARE = 0.2  # of the waiting that a port has gained

# The processes that hold a slot's sockets: empty if they cannot be read, None until looked up.
Processes = Callable[[int], frozenset[str] | None]


def dependencies(work: WorkSigns, processes: Processes) -> dict[int, list[int]]:
    """For each port's slot, the slots that its owner calls and that account for its waiting."""
    meter = work.meter
    roster, suspect = meter.roster, meter.doubt >= Doubt.suspect
    ports, peers = (
        np.flatnonzero(suspect & (roster.is_server == it)).tolist() for it in (True, False)
    )
    if not (ports and peers):
        return {}
    ends, owners, means = roster.ends, owner_keys(roster.ends), mean_time(meter.now)
    # By Little's law, how many more requests are under way than usual.
    added = work.stuck + work.rate(Sum.answered) * (means - work.usual.mean).clip(0)
    under_way = np.maximum(work.usual_rate(Sum.answered) * work.usual.mean, 1)
    is_here, has_failed = (
        is_local(ends),
        work.rate(Sum.answered) * 4 < work.usual_rate(Sum.answered),
    )
    found: dict[int, list[int]] = {}
    for port in ports:
        for peer in peers:
            is_owned = not ends["inode"][peer] or owners[peer] == owners[port]
            is_itself = is_here[peer] and ends["peer_port"][peer] == ends["local_port"][port]
            if not is_owned or is_itself or ends["namespace"][peer] != ends["namespace"][port]:
                continue
            own, theirs = processes(port), processes(peer)
            if own is None or theirs is None or (own and theirs and not own & theirs):
                continue
            # Of two local ports of one user, the slower can only be the caller.
            if is_here[peer] and not (own and theirs) and means[peer] > means[port]:
                continue
            # A queue in front of the port's workers dwarfs the wait that made it.
            is_waited_for = added[peer] >= min(_LEAST_SHARE * added[port], under_way[port])
            # A socket that has closed has no owner, so only the timing can tie it to a port.
            if not (ends["inode"][peer] or is_waited_for or len(ports) == 1):
                continue
            if is_waited_for or has_failed[peer] or means[peer] < work.usual.slow_above[peer]:
                found.setdefault(port, []).append(peer)
    return {port: sorted(peers, key=lambda it: -added[it]) for port, peers in found.items()}
