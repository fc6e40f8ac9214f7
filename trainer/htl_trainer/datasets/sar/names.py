"""sar's activities under the agent's feature names, and the `all_` totals that sar leaves out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats
from htl_agent.sources.host.disks import is_drive
from htl_agent.sources.host.settings import HostSettings

Kind = Literal["host", "CPU", "IFACE", "DEV", "INTR"]

_KINDS: tuple[Kind, ...] = ("CPU", "IFACE", "DEV")
# A column that marks an activity which the agent does not collect: NFS, terminals, file systems,
# fibre channel, sensors and USB.
_UNUSED = {"call/s", "scall/s", "tty", "filesystem", "mountpoint", "fchost", "mhz", "wghmhz"}
_UNUSED |= {"bat", "fan", "temp", "in", "bus"}
_ONE_INTERRUPT = re.compile(r"i\d{3}/s")
_RENAMED = {"%user": "%usr", "%system": "%sys", "retrans/s": "retrseg/s"}
_FILTERS = {"IFACE": HostSettings().interface_filter(), "DEV": HostSettings().disk_filter()}
# The agent reads in /sys which interfaces are stacked on others. A recording has only names.
_SOFTWARE_INTERFACE = re.compile(
    r"(bond|team|br|virbr|vmbr|lxdbr|docker|podman|cni|flannel|cilium|kube-|ovs-|vlan|vxlan|macvlan"
    r"|ipvlan|genev|gre|erspan|sit|tun|tap|wg|tailscale|ifb|dummy|ip6|ip_vti).*|.*[.:].*"
)
_BUSIEST = {"%util", "%ifutil"}
_PER_REQUEST = {"await", "areq-sz", "avgrq-sz", "svctm"}


@dataclass(frozen=True)
class Activity:
    kind: Kind
    instance: int | None  # the cell that names the CPU or device
    places: tuple[int, ...]  # the cells with values
    columns: tuple[str, ...]

    @property
    def ragged(self) -> bool:
        """An interrupt's row has a value for each CPU after the total."""
        return self.kind == "INTR"

    def wants(self, instance: str) -> bool:
        if self.kind == "INTR":
            return instance.lower() in ("sum", "-1")
        return self.kind not in _FILTERS or _FILTERS[self.kind].keeps(instance)

    def names(self, instance: str) -> list[str]:
        if self.kind in ("host", "INTR"):
            return list(self.columns)
        if self.kind == "CPU":
            instance = "all" if instance.lower() in ("-1", "all") else f"cpu{instance}"
        return [f"{instance}_{column}" for column in self.columns]


def activity_of(header: Sequence[str], common: Sequence[int]) -> Activity | None:
    """What the rows under a header hold, or None if they are of no use."""
    own = {name.lower(): place for place, name in enumerate(header) if place not in common}
    if not own or _UNUSED & own.keys():
        return None
    if any(_ONE_INTERRUPT.fullmatch(name) for name in own):
        return None
    if "intr" in own:
        total = own.get("intr/s", own.get("cpu*", own.get("all")))
        return None if total is None else Activity("INTR", own["intr"], (total,), ("intr/s",))
    kind: Kind = next((kind for kind in _KINDS if kind.lower() in own), "host")
    instance = None if kind == "host" else own.pop(kind.lower())
    columns = tuple(_RENAMED.get(name, header[place]) for name, place in own.items())
    return Activity(kind, instance, tuple(own.values()), columns) if own else None


@dataclass(frozen=True)
class Total:
    column: str
    devices: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"all_{self.column}"

    def compute(self, values: NDArray[np.float32], places: Mapping[str, int]) -> Floats:
        """Over the devices that each row has."""

        def of_devices(column: str) -> Floats:
            return values[:, [places[f"{device}_{column}"] for device in self.devices]].astype(
                float
            )

        parts = of_devices(self.column)
        if self.column in _BUSIEST:
            total = np.fmax.reduce(parts, axis=1)
        elif self.column in _PER_REQUEST and all(f"{d}_tps" in places for d in self.devices):
            requests = of_devices("tps")
            total = np.nansum(parts * requests, axis=1) / np.nansum(requests, axis=1).clip(1e-9)
        else:
            total = np.nansum(parts, axis=1)
        return np.where(np.isnan(parts).all(axis=1), np.nan, total)


def device_totals(found: Sequence[tuple[Activity, str]]) -> list[Total]:
    """As in the agent, each packet and each request counts once."""
    disks = {device for activity, device in found if activity.kind == "DEV"}
    links = {device for activity, device in found if activity.kind == "IFACE"}
    hardware = {link for link in links if not _SOFTWARE_INTERFACE.fullmatch(link)}
    counted = {
        "DEV": {disk for disk in disks if is_drive(disk, disks)},
        "IFACE": hardware if hardware - {"lo"} else links,
    }
    devices: dict[str, dict[str, None]] = {}
    for activity, device in found:
        if device in counted.get(activity.kind, ()):
            for column in activity.columns:
                devices.setdefault(column, {})[device] = None
    return [Total(column, tuple(own)) for column, own in devices.items()]


def restate_memory_used(values: NDArray[np.float32], columns: Mapping[str, int]) -> None:
    """Older sysstat subtracts the caches from the total. The agent subtracts what is available."""
    if not {"kbmemused", "%memused", "kbavail"} <= columns.keys():
        return
    used, share, available = (values[:, columns[it]] for it in ("kbmemused", "%memused", "kbavail"))
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        total = 100 * used / share
        older = np.abs(100 * used / (used + available) - share) > 0.01  # beyond sar's rounding
    older &= np.isfinite(total) & (total > available) & (available >= 0)
    used[older] = (total - available)[older]
    share[older] = 100 * (used[older] / total[older])
