"""Like `veth`, but with unlike applications that share a slow link and overflow its queue."""

from htl_trainer.lab.scenario import Fault, Flow, Scenario
from htl_trainer.lab.suites.rng import Rng
from htl_trainer.lab.traffic import App, Habits

_APPS: dict[App, float] = {
    "bulk": 2,
    "bursty": 3,
    "rpc": 2,
    "paced": 2,
    "slow-reader": 1,
    "rate-capped": 1,
}


def draw(seed: int, index: int) -> Scenario:
    rng = Rng(f"mixed/{seed}/{index}")
    mbit = rng.log_uniform(5, 120)
    flows = [
        Flow(
            rng.pick({"cubic": 1, "bbr": 1}),
            rng.pick(_APPS),
            round(mbit * rng.uniform(0.05, 0.5), 2),
            Habits(varied=rng.chance(0.5)),
        )
        for _ in range(rng.pick({1: 2, 2: 3, 3: 3, 4: 2}))
    ]
    return Scenario(
        id=f"mixed{seed}-{index}",
        seconds=13,
        flows=tuple(flows),
        fault=Fault() if rng.chance(0.75) else Fault("loss", rng.log_uniform(1, 5), "nftables"),
        mbit=mbit,
        queue_ms=rng.log_uniform(5, 120),
        burst_kb=rng.pick({8: 1, 32: 2, 64: 1}),
        topology="routed",
        bottleneck="before-fault",
    )
