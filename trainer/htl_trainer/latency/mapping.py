"""Finding the source feature that each new feature inherits from."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment

from htl_agent.core.errors import InputError
from htl_agent.core.feature_names import feature_key, split_host
from htl_agent.core.rows import Floats
from htl_trainer.latency.statistics import Table, column_quantiles, evenly
from htl_trainer.latency.types import FeatureMapping

_Group = dict[str, int]  # a host's or a device's features: key -> column
_PROFILE_ROWS = 1000
_NO_MATCH = 1e6
_LEAST_SHARED = 0.5  # of the smaller device's counters
_TOTAL = "all"


class _Side:
    """One feature set, grouped by host. Features without a host belong to the host ""."""

    def __init__(self, names: Sequence[str], rows: Table) -> None:
        self.names = names
        self.profile = column_quantiles(rows[evenly(len(rows), _PROFILE_ROWS)], [0.1, 0.5, 0.9])
        self.hosts: dict[str, _Group] = defaultdict(dict)
        self.spelling: dict[str, str] = {}
        for column, name in enumerate(names):
            host, feature = split_host(name)
            self.hosts[(host or "").casefold()][feature_key(feature)] = column
            self.spelling[(host or "").casefold()] = host or ""

    def devices(self, host: str) -> dict[str, _Group]:
        devices: dict[str, _Group] = defaultdict(dict)
        for column in self.hosts[host].values():
            device, _, counter = split_host(self.names[column])[1].rpartition("_")
            if device and device.casefold() != _TOTAL:
                devices[device.casefold()][feature_key(counter)] = column
        return devices

    def has(self, name: str, kind: str) -> bool:
        """Whether a host, device or feature of that name exists; the last two on any host."""
        if kind == "host":
            return name.casefold() in self.hosts
        host, rest = split_host(name)
        hosts = [each for each in self.hosts if host is None or each == host.casefold()]
        if kind == "device":
            return any(rest.casefold() in self.devices(each) for each in hosts)
        return any(feature_key(rest) in self.hosts[each] for each in hosts)


@dataclass(frozen=True)
class _Overrides:
    """The user's overrides, by kind."""

    hosts: dict[str, str]
    devices: dict[str, str]
    features: dict[str, str]

    @classmethod
    def of(cls, overrides: Mapping[str, str], new: _Side, old: _Side) -> "_Overrides":
        sorted_out: dict[str, dict[str, str]] = {"host": {}, "feature": {}, "device": {}}
        for name, origin in overrides.items():
            kind = next((kind for kind in sorted_out if new.has(name, kind)), None)
            if kind is None:
                raise InputError(
                    f"mapping {name}={origin}: the new data has no host, device or feature {name}"
                )
            if origin and not old.has(origin, kind):
                raise InputError(f"mapping {name}={origin}: the source has no {kind} {origin}")
            sorted_out[kind][name.casefold()] = origin.casefold()
        return cls(sorted_out["host"], sorted_out["device"], sorted_out["feature"])


def match(
    names: Sequence[str],
    rows: Table,
    source_names: Sequence[str],
    source_rows: Table,
    requested: Mapping[str, str],
) -> tuple[dict[str, str], FeatureMapping]:
    """New name -> source name for each feature that inherits, and the same for the user to see.

    Hosts and devices that kept their names keep their features. Each one that has gone passes its
    features to the most similar newcomer. Newcomers beyond those inherit nothing by name, and
    count through the pools.
    """
    new, old = _Side(names, rows), _Side(source_names, source_rows)
    overrides = _Overrides.of(requested, new, old)

    hosts = _pair(new.hosts, old.hosts, overrides.hosts, partial(_distances, new, old, 0))
    columns: dict[int, int] = {}
    renamed: dict[str, str] = {}
    for host, features in new.hosts.items():
        origin = hosts.get(host)
        columns |= _shared_columns(features, old.hosts[origin] if origin is not None else {})
        for ours, theirs in _renamed_devices(new, old, host, origin, overrides):
            for column in ours.values():
                columns.pop(column, None)
            if shared := _shared_columns(ours, theirs):
                columns |= shared
                at, was = next(iter(shared.items()))
                renamed[names[at].rpartition("_")[0]] = source_names[was].rpartition("_")[0]
        for key, (where, other) in _on_host(overrides.features, host, origin, feature_key).items():
            if key in features:
                columns.pop(features[key], None)
                if where is not None and other in old.hosts[where]:
                    columns[features[key]] = old.hosts[where][other]

    inherited = {names[at]: source_names[was] for at, was in sorted(columns.items())}
    moved = {new.spelling[a]: old.spelling[b] for a, b in hosts.items() if a != b}
    return inherited, _summary(names, source_names, inherited, moved, renamed)


def _shared_columns(ours: _Group, theirs: _Group) -> dict[int, int]:
    return {column: theirs[key] for key, column in ours.items() if key in theirs}


