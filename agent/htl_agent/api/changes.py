"""Which counters and response times moved when a finding began."""

from collections.abc import Iterator
from functools import partial
from math import inf, log
from typing import NamedTuple

import msgspec
import numpy as np

from htl_agent.core.records import LabelRecord
from htl_agent.core.rows import Floats
from htl_agent.core.units import to_seconds
from htl_agent.sinks.journal import History, PastFinding, Series
from htl_agent.sinks.journal.kinds import CONTAINER_MARK, UNANSWERED

_BEFORE_SECONDS = 300
_DURING_SECONDS = 300
_LEAST_RATIO = 1.3
_LABELS_READ = 100  # for their units
_SHOWN = {"latency": 3, "counter": 5}


class Change(msgspec.Struct, frozen=True):
    name: str  # a host counter, or the name of a series of response times or labels
    title: str
    unit: str
    before: float  # the median of the five minutes before the finding
    during: float  # the mean of its first five


class _Measure(NamedTuple):
    title: str
    unit: str
    least: float  # a smaller change is of no interest


# One counter for each thing that an operator would look at. The rest mostly repeat these.
_COUNTERS = {
    "all_%usr": _Measure("user CPU", "%", 10),
    "all_%nice": _Measure("niced CPU", "%", 10),
    "all_%sys": _Measure("system CPU", "%", 10),
    "all_%soft": _Measure("softirq CPU", "%", 5),
    "all_%steal": _Measure("stolen CPU", "%", 5),
    "%scpu": _Measure("CPU pressure", "%", 10),
    "kbavail": _Measure("available memory", "kB", 50_000),
    "%smem": _Measure("memory pressure", "%", 2),
    "majflt/s": _Measure("major page faults", "/s", 50),
    "pswpout/s": _Measure("pages swapped out", "/s", 50),
    "all_tps": _Measure("disk requests", "/s", 100),
    "all_await": _Measure("disk wait", "ms", 5),
    "%sio": _Measure("I/O pressure", "%", 5),
    "all_rxkB/s": _Measure("received", "kB/s", 500),
    "all_txkB/s": _Measure("sent", "kB/s", 500),
    "all_rxdrop/s": _Measure("packets dropped on receipt", "/s", 2),
    "all_txdrop/s": _Measure("packets dropped on sending", "/s", 2),
    "all_rxerr/s": _Measure("receive errors", "/s", 1),
    "iseg/s": _Measure("TCP segments received", "/s", 200),
    "retrseg/s": _Measure("retransmissions", "/s", 1),
    "isegerr/s": _Measure("bad TCP segments", "/s", 1),
    "active/s": _Measure("outgoing connections", "/s", 5),
    "passive/s": _Measure("incoming connections", "/s", 5),
    "atmptf/s": _Measure("failed connection attempts", "/s", 1),
    "orsts/s": _Measure("resets sent", "/s", 2),
    "estres/s": _Measure("connections reset", "/s", 1),
    "tcpsck": _Measure("TCP sockets", "", 50),
    "tcp-tw": _Measure("sockets in TIME-WAIT", "", 1000),
    "file-nr": _Measure("open files", "", 1000),
}


def changes_with(journal: History, finding: PastFinding) -> list[Change]:
    """Latencies and then counters, each with the largest change first."""
    start = finding.start or 0
    end = min(finding.end or inf, start + _DURING_SECONDS)
    found: dict[str, list[tuple[float, Change]]] = {group: [] for group in _SHOWN}
    for kind in "host", "label", "responses":
        read = partial(journal.series, kind, names=partial(_measure, kind), host=finding.host)
        before, during = read(start - _BEFORE_SECONDS, start), read(start, end + 1)
        found["counter" if kind == "host" else "latency"] += _moved(kind, before, during)
    labels = journal.records("label", start, end + 1, finding.host, _LABELS_READ)
    timed = {it.service for it in labels if isinstance(it, LabelRecord) and to_seconds(1, it.unit)}
    return [
        msgspec.structs.replace(change, unit="s") if change.name in timed else change
        for group, count in _SHOWN.items()
        for _, change in sorted(found[group], key=lambda it: (-it[0], it[1].name))[:count]
    ]


def _measure(kind: str, name: str) -> _Measure | None:
    if kind == "host":
        return _COUNTERS.get(name)
    if name.endswith(UNANSWERED):
        return None
    if kind == "label":  # its unit need not be a time
        return _Measure(f"{name} as measured", "", 1e-4)
    subject, _, figure = name.removeprefix(CONTAINER_MARK).rpartition("/")
    return _Measure(f"response time of {subject}", "s", 1e-3) if figure == "mean" else None


def _moved(kind: str, before: Series, during: Series) -> Iterator[tuple[float, Change]]:
    for name in set(before.names) & set(during.names):
        earlier, later = _values(before, name), _values(during, name)
        if not (len(earlier) and len(later) and (measure := _measure(kind, name))):
            continue
        (low, usual, high), now = np.percentile(earlier, [10, 50, 90]), later.mean()
        smaller, larger = sorted((abs(usual), abs(now)))
        is_large = larger - smaller >= measure.least and larger >= _LEAST_RATIO * smaller
        # A counter that swings by itself has to leave its range by half of that range's width.
        if is_large and max(now - high, low - now) > (high - low) / 2:
            figures = (float(f"{it:.4g}") for it in (usual, now))
            size = log((larger + measure.least) / (smaller + measure.least))
            yield size, Change(name, measure.title, measure.unit, *figures)


def _values(series: Series, name: str) -> Floats:
    column = series.mean[:, series.names.index(name)]
    return column[np.isfinite(column)]
