"""Choosing the counter that measures a service's load."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from htl_agent.core.errors import InputError
from htl_agent.core.feature_names import feature_key, split_host
from htl_agent.core.resources import (
    CLIENTS,
    CPU,
    DIRECT_LOADS,
    DISK,
    REQUESTS,
    TRAFFIC,
    is_requests_counter,
    resource_of,
)
from htl_agent.core.rows import Floats
from htl_agent.latency.hosts.traits import is_kernel_wide, traits_of
from htl_agent.latency.outlook.capacity import total_load
from htl_trainer.datasets.table import some_of
from htl_trainer.latency.statistics import Table, evenly, independent_rows, ranks

# How well each kind of counter measures demand. Queues, waits and memory follow latency more
# closely than any of these, but they are its symptoms.
_DEMAND = {REQUESTS: 3.0, CLIENTS: 1.5, TRAFFIC: 1.0, CPU: 0.6, DISK: 0.5}
_UNKNOWN_KIND = 0.6
_RIVAL_SHARE = 0.5  # of the best correlation, from which counted requests are the load
_RANKED_CELLS = 2_000_000


@dataclass(frozen=True)
class LoadCounter:
    name: str
    shares: dict[str, float]  # as in `LoadCurve`
    values: Floats  # for each row, summed over the hosts; NaN where there is none

    @classmethod
    def named(cls, counter: str, names: Sequence[str], rows: Table) -> "LoadCounter":
        """`counter` stands for its sum over the hosts, unless it names one."""
        key = feature_key(counter)
        exact = [at for at, name in enumerate(names) if feature_key(name) == key]
        if not (columns := exact or _pools(names).get(key)):
            likely = [split_host(name)[1] for name in names if _demand(name)] or names
            raise InputError(
                f"--load {counter}: no such counter; there are {some_of([*dict.fromkeys(likely)])}"
            )
        name = names[exact[0]] if exact else split_host(names[columns[0]])[1]
        return cls._summed(name, columns, names, rows)

    @classmethod
    def _summed(
        cls, name: str, columns: list[int], names: Sequence[str], rows: Table
    ) -> "LoadCounter":
        values = np.where(np.isfinite(rows[:, columns]), rows[:, columns], np.nan)
        whole = np.abs(values[~np.isnan(values).any(axis=1)])
        sizes = np.quantile(whole, 0.75, axis=0) if len(whole) else np.zeros(len(columns))
        sizes = sizes.astype(float) + (sizes.max() / 100 or 1)  # an idle host may yet get work
        shares = dict(
            zip([names[at] for at in columns], (sizes / sizes.sum()).tolist(), strict=True)
        )
        return cls(name, shares, total_load(values, shares))


def load_scores(names: Sequence[str], rows: Table, labels: Floats) -> dict[str, float]:
    """The counters that may be the load, each with a score that is higher for a likelier one.

    One of no known kind must follow the labels more closely than any would by chance.
    """
    pools = [columns for columns in _pools(names).values() if _demand(names[columns[0]])]
    if traits_of(names, rows).share_kernel:  # such a counter would not fall as hosts are added
        pools = [columns for columns in pools if not is_kernel_wide(names[columns[0]])] or pools
    if not pools:
        return {}
    kept = evenly(len(labels), max(100, _RANKED_CELLS // len(names)))
    rows, by_label = rows[kept], ranks(labels[kept])
    chance = (1 + np.sqrt(2 * np.log(len(pools) + 1))) / np.sqrt(independent_rows(by_label))
    followings = {}
    for columns in pools:
        name = split_host(names[columns[0]])[1]
        load = total_load(rows[:, columns], {str(at): 1 / len(columns) for at in columns})
        known = np.isfinite(load)
        if known.mean() < 0.5 or not np.ptp(np.quantile(load[known], [0.1, 0.9])):
            continue
        x, y = ranks(load[known]), by_label[known]
        if _only_grows(name, x):
            continue
        followings[name] = float(x @ y / (np.sqrt((x @ x) * (y @ y)) or 1))
    scores, best = {}, max(followings.values(), default=0)
    for name, following in followings.items():
        # In an overload, answers level off while packets go on rising with the latency.
        is_rival = is_requests_counter(name) and following > _RIVAL_SHARE * best > 0
        if is_rival or following > min(chance, 0.7):
            scores[name] = _demand(name) * (following + 0.1)
        elif resource_of(name) in DIRECT_LOADS:  # the load, even if latency ignores it
            scores[name] = _demand(name) * (0.1 + max(following, 0) / 10)
    return scores


def _only_grows(name: str, ranked: Floats) -> bool:
    """A running total or a clock would pass the highest load seen for good. A ramp is fine."""
    if resource_of(name) == name:
        return bool(np.corrcoef(ranked, np.arange(len(ranked)))[0, 1] > 0.95)
    return "total" in name and bool(np.mean(np.diff(ranked) < 0) < 0.01)


def _pools(names: Sequence[str]) -> dict[str, list[int]]:
    pools = defaultdict(list)
    for column, name in enumerate(names):
        pools[feature_key(split_host(name)[1])].append(column)
    return pools


def _demand(name: str) -> float:
    resource, counter = resource_of(name), split_host(name)[1]
    weight = _UNKNOWN_KIND if resource == counter else _DEMAND.get(resource, 0.0)
    if resource == TRAFFIC and is_kernel_wide(counter):  # it also counts the neighbours' packets
        weight *= 0.8
    # A total outlives the devices that it is made of, and a bulk copy adds more bytes than packets.
    return weight * (1 + 0.03 * counter.startswith("all_") + 0.03 * ("pck" in counter))
