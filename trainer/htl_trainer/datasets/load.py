"""From the sources that a user names to one table of features, or to a labelled dataset."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np

from htl_agent.core.errors import InputError
from htl_agent.core.units import to_seconds
from htl_agent.latency.labels.window import window_of
from htl_agent.models.file import Manifest
from htl_trainer.datasets.dataset import Dataset
from htl_trainer.datasets.formats import file_stem, labels_of, read_features, read_labels
from htl_trainer.datasets.join import (
    attach_labels,
    gap_notes,
    in_time_order,
    side_by_side,
    stack,
    trailing_means,
)
from htl_trainer.datasets.prometheus.server import (
    DEFAULT_WINDOW,
    Grid,
    LabelQuery,
    Server,
    read_instance,
    read_label_query,
)
from htl_trainer.datasets.selection import select_inputs
from htl_trainer.datasets.table import (
    ReadOptions,
    Table,
    counted,
    is_generic_name,
    some_of,
    to_float32,
)
from htl_trainer.datasets.units import parse_unit

_ERROR_END_CHARS = 480
_FINEST_STEP = 1e-9  # to which a tool rounds its times
_LATENCY_NAME = re.compile(
    r"(?i)latenc|duration|elapsed|resp\w*.?time|rtt|(\b|_)p\d\d|_([mu]s|seconds)\b"
)


@dataclass(frozen=True)
class FeatureFile:
    path: Path
    host: str | None = None


@dataclass(frozen=True)
class Inputs:
    features: Sequence[FeatureFile]
    options: ReadOptions = field(default_factory=ReadOptions)
    tolerance: float | None = None  # seconds; by default half the sampling interval
    prometheus: Server | None = None
    window: float | None = None  # the seconds that a label covers, if its source does not say
    labels_timezone: tzinfo | None = None

    def for_model(self, manifest: Manifest) -> "Inputs":
        """A model that learned from means over a window is scored on them, as in the agent."""
        return self.or_window(window_of(manifest))

    def or_window(self, window: float | None) -> Self:
        """The first to name a window decides, also where that is 0."""
        return self if self.window is not None else replace(self, window=window)


@contextmanager
def _one_line_errors() -> Iterator[None]:
    """Errors quote a file's names and cells, which may be of any length and hold line breaks."""
    try:
        yield
    except InputError as error:
        text = "".join(char if char.isprintable() else " " for char in str(error))
        if len(text) > 2 * _ERROR_END_CHARS:  # the place comes first, and the advice last
            text = f"{text[:_ERROR_END_CHARS]} ... {text[-_ERROR_END_CHARS:]}"
        error.args = (text,)
        raise


@_one_line_errors()
def load_features(inputs: Inputs) -> Table:
    """Every file's features side by side. Rows keep the first file's order and its duplicates."""
    features = _features(inputs)
    inputs.options.where.require_all_found()
    return features


@_one_line_errors()
def load_tables(
    inputs: Inputs, labels: Path | LabelQuery, target: str, unit: str | None
) -> tuple[Table, Table, str | None]:
    """The features and the labels before they are joined, and the labels' unit."""
    if isinstance(labels, LabelQuery):
        inputs = inputs.or_window(labels.window)
        features, measured = _with_label_query(inputs, labels, target)
    else:
        options = replace(
            inputs.options, timezone=inputs.labels_timezone or inputs.options.timezone
        )
        measured = read_labels(labels, target, options)
        inputs = inputs.or_window(measured.window)
        features = _features(inputs, labels)
    inputs.options.where.require_all_found()
    measured, unit = _in_unit(replace(measured, window=inputs.window or 0.0), unit)
    return features, measured, unit


