"""The paper's two loads: Poisson arrivals whose rate follows a sine wave or flash crowds.

A level is a share of the peak rate, from 0 to 1.
"""

import math
import random
from collections.abc import Callable, Iterator

Level = Callable[[float], float]

# A first model sees the whole range. A transfer sees the load vary, but as in production it often
# misses the highest or the lowest.
PERIOD_SECONDS = 90.0
QUIET = 0.2
_CROWD_SECONDS = 60.0  # one crowd comes at a random moment in each such span
_RAMP_UP, _SUSTAINED, _RAMP_DOWN = 4.0, 5.0, 12.0
_SMALLEST_CROWD = 0.85
_WAVE_UNDER_CROWDS = 0.85


def periodic(seed: int) -> Level:
    phase = random.Random(seed).uniform(0, math.tau)

    def level(seconds: float) -> float:
        return QUIET + (1 - QUIET) * (1 + math.sin(phase + math.tau * seconds / PERIOD_SECONDS)) / 2

    return level


def flash_crowd(seed: int) -> Level:
    """Each crowd gathers quickly, stays, and leaves slowly."""
    length = _RAMP_UP + _SUSTAINED + _RAMP_DOWN

    def level(seconds: float) -> float:
        span, moment = divmod(seconds, _CROWD_SECONDS)
        rng = random.Random(f"{seed}/{span:.0f}")
        age = moment - rng.uniform(0, _CROWD_SECONDS - length)
        present = max(0.0, min(age / _RAMP_UP, 1.0, (length - age) / _RAMP_DOWN))
        return QUIET + (rng.uniform(_SMALLEST_CROWD, 1) - QUIET) * present

    return level


def both(seed: int) -> Level:
    """Flash crowds that stand out above a wave."""
    wave, crowds = periodic(seed), flash_crowd(seed)
    return lambda seconds: max(_WAVE_UNDER_CROWDS * wave(seconds), crowds(seconds))


LOADS: dict[str, Callable[[int], Level]] = {
    "both": both,
    "periodic": periodic,
    "flash-crowd": flash_crowd,
}


def arrivals(level: Level, peak: float, start: float, rng: random.Random) -> Iterator[float]:
    """Request times: a Poisson process at the peak rate, thinned to the level."""
    moment = start
    while True:
        moment += rng.expovariate(peak)
        if rng.random() < level(moment):
            yield moment
