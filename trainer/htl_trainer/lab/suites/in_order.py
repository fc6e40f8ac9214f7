"""Strong jitter that keeps packets in order, as a radio link's retries do, on unhurried flows."""

from dataclasses import replace

from htl_trainer.lab.scenario import Fault, Scenario
from htl_trainer.lab.suites import production, subtle
from htl_trainer.lab.suites.rng import Rng
from htl_trainer.lab.traffic import App

_APPS: dict[App, float] = {"paced": 60, "bulk": 20, "slow-reader": 10, "rpc": 10}


def draw(seed: int, index: int) -> Scenario:
    rng = Rng(f"in-order/{seed}/{index}")
    base, mbit = subtle.draw(-2000 - seed, index), rng.log_uniform(5, 40)
    return replace(
        base,
        id=f"in-order{seed}-{index}",
        flows=(production.draw_flow(rng, base.flows[0].cca, rng.pick(_APPS), mbit),),
        fault=Fault("jitter", round(rng.uniform(40, 98)), "in-order", both_ways=True),
        mbit=mbit,
        queue_ms=rng.log_uniform(base.rtt_ms, 5 * base.rtt_ms),
        burst_kb=rng.pick({4: 1, 32: 1}),
        offloads=rng.chance(0.5),
        brief=True,
    )
