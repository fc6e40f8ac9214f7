"""Drawing the conditions of a transfer, and recording one."""

import random
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass

from htl_trainer.lab.path import NetworkPath, Topology
from htl_trainer.lab.traffic import App, Transfer

SECONDS = 13
_SWITCH_S = 4
_RATES_MBIT = (0, 10, 25, 50, 100, 200, 500, 1000)  # 0 is unshaped
_LOSS_PERCENT = (0.5, 1, 2, 2, 2, 3, 5)
_APPS: tuple[App, ...] = ("bulk",) * 7 + ("paced", "paced", "slow-reader", "rpc", "bursty")


@dataclass(frozen=True)
class Scenario:
    id: str
    topology: Topology
    mbit: int
    queue_ms: int
    burst_kb: int
    cca: str
    app: App
    app_mbit: float
    cross: int  # competing bulk flows
    severity: float  # percent lost
    severity_before: float  # the same, until the switch


def draw(seed: int, index: int) -> Scenario:
    dice = random.Random(f"{seed}/{index}")
    mbit = _RATES_MBIT[index % len(_RATES_MBIT)]
    topologies: list[Topology] = ["direct", "routed"]
    if not mbit:
        topologies.append("loopback")
    topology = dice.choice(topologies)
    loss = 0 if topology == "loopback" else dice.choice(_LOSS_PERCENT)
    severity, before = dice.choices(
        [(0, 0), (loss, loss), (0, loss), (loss, 0)], weights=[45, 25, 12, 18]
    )[0]
    return Scenario(
        id=f"veth{seed}-{index}",
        topology=topology,
        mbit=mbit,
        queue_ms=dice.choice([5, 10, 20, 50, 50, 100, 400]),
        # tbf splits what exceeds its burst, so this also decides what one drop costs.
        burst_kb=max(dice.choice([4, 16, 32, 64, 128, 256]), mbit // 8),
        cca=dice.choice(["cubic", "cubic", "cubic", "bbr", "bbr", "bbr", "reno"]),
        app=dice.choice(_APPS),
        app_mbit=round((mbit or dice.choice([10, 100, 1000])) * dice.uniform(0.1, 0.7), 1),
        cross=dice.choice([0, 0, 0, 1, 3]) if mbit else 0,
        severity=severity,
        severity_before=before,
    )


def record(scenario: Scenario) -> dict[str, object]:
    """Run the transfer and return it as a capture, labelled with the fault that was injected."""
    snapshots = []
    with NetworkPath(scenario.topology) as path, ExitStack() as transfers:
        if scenario.mbit:
            path.shape(scenario.mbit, scenario.queue_ms, scenario.burst_kb)
        for _ in range(scenario.cross):
            transfers.enter_context(Transfer(path, scenario.cca))
        flow = transfers.enter_context(
            Transfer(path, scenario.cca, scenario.app, scenario.app_mbit)
        )
        path.drop(scenario.severity_before)
        started = time.monotonic()
        for second in range(1, SECONDS + 1):
            time.sleep(max(0, started + second - time.monotonic()))
            snapshots.append(path.sender.run(f"ss -tinH state established sport = :{flow.port}"))
            if second == _SWITCH_S:
                path.drop(scenario.severity)
    capture = {**asdict(scenario), "label": _label(scenario.severity), "rtt_ms": 0}
    if scenario.severity != scenario.severity_before:
        capture |= {"before": _label(scenario.severity_before), "switch_s": _SWITCH_S}
    return capture | {"sender_ss": snapshots}


def _label(loss_percent: float) -> str:
    return "loss" if loss_percent else "normal"
