"""Interrupts, in all and on each CPU: `sar -I SUM -P ALL`."""

import errno
import re
from math import nan

from htl_agent.sources.host.collector import Collector, FormatError, Numbers, rates
from htl_agent.sources.procfs import ProcFiles

_CPU_HEADING = re.compile(rb"CPU(\d+)")


def parse_interrupts(text: bytes) -> dict[int, int]:
    """Each online CPU's interrupts from all sources."""
    header, *lines = text.split(b"\n")
    cpus = list(map(int, _CPU_HEADING.findall(header)))
    if not cpus:
        raise FormatError("line 1 names no CPU")
    width = len(cpus)
    sources = (line.partition(b":")[2].split(None, width)[:width] for line in lines)
    totals = [0] * width
    found = False
    for counts in sources:
        # ERR and MIS have one count, which belongs to no CPU.
        if len(counts) == width:
            found = True
            for column, count in enumerate(counts):
                # A device interrupts one CPU or a few, so on a big host nearly all are zero.
                if count != b"0":
                    totals[column] += int(count)
    if not found:
        raise FormatError("no line has a count for each CPU")
    return dict(zip(cpus, totals, strict=True))


class Interrupts(Collector[dict[int, int]]):
    optional = True

    def __init__(self, per_cpu: bool) -> None:
        self._per_cpu = per_cpu
        self._lay_out([])

    def read(self, proc: ProcFiles) -> dict[int, int]:
        if not (text := proc.read("interrupts")):
            raise OSError(errno.EOPNOTSUPP, "empty, as container runtimes make it")
        return parse_interrupts(text)

    def compute(self, old: dict[int, int] | None, new: dict[int, int], seconds: float) -> Numbers:
        old = old or {}
        # A CPU that returns brings all its past interrupts, which would make a spike.
        before = [sum(old.values()) if new.keys() <= old.keys() else nan]
        after = [sum(new.values())]
        if self._per_cpu:
            if list(new) != self._cpus:
                self._lay_out(list(new))
            before += [old.get(cpu, nan) for cpu in new]
            after += new.values()
        return rates(before, after, seconds)

    def _lay_out(self, cpus: list[int]) -> None:
        self._cpus = cpus
        self.names = ("intr/s", *(f"cpu{cpu}_intr/s" for cpu in cpus))
