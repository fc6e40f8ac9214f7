"""The agent's URLs."""

import base64
import hashlib
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import numpy as np

from htl_agent.core.errors import InputError
from htl_agent.flows.status import FlowReport
from htl_agent.sinks.journal import open_history
from htl_agent.sources.tcp.owners import Owners
from htl_agent.web.charts import charts
from htl_agent.web.flow_list import past_flows, present_flows
from htl_agent.web.flow_search import FlowPage, FlowQuery, page_of
from htl_agent.web.metrics import content_type, exposition
from htl_agent.web.moment import Moment, past_moment, present_moment
from htl_agent.web.privacy import PublicPast, public_status
from htl_agent.web.server import Busy, Page, Request
from htl_agent.web.status import Status
from htl_agent.web.status_json import status_json
from htl_agent.web.viewer import Viewer

_FOLDER = Path(__file__).with_name("page")
_STYLES = "uplot/uPlot.min.css style.css"
_SCRIPTS = (
    "uplot/uPlot.iife.min.js dom.js format.js view.js chart.js"
    " incidents.js findings.js endpoints.js services.js map_part.js map.js hosts.js"
    " host.js timeline.js flows.js main.js"
)
_LIBRARIES = "uplot", "dagre"
_ENDPOINT_KEY = re.compile(r"\S+(?: from \S+)?")
_DEFAULT_SPAN_SECONDS = 900
_PRESENT_SECONDS = 1.5  # a moment this close to the last poll is the present
_QUEUE_SECONDS = 5
_MAX_PAST_FLOWS = 2000
_LINK = "open the link that `sudo htl-agent link` prints on the agent's host"

_Time = Annotated[float, msgspec.Meta(ge=-1e10, le=1e11)]
_Query = TypeVar("_Query")
_encoder = msgspec.json.Encoder(enc_hook=np.generic.item)


class _When(msgspec.Struct):
    at: _Time | None = None


class _Span(msgspec.Struct):
    since: _Time | None = None
    until: _Time | None = None
    endpoints: str = ""  # with spaces between them


def pages(status: Callable[[], Status], state_dir: Path) -> dict[str, Page]:
    answers = _Answers(status, state_dir)

    def json_page(answer: Callable[[Request], object]) -> Page:
        return Page("application/json", lambda it: _encoder.encode(answer(it)), private=True)

    return {
        "/": Page("text/html; charset=utf-8", lambda _: status_page()),
        "/dagre.js": Page(
            "text/javascript", lambda _: (_FOLDER / "dagre/dagre.min.js").read_bytes()
        ),
        "/license": Page("text/plain", lambda _: _licenses()),
        "/metrics": Page(content_type, lambda it: exposition(answers.status(it), it.accept)),
        "/status": json_page(lambda it: status_json(answers.status(it), answers.owners, it.viewer)),
        "/moment": json_page(answers.moment),
        "/history": json_page(answers.history),
        "/flows": json_page(answers.flows),
    }


@cache
def status_page() -> bytes:
    """One document, whose policy lets nothing run or load but its own parts and their data."""
    style, script = (
        b"\n".join((_FOLDER / name).read_bytes() for name in names.split())
        for names in (_STYLES, _SCRIPTS)
    )
    style_hash, script_hash = (
        base64.b64encode(hashlib.sha256(it).digest()) for it in (style, script)
    )
    return (_FOLDER / "index.html").read_bytes() % (style_hash, script_hash, style, script)


def _licenses() -> bytes:
    return "\n".join(
        f"{it}\n\n{(_FOLDER / it / 'LICENSE').read_text()}" for it in _LIBRARIES
    ).encode()


class _Answers:
    def __init__(self, status: Callable[[], Status], state_dir: Path) -> None:
        self.owners = Owners()
        self._status, self._state_dir = status, state_dir
        self._query_lock = threading.Lock()

    def status(self, request: Request) -> Status:
        status = self._status()
        return status if request.viewer is Viewer.TRUSTED else public_status(status)

    def moment(self, request: Request) -> Moment:
        status = self.status(request)
        if (at := _past_time(request, status)) is None:
            return present_moment(status)
        with self._one_at_a_time(), open_history(self._state_dir) as history:
            return past_moment(status, history, at, request.viewer)

    def history(self, request: Request) -> object:
        span = _parsed(request, _Span)
        until = self._status().polled_at if span.until is None else span.until
        since = until - _DEFAULT_SPAN_SECONDS if span.since is None else span.since
        if since >= until:
            raise InputError("since must be before until")
        with self._one_at_a_time(), open_history(self._state_dir) as history:
            is_trusted = request.viewer is Viewer.TRUSTED
            public = None if is_trusted else PublicPast(self._status(), history)
            return charts(history, since, until, _ENDPOINT_KEY.findall(span.endpoints), public)

    def flows(self, request: Request) -> FlowPage:
        status, query, viewer = self._status(), _parsed(request, FlowQuery), request.viewer
        if (at := _past_time(request, status)) is not None:
            if viewer is not Viewer.TRUSTED:
                return FlowPage(note=f"To see past flows, {_LINK}.")
            peers = (status.tcp.flows or FlowReport.empty()).peers
            with self._one_at_a_time(), open_history(self._state_dir) as history:
                flows = past_flows(history.flows_at(at, _MAX_PAST_FLOWS), peers)
                return page_of(
                    flows, query, "Of past flows, only those with a path fault are kept."
                )
        if status.tcp.flows is None:
            return FlowPage(note="Flows are not being collected.")
        note = {
            Viewer.LOOPBACK: f"To see flows and processes, {_LINK}.",
            Viewer.LOCAL_USER: f"To see processes and containers, {_LINK}.",
        }.get(viewer)
        with self._one_at_a_time():
            flows = present_flows(status.tcp.flows, self.owners, viewer, status.findings)
            return page_of(flows, query, note)

    @contextmanager
    def _one_at_a_time(self) -> Iterator[None]:
        """However many clients ask, the poll competes with one query, and memory holds one."""
        if not self._query_lock.acquire(timeout=_QUEUE_SECONDS):
            raise Busy("the agent is busy with other queries")
        try:
            yield
        finally:
            self._query_lock.release()


def _parsed(request: Request, kind: type[_Query]) -> _Query:
    try:
        return msgspec.convert(request.query, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"bad query: {error}") from None


def _past_time(request: Request, status: Status) -> float | None:
    at = _parsed(request, _When).at
    return None if at is None or abs(at - status.polled_at) <= _PRESENT_SECONDS else at
