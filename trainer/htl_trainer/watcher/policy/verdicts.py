"""Whether a candidate is promoted, and whether it then stays."""

from typing import Any

from msgspec.structs import replace

from htl_agent.latency.watch_state import WatchDecision
from htl_trainer.watcher.evidence import Duel, Labels, is_far_off
from htl_trainer.watcher.memory import Candidate, Probation, Serving
from htl_trainer.watcher.policy.ledger import Ledger


def validation_labels(ledger: Ledger, labels: Labels) -> Labels | None:
    candidate, settings = ledger.memory.candidate, ledger.settings
    if candidate is None:
        return None
    wanted = settings.validation_labels
    if candidate.cause in ("drift", "refinement"):  # these can wait for a surer verdict
        wanted = max(wanted, settings.probation_labels // 2)
    return _first(labels.after(candidate.last), wanted)


def validated(ledger: Ledger, candidate: Candidate, duel: Duel) -> None:
    memory, episode = ledger.memory, ledger.episode
    reason = _score(duel, memory.serving)
    facts: dict[str, Any] = {
        "trigger": candidate.cause,
        "labels_used": candidate.labels + len(duel.labels),
        "labels_from": candidate.first,
        "labels_to": float(duel.labels.times[-1]),
        "error": duel.error,
        "rival_error": duel.rival_error,
    }
    far_off = memory.serving and is_far_off(duel.labels.measured, duel.rival, ledger.error_limit())
    if candidate.cause == "refinement" and far_off:
        reason = f"put off, since this may be an incident: {reason}"
    elif duel.won:
        why = episode.reason if episode.open else "refined with more labels"
        memory.order = ledger.decision("promoted", f"{why}: {reason}", **facts)
        return
    memory.candidate = None
    episode.attempts += 1
    ledger.decide("rejected", reason, **facts)
    if not episode.open or not memory.serving or duel.against_median:
        return
    if episode.cause == "drift" and not far_off:
        ledger.decide("cancelled", "the error is back to normal")
        memory.episode = None
    elif episode.attempts >= ledger.settings.keep_after_attempts:
        version = memory.serving.version
        ledger.decide("kept", f"none of {episode.attempts} attempts did better", version=version)
        usual = max(memory.serving.usual_error, duel.rival_error)
        memory.serving, episode.open = replace(memory.serving, usual_error=usual), False


def probation_labels(ledger: Ledger, labels: Labels) -> Labels | None:
    if (probation := ledger.memory.probation) is None:
        return None
    return _first(labels.after(probation.after), ledger.settings.probation_labels)


def probation_ended(ledger: Ledger, probation: Probation, duel: Duel) -> None:
    reason = _score(duel, probation.previous)
    facts: dict[str, Any] = {
        "trigger": probation.cause,
        "version": ledger.memory.serving and ledger.memory.serving.version,
        "error": duel.error,
        "rival_error": duel.rival_error,
    }
    if probation.previous and duel.clearly_lost:
        reason = f"it did worse after its promotion: {reason}"
        ledger.memory.order = ledger.decision("rolled_back", reason, **facts)
    else:
        ledger.memory.probation = None
        ledger.decide("confirmed", reason, **facts)


def promoted(
    ledger: Ledger, order: WatchDecision, candidate: Candidate, version: int, id: str
) -> None:
    memory = ledger.memory
    memory.probation = Probation(
        previous=memory.serving,
        cause=candidate.cause,
        after=order.labels_to or candidate.last,
        median=candidate.median,
    )
    memory.serving = Serving(version, id, ledger.clock(), max(candidate.error, order.error or 0))
    memory.own_versions.append(version)
    memory.order = memory.candidate = None
    ledger.episode.open = False
    ledger.record(replace(order, time=ledger.clock(), version=version))


def rolled_back(ledger: Ledger, order: WatchDecision, probation: Probation) -> None:
    memory = ledger.memory
    memory.serving = probation.previous and replace(probation.previous, since=ledger.clock())
    memory.order = memory.probation = None
    ledger.episode.open = probation.cause != "refinement"
    ledger.episode.attempts += 1
    ledger.record(replace(order, time=ledger.clock()))


def spare_versions(ledger: Ledger) -> list[int]:
    """The watcher's older versions, but for those that a rollback or a refinement needs."""
    memory, probation = ledger.memory, ledger.memory.probation
    needed = {
        memory.serving and memory.serving.version,
        memory.episode and memory.episode.source,
        probation and probation.previous and probation.previous.version,
    }
    return [it for it in memory.own_versions[: -ledger.settings.keep_versions] if it not in needed]


def _score(duel: Duel, rival: Serving | None) -> str:
    name = f"version {rival.version}" if rival and not duel.against_median else "the median"
    errors = f"NMAE {duel.error:.3f} against {duel.rival_error:.3f}"
    return f"{errors} for {name}, on {len(duel.labels)} unseen labels"


def _first(labels: Labels, count: int) -> Labels | None:
    return labels[:count] if len(labels) >= count else None
