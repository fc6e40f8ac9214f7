"""node_exporter's series under the agent's feature names and formulas.

A feature is made only where it means what the agent's does, so a model scores in the live agent.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from htl_agent.core.errors import InputError
from htl_agent.core.rows import Floats
from htl_trainer.datasets.sar.names import Activity, Kind, device_totals
from htl_trainer.datasets.table import bound, to_float32

_KB = 1 / 1024

# feature: (metric without `node_`, factor)
_GAUGES = {
    "blocked": ("procs_blocked", 1.0),
    "plist-sz": ("processes_threads", 1),
    "file-nr": ("filefd_allocated", 1),
    **{f"ldavg-{minutes}": (f"load{minutes}", 1) for minutes in (1, 5, 15)},
    **{
        feature: (f"memory_{field}_bytes", _KB)
        for feature, field in {
            "kbmemfree": "MemFree",
            "kbavail": "MemAvailable",
            "kbbuffers": "Buffers",
            "kbcached": "Cached",
            "kbcommit": "Committed_AS",
            "kbactive": "Active",
            "kbinact": "Inactive",
            "kbdirty": "Dirty",
            "kbshmem": "Shmem",
            "kbanonpg": "AnonPages",
            "kbslab": "Slab",
            "kbkstack": "KernelStack",
            "kbpgtbl": "PageTables",
            "kbvmused": "VmallocUsed",
            "kbswpfree": "SwapFree",
            "kbswpcad": "SwapCached",
        }.items()
    },
    "totsck": ("sockstat_sockets_used", 1),
    "tcp-tw": ("sockstat_TCP_tw", 1),
    "ip-frag": ("sockstat_FRAG_inuse", 1),
    "ip6-frag": ("sockstat_FRAG6_inuse", 1),
    **{
        f"{protocol.lower()}sck": (f"sockstat_{protocol}_inuse", 1)
        for protocol in ("TCP", "UDP", "RAW", "TCP6", "UDP6", "RAW6")
    },
}
_RATES = {
    "proc/s": ("forks_total", 1.0),
    "cswch/s": ("context_switches_total", 1),
    "intr/s": ("intr_total", 1),
    "fault/s": ("vmstat_pgfault", 1),
    "majflt/s": ("vmstat_pgmajfault", 1),
    **{f"{name}/s": (f"vmstat_{name}", 1) for name in ("pgpgin", "pgpgout", "pswpin", "pswpout")},
    "active/s": ("netstat_Tcp_ActiveOpens", 1),
    "passive/s": ("netstat_Tcp_PassiveOpens", 1),
    "iseg/s": ("netstat_Tcp_InSegs", 1),
    "oseg/s": ("netstat_Tcp_OutSegs", 1),
    "retrseg/s": ("netstat_Tcp_RetransSegs", 1),
    "isegerr/s": ("netstat_Tcp_InErrs", 1),
    "orsts/s": ("netstat_Tcp_OutRsts", 1),
    "idgm/s": ("netstat_Udp_InDatagrams", 1),
    "odgm/s": ("netstat_Udp_OutDatagrams", 1),
    "noport/s": ("netstat_Udp_NoPorts", 1),
    "idgmerr/s": ("netstat_Udp_InErrors", 1),
    "idgm6/s": ("netstat_Udp6_InDatagrams", 1),
    "odgm6/s": ("netstat_Udp6_OutDatagrams", 1),
    "noport6/s": ("netstat_Udp6_NoPorts", 1),
    "idgmer6/s": ("netstat_Udp6_InErrors", 1),
    "%scpu": ("pressure_cpu_waiting_seconds_total", 100),
    "%sio": ("pressure_io_waiting_seconds_total", 100),
    "%fio": ("pressure_io_stalled_seconds_total", 100),
    "%smem": ("pressure_memory_waiting_seconds_total", 100),
    "%fmem": ("pressure_memory_stalled_seconds_total", 100),
}
_INTERFACE_RATES = {
    feature: (f"network_{counter}_total", _KB if "bytes" in counter else 1)
    for feature, counter in {
        "rxkB/s": "receive_bytes",
        "rxpck/s": "receive_packets",
        "rxerr/s": "receive_errs",
        "rxdrop/s": "receive_drop",
        "rxfifo/s": "receive_fifo",
        "rxfram/s": "receive_frame",
        "rxcmp/s": "receive_compressed",
        "rxmcst/s": "receive_multicast",
        "txkB/s": "transmit_bytes",
        "txpck/s": "transmit_packets",
        "txerr/s": "transmit_errs",
        "txdrop/s": "transmit_drop",
        "txfifo/s": "transmit_fifo",
        "coll/s": "transmit_colls",
        "txcarr/s": "transmit_carrier",
        "txcmp/s": "transmit_compressed",
    }.items()
}
_SOFTNET_RATES = {
    "total/s": "softnet_processed_total",
    "dropd/s": "softnet_dropped_total",
    "squeezd/s": "softnet_times_squeezed_total",
}
_DISK_COUNTERS = (
    *("reads_completed", "writes_completed", "discards_completed"),
    *("read_bytes", "written_bytes", "discarded_sectors"),
    *("read_time_seconds", "write_time_seconds", "discard_time_seconds"),
    *("io_time_seconds", "io_time_weighted_seconds"),
)
_CPU_MODES = {
    "user": "%usr",
    "nice": "%nice",
    "system": "%sys",
    "iowait": "%iowait",
    "steal": "%steal",
    "irq": "%irq",
    "softirq": "%soft",
    "idle": "%idle",
}
_GUEST_MODES = {"user": "%guest", "nice": "%gnice"}

COUNTERS = frozenset(
    f"node_{metric}"
    for metric in (
        *("cpu_seconds_total", "cpu_guest_seconds_total", *_SOFTNET_RATES.values()),
        *(metric for metric, _ in (*_RATES.values(), *_INTERFACE_RATES.values())),
        *(f"disk_{counter}_total" for counter in _DISK_COUNTERS),
    )
)
GAUGES = frozenset(
    f"node_{metric}"
    for metric in (
        *("procs_running", "memory_MemTotal_bytes", "memory_SwapTotal_bytes"),
        *(metric for metric, _ in _GAUGES.values()),
    )
)

Features = Iterator[tuple[str, Floats]]


class Series(NamedTuple):
    metric: str
    labels: Mapping[str, str]
    values: Floats  # a counter's are rates


def agent_features(origin: str, series: Iterable[Series]) -> dict[str, Floats]:
    """`series` are of one host, at the same times."""
    host = _Host(origin, series)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        parts = (host.cpus(), host.plain(), host.memory(), host.disks(), host.interfaces())
        found = [pair for part in (*parts, host.softnet()) for pair in part]
    for _, values in found:
        bound(values)
    return {name: values for name, values in found if not np.isnan(values).all()}


class _Host:
    def __init__(self, origin: str, series: Iterable[Series]) -> None:
        self._values: dict[str, dict[tuple[str, str], Floats]] = defaultdict(dict)
        self._missing = np.empty(0)
        first: dict[tuple[str, ...], Mapping[str, str]] = {}
        for metric, labels, values in series:
            key = (labels.get("cpu") or labels.get("device", ""), labels.get("mode", ""))
            own = self._values[metric.removeprefix("node_")]
            earlier = first.setdefault((metric, *key), labels)
            if key in own:  # a series continues another when a target's labels change
                if np.mean(~np.isnan(values) & ~np.isnan(own[key])) > 0.25:
                    raise _two_series(origin, metric, earlier, labels)
                values = np.where(np.isnan(values), own[key], values)
            own[key] = values
            self._missing = np.full(len(values), np.nan)

    def _get(self, metric: str, instance: str = "", mode: str = "") -> Floats:
        return self._values[metric].get((instance, mode), self._missing).astype(float)

    def _instances(self, prefix: str) -> list[str]:
        metrics = [own for metric, own in self._values.items() if metric.startswith(prefix)]
        return sorted({instance for own in metrics for instance, _ in own if instance})

    def plain(self) -> Features:
        for feature, (metric, factor) in (_GAUGES | _RATES).items():
            yield feature, self._get(metric) * factor
        # The process that reads the count is running itself.
        yield "runq-sz", (self._get("procs_running") - 1).clip(0)

    def memory(self) -> Features:
        total, available, committed, swap, swap_free, swap_cached = (
            self._get(f"memory_{field}_bytes")
            for field in (
                *("MemTotal", "MemAvailable", "Committed_AS"),
                *("SwapTotal", "SwapFree", "SwapCached"),
            )
        )
        yield "kbmemused", (total - available) * _KB
        yield "%memused", 100 * _ratio(total - available, total)
        yield "%commit", 100 * _ratio(committed, total + swap)
        yield "kbswpused", (swap - swap_free) * _KB
        yield "%swpused", 100 * _ratio(swap - swap_free, swap)
        yield "%swpcad", 100 * _ratio(swap_cached, swap - swap_free)

    def cpus(self) -> Features:
        all_spent: dict[str, list[Floats]] = defaultdict(list)
        all_totals: dict[str, list[Floats]] = defaultdict(list)
        for cpu in self._instances("cpu_seconds"):
            spent = {
                it: self._get("cpu_seconds_total", cpu, mode) for mode, it in _CPU_MODES.items()
            }
            # Where some modes were not exported, a CPU still has one second a second.
            total = np.nan_to_num(sum(spent.values()), nan=1.0)
            for mode, column in _GUEST_MODES.items():  # the kernel counts guests' time twice
                spent[column] = self._get("cpu_guest_seconds_total", cpu, mode)
                spent[_CPU_MODES[mode]] -= np.nan_to_num(spent[column])
            for column, seconds in spent.items():
                all_spent[column].append(seconds.clip(0))
                all_totals[column].append(total + 0 * seconds)
                yield f"cpu{cpu}_{column}", (100 * seconds / total).clip(0, 100)
        for column, parts in all_spent.items():
            yield f"all_{column}", (100 * _sum(parts) / _sum(all_totals[column])).clip(0, 100)

    def softnet(self) -> Features:
        cpus = self._instances("softnet_")
        for column, metric in _SOFTNET_RATES.items() if cpus else ():
            yield f"all_{column}", _sum([self._get(metric, cpu) for cpu in cpus])
            yield from ((f"cpu{cpu}_{column}", self._get(metric, cpu)) for cpu in cpus)

    def interfaces(self) -> Features:
        devices = {
            device: {
                column: self._get(metric, device) * factor
                for column, (metric, factor) in _INTERFACE_RATES.items()
            }
            for device in self._instances("network_")
        }
        # The agent's totals include `lo`, which some packages of node_exporter leave out.
        for name, values in _with_totals("IFACE", devices):
            if "lo" in devices or not name.startswith("all_"):
                yield name, values

    def disks(self) -> Features:
        devices = {device: self._disk(device) for device in self._instances("disk_")}
        found = dict(_with_totals("DEV", devices))
        yield from ((name, it) for name, it in found.items() if not re.search(r"_[rwd]tps$", name))
        for column in ("tps", "rtps", "wtps", "dtps"):
            yield column, found.get(f"all_{column}", self._missing)
        for column, kilobytes in (("bread/s", "rkB/s"), ("bwrtn/s", "wkB/s"), ("bdscd/s", "dkB/s")):
            yield column, 2 * found.get(f"all_{kilobytes}", self._missing)

    def _disk(self, device: str) -> dict[str, Floats]:
        reads, writes, discards, read, written, discarded, *waits, busy, queued = (
            self._get(f"disk_{counter}_total", device) for counter in _DISK_COUNTERS
        )
        # Kernels before 4.18 count no discards.
        requests = reads + writes + np.nan_to_num(discards)
        size = (read + written) * _KB + np.nan_to_num(discarded) / 2
        waited = waits[0] + waits[1] + np.nan_to_num(waits[2])
        return {
            "tps": requests,
            "rtps": reads,
            "wtps": writes,
            "dtps": discards,
            "rkB/s": read * _KB,
            "wkB/s": written * _KB,
            "dkB/s": discarded / 2,
            "areq-sz": _ratio(size, requests),
            "aqu-sz": queued,
            "await": 1000 * _ratio(waited, requests),
            "%util": (100 * busy).clip(max=100),
        }


def _with_totals(kind: Kind, devices: Mapping[str, Mapping[str, Floats]]) -> Features:
    """Each device's columns and their `all_` totals, by the rules that serve for sar."""
    if not devices:
        return
    activity = Activity(kind, None, (), tuple(next(iter(devices.values()))))
    kept = list(filter(activity.wants, devices))
    columns = {f"{device}_{name}": it for device in kept for name, it in devices[device].items()}
    yield from columns.items()
    if columns:
        values = to_float32(np.column_stack(list(columns.values())))
        places = {name: place for place, name in enumerate(columns)}
        for total in device_totals([(activity, device) for device in kept]):
            yield total.name, total.compute(values, places)


def _ratio(part: Floats, whole: Floats) -> Floats:
    return np.where(whole == 0, 0 * part, part / whole)


def _sum(parts: list[Floats]) -> Floats:
    return np.where(np.isnan(parts).all(axis=0), np.nan, np.nansum(parts, axis=0))


def _two_series(
    origin: str, metric: str, one: Mapping[str, str], other: Mapping[str, str]
) -> InputError:
    label = min((it for it in {*one, *other} if one.get(it) != other.get(it)), default="")
    return InputError(
        f"{origin}: {metric} has a series for each {label} ({one.get(label, '')}, "
        f"{other.get(label, '')}); pick one with --where {label}=VALUE"
    )
