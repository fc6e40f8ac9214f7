"""File transfers over ordinary queues: the commonest flow that is big enough for a verdict.

The other suites hold too few of them to learn a mild fault under BBR, which fills its link anyway.
"""

from dataclasses import replace

from htl_trainer.lab.scenario import Flow, Scenario
from htl_trainer.lab.suites import production
from htl_trainer.lab.suites.rng import Rng

_KINDS = {"normal": 28, "loss": 36, "jitter": 22, "reorder": 11, "duplicate": 3}


def draw(seed: int, index: int) -> Scenario:
    rng = Rng(f"transfers/{seed}/{index}")
    mbit = rng.log_uniform(*rng.pick({(8, 60): 58, (60, 250): 34, (250, 1200): 8}))
    rtt_ms = rng.log_uniform(3, 180)
    kind = rng.pick(_KINDS)
    while (fault := production.draw_fault(rng, mbit, rtt_ms)).kind != kind:
        pass
    if kind == "loss":
        fault = replace(fault, severity=rng.log_uniform(0.07, 2.5))
    elif kind == "jitter" and rng.chance(0.6):
        fault = replace(fault, severity=min(fault.severity, 49), style="plain", both_ways=False)
    cca = rng.pick({"bbr": 50, "cubic": 28, "htcp": 14, "reno": 8})
    return Scenario(
        id=f"transfers{seed}-{index}",
        seconds=fault.switch_s + (10 if fault.switch_s else 9),
        flows=(Flow(cca),) * rng.pick({1: 85, 2: 10, 4: 5}),
        fault=fault,
        mbit=mbit,
        queue_ms=rng.log_uniform(0.35 * rtt_ms, 4 * rtt_ms),
        burst_kb=max(4, round(mbit / 8 * rng.log_uniform(0.2, 3))),
        rtt_ms=rtt_ms,
        offloads=mbit > 250 and rng.chance(0.5),
        tuned_buffers=True,
    )
