"""File transfers in the two pairs of conditions that are hardest to tell apart."""

from dataclasses import replace

from htl_trainer.lab.scenario import Fault, Flow, Scenario
from htl_trainer.lab.suites import transfers
from htl_trainer.lab.suites.rng import Rng


def draw(seed: int, index: int) -> Scenario:
    rng = Rng(f"lookalikes/{seed}/{index}")
    base = replace(transfers.draw(-seed, index), id=f"lookalikes{seed}-{index}", seconds=9)
    base = replace(base, mbit=min(base.mbit, rng.log_uniform(100, 300)), offloads=False)
    if rng.chance(0.55):
        # Both let some packets through in half the usual time.
        heavy = Fault("reorder", round(rng.uniform(12, 45)))
        fault = heavy if rng.chance(0.65) else Fault("jitter", round(rng.uniform(25, 49)))
        cca = rng.pick({"bbr": 1, "cubic": 1, "htcp": 1})
        return replace(base, fault=fault, flows=(Flow(cca),))
    # BBR's probes overflow a short queue at a steady, low rate, much like random loss.
    fault = Fault() if rng.chance(0.6) else Fault("loss", rng.log_uniform(0.1, 1.5))
    queue_ms = rng.log_uniform(0.2 * base.rtt_ms, base.rtt_ms)
    return replace(base, fault=fault, flows=(Flow("bbr"),), queue_ms=queue_ms)
