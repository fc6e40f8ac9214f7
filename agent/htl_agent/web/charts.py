"""A span of the journal, as the page's charts and timeline take it."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from htl_agent.core.rows import Floats
from htl_agent.sinks.journal import History, PastIncident, Series, Span
from htl_agent.sinks.journal.kinds import UNANSWERED
from htl_agent.web.privacy import PublicPast

POINTS = 450
MAX_FINDINGS = 2000
MAX_INCIDENTS = 500
MAX_ENDPOINTS = 12
_MEASURES = "/mean", "/usual", "/network", UNANSWERED
_FINDING_FIELDS = (
    *("cause", "severity", "subject", "port", "title"),
    *("start", "end", "as_of", "may_go_on", "reason"),
)
_BITS_PER_KB = 8 * 1024


class Line(NamedTuple):
    counter: str
    scale: float = 1
    offset: float = 0


class HostChart(NamedTuple):
    title: str
    unit: str
    causes: tuple[str, ...]  # the findings that shade it
    lines: dict[str, Line]


_TCP_CAUSES = "loss policed unreachable mtu_black_hole connect_timeout connect_refused reset"
HOST_CHARTS = (
    HostChart(
        "CPU",
        "percent",
        ("host_cpu", "host_throttled"),
        {
            "not idle": Line("all_%idle", -1, 100),
            "tasks waiting": Line("%scpu"),
            "stolen": Line("all_%steal"),
        },
    ),
    HostChart(
        "Memory",
        "percent",
        ("host_memory",),
        {"used": Line("%memused"), "tasks waiting": Line("%smem"), "swap": Line("%swpused")},
    ),
    HostChart(
        "Disk",
        "percent",
        ("host_disk",),
        {"busiest disk": Line("all_%util"), "tasks waiting": Line("%sio")},
    ),
    HostChart(
        "Network",
        "bit/s",
        ("host_network", "congested"),
        {"in": Line("all_rxkB/s", _BITS_PER_KB), "out": Line("all_txkB/s", _BITS_PER_KB)},
    ),
    HostChart(
        "New connections",
        "/s",
        ("accept_queue_full", "ports_exhausted"),
        {"incoming": Line("passive/s"), "outgoing": Line("active/s")},
    ),
    HostChart(
        "TCP errors",
        "/s",
        tuple(_TCP_CAUSES.split()),
        {
            "resent": Line("retrseg/s"),
            "failed connects": Line("atmptf/s"),
            "resets": Line("estres/s"),
        },
    ),
)


def charts(
    history: History,
    since: float,
    until: float,
    endpoints: Collection[str],
    public: PublicPast | None,
) -> dict[str, Any]:
    """`public` is for a client that is not trusted."""

    def series(kind: str, names: Collection[str] | None = None) -> Series:
        return history.series(kind, since, until, names, POINTS, spread=True)

    findings = history.findings(since, until, limit=MAX_FINDINGS)
    incidents = history.incidents(since, until, MAX_INCIDENTS)
    counters = [line.counter for chart in HOST_CHARTS for line in chart.lines.values()]
    host, extent = series("host", counters), history.extent()
    measures = [key + it for key in [*endpoints][:MAX_ENDPOINTS] for it in _MEASURES]
    responses = series("responses", measures) if measures else None
    if public:
        incidents = public.incidents(incidents, findings)
        findings, responses = public.findings(findings), responses and public.series(responses)
    span = Span(since, until)
    return {
        "step": (until - since) / POINTS,
        "folded_seconds": host.spread_seconds,
        "oldest": extent and extent.start,
        "covered": history.coverage_of(span).watched(span, wholly=True),
        "incidents": [_incident(it) for it in incidents],
        "findings": [
            {name: getattr(it, name) for name in _FINDING_FIELDS}
            for it in sorted(findings, key=lambda it: it.rank)
        ],
        "has_more_findings": len(findings) == MAX_FINDINGS or len(incidents) == MAX_INCIDENTS,
        "host": {"times": _times(host), "charts": [_chart(it, host) for it in HOST_CHARTS]},
        "responses": responses and _means(responses),
        "predictions": _means(series("prediction")),
        "labels": _means(series("label")),
    }


def _incident(it: PastIncident) -> dict[str, Any]:
    words = {name: getattr(it.record, name) for name in ("severity", "summary", "start")}
    return words | {
        "end": it.end,
        "as_of": it.record.time,
        "may_go_on": it.may_go_on,
        "reason": it.reason,
    }


def _chart(chart: HostChart, host: Series) -> dict[str, Any]:
    lines = {label: it for label, it in chart.lines.items() if it.counter in host.names}

    def values(line: Line, table: Floats) -> list[float]:
        column = table[:, host.names.index(line.counter)] * line.scale + line.offset
        # The kernel books waiting late, so one second can seem to hold more than a second of it.
        return _short(column.clip(0, 100) if chart.unit == "percent" else column)

    first = next(iter(lines.values()), None)
    return {
        "title": chart.title,
        "unit": chart.unit,
        "causes": chart.causes,
        "series": {label: values(line, host.mean) for label, line in lines.items()},
        "peak": first and values(first, host.peak if first.scale > 0 else host.low),
    }


def _means(series: Series) -> dict[str, Any]:
    columns = zip(series.names, series.mean.T, strict=True)
    return {"times": _times(series), "series": {name: _short(it) for name, it in columns}}


def _times(series: Series) -> list[float]:
    times: list[float] = series.times.round(2).tolist()
    return times


def _short(values: Floats) -> list[float]:
    """To four digits. NaN is encoded as null, which is a gap."""
    with np.errstate(all="ignore"):
        scale = 10 ** (3 - np.floor(np.log10(np.abs(values))).clip(-9, 3))
        rounded: list[float] = (np.round(values * scale) / scale).tolist()
    return rounded
