"""Mild loss and jitter beside healthy congestion, under every kind of application.

Nearly all of a model's errors are among these, and they keep falling with more examples. So the
transfers are short and slow, which makes them cheap.
"""

from dataclasses import replace

from htl_trainer.lab.scenario import Flow, Scenario
from htl_trainer.lab.suites import production
from htl_trainer.lab.suites.rng import Rng
from htl_trainer.lab.traffic import App

_KINDS = {"normal": 40, "loss": 35, "jitter": 19, "reorder": 6}
_APPS: dict[App, float] = {"bulk": 42, "rpc": 22, "paced": 18, "slow-reader": 18}


def draw(seed: int, index: int) -> Scenario:
    rng = Rng(f"subtle/{seed}/{index}")
    mbit = rng.log_uniform(*rng.pick({(6, 40): 66, (40, 130): 27, (130, 450): 7}))
    rtt_ms = rng.log_uniform(1.5, 200)
    kind = rng.pick(_KINDS)
    while (fault := production.draw_fault(rng, mbit, rtt_ms)).kind != kind or fault.switch_s:
        pass
    if kind == "loss":
        fault = replace(fault, severity=rng.log_uniform(0.08, 3))
    cca = rng.pick({"bbr": 36, "cubic": 32, "htcp": 18, "reno": 14})
    subject = production.draw_flow(rng, cca, rng.pick(_APPS), mbit)
    rivals = (Flow(cca if rng.chance(0.7) else "cubic"),)
    return Scenario(
        id=f"subtle{seed}-{index}",
        seconds=9,
        flows=(subject, *rivals * rng.pick({0: 66, 1: 19, 3: 15})),
        fault=fault,
        mbit=mbit,
        queue_ms=rng.log_uniform(0.2 * rtt_ms, 5 * rtt_ms),
        burst_kb=max(4, round(mbit / 8 * rng.log_uniform(0.2, 3))),
        rtt_ms=rtt_ms,
        offloads=rng.chance(0.15),
        tuned_buffers=rng.chance(0.8),
    )
