"""When to train, and on which rows."""

from htl_trainer.watcher.evidence import Labels, is_far_off
from htl_trainer.watcher.memory import Candidate
from htl_trainer.watcher.policy.state import Plan, PolicyState

WARM_UP_SECONDS = 60.0
_REFINED_FOR = 7 * 86_400.0


def must_wait(state: PolicyState, row_time: float, unsettled: bool) -> bool:
    """Whether more of the same change is to be expected."""
    episode = state.memory.episode
    if episode is None or not episode.open:
        return unsettled
    waited = state.clock() - episode.began
    return (unsettled or row_time < episode.wait_until) and (waited < state.settings.deploy_seconds)


def due(state: PolicyState, labels: Labels) -> Plan | None:
    memory, episode = state.memory, state.memory.episode
    if episode is None or state.training or memory.candidate or memory.probation:
        return None
    labels = labels.after(episode.start + state.window)
    if not labels:
        return None
    until = float(labels.times[-1])
    if episode.tried_until is None:
        wanted = _first_training_labels(state)
        if len(labels) < wanted:
            return None
        # Labels that came while the change settled can validate at once.
        if len(labels) < 2 * wanted:
            until = float(labels.times[wanted - 1])
    else:
        tried = episode.tried_until - episode.start
        fresh = labels.after(episode.tried_until)
        if len(fresh) < state.settings.validation_labels:
            return None
        if until < episode.tried_until + min(tried, state.settings.retry_seconds):
            return None
        if not episode.open and (tried > _REFINED_FOR or _in_incident(state, fresh)):
            return None
    cause = episode.cause if episode.open else "refinement"
    return Plan(cause, episode.source, episode.start, until)


def training_is_near(state: PolicyState, labels: Labels, row_time: float, unsettled: bool) -> bool:
    """Whether to load the learners now, while the last labels are awaited."""
    episode = state.memory.episode
    recent = len(labels.after(row_time - WARM_UP_SECONDS))
    if not episode or not episode.open or episode.tried_until is not None:
        return unsettled and recent >= state.settings.validation_labels
    if state.memory.candidate or episode.wait_until > row_time + WARM_UP_SECONDS:
        return False
    return len(labels.after(episode.start + state.window)) + recent >= _first_training_labels(state)


def started(state: PolicyState, plan: Plan) -> None:
    state.training = plan
    what = "from scratch" if plan.source is None else f"from version {plan.source}"
    span = f"{plan.until - plan.since:.0f} s of rows"
    state.decide("training", f"{what}, on {span}", trigger=plan.cause)


def trained(state: PolicyState, candidate: Candidate) -> None:
    _end_training(state)
    state.memory.candidate = candidate


def failed(state: PolicyState, reason: str) -> None:
    _end_training(state)
    state.memory.candidate = state.memory.order = None
    state.episode.attempts += 1
    state.decide("failed", reason)


def _end_training(state: PolicyState) -> None:
    if state.training:
        state.episode.tried_until, state.training = state.training.until, None


def _first_training_labels(state: PolicyState) -> int:
    settings = state.settings
    budget = settings.transfer_labels if state.memory.serving else settings.first_labels
    return budget - settings.validation_labels


def _in_incident(state: PolicyState, labels: Labels) -> bool:
    latest = labels[-state.settings.validation_labels :]
    return is_far_off(latest.measured, latest.served, state.error_limit())
