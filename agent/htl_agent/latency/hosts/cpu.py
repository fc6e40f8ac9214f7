"""Whether a service's hosts are out of CPU, which makes them full whatever its model expects."""

from collections.abc import Collection
from math import inf

from htl_agent.core.rows import HostRow

# A host's counter and a pod's two, each with the percentages that show it.
_SIGNS = {"all_%idle": (0, 10), "cgroup-pod_%throttled": (25, inf), "cgroup-pod_%scpu": (50, inf)}


def are_out_of_cpu(rows: Collection[HostRow]) -> bool:
    return 2 * sum(map(_is_out_of_cpu, rows)) > len(rows)


def _is_out_of_cpu(row: HostRow) -> bool:
    return any(
        name in row.names and low <= row.values[row.names.index(name)] <= high
        for name, (low, high) in _SIGNS.items()
    )
