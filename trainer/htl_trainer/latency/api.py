"""Training a latency model, and transferring one to a new feature set."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from htl_agent.core.errors import InputError
from htl_agent.models.file import ModelFile
from htl_trainer.datasets.dataset import Dataset
from htl_trainer.latency.candidates import SCRATCH, first_candidates, scratch_candidates
from htl_trainer.latency.contest import Entrant, compete
from htl_trainer.latency.finish import finish
from htl_trainer.latency.inheritance import Inheritance, Lessons
from htl_trainer.latency.memory import Memory
from htl_trainer.latency.neural import BRIEF, DEFAULT_ARCHITECTURE, MOST_INPUTS, Networks
from htl_trainer.latency.problem import Problem, checked
from htl_trainer.latency.types import (
    MIN_LABELS,
    STRATEGIES,
    Candidate,
    FeatureMapping,
    Options,
    Outcome,
    Strategy,
    Validation,
)
from htl_trainer.networks.architectures import ARCHITECTURES
from htl_trainer.networks.recipe import Recipe
from htl_trainer.scores import transfer_gain

__all__ = [
    "MIN_LABELS",
    "STRATEGIES",
    "Candidate",
    "FeatureMapping",
    "Options",
    "Outcome",
    "Strategy",
    "Validation",
    "train",
    "transfer",
]

_DEFAULTS = Options()


def train(dataset: Dataset, options: Options = _DEFAULTS) -> Outcome:
    """A first model: the best blend of a network and simpler learners, or a network alone."""
    _check(options, ("auto", "scratch"))
    options.progress("preparing", 0.0)
    problem = Problem.of(checked(dataset, options.top))
    networks = _networks(problem, options.network or DEFAULT_ARCHITECTURE, options)
    if options.strategy == "auto":
        entrants = [*first_candidates(problem.layout, options.seed), networks.scratch("network", 1)]
    else:
        entrants = [networks.scratch("scratch", 1)]
    return _run(
        problem, entrants, None, "train" if options.strategy == "auto" else "scratch", options
    )


def transfer(
    sources: Sequence[ModelFile], dataset: Dataset, options: Options = _DEFAULTS
) -> Outcome:
    """A model for `dataset` from the best of `sources`, which were read with their attachments."""
    _check(options, STRATEGIES)
    if not sources:
        raise InputError("a transfer needs a source model")
    picked, errors, inheritance = _pick(sources, checked(dataset, options.top), options)
    problem, lessons = inheritance.problem, inheritance.lessons
    architecture = inheritance.network.architecture
    if options.strategy == "scratch":
        architecture, lessons = options.network or architecture, None
    elif options.network not in (None, architecture):
        raise InputError(
            f"the source's network is {architecture}, so its layers do not fit {options.network}"
        )
    networks = _networks(problem, architecture, options)
    transferred = networks.transferred(inheritance.network, inheritance.inherited)

    if options.strategy == "auto":
        entrants = [*(lessons.entrants if lessons else ()), *transferred.values()]
        entrants += scratch_candidates(problem.layout, options.seed)
    elif options.strategy == "scratch":
        entrants = [networks.scratch("scratch", 1)]
    else:
        entrants = [transferred[options.strategy], networks.scratch("scratch", 0)]
    outcome = _run(problem, entrants, lessons, options.strategy, options)

    baseline = SCRATCH if options.strategy == "auto" else "scratch"
    scratch = next(each.error for each in outcome.candidates if each.name == baseline)
    gain = transfer_gain(scratch, outcome.error)
    manifest = outcome.model.manifest
    manifest = msgspec.structs.replace(
        manifest,
        parent=sources[picked].id,
        scores={**manifest.scores, "scratch_nmae": scratch, "gain": gain},
        details={**manifest.details, "mapping": _in_brief(inheritance.mapping)},
    )
    return replace(
        outcome,
        model=replace(outcome.model, manifest=manifest),
        gain=gain,
        source=picked,
        source_errors=errors,
        mapping=inheritance.mapping,
    )


def _check(options: Options, strategies: Sequence[str]) -> None:
    if options.strategy not in strategies:
        raise InputError(f"strategy {options.strategy}: choose one of {', '.join(strategies)}")
    if options.network is not None and options.network not in ARCHITECTURES:
        raise InputError(f"network {options.network}: choose one of {', '.join(ARCHITECTURES)}")
    if options.seed < 0:
        raise InputError(f"seed {options.seed}: it cannot be negative")


def _pick(
    sources: Sequence[ModelFile], dataset: Dataset, options: Options
) -> tuple[int, tuple[float | None, ...], Inheritance]:
    """The best source's number, every source's error, and what the best one passes on."""
    best: tuple[float, int, Inheritance] | None = None
    errors: list[float | None] = []
    refusals: list[InputError] = []
    for number, source in enumerate(sources):
        options.progress("reading the source", 0.2 * number / len(sources))
        memory = Memory.of(source)
        try:
            inheritance = Inheritance.of(memory, dataset, options)
        except InputError as refusal:  # the user's mapping may name hosts of another source
            refusals.append(refusal)
            errors.append(None)
            continue
        cost, error = inheritance.trial()
        errors.append(error)
        if best is None or cost < best[0]:
            best = cost, number, inheritance
    if best is None:
        raise refusals[0]
    return best[1], tuple(errors), best[2]


def _networks(problem: Problem, architecture: str, options: Options) -> Networks:
    recipe = BRIEF if options.strategy == "auto" else Recipe()
    most_inputs = options.top or MOST_INPUTS
    return Networks(problem.layout, problem.seen, architecture, most_inputs, recipe, options.seed)


def _run(
    problem: Problem,
    entrants: Sequence[Entrant],
    lessons: Lessons | None,
    method: str,
    options: Options,
) -> Outcome:
    def report(name: str, share: float) -> None:
        options.progress(f"validating {name}", 0.2 + 0.7 * share)

    unseen = lessons.unseen if lessons and method == "auto" else 0.0
    result = compete(entrants, problem.sample, progress=report, unseen=unseen)
    options.progress("exporting", 0.9)
    outcome = finish(problem, result, lessons, method, options.seed)
    options.progress("done", 1.0)
    return outcome


def _in_brief(mapping: FeatureMapping) -> dict[str, object]:
    return {
        "hosts": dict(mapping.hosts),
        "devices": dict(mapping.devices),
        "kept": len(mapping.kept),
        "mapped": dict(mapping.mapped),
        "added": list(mapping.added),
        "dropped": list(mapping.dropped),
    }
