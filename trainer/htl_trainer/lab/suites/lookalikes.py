"""File transfers in the two pairs of conditions that are hardest to tell apart."""

from dataclasses import replace

from htl_trainer.lab.scenario import Fault, Flow, Scenario
from htl_trainer.lab.suites import transfers
from htl_trainer.lab.suites.dice import Dice


def draw(seed: int, index: int) -> Scenario:
    dice = Dice(f"lookalikes/{seed}/{index}")
    base = replace(transfers.draw(-seed, index), id=f"lookalikes{seed}-{index}", seconds=9)
    base = replace(base, mbit=min(base.mbit, dice.scale(100, 300)), offloads=False)
    if dice.chance(0.55):
        # Both let some packets through in half the usual time.
        heavy = Fault("reorder", round(dice.uniform(12, 45)))
        fault = heavy if dice.chance(0.65) else Fault("jitter", round(dice.uniform(25, 49)))
        cca = dice.pick({"bbr": 1, "cubic": 1, "htcp": 1})
        return replace(base, fault=fault, flows=(Flow(cca),))
    # BBR's probes overflow a short queue at a steady, low rate, much like random loss.
    fault = Fault() if dice.chance(0.6) else Fault("loss", dice.scale(0.1, 1.5))
    queue_ms = dice.scale(0.2 * base.rtt_ms, base.rtt_ms)
    return replace(base, fault=fault, flows=(Flow("bbr"),), queue_ms=queue_ms)