@_one_line_errors()
def load_dataset(
    inputs: Inputs,
    labels: Path | LabelQuery,
    target: str,
    unit: str | None = None,
    *,
    ignore: Sequence[str] = (),
    min_labels: int = 1,
    for_training: bool = True,
) -> Dataset:
    """Feature rows in time order, with the labels that belong to them.

    `unit` is that of the labels. Where their file states one, they are converted to `unit`.
    """
    features, measured, unit = load_tables(inputs, labels, target, unit)
    features = in_time_order(features)
    if left_out := measured.incident_times:
        values = np.where(np.isin(measured.times, left_out)[:, np.newaxis], np.nan, measured.values)
        note = f"labels left out for a hang or a slow dependency: {len(left_out):,}"
        measured = replace(measured, values=values).noting(note)
    attached = attach_labels(features, measured, inputs.tolerance)
    features = select_inputs(
        features if for_training else replace(features, not_inputs={}),
        measured.names[0],
        attached.values,
        ignore,
        is_one_file=any(_is_same_file(file.path, labels) for file in inputs.features),
    )
    count = int(np.count_nonzero(~np.isnan(attached.values)))
    if count < min_labels:
        raise InputError(
            f"{labels}: too few labels: {count} of the feature rows "
            f"{'has' if count == 1 else 'have'} a value of {target!r}, and at least {min_labels} "
            f"must ({'; '.join((*attached.notes, *measured.notes))})"
        )
    notes = (*features.notes, *gap_notes(features), *measured.notes, *attached.notes)
    key = f"{features.key_name}, from {features.keys[0]} to {features.keys[-1]}"
    return Dataset(
        names=features.names,
        values=features.values,
        times=features.times,
        labels=attached.values,
        target=measured.names[0],
        unit=unit,
        dated=features.dated,
        window=features.window,
        failed=attached.failed,
        notes=tuple(dict.fromkeys(notes)),
        key="none, so rows are taken in order" if features.unkeyed_rows else key,
    )


def _with_label_query(inputs: Inputs, query: LabelQuery, target: str) -> tuple[Table, Table]:
    server = inputs.prometheus
    assert server is not None
    features = None
    if server.since is None:
        features = _features(inputs)
        if not features.dated:
            raise InputError(f"{features.span()}: has no dates to ask Prometheus about")
        since, until = features.times.min(), server.until or features.times.max()
        server = replace(server, since=since + (inputs.window or 0), until=until)
    frame = read_label_query(server, query, _grid(server, inputs.window), target)
    measured = labels_of(frame, target, inputs.options.where)
    return features or _features(inputs), measured


def _grid(server: Server, window: float | None) -> Grid:
    assert server.since is not None
    return Grid.of(server.since, server.until or time.time(), server.step, window or DEFAULT_WINDOW)


def _is_same_file(path: Path, labels: Path | LabelQuery | None) -> bool:
    return isinstance(labels, Path) and path.resolve() == labels.resolve()


def _without_target(table: Table) -> Table:
    """For the labels' file: a lone series that is named after its file is still the target."""
    stem = file_stem(table.origin)
    if len(table.names) == 1 and (table.names[0] == stem or is_generic_name(table.names[0])):
        return replace(table, not_inputs={**table.not_inputs, stem: "the target"})
    return table


def _features(inputs: Inputs, labels: Path | None = None) -> Table:
    read: list[tuple[str, Table]] = []
    if (server := inputs.prometheus) and server.instances:
        grid, window = _grid(server, inputs.window), inputs.window or DEFAULT_WINDOW
        for instance, host in server.instances.items():
            read.append((host, read_instance(server, instance, grid, window, inputs.options.where)))
    for file in inputs.features:
        has_labels = _is_same_file(file.path, labels)
        read += [
            (host, _without_target(table) if has_labels else table)
            for host, table in _hosts_of(file, read_features(file.path, inputs.options))
        ]
    pivoted_from = {name: it for _, table in read for name, it in table.pivoted_from.items()}
    not_inputs = {name: why for _, table in read for name, why in table.not_inputs.items()}
    by_host: dict[str, list[Table]] = {}
    spellings: dict[str, str] = {}
    while read:  # emptied, so that each file's values are freed once they are joined
        host, table = read.pop(0)
        if table.values.dtype != np.float32:
            table = replace(table, values=to_float32(table.values))
        by_host.setdefault(spellings.setdefault(host.casefold(), host), []).append(table)
    tables = [_of_host(host, it) for host, own in by_host.items() for it in stack(_named(own))]
    by_host.clear()
    if window := inputs.window or max(table.window for table in tables):
        tables = [table if table.window else trailing_means(table, window) for table in tables]
    joined = side_by_side(tables, inputs.tolerance)
    notes = tuple(dict.fromkeys(joined.notes))
    return replace(joined, notes=notes, pivoted_from=pivoted_from, not_inputs=not_inputs)


