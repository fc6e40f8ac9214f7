"""From the files that a user names to one table of features, or to a labelled dataset."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path

import numpy as np

from htl_agent.core.errors import InputError
from htl_agent.core.feature_names import feature_key, split_host
from htl_agent.core.units import to_seconds
from htl_trainer.datasets.csv_file import find_column, read_csv
from htl_trainer.datasets.dataset import Dataset
from htl_trainer.datasets.join import attach_labels, gap_notes, in_time_order, side_by_side, stack
from htl_trainer.datasets.journal import is_journal, read_journal, read_journal_labels
from htl_trainer.datasets.sadf import read_sadf, sadf_separator
from htl_trainer.datasets.table import Spelling, Table, counted, some_of
from htl_trainer.datasets.text import TextFile


@dataclass(frozen=True)
class FeatureFile:
    path: Path
    host: str | None = None


@dataclass(frozen=True)
class Inputs:
    features: Sequence[FeatureFile]
    spelling: Spelling = field(default_factory=Spelling)
    tolerance: float | None = None  # seconds; by default half the sampling interval


def load_features(inputs: Inputs) -> Table:
    """Every file's features side by side. Rows keep the first file's order and its duplicates."""
    by_host: dict[str | None, list[Table]] = {}
    spellings: dict[str, str] = {}
    for file in inputs.features:
        for host, table in _read_features(file, inputs.spelling):
            known = host and spellings.setdefault(host.casefold(), host)
            by_host.setdefault(known, []).append(table)
    tables = [_of_host(host, table) for host, own in by_host.items() for table in stack(own)]
    by_host.clear()
    joined = side_by_side(tables, inputs.tolerance)
    return replace(joined, notes=tuple(dict.fromkeys(joined.notes)))


def load_dataset(
    inputs: Inputs,
    labels: Path,
    target: str,
    unit: str | None = None,
    *,
    ignore: Sequence[str] = (),
    min_labels: int = 1,
) -> Dataset:
    """Feature rows in time order, with the labels that belong to them."""
    measured = _read_labels(labels, target, unit, inputs.spelling)
    features = _without(in_time_order(load_features(inputs)), measured.names[0], ignore)
    attached = attach_labels(features, measured, inputs.tolerance)
    count = int(np.count_nonzero(~np.isnan(attached.values)))
    if count < min_labels:
        raise InputError(
            f"{labels}: too few labels: {count} of the feature rows "
            f"{'has' if count == 1 else 'have'} a value of {target!r}, and at least {min_labels} "
            f"must ({'; '.join(attached.notes)})"
        )
    notes = (*features.notes, *gap_notes(features), *measured.notes, *attached.notes)
    return Dataset(
        names=features.names,
        values=features.values,
        times=features.times,
        labels=attached.values,
        target=measured.names[0],
        unit=unit,
        dated=features.dated,
        notes=tuple(dict.fromkeys(notes)),
    )


def _read_features(file: FeatureFile, spelling: Spelling) -> list[tuple[str | None, Table]]:
    with _opened(file.path) as text:
        if not is_journal(text.path):
            return [(file.host, _read_text(text, spelling))]
        tables = read_journal(text.path)
    spans = sorted((table.times.min(), table.times.max()) for table in tables.values())
    if all(earlier[1] < later[0] for earlier, later in pairwise(spans)):
        return [(file.host, table) for table in tables.values()]  # one host, perhaps renamed
    if file.host is None:
        return list(tables.items())
    if file.host not in tables:
        raise InputError(f"{file.path}: no rows of {file.host!r}; it has {some_of(list(tables))}")
    return [(file.host, tables[file.host])]


def _read_labels(path: Path, target: str, unit: str | None, spelling: Spelling) -> Table:
    with _opened(path) as text:
        if is_journal(text.path):
            table = read_journal_labels(text.path, target)
        else:
            table = _read_text(text, spelling, target)
    column = find_column(table.origin, table.names, target)[0]
    values = table.values[:, [column]].astype(np.float64)
    notes = table.notes
    # Probes write -1 for a failure, and no duration is negative.
    if to_seconds(1, unit) is not None and (negative := np.count_nonzero(values < 0)):
        values[values < 0] = np.nan
        notes += (f"{table.origin}: {counted(int(negative), 'negative time')} taken as no value",)
    if np.isnan(values).all():
        raise InputError(f"{table.origin}: too few labels: no row has a value of {target!r}")
    return replace(table, names=(table.names[column],), values=values, notes=notes)


def _read_text(file: TextFile, spelling: Spelling, only: str | None = None) -> Table:
    if separator := sadf_separator(file):
        return read_sadf(file, separator, spelling)
    return read_csv(file, spelling, only)


@contextmanager
def _opened(path: Path) -> Iterator[TextFile]:
    try:
        if path.is_file() or path.is_dir():
            yield TextFile(path, str(path))
            return
        # The readers go over a file more than once, which a pipe does not allow.
        with path.open("rb") as pipe, tempfile.NamedTemporaryFile() as copy:
            if path.is_char_device() and not pipe.isatty():
                raise InputError(f"{path}: is a device, not a file of rows")
            shutil.copyfileobj(pipe, copy)
            copy.flush()
            yield TextFile(Path(copy.name), str(path))
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror or error}") from error


def _of_host(host: str | None, table: Table) -> Table:
    if host is None:
        return table
    prefix = f"{host}:"  # which a file may have already
    return replace(table, names=tuple(prefix + name.removeprefix(prefix) for name in table.names))


def _without(table: Table, target: str, patterns: Sequence[str]) -> Table:
    """Leave out the target, which would give the answer away, and what the user excluded."""
    spellings = [(name, split_host(name)[1]) for name in table.names]
    dropped = {
        at for at, both in enumerate(spellings) if feature_key(target) in map(feature_key, both)
    }
    for pattern in patterns:
        matching = {
            at
            for at, both in enumerate(spellings)
            for name in both
            if fnmatchcase(name.casefold(), pattern.casefold())
            or feature_key(name) == feature_key(pattern)
        }
        if not matching:
            raise InputError(f"--ignore {pattern}: no feature has such a name")
        dropped |= matching
    if not dropped:
        return table
    kept = [at for at in range(len(table.names)) if at not in dropped]
    left_out = some_of([table.names[at] for at in sorted(dropped)])
    if not kept:
        raise InputError(f"{table.origin}: no feature is left without {left_out}")
    return replace(
        table,
        names=tuple(table.names[at] for at in kept),
        values=table.values.take(kept, axis=1),
        notes=(*table.notes, f"not used as features: {left_out}"),
    )
