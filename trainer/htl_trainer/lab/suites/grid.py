"""The grid of Arifuzzaman et al.: one bulk flow under each of 15 faults and none."""

import random
from itertools import product

from htl_trainer.datasets.captures import Label
from htl_trainer.lab.scenario import Fault, Flow, Scenario

_SECONDS = 10
_SEVERITIES: dict[Label, tuple[float, ...]] = {
    "normal": (0, 0, 0),  # as many as each kind of fault has
    "jitter": (30, 50, 60),
    "duplicate": (20, 30, 40),
    "reorder": (20, 30, 40),
    "corrupt": (0.1, 0.5, 1),
    "loss": (0.1, 0.5, 1),
}
_FAULTS = [
    Fault(kind, severity, both_ways=kind == "jitter")
    for kind, severities in _SEVERITIES.items()
    for severity in severities
]
_JUMBO_FROM_MBIT = 5000  # as such networks usually are, and at a sixth of the cost

CELLS = list(product(("cubic", "htcp", "bbr"), (100, 1000, 5000), (10, 30, 100), _FAULTS))


def draw(seed: int, index: int) -> Scenario:
    """Indices beyond the last cell repeat the grid."""
    rng = random.Random(f"grid/{seed}/{index}")
    cca, mbit, rtt_ms, fault = CELLS[index % len(CELLS)]
    return Scenario(
        id=f"grid{seed}-{index}",
        seconds=_SECONDS,
        flows=(Flow(cca),),
        fault=fault,
        mbit=mbit,
        queue_ms=round(rtt_ms * 2 ** rng.uniform(-1, 1), 1),
        burst_kb=max(4, mbit // 32),
        rtt_ms=rtt_ms,
        offloads=False,
        mtu=9000 if mbit >= _JUMBO_FROM_MBIT else 1500,
        tuned_buffers=True,
        sender_counters=True,
    )
