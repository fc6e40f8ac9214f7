"""Training a latency model, and transferring one to a new feature set."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from htl_agent.core.errors import InputError
from htl_agent.models.file import ModelFile
from htl_trainer.datasets.dataset import Dataset
from htl_trainer.latency.candidates import MEDIAN, SCRATCH, first_candidates, scratch_forest
from htl_trainer.latency.cross_validation import Candidate, cross_validate
from htl_trainer.latency.finish import finish
from htl_trainer.latency.neural import (
    BRIEF,
    DEFAULT_ARCHITECTURE,
    MOST_INPUTS,
    Networks,
    source_network,
)
from htl_trainer.latency.problem import Problem, checked
from htl_trainer.latency.source import Source, SourceRows
from htl_trainer.latency.stored_rows import StoredRows
from htl_trainer.latency.types import (
    MIN_LABELS,
    STRATEGIES,
    CandidateScore,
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
    "CandidateScore",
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
    """A first model: the best blend of two forests and a linear model, or a network alone."""
    _check(options, ("auto", "scratch"))
    options.progress("preparing", 0.0)
    problem = Problem.of(checked(dataset, options.top))
    networks = _networks(problem, options.network or DEFAULT_ARCHITECTURE, options)
    if options.strategy == "scratch":
        return _run(problem, [networks.scratch("scratch", 1)], None, "scratch", options)
    candidates = first_candidates(problem.layout, options.seed)
    if options.network:
        candidates.append(networks.scratch("network", 1))
    return _run(problem, candidates, None, "train", options)


def transfer(
    sources: Sequence[ModelFile], dataset: Dataset, options: Options = _DEFAULTS
) -> Outcome:
    """A model for `dataset` from the best of `sources`, which were read with their attachments."""
    _check(options, STRATEGIES)
    if not sources:
        raise InputError("a transfer needs a source model")
    picked, errors, source = _pick(sources, checked(dataset, options.top), options)
    source_rows = None if options.strategy == "scratch" else source.source_rows
    candidates = _transfer_candidates(source, options)
    outcome = _run(source.problem, candidates, source_rows, options.strategy, options)

    baseline = SCRATCH if options.strategy == "auto" else "scratch"
    scratch = next(each.error for each in outcome.candidates if each.name == baseline)
    gain = transfer_gain(scratch, outcome.error)
    manifest = outcome.model.manifest
    manifest = msgspec.structs.replace(
        manifest,
        parent=sources[picked].id,
        scores={**manifest.scores, "scratch_nmae": scratch, "gain": gain},
        details={**manifest.details, "mapping": _mapping_summary(source.mapping)},
    )
    return replace(
        outcome,
        model=replace(outcome.model, manifest=manifest),
        gain=gain,
        source=picked,
        source_errors=errors,
        mapping=source.mapping,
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
) -> tuple[int, tuple[float | None, ...], Source]:
    """The best source's number, every source's error, and the best one itself."""
    best: tuple[float, int, Source] | None = None
    errors: list[float | None] = []
    refusals: list[InputError] = []
    for number, model in enumerate(sources):
        options.progress("reading the source", 0.2 * number / len(sources))
        stored = StoredRows.of(model)
        try:
            source = Source.of(stored, dataset, options)
        except InputError as refusal:  # the user's mapping may name hosts of another source
            refusals.append(refusal)
            errors.append(None)
            continue
        cost, error = source.trial()
        errors.append(error)
        if best is None or cost < best[0]:
            best = cost, number, source
    if best is None:
        raise refusals[0]
    return best[1], tuple(errors), best[2]


def _transfer_candidates(source: Source, options: Options) -> list[Candidate]:
    layout, strategy = source.problem.layout, options.strategy
    known = source.stored.network.architecture if source.stored.network else None
    architecture = options.network or known or DEFAULT_ARCHITECTURE
    networks = _networks(source.problem, architecture, options)
    if strategy == "scratch":
        return [networks.scratch("scratch", 1)]
    if known not in (None, architecture):
        raise InputError(
            f"the source's network is {known}, so its layers do not fit {architecture}"
        )

    def from_network(start: str) -> Candidate:
        network = source_network(source.stored, architecture, networks.most_inputs, options.seed)
        return networks.transferred(network, source.inherited)[start]

    if strategy != "auto":
        return [from_network(strategy), networks.scratch("scratch", 0)]
    candidates = [scratch_forest(layout, options.seed)]
    if source.source_rows:
        candidates += source.source_rows.candidates
    if options.network:
        candidates.append(from_network("transfer-input"))
    return candidates


def _networks(problem: Problem, architecture: str, options: Options) -> Networks:
    recipe = BRIEF if options.strategy == "auto" else Recipe()
    most_inputs = options.top or MOST_INPUTS
    return Networks(problem.layout, problem.seen, architecture, most_inputs, recipe, options.seed)


def _run(
    problem: Problem,
    candidates: Sequence[Candidate],
    source_rows: SourceRows | None,
    method: str,
    options: Options,
) -> Outcome:
    def report(name: str, share: float) -> None:
        options.progress(f"validating {name}", 0.2 + 0.7 * share)

    unseen = source_rows.unseen if source_rows and method == "auto" else 0.0
    result = cross_validate([*candidates, MEDIAN], problem.sample, progress=report, unseen=unseen)
    options.progress("exporting", 0.9)
    outcome = finish(problem, result, source_rows, method, options.seed)
    options.progress("done", 1.0)
    return outcome


def _mapping_summary(mapping: FeatureMapping) -> dict[str, object]:
    return {
        "hosts": dict(mapping.hosts),
        "devices": dict(mapping.devices),
        "kept": len(mapping.kept),
        "mapped": dict(mapping.mapped),
        "added": list(mapping.added),
        "dropped": list(mapping.dropped),
    }
