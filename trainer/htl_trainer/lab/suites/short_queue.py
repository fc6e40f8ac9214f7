"""Like `veth`, with healthy flows, mostly BBR, that overflow a queue of a few packets."""

from htl_trainer.lab.scenario import Fault, Flow, Scenario
from htl_trainer.lab.suites.rng import Rng


def draw(seed: int, index: int) -> Scenario:
    rng = Rng(f"short-queue/{seed}/{index}")
    flow = Flow(rng.pick({"bbr": 8, "cubic": 2}))
    return Scenario(
        id=f"short-queue{seed}-{index}",
        seconds=12,
        flows=(flow,) * rng.pick({1: 12, 2: 3, 4: 3, 10: 2}),
        fault=Fault(),
        mbit=rng.log_uniform(4, 50),
        queue_ms=rng.log_uniform(3, 30),
        burst_kb=rng.pick({4: 2, 8: 1, 16: 3, 32: 2}),
        topology="routed",
        brief=True,
    )
