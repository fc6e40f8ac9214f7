"""Transfers in real time on any kernel: offloads on, no added delay, loss by nftables."""

import random

from htl_trainer.lab.path import Topology
from htl_trainer.lab.scenario import Fault, Flow, Scenario
from htl_trainer.lab.traffic import App

_SECONDS = 13
_SWITCH_S = 4
_RATES_MBIT = (0, 10, 25, 50, 100, 200, 500, 1000)
_LOSS_PERCENT = (0.5, 1, 2, 2, 2, 3, 5)
_APPS: tuple[App, ...] = ("bulk",) * 7 + ("paced", "paced", "slow-reader", "rpc", "bursty")


def draw(seed: int, index: int) -> Scenario:
    rng = random.Random(f"{seed}/{index}")
    mbit = _RATES_MBIT[index % len(_RATES_MBIT)]
    topologies: list[Topology] = ["direct", "routed"]
    if not mbit:
        topologies.append("loopback")
    topology = rng.choice(topologies)
    loss = 0 if topology == "loopback" else rng.choice(_LOSS_PERCENT)
    faults = [
        Fault(),
        Fault("loss", loss, "nftables"),
        Fault("loss", loss, "nftables", switch_s=_SWITCH_S, clears=True),
        Fault("loss", loss, "nftables", switch_s=_SWITCH_S),
    ]
    fault = rng.choices(faults, weights=[45, 25, 12, 18])[0]
    queue_ms = rng.choice([5, 10, 20, 50, 50, 100, 400])
    # tbf splits what exceeds its burst, so this also decides what one drop costs.
    burst_kb = max(rng.choice([4, 16, 32, 64, 128, 256]), mbit // 8)
    cca = rng.choice(["cubic", "cubic", "cubic", "bbr", "bbr", "bbr", "reno"])
    app = rng.choice(_APPS)
    app_mbit = round((mbit or rng.choice([10, 100, 1000])) * rng.uniform(0.1, 0.7), 1)
    cross = rng.choice([0, 0, 0, 1, 3]) if mbit else 0
    return Scenario(
        id=f"veth{seed}-{index}",
        seconds=_SECONDS,
        flows=(Flow(cca, app, app_mbit), *[Flow(cca)] * cross),
        fault=fault if loss else Fault(),
        mbit=mbit,
        queue_ms=queue_ms,
        burst_kb=burst_kb,
        topology=topology,
        bottleneck="before-fault" if topology == "routed" else "sender",
    )
