"""CPU time, new tasks and context switches: `sar -u ALL -P ALL -w`."""

import re
from math import nan
from typing import NamedTuple

from htl_agent.sources.host.collector import (
    Collector,
    FormatError,
    Numbers,
    column_sums,
    instance_names,
    integers,
    rates,
)
from htl_agent.sources.procfs import ProcFiles

_HOST_COLUMNS = ("proc/s", "cswch/s", "blocked")
_COLUMNS = (
    *("%usr", "%nice", "%sys", "%iowait", "%steal"),
    *("%irq", "%soft", "%guest", "%gnice", "%idle"),
)
_STATES = len(_COLUMNS)
_ALL_IDLE = (0.0,) * (_STATES - 1) + (100.0,)
_MISSING = (nan,) * _STATES
# The kernel's idle and iowait accounts race, and may step back a little. A CPU whose total falls
# further than this was reset, as after a suspend or a live migration.
_SMALL_DROP_TICKS = 10

_CPU_LINE = re.compile(rb"\ncpu(\d+) (.*)")
_TASK_LINE = re.compile(rb"\n(processes|ctxt|procs_blocked) +(\d+)")


class Stat(NamedTuple):
    ticks: dict[int, list[int]]  # by CPU number, in the file's order of states
    forks_and_switches: Numbers
    blocked: float


def parse_stat(text: bytes) -> Stat:
    text = b"\n" + text
    ticks = {}
    for number, line in _CPU_LINE.findall(text):
        states = integers(line.split()[:_STATES], 4, f"the cpu{int(number)} line")
        ticks[int(number)] = states + [0] * (_STATES - len(states))
    if not ticks:
        raise FormatError("no line for any CPU")
    tasks = {key: int(count) for key, count in _TASK_LINE.findall(text)}
    counters = (tasks.get(b"processes", nan), tasks.get(b"ctxt", nan))
    return Stat(ticks, counters, tasks.get(b"procs_blocked", nan))


def ticks_spent(old: list[int], new: list[int]) -> list[int] | None:
    """One CPU's ticks in each of sar's columns, or None if its counters were reset."""
    steps = [now - then for then, now in zip(old, new, strict=True)]
    if sum(steps[:8]) < -_SMALL_DROP_TICKS:
        return None
    user, nice, system, idle, iowait, irq, soft, steal, guest, gnice = steps
    # The kernel counts guest time in user and nice as well.
    user -= max(guest, 0)
    nice -= max(gnice, 0)
    spent = (user, nice, system, iowait, steal, irq, soft, guest, gnice, idle)
    return [ticks if ticks > 0 else 0 for ticks in spent]


def percentages(spent: Numbers | None) -> Numbers:
    if spent is None:
        return _MISSING
    total = sum(spent)
    return [100 * ticks / total for ticks in spent] if total else _ALL_IDLE


class Cpu(Collector[Stat]):
    def __init__(self, per_cpu: bool) -> None:
        self._per_cpu = per_cpu
        self._lay_out([])

    def read(self, proc: ProcFiles) -> Stat:
        return parse_stat(proc.read("stat"))

    def compute(self, old: Stat | None, new: Stat, seconds: float) -> Numbers:
        before = old.ticks if old else {}
        spent = [
            ticks_spent(before[cpu], ticks) if cpu in before else None
            for cpu, ticks in new.ticks.items()
        ]
        values = rates(old.forks_and_switches if old else None, new.forks_and_switches, seconds)
        values.append(new.blocked)
        # The file's own `cpu` line jumps when a CPU goes offline or returns.
        values += percentages(column_sums([ticks for ticks in spent if ticks], _STATES))
        if self._per_cpu:
            if list(new.ticks) != self._cpus:
                self._lay_out(list(new.ticks))
            for ticks in spent:
                values += percentages(ticks)
        return values

    def _lay_out(self, cpus: list[int]) -> None:
        self._cpus = cpus
        instances = ["all", *(f"cpu{cpu}" for cpu in cpus)]
        self.names = _HOST_COLUMNS + instance_names(instances, _COLUMNS)
