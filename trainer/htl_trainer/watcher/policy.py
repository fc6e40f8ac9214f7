"""The watcher's decisions. No file, process or clock is touched here."""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from htl_agent.services.watch_settings import WatchSettings
from htl_agent.services.watch_state import Cause, Kind, Phase, WatchDecision
from htl_trainer.watcher.evidence import Duel, Labels, drift_began, is_far_off
from htl_trainer.watcher.layouts import Step, digest
from htl_trainer.watcher.memory import Candidate, Episode, Memory, Probation, Serving

KEPT_DECISIONS = 200
_DEPLOY_GAP = 600.0  # steps further apart than this are separate changes
_DEPLOY_SHARE = 0.25  # of the hosts, at most, in one step of a slow rolling deploy
_SLIGHT_SHARE = 0.1  # of the hosts; a model that has lost no more can wait for a next step
_DEPLOY_PATIENCE = 1.5  # in gaps between steps
_ATTEMPTS = 3  # that a serving model must win to be kept
_LONGEST_BACKOFF = 86_400.0
_REFINED_FOR = 7 * 86_400.0
_LEAST_USUAL_ERROR = 0.025
_WARM_UP_SECONDS = 60.0


class Plan(NamedTuple):
    """What to train, on rows from `since` to `until`."""

    cause: Cause
    source: int | None
    since: float
    until: float


