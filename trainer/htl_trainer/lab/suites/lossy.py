"""The networks and applications of `subtle`, with loss of 2 to 40% or a policer.

Without these, most flows in the data that lose so much are healthy ones in a short queue.
"""

from dataclasses import replace

from htl_trainer.lab.scenario import Fault, Scenario
from htl_trainer.lab.suites import subtle
from htl_trainer.lab.suites.rng import Rng


def draw(seed: int, index: int) -> Scenario:
    rng = Rng(f"lossy/{seed}/{index}")
    base = subtle.draw(-1000 - seed, index)
    base = replace(base, id=f"lossy{seed}-{index}", offloads=rng.chance(0.45), brief=True)
    if rng.chance(0.8):
        fault = Fault("loss", rng.log_uniform(2, 40))
        if rng.chance(0.3):
            fault = replace(fault, style="burst", burst_packets=rng.log_uniform(1.5, 6))
        return replace(base, fault=fault, flows=base.flows[: rng.pick({1: 1, 2: 1, 4: 1})])
    bucket_kb = round(rng.log_uniform(16, 600))
    return replace(
        base,
        fault=Fault("loss", round(rng.uniform(8, 70)), "policer", bucket_kb=bucket_kb),
        flows=(replace(base.flows[0], app="bulk"),),
        mbit=min(base.mbit, 100),
        rtt_ms=rng.log_uniform(0.02, 60),
    )