def _hosts_of(file: FeatureFile, tables: dict[str, Table]) -> list[tuple[str, Table]]:
    if not _overlap(list(tables.values())):  # one host, perhaps renamed
        return [(file.host or "", table) for table in tables.values()]
    if file.host is None:
        return list(tables.items())
    if file.host not in tables:
        raise InputError(f"{file.path}: no rows of {file.host!r}; it has {some_of(list(tables))}")
    return [(file.host, tables[file.host])]


def _overlap(tables: Sequence[Table]) -> bool:
    spans = sorted((table.times.min(), table.times.max()) for table in tables)
    return any(earlier[1] >= later[0] for earlier, later in pairwise(spans))


def _named(tables: list[Table]) -> list[Table]:
    """Files of the same times that each hold just a `value` are named after the files."""
    nameless = [it for it in tables if len(it.names) == 1 and is_generic_name(it.names[0])]
    if len(nameless) < 2:
        return tables
    starts, ends = np.array([(it.times.min(), it.times.max()) for it in nameless]).T
    if ends.min() - starts.max() <= (ends - starts).min() / 2:
        return tables
    return [
        replace(table, names=(file_stem(table.origin),)).noting("its values are named after it")
        if any(table is it for it in nameless)
        else table
        for table in tables
    ]


def _of_host(host: str, table: Table) -> Table:
    if not host:
        return table
    prefix = f"{host}:"  # which a file may have already
    return replace(table, names=tuple(prefix + name.removeprefix(prefix) for name in table.names))


def _in_unit(labels: Table, unit: str | None) -> tuple[Table, str | None]:
    """The labels as float64, in the unit asked for or else in their file's own."""
    target, values = labels.names[0], labels.values.astype(np.float64)
    stated = labels.units.get(target)
    if stated and unit and stated.casefold() != unit.casefold():
        ours, theirs = parse_unit(unit), parse_unit(stated)
        if not ours or not theirs or ours.base != theirs.base:
            cause = f"{target!r} is in {stated}, which does not convert to {unit}"
            raise InputError(f"{labels.origin}: {cause}")
        if ours != theirs:
            values *= theirs.factor / ours.factor
            labels = labels.noting(f"{target!r} was converted to {unit}")
    unit = unit or stated
    is_signed = len(np.unique(values[values < 0])) > 1
    if to_seconds(1, unit) if unit else _LATENCY_NAME.search(target) and not is_signed:
        # Probes and load tests write -1 or 0 where no answer came.
        written = labels.values[:, 0]
        lost = written < 0 if _may_round_to_zero(written) else written <= 0
        if count := int(np.count_nonzero(lost)):
            values[lost] = np.nan
            labels = replace(
                labels, failed_times=np.append(labels.failed_times, labels.times[lost])
            )
            labels = labels.noting(f"{counted(count, 'zero or negative time')} taken as no answer")
    if np.isnan(values).all():
        raise InputError(f"{labels.origin}: too few labels: no row has a value of {target!r}")
    return replace(labels, values=values), unit


def _may_round_to_zero(times: np.ndarray) -> bool:
    """As in whole milliseconds of a fast service, where 0 stands beside 1 and 2."""
    times = times[times > 0]
    if not times.size or not _FINEST_STEP <= times.min() <= 1:
        return False
    steps = times / 10.0 ** np.round(np.log10(times.min()))
    return bool(np.isclose(steps.min(), 1) and np.allclose(steps, steps.round()))
