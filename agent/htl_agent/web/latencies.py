"""The latencies of one moment, as the page shows them: of services, ports and dependencies."""

from collections.abc import Iterator, Sequence
from math import isfinite
from typing import TypeVar

import msgspec

from htl_agent.core.findings import Finding
from htl_agent.core.records import (
    LabelIncident,
    LabelRecord,
    PredictionRecord,
    Record,
    ResponseEntry,
    ResponsesRecord,
)
from htl_agent.core.units import to_seconds
from htl_agent.flows.responses.pipeline import RECORD_SECONDS
from htl_agent.flows.responses.status import ResponseTimes
from htl_agent.latency.causes import service_down
from htl_agent.latency.status import ServiceStatus
from htl_agent.sinks.journal import History, Series
from htl_agent.sinks.journal.kinds import CONTAINER_MARK, UNANSWERED, response_key
from htl_agent.sources.tcp.sockets import endpoint
from htl_agent.web.privacy import PublicPast
from htl_agent.web.status import Status

_RECENT_SECONDS = 30  # a prediction or a label stands for this long

_Record = TypeVar("_Record", bound=Record)


class Endpoint(msgspec.Struct):
    """A local port or a dependency. Times are seconds."""

    key: str  # its name in the journal's series
    subject: str
    side: str
    mean: float | None
    p95: float | None
    usual: float | None
    network: float | None
    rate: float | None
    unanswered: bool  # so `mean` is how long requests have waited
    waiting: int | None = None
    no_figure: str | None = None
    as_of: float | None = None  # in the past, the time of its record
    is_folded: bool = False  # the figures are means of up to a quarter of an hour


class Service(msgspec.Struct):
    name: str
    unit: str | None  # of `measured`, which is in seconds where it is a time
    measured: float | None
    timed_out: bool  # so `measured` is how long a request had waited
    prediction: PredictionRecord | None
    scale: float  # from the prediction's unit to `unit`
    objective: float | None  # today's, unless the prediction has one
    status: ServiceStatus | None  # only in the present
    is_folded: bool = False
    is_down: bool = False  # so `measured` and the prediction are not what its clients see
    measured_at: float | None = None
    peak: float | None = None  # of the minutes whose mean is `measured`


def present_endpoints(status: Status) -> list[Endpoint]:
    return [
        Endpoint(
            response_key(it.peer, it.port, it.in_container, it.workload),
            _with_caller(it.subject, it),
            it.side,
            *(it.mean, it.p95, it.usual, it.network, it.rate),
            *(it.unanswered, it.waiting, it.no_figure),
        )
        for it in status.responses.endpoints
    ]


def past_endpoints(
    history: History, at: float, findings: Sequence[Finding], public: PublicPast | None
) -> list[Endpoint]:
    """`findings` are those that were open then."""
    if not (records := before(history, ResponsesRecord, at, 1.5 * RECORD_SECONDS)):
        series = history.series("responses", at - RECORD_SECONDS, at, points=1)
        figures = _figures(public.series(series) if public else series)
        return [*_folded_endpoints(figures, {f":{it.port}" for it in findings})]
    entries = public.endpoints(records[-1]) if public else records[-1].endpoints
    return [_past_endpoint(it, records[-1].time) for it in entries]


def _past_endpoint(it: ResponseEntry, time: float) -> Endpoint:
    key = response_key(it.peer, it.port, it.in_container, it.workload)
    subject = _with_caller(endpoint(it.peer or it.workload or "", it.port), it)
    figures = it.mean, it.p95, it.usual, it.network, it.rate
    return Endpoint(key, subject, it.side, *figures, it.unanswered, as_of=time)


def _with_caller(subject: str, it: ResponseEntry | ResponseTimes) -> str:
    return f"{subject} from {it.workload}" if it.peer and it.workload else subject


