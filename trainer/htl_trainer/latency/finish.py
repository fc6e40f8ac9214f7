"""From the winner of a contest to a model file and the outcome that describes it."""

import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from htl_agent.core.rows import Floats
from htl_agent.models.file import Manifest, ModelFile
from htl_trainer.latency.blend import Blend, Net
from htl_trainer.latency.contest import Result
from htl_trainer.latency.drivers import Drivers
from htl_trainer.latency.export import Fitted, export
from htl_trainer.latency.inheritance import Lessons
from htl_trainer.latency.intervals import Errors, Interval, rescaled_to
from htl_trainer.latency.layout import Layout
from htl_trainer.latency.memory import Memory, capacity
from htl_trainer.latency.problem import Problem
from htl_trainer.latency.statistics import Indices, Table, column_quantiles, evenly
from htl_trainer.latency.types import Candidate, Outcome, Validation
from htl_trainer.networks.network import Network
from htl_trainer.scores import nmae

_PARITY_ROWS, _PARITY_CELLS = 256, 2_000_000
_SCORED_TREES = 80  # each costs a prediction several cache misses
_HEADROOM = 0.25  # a prediction may leave the labels' range by this share of it
_CEILING = math.log(3)  # and no bound is over three times the highest label


def finish(
    problem: Problem, result: Result, lessons: Lessons | None, method: str, seed: int
) -> Outcome:
    """The outcome without what only a transfer has."""
    dataset, sample, link = problem.dataset, problem.sample, problem.link
    own = Errors(result.blended, sample.labels - result.blended)
    source, interval = None, Interval.of(own)
    rows, labels = problem.seen_rows, sample.labels
    if lessons is not None:
        carried = Errors(result.blend.predict(lessons.sample.table), lessons.residuals)
        source = rescaled_to(own, carried, lessons.reach)
        disputed = source.residuals + _dissent(result, lessons.sample.table, seed)
        interval = Interval.of(own, Errors(source.predicted, disputed), lessons.reach)
        shift = np.median(source.predicted) - np.median(lessons.sample.labels)
        rows, labels = (
            np.vstack([lessons.rows, rows]),
            np.append(labels, lessons.sample.labels + shift),
        )

    floor = 0.0 if problem.measured.min() >= 0 else -80.0
    low, high = column_quantiles(labels[:, np.newaxis], [0.0005, 0.9995]).ravel().tolist()
    headroom, ceiling = _HEADROOM * (high - low), high + _CEILING
    limits = max(floor, low - headroom), min(ceiling, high + headroom)
    blend, inputs, layout = _narrowed(result.blend.pruned(_SCORED_TREES), problem)
    importance = layout.by_input(blend.influence(layout.width))
    importance /= importance.sum() or 1
    rows = rows[:, inputs]
    layout = layout.with_load(rows, importance)
    drivers = Drivers.of(blend, layout, rows, importance)
    fitted = Fitted(layout, blend, link, limits, (floor, ceiling), interval, importance, drivers)
    checked = evenly(len(rows), min(_PARITY_ROWS, _PARITY_CELLS // len(inputs)))
    graph = export(fitted, rows[checked])

    answers = fitted.answers(result.blended)
    validation = Validation(dataset.times[problem.labelled], problem.measured, *answers.T)
    candidates = tuple(
        Candidate(entrant.name, _error(problem, fitted.answers(held_out)[:, 0]), float(weight))
        for entrant, held_out, weight in zip(
            result.entrants, result.held_out.T, result.weights, strict=True
        )
    )
    error = _error(problem, validation.predicted)
    names = layout.names[drivers.inputs].tolist()
    shares = dict(zip(names, importance[drivers.inputs].tolist(), strict=True))
    details: dict[str, Any] = {
        "drivers": names,
        "features": len(dataset.names),
        "candidates": [asdict(candidate) for candidate in candidates],
        "seed": seed,
    }
    manifest = Manifest(
        task="latency",
        inputs=tuple(layout.names.tolist()),
        target=dataset.target,
        unit=dataset.unit,
        method=method,
        rows=len(problem.labelled),
        scores={"nmae": error},
        details=details,
    )
    memory = _memory(problem, result, fitted, lessons, source, seed)
    model = ModelFile(manifest, graph, memory.attachments())
    important = {name: share for name, share in shares.items() if share}
    return Outcome(model, candidates, error, validation, important)


def _error(problem: Problem, predicted: Floats) -> float:
    """NMAE, or the plain mean error where every label is zero."""
    if problem.measured.any():
        return nmae(problem.measured, predicted)
    return float(np.abs(predicted).mean())


def _dissent(result: Result, table: Table, seed: int) -> Floats:
    """For each row, how far one of the blend's members, drawn by weight, is from the blend."""
    weights = result.weights[result.weights > 0]
    answers = np.array([member.predict(table) for member in result.members])
    drawn = np.random.default_rng(seed).choice(len(weights), len(table), p=weights)
    apart: Floats = answers[drawn, np.arange(len(table))] - weights @ answers
    return apart


def _narrowed(blend: Blend, problem: Problem) -> tuple[Blend, Indices, Layout]:
    """The same blend over only the inputs that it needs."""
    columns = np.concatenate([np.zeros(0, np.intp), *(part.columns for part in blend.parts)])
    layout, inputs, places = problem.layout.narrowed(columns)
    parts = {replace(part, columns=places[part.columns]): w for part, w in blend.parts.items()}
    return Blend(parts, blend.bias), inputs, layout


def _memory(
    problem: Problem,
    result: Result,
    fitted: Fitted,
    lessons: Lessons | None,
    source: Errors | None,
    seed: int,
) -> Memory:
    """The labelled rows and, in the room that they leave, rows that this model labels itself.

    Those are the unlabelled rows and the source's. Each gets the model's answer plus one of the
    source's errors, so the next transfer finds the whole range of load, as it is now.
    """
    dataset = problem.dataset
    room = capacity(len(dataset.names))
    rows = problem.labelled[evenly(len(problem.labelled), room)]
    values, labels = dataset.values[rows], dataset.labels[rows]
    network = _best_network(problem, result)
    if lessons is None or source is None:
        return Memory(dataset.names, values, labels, 0, network, problem.link)

    def own_labels(predicted: Floats, residuals: Floats) -> Floats:
        linked = np.clip(predicted, *fitted.limits) + residuals
        return problem.link.undo(np.clip(linked, *fitted.outer_limits))

    unlabelled = np.flatnonzero(~dataset.labelled)
    unlabelled = unlabelled[evenly(len(unlabelled), (room - len(rows)) // 4)]
    guesses = result.blend.predict(problem.layout.table(dataset.values[unlabelled]))
    noise = np.random.default_rng(seed).choice(source.residuals, len(unlabelled))
    order = np.argsort(np.append(rows, unlabelled))
    values = np.vstack([values, dataset.values[unlabelled]])[order]
    labels = np.append(labels, own_labels(guesses, noise))[order]

    old = evenly(len(lessons.rows), room - len(labels))
    labels = np.append(own_labels(source.predicted[old], source.residuals[old]), labels)
    values = np.vstack([lessons.rows[old], values])
    return Memory(dataset.names, values, labels, len(old), network, problem.link)


def _best_network(problem: Problem, result: Result) -> Network:
    """The blend's network or, if it has none, the one that validated best."""
    blend = result.blend
    if not any(isinstance(part, Net) for part in blend.parts):
        errors = np.abs(result.held_out.T - problem.sample.labels).mean(axis=1)
        networks = [at for at, entrant in enumerate(result.entrants) if entrant.costly]
        blend = result.entrants[min(networks, key=errors.__getitem__)].fit(problem.sample)
    return next(part.network for part in blend.parts if isinstance(part, Net))
