"""What the demo does: its servers and their load at each stage, and how long it lingers."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Server:
    number: int
    interface: str
    mbit: float

    @property
    def name(self) -> str:
        return f"kv{self.number}"


@dataclass(frozen=True)
class Stage:
    event: str
    story: str
    servers: tuple[Server, ...]
    peak: float  # requests a second, at which the links are about 85% busy
    collectors_off: tuple[str, ...] = ()


@dataclass(frozen=True)
class Pace:
    tick_seconds: float  # between rows, and between labels
    sample_seconds: float  # how long a promoted model is followed
    patience_seconds: float  # for a promotion: several times what it takes on an idle machine
    watch: Mapping[str, object] = field(default_factory=dict)  # the `[watch]` table


_FIRST = (Server(1, "eth0", 6), Server(2, "eth0", 6))
# Keys are shared out by link rate, and demand grows with the sum of the rates.
FLEET = (
    Stage("start", "Two servers, kv1 and kv2, each on a 6 Mbit/s link.", _FIRST, peak=360),
    Stage(
        "scale-out",
        "Demand grows by half. kv3 and kv4 join, on 3 Mbit/s links, and take a third of the keys.",
        (*_FIRST, Server(3, "eth0", 3), Server(4, "eth0", 3)),
        peak=540,
    ),
    Stage(
        "migrate",
        "All four are replaced by kv5 to kv8, where the interface is ens5 and carries 5 Mbit/s. "
        "Demand grows by a ninth.",
        tuple(Server(number, "ens5", 5) for number in range(5, 9)),
        peak=600,
    ),
)

_ALONE = (Server(1, "lo", 6),)
SINGLE_HOST = (
    Stage("start", "One server on loopback. TCP paces its answers to 6 Mbit/s.", _ALONE, peak=200),
    Stage(
        "collector-off",
        "The agent's `interfaces` collector is switched off, and its config reloaded.",
        _ALONE,
        peak=200,
        collectors_off=("interfaces",),
    ),
)

FULL = Pace(tick_seconds=1, sample_seconds=95, patience_seconds=420)
SHORT = Pace(
    tick_seconds=0.25,
    sample_seconds=5,
    # For a busy machine: training yields to all else there, and noise may defeat a few candidates.
    patience_seconds=900,
    watch={
        "first_labels": 120,
        "settle_seconds": 20,
        "keep_after_attempts": 100,
        "retry_seconds": 10,
        "probation_labels": 10_000,  # none ends, so nothing is spent on refinements
    },
)


def clock(seconds: float) -> str:
    return f"{seconds // 60:.0f}:{int(seconds % 60):02}"
