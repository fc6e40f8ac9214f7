"""What the demo does: its servers and their load at each stage, and its timing."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from htl_trainer.testbed.load import PERIOD_SECONDS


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
    description: str
    servers: tuple[Server, ...]
    peak: float  # requests a second, at which the links are about 85% busy
    collectors_off: tuple[str, ...] = ()


@dataclass(frozen=True)
class Timing:
    tick_seconds: float  # between rows, and between labels
    sample_seconds: float  # how long a promoted model is followed
    timeout_seconds: float  # for a promotion: several times what it takes on an idle machine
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

SINGLE_HOST = (
    Stage(
        "start",
        "One server on loopback. TCP paces its answers to 6 Mbit/s.",
        (Server(1, "lo", 6),),
        peak=200,
    ),
    # On an unchanged link, the old model would do as well as a new one from its TCP counters.
    Stage(
        "collector-off",
        "The link's rate and the demand are halved. "
        "The agent's `interfaces` collector is switched off, and its config reloaded.",
        (Server(1, "lo", 3),),
        peak=100,
        collectors_off=("interfaces",),
    ),
)

FULL = Timing(tick_seconds=1, sample_seconds=95, timeout_seconds=420)
_WAVE_LABELS = round(PERIOD_SECONDS)  # the load speeds up with the ticks
SHORT = Timing(
    tick_seconds=0.25,
    sample_seconds=5,
    timeout_seconds=900,  # training runs at low priority, so a busy machine slows it a lot
    watch={
        # Quarter-second labels are noisy. A model trains on one whole wave of load and is validated
        # on the next, so that the verdict does not depend on where in the wave a change falls.
        "first_labels": 2 * _WAVE_LABELS,
        "transfer_labels": 2 * _WAVE_LABELS,
        "validation_labels": _WAVE_LABELS,
        "settle_seconds": 20,
        "probation_labels": 10_000,  # no probation ends, so no time goes to refinements
    },
)


def clock(seconds: float) -> str:
    return f"{seconds // 60:.0f}:{int(seconds % 60):02}"
