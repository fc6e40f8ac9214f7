"""Loss of up to 50%, policers and lost ACKs, beside healthy links that drop as much.

A crowd of flows, or BBR, can overflow a short queue by 10% and more. Half of the subjects make or
answer requests, many of them smaller than a segment.
"""

from dataclasses import replace

from htl_trainer.lab.scenario import Bottleneck, Fault, Flow, Scenario
from htl_trainer.lab.suites import production
from htl_trainer.lab.suites.rng import Rng
from htl_trainer.lab.traffic import App, Habits

_STYLES = {"healthy": 38, "plain": 23, "burst": 12, "both-ways": 12, "acks": 4, "policer": 11}
_APPS: dict[App, float] = {"bulk": 34, "paced": 12, "slow-reader": 4, "rpc": 25, "server": 25}
_CCAS = {"cubic": 48, "bbr": 36, "htcp": 7, "reno": 9}
_BOTTLENECKS: dict[Bottleneck, float] = {"after-fault": 7, "before-fault": 3}


def draw(seed: int, index: int) -> Scenario:
    rng = Rng(f"heavy/{seed}/{index}")
    scenario = _scenario(rng, f"heavy{seed}-{index}", _CCAS, _STYLES)
    rtt_ms = rng.log_uniform(*rng.pick({(0.02, 1.5): 25, (1.5, 200): 75}))
    queue_ms = rng.log_uniform(0.2 * rtt_ms, 4 * rtt_ms)
    return replace(
        scenario,
        rtt_ms=rtt_ms,
        queue_ms=queue_ms if rtt_ms > 5 and rng.chance(0.6) else scenario.queue_ms,
        bottleneck=rng.pick(_BOTTLENECKS),
        offloads=rng.chance(0.55),
    )


def draw_for_veth(seed: int, index: int) -> Scenario:
    """The same in real time, with what a kernel without netem or HTCP can do."""
    rng = Rng(f"heavy-veth/{seed}/{index}")
    styles = _STYLES | {"burst": 0}
    scenario = _scenario(rng, f"heavy-veth{seed}-{index}", _CCAS | {"htcp": 0}, styles)
    return replace(scenario, topology="routed", offloads=True)


def _scenario(rng: Rng, name: str, ccas: dict[str, int], styles: dict[str, int]) -> Scenario:
    mbit, style = rng.log_uniform(*rng.pick({(3, 25): 75, (25, 100): 25})), rng.pick(styles)
    subject = _flow(rng, rng.pick(ccas), rng.pick(_APPS), mbit)
    bulk = Flow(subject.cca if rng.chance(0.7) else rng.pick(ccas))
    if style == "policer":  # a flow that stays under the rate never meets it
        subject = subject if subject.app_mbit > mbit / 2 else bulk
    crowds = {0: 30, 1: 25, 3: 15, 7: 15, 15: 15} if style == "healthy" else {0: 72, 1: 16, 3: 12}
    rival = subject if subject.app_mbit > mbit / 4 and rng.chance(0.6) else bulk
    fault = _fault(rng, style)
    if style != "healthy" and rng.chance(0.12):
        fault = replace(fault, switch_s=rng.randint(3, 6), clears=rng.chance(0.5))
    return Scenario(
        id=name,
        seconds=fault.switch_s + 10,
        flows=(subject, *[rival] * rng.pick(crowds)),
        fault=fault,
        mbit=mbit,
        queue_ms=rng.log_uniform(4, 120),
        burst_kb=rng.pick({4: 2, 8: 1, 16: 2, 32: 2, 72: 1}),
        brief=True,
    )


def _flow(rng: Rng, cca: str, app: App, mbit: float) -> Flow:
    if app not in ("rpc", "server"):
        return production.draw_flow(rng, cca, app, mbit)
    size = rng.log_uniform(*rng.pick({(20, 1400): 50, (1400, 20_000): 20, (20_000, 500_000): 30}))
    period_s = rng.log_uniform(0.01, 0.25)
    serve_s = rng.log_uniform(0.001, 0.08) if rng.chance(0.3) else 0
    habits = Habits(period_s, serve_s, varied=rng.chance(0.3))
    return Flow(cca, app, float(f"{size / 125_000 / period_s:.3g}"), habits)


def _fault(rng: Rng, style: str) -> Fault:
    percent = rng.log_uniform(0.7, 50)
    bucket_kb = round(rng.log_uniform(16, 600))
    return {
        "healthy": Fault(),
        "plain": Fault("loss", percent),
        "burst": Fault("loss", percent, "burst", burst_packets=rng.log_uniform(1.5, 8)),
        "both-ways": Fault("loss", min(percent, 30), both_ways=True),
        "acks": Fault("loss", rng.log_uniform(2, 50), "acks"),
        "policer": Fault("loss", round(rng.uniform(8, 70)), "policer", bucket_kb=bucket_kb),
    }[style]
