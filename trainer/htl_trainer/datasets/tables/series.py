"""Finding the series in a long table, which has a row for each metric, endpoint or host."""

import re
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from htl_agent.core.errors import InputError
from htl_agent.core.rows import Floats
from htl_trainer.datasets.table import Indices, RowFilter, is_generic_name, some_of
from htl_trainer.datasets.tables.failures import is_outcome_column
from htl_trainer.datasets.tables.frame import Frame, Tag

NARROW = 64  # a table with more columns than this has no numeric column that names series

# In order of preference.
_METRIC_COLUMNS = (
    *("__name__", "metric_name", "_field", "metric", "metricname", "field", "counter"),
    *("variable", "series", "kpi", "_measurement", "measurement", "name", "key", "service"),
)
_HOST_COLUMNS = ("host", "hostname", "instance", "node", "server", "machine")
_SERIES_NAME = re.compile(
    r"(?i)(?:request|service|container|pod|device|host)?[_ ]?(?:name|id)?"
    r"|label|endpoint|url|uri|path|route|handler|op|operation|method|transaction|type|query"
    r"|app|job|dev|disk|iface|interface|nic|cpu|quantile|percentile|stat|statistic"
)
_AGGREGATE = re.compile(r"(?i)aggregated?|all|_?total|overall|cpu-total")


def is_aggregate(level: str) -> bool:
    return bool(_AGGREGATE.fullmatch(level))


def host_column(names: Iterable[str]) -> str | None:
    return _first_of(_HOST_COLUMNS, names)


def metric_columns(frame: Frame) -> tuple[str, str] | None:
    """The columns with each row's metric and its value, if the table is of that shape."""
    values = [name for name in frame.table.names if is_generic_name(name)]
    named = [
        name
        for name, tag in frame.tags.items()
        if not all(not level or is_generic_name(level) for level in tag.levels)
    ]
    metric = _first_of(_METRIC_COLUMNS, named)
    return (metric, values[0]) if metric and len(values) == 1 else None


def _first_of(wanted: Iterable[str], names: Iterable[str]) -> str | None:
    spellings = {name.casefold().replace(" ", "_"): name for name in names}
    return next((spellings[name] for name in wanted if name in spellings), None)


def filter_rows(frame: Frame, where: RowFilter) -> Frame:
    for name in frame.tags:
        if not (patterns := where.patterns(name)):
            continue
        tag = frame.tags[name]
        kept = tag.rows_matching(patterns)
        if not kept.any():
            raise InputError(
                f"{frame.table.origin}: no row has {name}={' or '.join(patterns)}; "
                f"it has {some_of(sorted(filter(None, tag.levels))) or 'no values'}"
            )
        if columns := metric_columns(frame):  # `device=sda` leaves metrics without a device alone
            metric = frame.tags[columns[0]]
            filled = np.bincount(metric.codes, tag.rows_where(list(map(bool, tag.levels))))
            kept |= metric.rows_where((filled == 0).tolist())
        frame = frame.keep(kept, f"{name} is not {' or '.join(patterns)}")
    return frame


def combine(tags: Iterable[Tag], start: Indices) -> Indices:
    """A group number for each row: equal where `start` and all of the tags are equal."""
    for tag in tags:
        start = np.unique(start * len(tag.levels) + tag.codes, return_inverse=True)[1]
    return start


def groups(numbers: Indices) -> list[Indices]:
    """The rows of each group, in order."""
    order = np.argsort(numbers, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)


def count_series(times: Floats, tags: Mapping[str, Tag]) -> int:
    """How many series share the times, going by columns that are named as series are."""
    named = [tag for name, tag in tags.items() if _names_series(name) and _is_repeated(tag)]
    return int(combine(named, np.zeros(len(times), np.intp)).max()) + 1


def series_tags(frame: Frame, settled: Collection[str] = ()) -> dict[str, Tag]:
    """The columns that split the rows into series, beyond those that are `settled`.

    A column that only annotates one series, such as a test's phase, is not among them.
    """
    table = frame.table
    if table.unkeyed_rows:
        return {}
    candidates = {
        name: tag
        for name, tag in frame.tags.items()
        if len(tag.levels) > 1 and name not in settled and not is_outcome_column(name)
    }
    known = [frame.tags[name] for name in settled if name in frame.tags]
    distinct, slots = np.unique(table.times, return_inverse=True)
    if len(distinct) * 1.1 < len(slots) and not frame.all_tags_are_series:
        candidates |= _numeric_tags(frame, len(distinct), settled)
    series = combine(known, np.zeros(len(slots), np.intp))
    slots = combine(known, slots)
    found = {}

    def preference(name: str) -> tuple[bool, ...]:
        has_aggregate = any(map(is_aggregate, candidates[name].levels))
        is_vague = name.casefold() in ("type", "method", "job")
        return not host_column([name]), not has_aggregate, not _names_series(name), is_vague

    for name in sorted(candidates, key=preference):
        tag = candidates[name]
        finer_series, finer_slots = combine([tag], series), combine([tag], slots)
        if finer_series.max() == series.max():
            continue  # it follows from the columns already found
        separated = int(finer_slots.max() - slots.max())  # rows that no longer share a time
        if frame.all_tags_are_series:
            splits = True
        elif not _is_repeated(tag):
            splits = False
        elif _names_series(name) and name not in table.names:
            splits = separated > 1 or _is_interleaved(tag, table.times)
        else:
            shared = len(slots) - 1 - int(slots.max())
            splits = separated > max(0.1 * len(slots), 0.4 * shared, 1)
            splits &= _is_grid(finer_series, finer_slots, len(distinct))
        if splits:
            found[name], series, slots = tag, finer_series, finer_slots
    return found


def _names_series(name: str) -> bool:
    return bool(
        _SERIES_NAME.fullmatch(name) or _first_of((*_METRIC_COLUMNS, *_HOST_COLUMNS), [name])
    )


def _is_repeated(tag: Tag) -> bool:
    return len(tag.levels) * 2 <= len(tag.codes)


def _is_grid(series: Indices, slots: Indices, times: int) -> bool:
    """Whether most series have a row at most times, which a per-request column lacks."""
    return bool(slots.max() + 1 > 0.8 * times * (series.max() + 1))


def _numeric_tags(frame: Frame, times: int, settled: Collection[str]) -> dict[str, Tag]:
    """Columns such as a CPU's number or a quantile, which have a few values at every time."""
    table = frame.table
    if len(table.names) > NARROW or len(table.names) < 2:
        return {}
    tags = {
        name: Tag.of_numbers(table.column(name))
        for name in table.names
        if name not in settled and not is_generic_name(name) and not is_outcome_column(name)
    }
    rows_per_time = len(table.times) / times
    return {name: tag for name, tag in tags.items() if 1 < len(tag.levels) <= rows_per_time * 1.2}


def _is_interleaved(tag: Tag, times: Floats) -> bool:
    """Whether the levels run side by side although no two rows share a time."""
    order = np.argsort(times, kind="stable")
    switches = np.count_nonzero(np.diff(tag.codes[order]))
    steps = np.diff(times[order])
    on_one_clock = np.mean(np.abs(steps - np.median(steps)) < 0.2 * np.median(steps)) > 0.8
    return bool(switches > max(len(tag.levels), len(times) / (2 if on_one_clock else 50)))
