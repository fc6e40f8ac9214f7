"""Watching one service: showing the policy what has happened, and doing what it decides."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from htl_agent.core.errors import InputError
from htl_agent.core.feature_names import names_for_model
from htl_agent.core.units import conversion
from htl_agent.latency.history import SETTLE_SECONDS, ServiceHistory
from htl_agent.latency.model import LatencyModel
from htl_agent.latency.settings import ServiceSettings
from htl_agent.latency.watch_settings import WatchSettings
from htl_agent.latency.watch_state import HEARTBEAT_SECONDS, STATE_FILE, WatchDecision, WatchState
from htl_agent.models.registry_folder import locked_folder
from htl_trainer.watcher.disks import is_only_idle_disks
from htl_trainer.watcher.evidence import Labels
from htl_trainer.watcher.feed import PIECE_SECONDS, Feed
from htl_trainer.watcher.jobs import Job, Trainers
from htl_trainer.watcher.layouts import LayoutTracker, Step, grouped, qualified, ungrouped
from htl_trainer.watcher.memory import MEMORY_FILE, Serving, read_memory
from htl_trainer.watcher.policy import episodes, schedule, verdicts
from htl_trainer.watcher.policy.ledger import Ledger, Plan
from htl_trainer.watcher.shelf import Shelf, with_provenance
from htl_trainer.watcher.triggers import read_trigger

_LOOK_BACK_SECONDS = 3600.0  # for rows, at the first start or after a long stop
_LABELS_LOOK_BACK_SECONDS = 86_400.0
_LATE_ROWS_SECONDS = 60.0
_CURSOR_SECONDS = 300.0  # how stale the stored cursor may get
_CLOCK_STEP_SECONDS = 5.0
_UNKNOWN_ERROR = 0.25


class ServiceWatch:
    """The caller holds the service's lock. Any step may be the last before a kill."""

    def __init__(
        self,
        state_dir: Path,
        service: ServiceSettings,
        settings: WatchSettings,
        history: ServiceHistory,
        trainers: Trainers,
        clock: Callable[[], float],
    ) -> None:
        self.service = service
        self._state_dir = state_dir
        self._trainers = trainers
        self._clock = clock
        self._feed = Feed(history, service)
        self._shelf = Shelf(state_dir, service)
        self._memory = memory = read_memory(state_dir, service.name)
        self.ledger = Ledger(service.name, memory, settings, clock)
        self._layouts = LayoutTracker(ungrouped(memory.layout), memory.cursor or 0.0)
        self._last_tick = memory.cursor or 0.0
        self._waiting = True
        self._stored = b""
        self._published: WatchState | None = None

    def tick(self) -> list[WatchDecision]:
        """Returns the decisions that were made, once they are stored."""
        now = self._clock()
        if now < self._last_tick - _CLOCK_STEP_SECONDS:
            episodes.clock_stepped_back(self.ledger, self._last_tick - now)
            self._layouts = LayoutTracker(self._layouts.settled, now)
            self._memory.cursor = now
            self._feed.forget()
        self._last_tick = now
        self._carry_out_order()
        episodes.follow_measure(self.ledger, self.service.measure)
        self._follow_rows(now)
        unsettled = self._layouts.unsettled(self.ledger.settings.settle_seconds)
        # Until the hosts are known, their arrival would look like a change.
        if self._memory.serving or (self._layouts.settled and not unsettled):
            self._follow_registry()
            self._follow_trigger(now)
        self._follow_training()
        labels = self._labels(now)
        row_time = self._layouts.cursor
        self._waiting = (
            schedule.must_wait(self.ledger, row_time, unsettled) or not self._layouts.settled
        )
        if not self._waiting:
            self._judge(labels)
            episodes.check_drift(self.ledger, labels)
            self._follow_training()
            if plan := schedule.due(self.ledger, labels):
                self._train(plan)
        if not self.ledger.training and schedule.training_is_near(
            self.ledger, labels, row_time, unsettled
        ):
            self._trainers.warm_up()
        self._store()
        self._publish()
        news, self.ledger.news = self.ledger.news, []
        return news

    def _follow_rows(self, now: float) -> None:
        layouts, settle = self._layouts, self.ledger.settings.settle_seconds
        since = layouts.cursor = max(layouts.cursor, now - _LOOK_BACK_SECONDS)
        while since < now - SETTLE_SECONDS:
            until = min(since + PIECE_SECONDS, now - SETTLE_SECONDS)
            for stretch in self._feed.stretches(since, until):
                if step := layouts.observe(stretch, settle):
                    self._memory.layout = grouped(layouts.settled)
                    self._memory.cursor = layouts.resume
                    if self._matters(step):
                        episodes.layout_changed(self.ledger, step)
            since = until
            layouts.cursor = max(layouts.cursor, min(until, now - _LATE_ROWS_SECONDS))
        if layouts.resume > (self._memory.cursor or 0) + _CURSOR_SECONDS:
            self._memory.cursor = layouts.resume

    def _matters(self, step: Step) -> bool:
        model = self._shelf.scorer(self._memory.serving)
        inputs = model.manifest.inputs if model else ()
        return not is_only_idle_disks(step, inputs, self._feed, self.ledger.settings.settle_seconds)

    def _follow_registry(self) -> None:
        version, known = self._shelf.serving(), self._memory.serving
        if (version and version.id) == (known and known.id):
            return
        if version is None:
            episodes.adopt(
                self.ledger, None, "the registry has no serving model any more", hold=False
            )
            return
        usual_error = version.scores.get("nmae", _UNKNOWN_ERROR)
        serving = Serving(version.number, version.id, self._clock(), usual_error)
        if known:
            last = self._shelf.index().history[-1]
            episodes.adopt(
                self.ledger, serving, f"an operator's {last.action}: {last.reason}", hold=True
            )
        else:
            episodes.adopt(self.ledger, serving, "it was in the registry already", hold=False)
        if conversion(version.unit, self.service.unit) is None:
            units = f"{version.unit or 'none'}, does not convert to {self.service.unit}"
            episodes.does_not_fit(self.ledger, f"the model's unit, {units}", self._layouts.cursor)
        elif not known and (model := self._shelf.scorer(serving)):
            names = names_for_model(model.manifest.inputs, qualified(self._layouts.settled))
            if absent := model.absent(names):
                lost = f"{len(absent)} of the model's inputs are gone, such as {absent[0]}"
                episodes.does_not_fit(self.ledger, lost, self._layouts.cursor)

    def _follow_trigger(self, now: float) -> None:
        trigger, memory = read_trigger(self._state_dir, self.service.name), self._memory
        if trigger and trigger.id != memory.last_trigger:
            memory.last_trigger = trigger.id
            earliest = memory.episode.start if memory.episode else now - _LOOK_BACK_SECONDS
            episodes.triggered(self.ledger, trigger.reason, min(max(trigger.time, earliest), now))

    def _follow_training(self) -> None:
        if not self.ledger.training:
            self._trainers.cancel(self.service.name)
        elif isinstance(result := self._trainers.result(self.service.name), str):
            schedule.failed(self.ledger, result)
        elif result:
            schedule.trained(self.ledger, result)

    def _labels(self, now: float) -> Labels:
        settings, memory = self.ledger.settings, self._memory
        since = now - 2 * settings.drift_seconds
        if memory.episode and (memory.episode.open or memory.candidate or memory.probation):
            since = min(since, max(memory.episode.start, now - _LABELS_LOOK_BACK_SECONDS))
        budgets = settings.first_labels + settings.transfer_labels + settings.probation_labels
        keep = 2 * (budgets + self.service.grid.slots_in(settings.drift_seconds))
        return self._feed.labels(since, self._layouts.cursor, keep)

    def _train(self, plan: Plan) -> None:
        service = self.service
        job = Job(
            state_dir=str(self._state_dir),
            service=service.name,
            hosts=service.hosts,
            step_seconds=service.step_seconds,
            unit=service.unit,
            measure=service.measure,
            layout=self._memory.layout,
            **plan._asdict(),
        )
        if self._trainers.start(job, self.ledger.settings.training_seconds):
            schedule.started(self.ledger, plan)

    def _judge(self, labels: Labels) -> None:
        memory, shelf, ledger = self._memory, self._shelf, self.ledger
        if (candidate := memory.candidate) and (
            unseen := verdicts.validation_labels(ledger, labels)
        ):
            try:
                own = LatencyModel(shelf.candidate(candidate))
            except InputError as error:
                schedule.failed(ledger, str(error))
                return
            rival = shelf.scorer(memory.serving)
            verdicts.validated(
                ledger, candidate, shelf.duel(own, rival, unseen, candidate.median, self._feed)
            )
        elif (probation := memory.probation) and (
            unseen := verdicts.probation_labels(ledger, labels)
        ):
            sides = shelf.scorer(memory.serving), shelf.scorer(probation.previous)
            verdicts.probation_ended(
                ledger, probation, shelf.duel(*sides, unseen, probation.median, self._feed)
            )
        self._carry_out_order()

    def _carry_out_order(self) -> None:
        """Safe to repeat after a kill. An operator who got there first wins."""
        memory, registry, name = self._memory, self._shelf.registry, self.service.name
        if (order := memory.order) is None:
            return
        self._store()
        ours = memory.serving and memory.serving.id
        if candidate := memory.candidate:
            try:
                model = with_provenance(self._shelf.candidate(candidate, attachments=True), order)
            except InputError as error:
                schedule.failed(self.ledger, str(error))
                return
            if self._serving_id() in (ours, model.id):
                version = registry.add(name, model, order.reason, promote=True)
                verdicts.promoted(self.ledger, order, candidate, version, model.id)
                self._store()
                self._tidy()
        elif (probation := memory.probation) and probation.previous:
            if self._serving_id() == ours:
                registry.rollback(name, order.reason)
            if self._serving_id() == probation.previous.id:
                verdicts.rolled_back(self.ledger, order, probation)
        memory.order = None
        self._follow_registry()

    def _tidy(self) -> None:
        self._shelf.drop_candidate()
        if spare := verdicts.spare_versions(self.ledger):
            self._shelf.registry.remove(self.service.name, spare)
            self._memory.own_versions = [it for it in self._memory.own_versions if it not in spare]

    def _serving_id(self) -> str | None:
        version = self._shelf.serving()
        return version.id if version else None

    def _store(self) -> None:
        if (content := msgspec.json.encode(self._memory)) != self._stored:
            self._write(MEMORY_FILE, content)
            self._stored = content

    def _publish(self) -> None:
        memory, now, last = self._memory, self._clock(), self._published
        state = WatchState(
            heartbeat=last.heartbeat if last else now,
            phase=self.ledger.phase(self._waiting),
            degraded=self.ledger.degraded,
            decisions=dict(memory.counts),
            last=memory.decisions[-1] if memory.decisions else None,
            promoted=memory.serving.since if memory.serving else None,
        )
        if state != last or abs(now - state.heartbeat) >= HEARTBEAT_SECONDS:
            state = msgspec.structs.replace(state, heartbeat=now)
            self._write(STATE_FILE, msgspec.json.encode(state))
            self._published = state

    def _write(self, name: str, content: bytes) -> None:
        with locked_folder(self._state_dir, self.service.name) as folder:
            folder.put_bytes(name, content)