def _folded_endpoints(figures: dict[str, float], troubled_ports: set[str]) -> Iterator[Endpoint]:
    for key in dict.fromkeys(it.rpartition("/")[0] for it in figures):
        subject = key.removeprefix(CONTAINER_MARK)
        mean, usual, network, rate = (
            figures.get(f"{key}/{it}") for it in ("mean", "usual", "network", "rate")
        )
        is_troubled = key.partition(" from ")[0].endswith((*troubled_ports,))
        waited = _folded_wait(figures.get(key + UNANSWERED), mean, is_troubled)
        is_call = " from " in key or network is not None or (key == subject and key[0] != ":")
        yield Endpoint(
            key,
            subject,
            "client" if is_call else "server",
            mean=waited or mean,
            p95=None,
            usual=usual,
            network=None if waited else network,
            rate=rate,
            unanswered=bool(waited),
            is_folded=True,
        )


def _folded_wait(waited: float | None, mean: float | None, is_troubled: bool) -> float | None:
    """Where those minutes also hold answers, only a finding tells that the wait was just then."""
    return waited if is_troubled or mean is None else None


def present_services(status: Status) -> Iterator[Service]:
    services = {it.name: it for it in status.latency.services}
    predictions = {it.model: it for it in status.latency.predictions}
    for name in sorted({*services, *predictions}):
        known = services.get(name)
        service = _service(name, predictions.get(name), _last_label(known), known)
        service.is_down = bool(known and known.outage and known.outage.is_total)
        yield service


def past_services(
    status: Status, history: History, at: float, findings: Sequence[Finding]
) -> Iterator[Service]:
    """`findings` are those that were open then."""
    predictions = {it.model: it for it in before(history, PredictionRecord, at, _RECENT_SECONDS)}
    labels = {it.service: it for it in before(history, LabelRecord, at, _RECENT_SECONDS)}
    series = None if labels else history.series("label", at - _RECENT_SECONDS, at, points=1)
    folded = _figures(series) if series else {}
    outages = {it.subject: it for it in findings if it.cause == service_down.CAUSE.name}
    today = {it.name: it for it in status.latency.services}
    for name in sorted({*labels, *predictions, *today}):
        service = _service(name, predictions.get(name), labels.get(name), today.get(name))
        service.status = None
        if service.prediction and service.prediction.objective:
            service.objective = service.prediction.objective
        is_troubled = any(it.subject == name for it in findings)
        if waited := _folded_wait(folded.get(name + UNANSWERED), folded.get(name), is_troubled):
            service.measured, service.timed_out, service.is_folded = waited, True, True
        elif series and name in folded:
            service.measured, service.is_folded = folded[name], True
            service.peak = float(series.peak[0, series.names.index(name)])
        if (outage := outages.get(name)) and outage.severity == "critical":
            service.is_down = (service.measured_at or 0) <= (outage.start or 0)
        yield service


def before(history: History, kind: type[_Record], at: float, seconds: float) -> list[_Record]:
    records = history.records(str(kind.__struct_config__.tag), at - seconds, at + 0.5)
    return [it for it in records if isinstance(it, kind)]


def _figures(series: Series) -> dict[str, float]:
    means = series.mean[0].tolist() if series.names else []
    return {name: it for name, it in zip(series.names, means, strict=True) if isfinite(it)}


def _last_label(service: ServiceStatus | None) -> LabelRecord | None:
    if service and (it := service.labels) and it.value is not None and it.time is not None:
        incident: LabelIncident | None = "unanswered" if it.timed_out else None
        return LabelRecord(it.time, service.name, it.value, it.unit, incident=incident)
    return None


def _service(
    name: str,
    prediction: PredictionRecord | None,
    label: LabelRecord | None,
    status: ServiceStatus | None,
) -> Service:
    labels = status and status.labels
    unit = next((it.unit for it in (label, prediction, labels) if it), None)
    return Service(
        name=name,
        unit="seconds" if to_seconds(1, unit) else unit,
        measured=label.value * (to_seconds(1, label.unit) or 1) if label else None,
        timed_out=bool(label and label.incident == "unanswered"),
        prediction=prediction,
        scale=to_seconds(1, prediction.unit if prediction else None) or 1,
        objective=status.objective if status else None,
        status=status,
        measured_at=label.time if label else None,
    )