class Policy:
    def __init__(
        self, service: str, memory: Memory, settings: WatchSettings, clock: Callable[[], float]
    ) -> None:
        self.memory = memory
        self.settings = settings
        self.news: list[WatchDecision] = []  # for the caller to take
        self.training: Plan | None = None  # None again once its result is no longer wanted
        self._service = service
        self._clock = clock

    @property
    def degraded(self) -> str | None:
        episode = self.memory.episode
        return episode.reason if episode and episode.open and self.memory.serving else None

    def phase(self, waiting: bool) -> Phase:
        memory = self.memory
        if self.training:
            return "training"
        if memory.candidate:
            return "validating"
        if memory.probation:
            return "probation"
        if memory.serving is None or self.degraded:
            return "settling" if waiting else "collecting"
        return "held" if self._clock() < memory.held_until else "steady"

    # What starts an episode

    def layout_changed(self, step: Step) -> None:
        memory, episode = self.memory, self.memory.episode
        if memory.serving is None:
            self._begin("first", "there is no model yet", step.time)
            return
        gap = None if memory.last_step is None else max(step.time - memory.last_step, 0)
        small = step.share <= _DEPLOY_SHARE
        interrupts = episode is not None and episode.open and not episode.attempts
        rolling = interrupts or (small and memory.last_step_was_small)
        memory.last_step, memory.last_step_was_small = step.time, small
        if episode and episode.open and episode.undone_by == digest(step.after):
            self._drop_work()
            self._decide("cancelled", f"the features are as they were: {step.describe()}")
            memory.episode = None
            return
        if episode and interrupts and episode.cause != "drift":
            self._drop_work()
            if step.time <= episode.start:
                return  # a trigger has said that the deploy is over
            episode.start = step.time
            if episode.cause == "features":
                episode.reason = f"{episode.reason.partition('; ')[0]}; last, {step.describe()}"
        else:
            # A model that was in doubt before this step is not cleared by undoing it.
            undone_by = None if self.degraded else digest(step.before)
            episode = self._begin("features", step.describe(), step.time)
            episode.undone_by = undone_by
        if rolling and gap is not None and gap <= _DEPLOY_GAP:
            episode.pace = max(episode.pace, gap)
        episode.touched += step.share
        patience = _DEPLOY_GAP if episode.touched <= _SLIGHT_SHARE else 0.0
        episode.wait_until = step.time + max(patience, _DEPLOY_PATIENCE * episode.pace)

    def triggered(self, reason: str, time: float) -> None:
        self.memory.last_step = None
        self._begin("trigger", reason, time)

    def does_not_fit(self, reason: str, time: float) -> None:
        self._begin("features", reason, time)

    def check_drift(self, labels: Labels) -> None:
        memory, settings = self.memory, self.settings
        if not memory.serving or self.degraded or self._clock() < memory.held_until:
            return
        limit = self._limit()
        began = drift_began(labels.after(memory.serving.since), limit, settings.drift_seconds)
        if began is not None:
            lasted = f"{settings.drift_seconds:g} s"
            self._begin("drift", f"the error has been over {limit:.0%} for {lasted}", began)

    def adopt(self, serving: Serving | None, reason: str, *, hold: bool) -> None:
        """Someone else has changed what serves."""
        self._drop_work()
        self.memory.serving, self.memory.episode = serving, None
        self.memory.held_until = self._clock() + self.settings.hold_seconds if hold else 0.0
        if serving:
            self._decide("adopted", reason, version=serving.version)
        else:
            self._begin("first", reason, self._clock())

    def clock_stepped_back(self, seconds: float) -> None:
        """Older rows now look as if they were still to come, so whatever is open starts anew."""
        memory, now = self.memory, self._clock()
        self._drop_work()
        memory.last_step = None
        memory.held_until -= seconds
        if memory.serving:
            memory.serving = replace(memory.serving, since=now)
        if episode := memory.episode:
            episode.start, episode.wait_until, episode.attempts = now, now, 0
            episode.tried_until = None if episode.open else now + _WARM_UP_SECONDS

    # Training

    def must_wait(self, row_time: float, unsettled: bool) -> bool:
        """Whether more of the same change is to be expected."""
        episode = self.memory.episode
        if episode is None or not episode.open:
            return unsettled
        waited = self._clock() - episode.began
        return (unsettled or row_time < episode.wait_until) and (
            waited < self.settings.deploy_seconds
        )

    def due(self, labels: Labels) -> Plan | None:
        memory, episode = self.memory, self.memory.episode
        if episode is None or self.training or memory.candidate or memory.probation:
            return None
        labels = labels.after(episode.start)
        if not labels:
            return None
        until = float(labels.times[-1])
        if episode.tried_until is None:
            wanted = self._first_training_labels()
            if len(labels) < wanted:
                return None
            # Labels that came while the change settled can validate at once.
            if len(labels) < 2 * wanted:
                until = float(labels.times[wanted - 1])
        else:
            tried = episode.tried_until - episode.start
            fresh = labels.after(episode.tried_until)
            if len(fresh) < self.settings.validation_labels:
                return None
            if until < episode.tried_until + min(tried, _LONGEST_BACKOFF):
                return None
            if not episode.open and (tried > _REFINED_FOR or self._in_incident(fresh)):
                return None
        cause = episode.cause if episode.open else "refinement"
        return Plan(cause, episode.source, episode.start, until)

    def training_is_near(self, labels: Labels, row_time: float, unsettled: bool) -> bool:
        """Whether to load the learners now, while the last labels are awaited."""
        episode = self.memory.episode
        recent = len(labels.after(row_time - _WARM_UP_SECONDS))
        if not episode or not episode.open or episode.tried_until is not None:
            return unsettled and recent >= self.settings.validation_labels
        if self.memory.candidate or episode.wait_until > row_time + _WARM_UP_SECONDS:
            return False
        return len(labels.after(episode.start)) + recent >= self._first_training_labels()

    def started(self, plan: Plan) -> None:
        self.training = plan
        what = "from scratch" if plan.source is None else f"from version {plan.source}"
        span = f"{plan.until - plan.since:.0f} s of rows"
        self._decide("training", f"{what}, on {span}", trigger=plan.cause)

    def trained(self, candidate: Candidate) -> None:
        self._end_training()
        self.memory.candidate = candidate

    def failed(self, reason: str) -> None:
        self._end_training()
        self.memory.candidate = self.memory.order = None
        self._episode.attempts += 1
        self._decide("failed", reason)

    # Judging

    def validation_labels(self, labels: Labels) -> Labels | None:
        candidate, settings = self.memory.candidate, self.settings
        if candidate is None:
            return None
        wanted = settings.validation_labels
        if candidate.cause in ("drift", "refinement"):  # these can wait for a surer verdict
            wanted = max(wanted, settings.probation_labels // 2)
        return _first(labels.after(candidate.last), wanted)

    def validated(self, candidate: Candidate, duel: Duel) -> None:
        memory, episode = self.memory, self._episode
        reason = self._score(duel, memory.serving)
        facts: dict[str, Any] = {
            "trigger": candidate.cause,
            "labels_used": candidate.labels + len(duel.labels),
            "labels_from": candidate.first,
            "labels_to": float(duel.labels.times[-1]),
            "error": duel.error,
            "rival_error": duel.rival_error,
        }
        far_off = memory.serving and is_far_off(duel.labels.measured, duel.rival, self._limit())
        if candidate.cause == "refinement" and far_off:
            reason = f"put off, since this may be an incident: {reason}"
        elif duel.won:
            why = episode.reason if episode.open else "refined with more labels"
            memory.order = self._decision("promoted", f"{why}: {reason}", **facts)
            return
        memory.candidate = None
        episode.attempts += 1
        self._decide("rejected", reason, **facts)
        if not episode.open or not memory.serving or duel.against_median:
            return
        if episode.cause == "drift" and not far_off:
            self._decide("cancelled", "the error is back to normal")
            memory.episode = None
        elif episode.attempts >= _ATTEMPTS:
            version = memory.serving.version
            self._decide("kept", f"none of {episode.attempts} attempts did better", version=version)
            usual = max(memory.serving.usual_error, duel.rival_error)
            memory.serving, episode.open = replace(memory.serving, usual_error=usual), False

    def probation_labels(self, labels: Labels) -> Labels | None:
        if (probation := self.memory.probation) is None:
            return None
        return _first(labels.after(probation.after), self.settings.probation_labels)

    def probation_ended(self, probation: Probation, duel: Duel) -> None:
        reason = self._score(duel, probation.previous)
        facts: dict[str, Any] = {
            "trigger": probation.cause,
            "version": self.memory.serving and self.memory.serving.version,
            "error": duel.error,
            "rival_error": duel.rival_error,
        }
        if probation.previous and duel.clearly_lost:
            reason = f"it did worse after its promotion: {reason}"
            self.memory.order = self._decision("rolled_back", reason, **facts)
        else:
            self.memory.probation = None
            self._decide("confirmed", reason, **facts)

    def promoted(self, order: WatchDecision, candidate: Candidate, version: int, id: str) -> None:
        memory = self.memory
        memory.probation = Probation(
            previous=memory.serving,
            cause=candidate.cause,
            after=order.labels_to or candidate.last,
            median=candidate.median,
        )
        memory.serving = Serving(version, id, self._clock(), max(candidate.error, order.error or 0))
        memory.own_versions.append(version)
        memory.order = memory.candidate = None
        self._episode.open = False
        self._record(replace(order, time=self._clock(), version=version))

    def rolled_back(self, order: WatchDecision, probation: Probation) -> None:
        memory = self.memory
        memory.serving = probation.previous and replace(probation.previous, since=self._clock())
        memory.order = memory.probation = None
        self._episode.open = probation.cause != "refinement"
        self._episode.attempts += 1
        self._record(replace(order, time=self._clock()))

    def spare_versions(self) -> list[int]:
        """The watcher's older versions, but for those that a rollback or a refinement needs."""
        memory, probation = self.memory, self.memory.probation
        needed = {
            memory.serving and memory.serving.version,
            memory.episode and memory.episode.source,
            probation and probation.previous and probation.previous.version,
        }
        return [
            it for it in memory.own_versions[: -self.settings.keep_versions] if it not in needed
        ]

    @property
    def _episode(self) -> Episode:
        assert self.memory.episode is not None  # candidates and probations end with their episode
        return self.memory.episode

    def _begin(self, cause: Cause, reason: str, start: float) -> Episode:
        memory = self.memory
        self._drop_work()
        memory.held_until = 0.0
        memory.episode = Episode(
            cause=cause if memory.serving else "first",
            reason=reason,
            began=self._clock(),
            start=start,
            source=memory.serving.version if memory.serving else None,
        )
        if cause != "first":
            self._decide("change", reason)
        return memory.episode

    def _drop_work(self) -> None:
        memory = self.memory
        if self.training or memory.candidate:
            self._decide("cancelled", "the candidate was overtaken by a newer change")
        self.training = memory.candidate = memory.probation = memory.order = None
        if memory.episode and memory.episode.open and not memory.episode.attempts:
            memory.episode.tried_until = None

    def _end_training(self) -> None:
        if self.training:
            self._episode.tried_until, self.training = self.training.until, None

    def _first_training_labels(self) -> int:
        settings = self.settings
        budget = settings.transfer_labels if self.memory.serving else settings.first_labels
        return budget - settings.validation_labels

    def _limit(self) -> float:
        usual = self.memory.serving.usual_error if self.memory.serving else 0.0
        return self.settings.drift_ratio * max(usual, _LEAST_USUAL_ERROR)

    def _in_incident(self, labels: Labels) -> bool:
        latest = labels[-self.settings.validation_labels :]
        return is_far_off(latest.measured, latest.served, self._limit())

    def _score(self, duel: Duel, rival: Serving | None) -> str:
        name = f"version {rival.version}" if rival and not duel.against_median else "the median"
        errors = f"NMAE {duel.error:.3f} against {duel.rival_error:.3f}"
        return f"{errors} for {name}, on {len(duel.labels)} unseen labels"

    def _decision(self, kind: Kind, reason: str, **facts: Any) -> WatchDecision:
        if episode := self.memory.episode:
            facts = {"trigger": episode.cause, "changed_at": episode.start, **facts}
        return WatchDecision(
            time=self._clock(), service=self._service, decision=kind, reason=reason, **facts
        )

    def _decide(self, kind: Kind, reason: str, **facts: Any) -> None:
        self._record(self._decision(kind, reason, **facts))

    def _record(self, decision: WatchDecision) -> None:
        memory = self.memory
        memory.counts[decision.decision] = memory.counts.get(decision.decision, 0) + 1
        memory.decisions = [*memory.decisions[1 - KEPT_DECISIONS :], decision]
        self.news.append(decision)


def _first(labels: Labels, count: int) -> Labels | None:
    return labels[:count] if len(labels) >= count else None
