"""One running service: its labels come in, its slots are scored, and its status is kept."""

from pathlib import Path

from htl_agent.core.errors import InputError
from htl_agent.core.records import LabelRecord, PredictionRecord
from htl_agent.latency.history import ServiceHistory
from htl_agent.latency.lineup import LineUp
from htl_agent.latency.model import LatencyModel
from htl_agent.latency.predictor import MEDIAN_LABELS, Predictor
from htl_agent.latency.settings import ServiceSettings, host_matcher
from htl_agent.latency.status import LabelStatus, ServiceStatus, WatcherStatus
from htl_agent.latency.watch_state import KINDS, WatchState, WatchStateReader
from htl_agent.models.reloader import Served
from htl_agent.sources.labels.feed import LabelFeed

_FRESH_SECONDS = 60  # a label, or three periods of its source, is shown for so long
_RECALLED_SECONDS = 900  # of labels, besides those that a back-fill could repeat


class Service:
    """Raises InputError if its labels' files or socket cannot be used."""

    def __init__(
        self, settings: ServiceSettings, hostname: str, state_dir: Path, now: float
    ) -> None:
        self.settings = settings
        self.has = host_matcher(settings.hosts)
        self.lineup = LineUp(settings.grid, now)
        self._predictor = Predictor(settings, hostname)
        self._watcher = WatchStateReader(state_dir, settings.name)
        self._prediction: PredictionRecord | None = None
        self._reporting = self._labels = 0
        self._feed = None
        if settings.labels:
            since = now - _RECALLED_SECONDS - 60 * settings.labels.backfill_minutes
            try:
                recorded = ServiceHistory(state_dir, settings).labels(since, now)
            except InputError:  # the journal reports its own trouble, and mends it
                recorded = {}
            for time in list(recorded)[-MEDIAN_LABELS:]:
                self._predictor.learn(time, recorded[time])
            self._feed = LabelFeed(
                settings.labels, settings.grid, settings.name, hostname, state_dir, recorded
            )

    def advance(
        self, now: float, serving: Served[LatencyModel] | None
    ) -> list[LabelRecord | PredictionRecord]:
        records: list[LabelRecord | PredictionRecord] = []
        settings = self.settings
        self._predictor.forget_after(now)
        for time, value in self._feed.finished(now) if self._feed else ():
            self._predictor.learn(time, value)
            self._labels += 1
            records.append(LabelRecord(time, settings.name, value, settings.unit, settings.measure))
        for slot, rows in self.lineup.due(now):
            watched = self._watcher.read()
            doubt = watched.degraded if watched and watched.is_alive(now) else None
            self._prediction = self._predictor.predict(
                settings.grid.time(slot), rows, serving, doubt
            )
            self._reporting = len(rows)
            records.append(self._prediction)
        return records

    def status(self, now: float) -> ServiceStatus:
        labels = self._label_status(now)
        is_measured = labels is not None and labels.value is not None
        unexplained = self._predictor.unexplained(now) if is_measured else None
        watched = self._watcher.read()
        return ServiceStatus(
            name=self.settings.name,
            prediction=self._prediction,
            hosts_reporting=self._reporting,
            hosts_silent=self.lineup.silent(),
            labels=labels,
            unexplained_ratio=unexplained.ratio if unexplained else None,
            slower_than_hosts_explain=unexplained.slower if unexplained else None,
            watcher=_watcher_status(watched, now) if watched else None,
            watcher_error=self._watcher.error,
        )

    def stop(self) -> None:
        if self._feed:
            self._feed.stop()

    def _label_status(self, now: float) -> LabelStatus | None:
        if not (self._feed and (source := self.settings.labels)):
            return None
        time, value = self._predictor.latest_label or (None, None)
        is_fresh = time is not None and now - time < max(_FRESH_SECONDS, 3 * source.period)
        return LabelStatus(
            unit=source.unit,
            count=self._labels,
            failures=dict(self._feed.failures),
            error=self._feed.error,
            time=time,
            value=value if is_fresh else None,
        )


def _watcher_status(state: WatchState, now: float) -> WatcherStatus:
    return WatcherStatus(
        heartbeat=state.heartbeat,
        phase=state.phase if state.is_alive(now) else "stopped",
        decisions={kind: state.decisions.get(kind, 0) for kind in KINDS},
        last_decision=f"{state.last.decision}: {state.last.reason}" if state.last else None,
        last_decision_time=state.last.time if state.last else None,
        promoted=state.promoted,
    )
