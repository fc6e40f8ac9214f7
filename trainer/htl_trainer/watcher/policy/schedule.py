"""When to train, and on which rows."""

from htl_trainer.watcher.evidence import Labels, is_far_off
from htl_trainer.watcher.memory import Candidate
from htl_trainer.watcher.policy.ledger import Ledger, Plan

WARM_UP_SECONDS = 60.0
_REFINED_FOR = 7 * 86_400.0


def must_wait(ledger: Ledger, row_time: float, unsettled: bool) -> bool:
    """Whether more of the same change is to be expected."""
    episode = ledger.memory.episode
    if episode is None or not episode.open:
        return unsettled
    waited = ledger.clock() - episode.began
    return (unsettled or row_time < episode.wait_until) and (
        waited < ledger.settings.deploy_seconds
    )


def due(ledger: Ledger, labels: Labels) -> Plan | None:
    memory, episode = ledger.memory, ledger.memory.episode
    if episode is None or ledger.training or memory.candidate or memory.probation:
        return None
    labels = labels.after(episode.start)
    if not labels:
        return None
    until = float(labels.times[-1])
    if episode.tried_until is None:
        wanted = _first_training_labels(ledger)
        if len(labels) < wanted:
            return None
        # Labels that came while the change settled can validate at once.
        if len(labels) < 2 * wanted:
            until = float(labels.times[wanted - 1])
    else:
        tried = episode.tried_until - episode.start
        fresh = labels.after(episode.tried_until)
        if len(fresh) < ledger.settings.validation_labels:
            return None
        if until < episode.tried_until + min(tried, ledger.settings.retry_seconds):
            return None
        if not episode.open and (tried > _REFINED_FOR or _in_incident(ledger, fresh)):
            return None
    cause = episode.cause if episode.open else "refinement"
    return Plan(cause, episode.source, episode.start, until)


def training_is_near(ledger: Ledger, labels: Labels, row_time: float, unsettled: bool) -> bool:
    """Whether to load the learners now, while the last labels are awaited."""
    episode = ledger.memory.episode
    recent = len(labels.after(row_time - WARM_UP_SECONDS))
    if not episode or not episode.open or episode.tried_until is not None:
        return unsettled and recent >= ledger.settings.validation_labels
    if ledger.memory.candidate or episode.wait_until > row_time + WARM_UP_SECONDS:
        return False
    return len(labels.after(episode.start)) + recent >= _first_training_labels(ledger)


def started(ledger: Ledger, plan: Plan) -> None:
    ledger.training = plan
    what = "from scratch" if plan.source is None else f"from version {plan.source}"
    span = f"{plan.until - plan.since:.0f} s of rows"
    ledger.decide("training", f"{what}, on {span}", trigger=plan.cause)


def trained(ledger: Ledger, candidate: Candidate) -> None:
    _end_training(ledger)
    ledger.memory.candidate = candidate


def failed(ledger: Ledger, reason: str) -> None:
    _end_training(ledger)
    ledger.memory.candidate = ledger.memory.order = None
    ledger.episode.attempts += 1
    ledger.decide("failed", reason)


def _end_training(ledger: Ledger) -> None:
    if ledger.training:
        ledger.episode.tried_until, ledger.training = ledger.training.until, None


def _first_training_labels(ledger: Ledger) -> int:
    settings = ledger.settings
    budget = settings.transfer_labels if ledger.memory.serving else settings.first_labels
    return budget - settings.validation_labels


def _in_incident(ledger: Ledger, labels: Labels) -> bool:
    latest = labels[-ledger.settings.validation_labels :]
    return is_far_off(latest.measured, latest.served, ledger.error_limit())
