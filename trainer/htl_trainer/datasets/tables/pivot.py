"""Turning a frame into features: a table for each host, with a column for each series."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from htl_agent.core.errors import InputError
from htl_agent.core.feature_names import feature_key
from htl_trainer.datasets.join import in_time_order
from htl_trainer.datasets.nearest import half_interval, nearest
from htl_trainer.datasets.table import Table, check_size, counted, some_of
from htl_trainer.datasets.tables.frame import Frame, Tag
from htl_trainer.datasets.tables.series import (
    combine,
    groups,
    host_column,
    is_aggregate,
    metric_columns,
    series_tags,
)

# node_exporter's series keep these labels even where there is only one CPU or disk.
_DEVICE_LABELS = ("cpu", "device", "mode")


class _Series(NamedTuple):
    table: Table
    columns: Sequence[str]  # what each of the table's names was before the pivot


def host_names(instances: Sequence[str]) -> list[str]:
    """A feature name has no room for a second colon, so the port goes if it is not needed."""
    hosts = [it.rpartition(":")[0] if it.rpartition(":")[2].isdecimal() else it for it in instances]
    hosts = [host or instance for host, instance in zip(hosts, instances, strict=True)]
    names = hosts if len(set(hosts)) == len(hosts) else instances
    return [name.strip("[]").replace(":", "_") or "unnamed" for name in names]


def feature_tables(frame: Frame) -> dict[str, Table]:
    """Each host's features. A table that names no hosts is under the empty name."""
    columns = metric_columns(frame)
    found = series_tags(frame, columns[:1] if columns else ())
    host = host_column(found)
    if host is None:
        return {"": _pivot(frame, columns, found)}
    tables = {}
    names = host_names(found[host].levels)
    for name, rows in zip(names, groups(found[host].codes.astype(np.intp)), strict=True):
        own = frame.take(rows).without(host)
        own = replace(own, table=_without(own.table, [host]))
        tables[name] = _pivot(own, columns, series_tags(own, columns[:1] if columns else ()))
    return tables


def _pivot(frame: Frame, columns: tuple[str, str] | None, found: Mapping[str, Tag]) -> Table:
    table = frame.table
    used = {*found, *(columns or ())}
    if columns is None and not found:
        text = [name for name in frame.tags if name not in table.names]
        note = f"{counted(len(text), 'column')} of text left out: {some_of(text)}"
        return table.noting(note) if text else table
    splitting = [*found.values(), *(frame.tags[name] for name in (columns or ())[:1])]
    check_size(table.origin, 0, int(combine(splitting, np.zeros(len(table.times), np.intp)).max()))
    if columns is None:
        parts = list(_by_device(_without(table, list(found)), found))
    else:
        parts = list(_by_metric(frame, *columns))
    split_by = ", ".join(
        name for name in (*frame.tags, *table.names) if name in used - {*(columns or ())[1:]}
    )
    if len(parts) == 1:
        return replace(parts[0].table, notes=table.notes)
    if table.unkeyed_rows:
        raise InputError(
            f"{table.origin}: has a row for each {split_by}, but no time to line them up by; "
            "name that column with --key"
        )
    return _align(table, parts).noting(f"made a column of each {split_by}")


def _by_device(table: Table, found: Mapping[str, Tag]) -> Iterator[_Series]:
    """Named as the agent names devices: `eth0_rxpck/s`, `cpu0_%usr`, `all_%usr`."""
    for rows in groups(combine(found.values(), np.zeros(len(table.times), np.intp))):
        levels = {name: tag.levels[tag.codes[rows[0]]] for name, tag in found.items()}
        prefix = "_".join(_device_name(name, level) for name, level in levels.items())
        names = tuple(f"{prefix}_{name}".replace(":", "_") for name in table.names)
        yield _Series(replace(table.take(rows), names=names), table.names)


def _device_name(column: str, level: str) -> str:
    if is_aggregate(level) or (column.casefold(), level) == ("cpu", "-1"):
        return "all"
    return level if level and not level[0].isdigit() else f"{column.casefold()}{level}"


def _by_metric(frame: Frame, metric: str, value: str) -> Iterator[_Series]:
    """Named as Prometheus names series, with only the labels that tell them apart."""
    tag = frame.tags[metric]
    for name, rows in zip(tag.levels, groups(tag.codes.astype(np.intp)), strict=True):
        own = frame.take(rows)
        found = series_tags(own, [metric])
        if name.startswith("node_"):
            found |= {label: own.tags[label] for label in _DEVICE_LABELS if label in own.tags}
        # Beside a single metric, other columns of numbers are features too.
        others = [n for n in own.table.names if n != value and (found or len(tag.levels) > 1)]
        table = _without(own.table, others)
        for part in groups(combine(found.values(), np.zeros(len(rows), np.intp))):
            pairs = [(label, it.levels[it.codes[part[0]]]) for label, it in sorted(found.items())]
            labels = ",".join(f"{label}={level}" for label, level in pairs if level)
            full = (f"{name}{{{labels}}}" if labels else name or value).replace(":", "_")
            names = tuple(full if it == value else it for it in table.names)
            yield _Series(replace(table.take(part), names=names), [name] * len(names))


def _without(table: Table, names: Sequence[str]) -> Table:
    return table.select([at for at, name in enumerate(table.names) if name not in names])


def _align(source: Table, parts: Sequence[_Series]) -> Table:
    """Puts series side by side, each at its nearest sample within half of its interval."""
    tables = [in_time_order(replace(part.table, notes=())) for part in parts]
    names = tuple(name for table in tables for name in table.names)
    if len(set(map(feature_key, names))) < len(names):
        raise InputError(f"{source.origin}: two series have the same name; pick one with --where")
    longest = max(tables, key=lambda table: len(table.times))
    times, keys = longest.times, dict(zip(longest.times.tolist(), longest.keys, strict=True))
    interval = half_interval(times)
    reaches = [half_interval(it.times) if len(it.times) > 3 else interval for it in tables]
    for table, reach in zip(tables, reaches, strict=True):
        unmatched = np.flatnonzero(nearest(times, table.times, min(reach, interval)) < 0)
        if unmatched.size:
            keys |= {float(table.times[row]): table.keys[row] for row in unmatched.tolist()}
            times = np.union1d(times, table.times[unmatched])
            check_size(source.origin, len(times), len(names))
    check_size(source.origin, len(times), len(names))
    values = np.full((len(times), len(names)), np.nan, source.values.dtype)
    start = 0
    for table, reach in zip(tables, reaches, strict=True):
        rows = nearest(table.times, times, reach)
        values[rows >= 0, start : start + len(table.names)] = table.values[rows[rows >= 0]]
        start += len(table.names)
    columns = [column for part in parts for column in part.columns]
    aligned = replace(
        source,
        keys=[keys[time] for time in times.tolist()],
        times=times,
        names=names,
        values=values,
        pivoted_from=dict(zip(names, columns, strict=True)),
    )
    repeats = sum(len(part.table.times) for part in parts) - sum(len(it.times) for it in tables)
    note = f"{counted(repeats, 'row')} with a duplicate time averaged"
    return aligned.noting(note) if repeats else aligned
