"""Like `veth`, with a link that is kept full: by one flow, by unlike ones, or by a server's crowd.

Most queues are short, so healthy flows lose as much as those with a fault.
"""

from htl_trainer.lab.path import Family
from htl_trainer.lab.scenario import Fault, Flow, Scenario
from htl_trainer.lab.suites.rng import Rng
from htl_trainer.lab.traffic import App, Habits

_APPS: dict[App, float] = {
    "bulk": 3,
    "bursty": 2,
    "rpc": 2,
    "paced": 2,
    "slow-reader": 2,
    "rate-capped": 2,
}
_CCAS = {"cubic": 1, "bbr": 1}
_FAMILIES: dict[Family, float] = {"ipv4": 1, "ipv6": 1}
_BACK_TO_BACK_S = 0.002


def draw(seed: int, index: int) -> Scenario:
    rng = Rng(f"full-link/{seed}/{index}")
    mbit = rng.log_uniform(4, 70)
    kind = rng.pick({"alone": 3, "unlike": 5, "crowd": 2})
    flows: tuple[Flow, ...]
    if kind == "alone":
        flows = (Flow(rng.pick({"cubic": 1, "bbr": 3})),)
    elif kind == "unlike":
        flows = tuple(_any_flow(rng, mbit) for _ in range(rng.pick({1: 2, 2: 4, 3: 4})))
    else:
        reply_mbit = rng.log_uniform(10_000, 1e6) / 125_000 / _BACK_TO_BACK_S
        flow = Flow(rng.pick(_CCAS), "server", round(reply_mbit), Habits(_BACK_TO_BACK_S))
        flows = (flow,) * rng.pick({4: 2, 10: 2, 25: 1})
    is_lossy = rng.chance(0.6 if kind == "alone" else 0.3)
    return Scenario(
        id=f"full-link{seed}-{index}",
        seconds=14,
        flows=flows,
        fault=Fault("loss", rng.log_uniform(0.8, 8)) if is_lossy else Fault(),
        mbit=mbit,
        queue_ms=rng.log_uniform(4, 60),
        burst_kb=rng.pick({4: 1, 8: 1, 16: 3, 32: 3, 64: 1}),
        topology="routed",
        offloads=rng.chance(0.65),
        family=rng.pick(_FAMILIES),
        brief=True,
    )


def _any_flow(rng: Rng, mbit: float) -> Flow:
    pace = round(mbit * rng.uniform(0.05, 0.5), 2)
    return Flow(rng.pick(_CCAS), rng.pick(_APPS), pace, Habits(varied=rng.chance(0.5)))