def _renamed_devices(
    new: _Side, old: _Side, host: str, origin: str | None, overrides: _Overrides
) -> Iterator[tuple[_Group, _Group]]:
    """Each of a host's devices that does not inherit by its own name, with its counterpart."""
    devices = new.devices(host)
    before = old.devices(origin) if origin is not None else {}
    settled = {}
    for device, (where, other) in _on_host(overrides.devices, host, origin, str.casefold).items():
        if device in devices:
            yield devices[device], old.devices(where).get(other, {}) if where is not None else {}
            settled[device] = other if where == origin else ""
    pairs = _pair(devices, before, settled, partial(_distances, new, old, _LEAST_SHARED))
    for device, other in pairs.items():
        if device != other and device not in settled:
            yield devices[device], before[other]


def _on_host(
    overrides: Mapping[str, str], host: str, origin: str | None, key: Callable[[str], str]
) -> dict[str, tuple[str | None, str]]:
    """The overrides that bear on a host: name -> (source host, name there). Named hosts go last."""
    found: dict[str, tuple[str | None, str]] = {}
    for name in sorted(overrides, key=lambda name: split_host(name)[0] is not None):
        ours, rest = split_host(name)
        theirs, other = split_host(overrides[name])
        if ours in (None, host):
            found[key(rest)] = (theirs or origin, key(other))
    return found


def _pair(
    new: Mapping[str, _Group],
    old: Mapping[str, _Group],
    overrides: Mapping[str, str],
    distances: Callable[[list[_Group], list[_Group]], Floats],
) -> dict[str, str]:
    pairs = {name: name for name in new if name in old and name not in overrides}
    pairs |= {name: origin for name, origin in overrides.items() if origin and origin in old}
    arrived = sorted(new.keys() - pairs.keys() - overrides.keys(), key=_natural)
    gone = sorted(old.keys() - set(pairs.values()), key=_natural)
    if not arrived or not gone:
        return pairs
    costs = distances([new[name] for name in arrived], [old[name] for name in gone])
    # Names that differ only in their numbers suggest one role. Order breaks ties.
    now, then = (np.array([re.sub(r"\d+", "", name) for name in side]) for side in (arrived, gone))
    costs += 0.25 * (now[:, np.newaxis] != then)
    apart = np.abs(np.arange(len(arrived))[:, np.newaxis] - np.arange(len(gone)))
    costs += 1e-3 * apart / (len(arrived) + len(gone))
    for row, column in zip(*linear_sum_assignment(costs), strict=True):
        if costs[row, column] < _NO_MATCH:
            pairs[arrived[row]] = gone[column]
    return pairs


def _distances(
    new: _Side, old: _Side, least_shared: float, arrived: list[_Group], gone: list[_Group]
) -> Floats:
    """Up to 1 for having other counters, and up to 1 for how far apart the shared ones run."""
    found: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for number, theirs in enumerate(gone):
        for key, column in theirs.items():
            found[key].append((number, column))
    holders = {key: np.array(places) for key, places in found.items()}
    sizes = np.array([len(theirs) for theirs in gone])
    costs = np.full((len(arrived), len(gone)), _NO_MATCH)
    for row, ours in enumerate(arrived):
        if not (keys := [key for key in ours if key in holders]):
            continue
        owners, columns = np.concatenate([holders[key] for key in keys]).T
        now = new.profile[:, np.repeat([ours[k] for k in keys], [len(holders[k]) for k in keys])]
        then = old.profile[:, columns]
        size = np.abs(now).max(axis=0) + np.abs(then).max(axis=0)
        active = size > 0
        gaps = np.abs(now - then).mean(axis=0)[active] / size[active]
        total = partial(np.bincount, minlength=len(gone))
        apart = total(owners[active], gaps) / np.maximum(total(owners[active]), 1)
        shared = total(owners)
        fits = shared >= np.maximum(least_shared * np.minimum(len(ours), sizes), 1)
        costs[row, fits] = (1 - shared / (len(ours) + sizes - shared) + apart)[fits]
    return costs


def _natural(name: str) -> list[str]:
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", name)]


def _summary(
    names: Sequence[str],
    source_names: Sequence[str],
    inherited: Mapping[str, str],
    hosts: Mapping[str, str],
    devices: Mapping[str, str],
) -> FeatureMapping:
    same = {name for name, origin in inherited.items() if feature_key(name) == feature_key(origin)}
    taken = set(inherited.values())
    return FeatureMapping(
        kept=tuple(name for name in names if name in same),
        mapped={name: origin for name, origin in inherited.items() if name not in same},
        added=tuple(name for name in names if name not in inherited),
        dropped=tuple(name for name in source_names if name not in taken),
        hosts=hosts,
        devices=devices,
    )
