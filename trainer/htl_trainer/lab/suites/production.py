"""What production adds to the grid. Half of the transfers are healthy, most of those congested.

The network and the applications are drawn apart from the fault, so that neither gives it away.
"""

from dataclasses import replace

from htl_trainer.datasets.captures import Label
from htl_trainer.lab.path import Family
from htl_trainer.lab.scenario import Bottleneck, Fault, Flow, Qdisc, Scenario
from htl_trainer.lab.suites.rng import Rng
from htl_trainer.lab.traffic import App, Habits

_FAULTS: dict[Label, float] = {
    "normal": 43,
    "loss": 17,
    "jitter": 15,
    "reorder": 10,
    "duplicate": 8,
    "corrupt": 7,
}
_SWITCHING = 0.26  # of those with a fault
_CCAS = {"cubic": 40, "bbr": 28, "htcp": 16, "reno": 16}
_APPS: dict[App, float] = {
    "bulk": 36,
    "rpc": 23,
    "paced": 15,
    "slow-reader": 13,
    "bursty": 10,
    "rate-capped": 3,
}
_QDISCS: dict[Qdisc, float] = {"fifo": 77, "fq_codel": 13, "bucket": 10}
_BOTTLENECKS: dict[Bottleneck, float] = {"after-fault": 55, "before-fault": 37, "sender": 8}
_FAMILIES: dict[Family, float] = {"ipv4": 80, "ipv6": 20}
# A transfer costs as much as it has packets, so fast ones are rare.
_RATES_MBIT = {(2, 10): 18, (10, 60): 50, (60, 250): 24, (250, 1000): 7, (1000, 4000): 1}
_RTTS_MS = {(0.1, 1.5): 10, (1.5, 20): 40, (20, 300): 50}
_LEAST_JITTERY_RTT_MS = 1.5  # below this, a busy host varies as much
_SHORTEST_PERIOD_S = 0.005


def draw(seed: int, index: int) -> Scenario:
    rng = Rng(f"production/{seed}/{index}")
    mbit, rtt_ms = rng.log_uniform(*rng.pick(_RATES_MBIT)), rng.log_uniform(*rng.pick(_RTTS_MS))
    offloads = mbit > 1000 or rng.chance(0.6 if mbit > 250 else 0.35)
    qdisc = rng.pick(_QDISCS)
    flows = _flows(rng, mbit)
    fault = draw_fault(rng, mbit, rtt_ms)
    noise_ms = min(rtt_ms * rng.log_uniform(0.002, 0.03) + rng.log_uniform(0.005, 0.08), rtt_ms / 4)
    return Scenario(
        id=f"production{seed}-{index}",
        seconds=fault.switch_s + rng.randint(10, 11 if fault.switch_s else 14),
        flows=flows,
        fault=fault,
        mbit=mbit,
        queue_ms=_queue_ms(rng, rtt_ms, qdisc),
        burst_kb=_burst_kb(rng, mbit, qdisc, offloads),
        rtt_ms=rtt_ms,
        noise_ms=round(noise_ms, 3) if rng.chance(0.4) and not fault.both_ways else 0,
        qdisc=qdisc,
        bottleneck=rng.pick(_BOTTLENECKS),
        offloads=offloads,
        family=rng.pick(_FAMILIES),
        tuned_buffers=rng.chance(0.6),
    )


def _queue_ms(rng: Rng, rtt_ms: float, qdisc: Qdisc) -> float:
    if qdisc == "bucket":  # a policer, or a shaper with little room
        return rng.log_uniform(1, 30)
    if rtt_ms < 1 or rng.chance(0.15):  # sized with no regard to the path
        return rng.log_uniform(1, 300)
    return min(rng.log_uniform(rtt_ms * 0.1, rtt_ms * 6), 1000)


