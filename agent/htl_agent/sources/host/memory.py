"""Memory, swap and paging: `sar -r ALL -S -B -W`."""

import re
from functools import lru_cache
from math import nan

from htl_agent.sources.host.collector import Gauges, KeyedFile, Numbers, Rates, pick
from htl_agent.sources.procfs import ProcFiles

_AS_PRINTED = {
    "kbmemfree": b"MemFree:",
    "kbavail": b"MemAvailable:",
    "kbbuffers": b"Buffers:",
    "kbcached": b"Cached:",
    "kbcommit": b"Committed_AS:",
    "kbactive": b"Active:",
    "kbinact": b"Inactive:",
    "kbdirty": b"Dirty:",
    "kbshmem": b"Shmem:",
    "kbanonpg": b"AnonPages:",
    "kbslab": b"Slab:",
    "kbkstack": b"KernelStack:",
    "kbpgtbl": b"PageTables:",
    "kbvmused": b"VmallocUsed:",
    "kbswpfree": b"SwapFree:",
    "kbswpcad": b"SwapCached:",
}
_FORMULA_INPUTS = (
    *(b"MemTotal:", b"MemAvailable:", b"Committed_AS:"),
    *(b"SwapTotal:", b"SwapFree:", b"SwapCached:"),
)

# A column sums the vmstat lines that match. Before Linux 4.8 there is a line for each zone.
_PAGING = {
    "pgpgin/s": rb"pgpgin",
    "pgpgout/s": rb"pgpgout",
    "fault/s": rb"pgfault",
    "majflt/s": rb"pgmajfault",
    "pgfree/s": rb"pgfree",
    "pgscank/s": rb"pgscan_kswapd.*",
    "pgscand/s": rb"pgscan_direct(?!_throttle).*",
    "pgsteal/s": rb"pgsteal_.*",
    "pgprom/s": rb"pgpromote_success",
    "pgdem/s": rb"pgdemote_.*",
    "pswpin/s": rb"pswpin",
    "pswpout/s": rb"pswpout",
}
# Where these exist, the other pgsteal lines count the same pages again, by who reclaimed them.
_STOLEN_BY_KIND = [b"pgsteal_anon", b"pgsteal_file"]


def _percent(part: float, whole: float) -> float:
    return 100 * part / whole if whole else 0.0


def memory_columns(pairs: dict[bytes, bytes]) -> list[float]:
    total, available, committed, swap, swap_free, swap_cached = pick(pairs, _FORMULA_INPUTS)
    swap_used = swap - swap_free
    return [
        total - available,
        _percent(total - available, total),
        _percent(committed, total + swap),
        swap_used,
        _percent(swap_used, swap),
        _percent(swap_cached, swap_used),
        *pick(pairs, _AS_PRINTED.values()),
    ]


@lru_cache(maxsize=2)
def _paging_keys(keys: tuple[bytes, ...]) -> list[list[bytes]]:
    columns = {
        name: [key for key in keys if re.fullmatch(pattern, key)]
        for name, pattern in _PAGING.items()
    }
    if set(_STOLEN_BY_KIND) <= set(keys):
        columns["pgsteal/s"] = _STOLEN_BY_KIND
    return list(columns.values())


def paging_counters(pairs: dict[bytes, bytes]) -> list[float]:
    return [sum(pick(pairs, keys)) if keys else nan for keys in _paging_keys(tuple(pairs))]


class Memory(Gauges):
    names = ("kbmemused", "%memused", "%commit", "kbswpused", "%swpused", "%swpcad", *_AS_PRINTED)

    def __init__(self) -> None:
        self._meminfo = KeyedFile([*_FORMULA_INPUTS, *_AS_PRINTED.values()], required=b"MemTotal:")

    def read(self, proc: ProcFiles) -> Numbers:
        return memory_columns(self._meminfo.parse(proc.read("meminfo")))


class Paging(Rates):
    names = tuple(_PAGING)

    def __init__(self) -> None:
        self._vmstat = KeyedFile(_PAGING.values(), required=b"pgfault")

    def read(self, proc: ProcFiles) -> Numbers:
        return paging_counters(self._vmstat.parse(proc.read("vmstat")))
