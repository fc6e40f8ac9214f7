"""Peers that share a port and split this host's calls, and whether the rest carry a bad one."""

from dataclasses import dataclass

import numpy as np

from htl_agent.core.rows import Floats
from htl_agent.flows.measure.work.meter import Doubt, WorkMeter
from htl_agent.flows.measure.work.sums import Sum, per
from htl_agent.flows.measure.work.waits import Slots

_ALIKE_RATES, _ALIKE_SIZES = 5, 1.6
_RECONNECTS = 0.3  # for each request
_JUDGED_SECONDS = 40  # after which the load may have changed by itself


@dataclass(slots=True)
class _Failure:
    since: float
    siblings: Slots
    answered: Floats  # by each, until then
    rates: Floats  # before
    is_carried: bool = False


class Pools:
    def __init__(self) -> None:
        self._failures: dict[int, _Failure] = {}

    def update(self, meter: WorkMeter, time: float) -> None:
        """Note how the siblings stand when a peer first falls under suspicion."""
        doubted = np.flatnonzero((meter.doubt >= Doubt.suspect) & ~meter.roster.is_server).tolist()
        self._failures = {it: self._failures.get(it) or _begin(meter, it, time) for it in doubted}

    def is_carried(self, meter: WorkMeter, slot: int, time: float) -> bool:
        """The others are healthy, and have taken over its calls."""
        if not (it := self._failures.get(slot)) or not len(it.siblings):
            return False
        is_well = meter.doubt[it.siblings] < Doubt.critical
        is_well &= meter.now[Sum.answered, it.siblings] > 0.5
        if not is_well.any():
            return False
        if (seconds := max(time - it.since, 1)) < _JUDGED_SECONDS:
            own = per(meter.usual.lately, Sum.answered, Sum.seconds)[slot]
            rate, before = (
                (meter.total[it.siblings] - it.answered)[is_well].sum() / seconds,
                it.rates[is_well],
            )
            was_drained = 2 * own < before.mean()
            it.is_carried = was_drained or rate + np.sqrt(rate / seconds) > before.sum() + own / 2
        return it.is_carried


def gets_only_checks(meter: WorkMeter, slot: int) -> bool:
    """Nearly all checks connect anew, and keep their size. Other calls on a timer are work, unless
    their caller has another peer on that port that is well, as a balancer has."""
    if not meter.usual.is_checks[slot]:
        return False
    roster = meter.roster
    is_well = ~roster.is_server & ~meter.is_troubled & (meter.usual.lately[Sum.answered] > 1)
    is_well &= roster.ends["peer_port"] == roster.ends["peer_port"][slot]
    is_well &= roster.ends["namespace"] == roster.ends["namespace"][slot]
    reconnects = per(meter.usual.lately[:, slot], Sum.opened, Sum.answered) > _RECONNECTS
    return bool((reconnects and meter.usual.is_alike[slot]) or is_well.any())


def _begin(meter: WorkMeter, slot: int, time: float) -> _Failure:
    ends, level = meter.roster.ends, meter.usual.level
    rates, sizes = (
        per(level, Sum.answered, Sum.seconds),
        per(level, Sum.log_request_bytes, Sum.sized),
    )
    is_sibling = ~meter.roster.is_server & (ends["peer_port"] == ends["peer_port"][slot])
    is_sibling &= (rates > rates[slot] / _ALIKE_RATES) & (rates < rates[slot] * _ALIKE_RATES)
    is_sibling &= np.abs(sizes - sizes[slot]) < np.log(_ALIKE_SIZES)
    is_sibling[slot] = False
    siblings = np.flatnonzero(is_sibling & (ends["namespace"] == ends["namespace"][slot]))
    before = per(meter.usual.lately, Sum.answered, Sum.seconds)[siblings]
    return _Failure(time, siblings, meter.total[siblings], before)