def _burst_kb(rng: Rng, mbit: float, qdisc: Qdisc, offloads: bool) -> int:
    if qdisc == "bucket":
        return max(16, round(mbit / 8 * rng.log_uniform(5, 200)))
    if offloads and (mbit > 250 or (mbit > 20 and rng.chance(0.5))):
        return max(72, round(mbit / 8))  # passes a 64 KB packet whole
    return max(4, round(mbit / 8 * rng.log_uniform(0.1, 3)))


def _flows(rng: Rng, mbit: float) -> tuple[Flow, ...]:
    subject = draw_flow(rng, rng.pick(_CCAS), rng.pick(_APPS), mbit)
    alike = rng.chance(0.6)
    others = [
        draw_flow(
            rng,
            subject.cca if alike else rng.pick(_CCAS),
            "bulk" if rng.chance(0.8) else rng.pick(_APPS),
            mbit,
        )
        for _ in range(rng.pick({0: 52, 1: 23, 2: 9, 3: 12, 5: 4}))
    ]
    return subject, *others


def draw_flow(rng: Rng, cca: str, app: App, mbit: float) -> Flow:
    if app == "bulk":
        window_kb = round(rng.log_uniform(32, 2048)) if rng.chance(0.08) else 0
        return Flow(cca, habits=Habits(window_kb=window_kb))
    pace = rng.log_uniform(mbit * 0.05, mbit * 0.9)
    habits = Habits(rng.log_uniform(_SHORTEST_PERIOD_S, 0.15), varied=rng.chance(0.4))
    if app == "bursty":
        habits = replace(habits, period_s=rng.log_uniform(0.3, 4))
    elif app == "slow-reader" and rng.chance(0.4):
        habits = replace(habits, window_kb=round(rng.log_uniform(32, 2048)))
    elif app == "paced" and rng.chance(0.2):  # a trickle of small messages
        pace = rng.log_uniform(100, 3000) / 125_000 / habits.period_s
    elif app == "rpc":
        # A period under the RTT sends each request as soon as the last is answered.
        period_s = _SHORTEST_PERIOD_S if rng.chance(0.4) else rng.log_uniform(0.01, 0.6)
        size = rng.log_uniform(100, 4000) if rng.chance(0.3) else rng.log_uniform(4000, 1e6)
        pace = size / 125_000 / period_s
        serve_s = rng.log_uniform(0.001, 0.15) if rng.chance(0.4) else 0
        habits = replace(habits, period_s=period_s, serve_s=serve_s, nagle=rng.chance(0.25))
    return Flow(cca, app, float(f"{pace:.3g}"), habits)


def draw_fault(rng: Rng, mbit: float, rtt_ms: float) -> Fault:
    kind = rng.pick(_FAULTS)
    if kind == "normal" or (kind == "jitter" and rtt_ms < _LEAST_JITTERY_RTT_MS):
        return Fault()
    if kind == "jitter":
        severity = round(rng.uniform(15, 70))
        # One direction can vary by no more than its own delay.
        both_ways = severity >= 50 or rng.chance(0.3)
        fault = Fault(kind, severity, "in-order" if rng.chance(0.6) else "plain", both_ways)
    elif kind == "loss" and rng.chance(0.4):
        fault = Fault(kind, rng.log_uniform(0.2, 5), "burst", burst_packets=rng.log_uniform(1.5, 8))
    elif kind in ("loss", "corrupt"):
        fault = Fault(kind, rng.log_uniform(0.1, 5))
    elif kind == "reorder" and rng.chance(0.55):
        three_packets_ms = 36 / mbit
        detour_ms = round(max(rtt_ms * rng.log_uniform(0.03, 0.5), three_packets_ms, 0.05), 3)
        one_in = round(rng.log_uniform(2, 100))
        fault = Fault(kind, round(100 / one_in, 3), "two-path", detour_ms=detour_ms)
    else:
        fault = Fault(kind, rng.log_uniform(1, 45))
    if rng.chance(_SWITCHING):
        return replace(fault, switch_s=round(rng.log_uniform(3, 12)), clears=rng.chance(0.5))
    return fault
