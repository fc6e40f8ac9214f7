"""The thread that reads one service's source, so that no poll ever waits for a measurement."""

import logging
import threading
import time
from collections import deque
from collections.abc import Collection
from contextlib import closing, suppress
from pathlib import Path

from htl_agent.core.grid import Grid
from htl_agent.sources.labels.network import Endpoint
from htl_agent.sources.labels.probes import HttpProbe, RedisProbe, TcpProbe
from htl_agent.sources.labels.prometheus import PrometheusQuery
from htl_agent.sources.labels.push import PushedLabels, socket_path
from htl_agent.sources.labels.settings import LabelSettings
from htl_agent.sources.labels.slots import LabelSlots
from htl_agent.sources.labels.source import REASONS, Attempt, LabelError, Measured, Reading, Source

log = logging.getLogger(__name__)

_LOG_SECONDS = 300.0
_MAX_AT_ONCE = 2000  # so that a back-fill cannot overrun the journal's queue
_KEPT_ATTEMPTS = 300


def remote_source(
    settings: LabelSettings, grid: Grid, service: str, host: str, resume_after: float = 0.0
) -> Source:
    """Connects to nothing yet. Raises InputError for a file that cannot be used."""
    endpoint = Endpoint(settings)
    if settings.prometheus:
        return PrometheusQuery(endpoint, resume_after)
    if settings.url.scheme.startswith("redis"):
        return RedisProbe(endpoint, grid, f"htl-agent:probe:{host}:{service}")
    return (TcpProbe if settings.url.scheme == "tcp" else HttpProbe)(endpoint, grid)


class LabelFeed:
    """`recorded` are the times that have a label already. Raises InputError."""

    def __init__(
        self,
        settings: LabelSettings,
        grid: Grid,
        service: str,
        host: str,
        state_dir: Path,
        recorded: Collection[float],
    ) -> None:
        self.failures: dict[str, int] = dict.fromkeys(REASONS, 0)
        self.error: str | None = None  # of the latest measurement
        self._service = service
        self._period = 0.0 if settings.push else settings.period
        self._slots = LabelSlots(grid, recorded)
        self._lock = threading.Lock()
        self._quiet_until = 0.0
        self._stopping = threading.Event()
        self._is_probe = bool(settings.probe)
        self._attempts: deque[Attempt] = deque(maxlen=_KEPT_ATTEMPTS)
        if settings.port:
            return  # the polls measure it, and `add` takes their values
        source = (
            PushedLabels(socket_path(state_dir, service))
            if settings.push
            else remote_source(settings, grid, service, host, max(recorded, default=0.0))
        )
        threading.Thread(target=self._run, args=(source,), name="labels", daemon=True).start()

    def finished(self, now: float) -> list[Measured]:
        with self._lock:
            return self._slots.finished(now, _MAX_AT_ONCE)

    def add(self, measured: Measured, now: float) -> None:
        with self._lock:
            self._take(measured, now)

    def attempts(self) -> list[Attempt]:
        """A probe's latest requests. Other sources have none."""
        with self._lock:
            return list(self._attempts)

    def stop(self) -> None:
        """Does not wait for a request in flight."""
        self._stopping.set()

    def _run(self, source: Source) -> None:
        with closing(source):
            due = time.monotonic()
            while not self._stopping.wait(due - time.monotonic()):
                readings = attempt(source)
                with self._lock:
                    for reading in readings:
                        self._take(reading, time.time())
                due = max(due + self._period, time.monotonic())

    def _take(self, reading: Reading, now: float) -> None:
        if self._is_probe:
            is_outage = isinstance(reading, LabelError) and reading.is_outage
            self._attempts.append(Attempt(now, str(reading) if is_outage else None))
        try:
            if isinstance(reading, LabelError):
                raise reading
            self._slots.add(reading, now)
            self.error = None
        except LabelError as error:
            if error.lower_bound:
                with suppress(LabelError):  # an earlier probe has labelled that step
                    self._slots.add(error.lower_bound, now)
            self.failures[error.reason] += 1
            self.error = str(error)
            if time.monotonic() >= self._quiet_until:
                self._quiet_until = time.monotonic() + _LOG_SECONDS
                log.warning("the latency of %s cannot be measured: %s", self._service, error)


def attempt(source: Source) -> list[Reading]:
    try:
        return source.read()
    except LabelError as error:
        return [error]
    except Exception as error:  # the thread must live, and an unknown message may hold a secret
        return [LabelError("invalid", f"reading failed with {type(error).__name__}")]
