"""The run queue, the kernel's tables and pressure stalls: `sar -q ALL -v`."""

import re
from typing import NamedTuple

from htl_agent.sources.host.collector import (
    Collector,
    FormatError,
    Gauges,
    Numbers,
    integers,
    rates,
)
from htl_agent.sources.procfs import ProcFiles

_LOADAVG = re.compile(rb"\s*([\d.]+) ([\d.]+) ([\d.]+) (\d+)/(\d+)")
_PRESSURE_LINE = re.compile(rb"avg10=([\d.]+) avg60=([\d.]+) avg300=([\d.]+) total=(\d+)")
# Each file's "some" line and, where sar shows it, its "full" line.
_STALLS = {
    "pressure/cpu": ("%scpu",),
    "pressure/io": ("%sio", "%fio"),
    "pressure/memory": ("%smem", "%fmem"),
}
_STALL_NAMES = [name for names in _STALLS.values() for name in names]
_MICROSECONDS_A_PERCENT = 10_000


def parse_loadavg(text: bytes) -> list[float]:
    match = _LOADAVG.match(text)
    if not match:
        raise FormatError("line 1 is not three load averages and running/total tasks")
    one, five, fifteen, running, tasks = map(float, match.groups())
    return [max(running - 1, 0), tasks, one, five, fifteen]  # the reader itself is running


class Load(Gauges):
    names = ("runq-sz", "plist-sz", "ldavg-1", "ldavg-5", "ldavg-15")

    def read(self, proc: ProcFiles) -> Numbers:
        return parse_loadavg(proc.read("loadavg"))


class Tables(Gauges):
    names = ("dentunusd", "file-nr", "inode-nr", "pty-nr")

    def read(self, proc: ProcFiles) -> Numbers:
        _, unused_dentries = _first(2, proc.read("sys/fs/dentry-state"))
        files, free_files = _first(2, proc.read("sys/fs/file-nr"))
        inodes, free_inodes = _first(2, proc.read("sys/fs/inode-state"))
        (terminals,) = _first(1, proc.read("sys/kernel/pty/nr"))
        return [unused_dentries, files - free_files, inodes - free_inodes, terminals]


def _first(count: int, text: bytes) -> list[int]:
    return integers(text.split()[:count], count, "line 1")


class Stalls(NamedTuple):
    averages: list[float]
    microseconds: list[int]


class Pressure(Collector[Stalls]):
    names = (
        *(f"{name}-{window}" for name in _STALL_NAMES for window in (10, 60, 300)),
        *_STALL_NAMES,
    )
    optional = True

    def read(self, proc: ProcFiles) -> Stalls:
        stalls = Stalls([], [])
        for file, names in _STALLS.items():
            lines = _PRESSURE_LINE.findall(proc.read(file))
            if len(lines) < len(names):
                raise FormatError(f"line {len(lines) + 1} is not three averages and a total")
            for *averages, total in lines[: len(names)]:
                stalls.averages.extend(map(float, averages))
                stalls.microseconds.append(int(total))
        return stalls

    def compute(self, old: Stalls | None, new: Stalls, seconds: float) -> Numbers:
        before = old.microseconds if old else None
        return new.averages + rates(before, new.microseconds, seconds * _MICROSECONDS_A_PERCENT)
