"""Whether a service's hosts are out of CPU, which makes them full whatever its model expects."""

from collections.abc import Collection
from math import inf

import numpy as np

from htl_agent.core.rows import HostRow
from htl_agent.latency.hosts.traits import traits_of

# A host's counter and a pod's two, each with the percentages that show it.
_SIGNS = {"all_%idle": (0, 10), "cgroup-pod_%throttled": (25, inf), "cgroup-pod_%scpu": (50, inf)}


def are_out_of_cpu(rows: Collection[HostRow]) -> bool:
    if 2 * len(short := [*filter(_is_out_of_cpu, rows)]) <= len(rows):
        return False
    # More hosts on one kernel would bring no more CPU. Two are enough to tell.
    names = [f"{at}:{name}" for at, row in enumerate(short[:2]) for name in row.names]
    values = np.concatenate([row.values for row in short[:2]])
    return not traits_of(names, values[np.newaxis]).share_kernel


def _is_out_of_cpu(row: HostRow) -> bool:
    return any(
        name in row.names and low <= row.values[row.names.index(name)] <= high
        for name, (low, high) in _SIGNS.items()
    )
