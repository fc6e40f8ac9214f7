"""Like `veth`, with mild loss ahead of a slow link that a bulk flow still fills.

On a short path the loss costs no throughput, and only its timing tells it from the queue's drops.
"""

from htl_trainer.lab.scenario import Fault, Flow, Scenario
from htl_trainer.lab.suites.rng import Rng


def draw(seed: int, index: int) -> Scenario:
    rng = Rng(f"slow-link/{seed}/{index}")
    flow = Flow(rng.pick({"cubic": 6, "bbr": 3, "reno": 1}))
    return Scenario(
        id=f"slow-link{seed}-{index}",
        seconds=13,
        flows=(flow,) * rng.pick({1: 7, 2: 2, 4: 1}),
        fault=Fault("loss", rng.log_uniform(0.5, 5)) if rng.chance(0.55) else Fault(),
        mbit=rng.log_uniform(4, 60),
        queue_ms=rng.log_uniform(10, 150),
        burst_kb=rng.pick({4: 2, 8: 1, 16: 2, 32: 2, 64: 1}),
        topology="routed",
        brief=True,
    )
