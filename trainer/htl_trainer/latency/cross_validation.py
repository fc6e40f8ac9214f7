"""Validating candidates on blocks of time, and blending them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from htl_agent.core.rows import Floats
from htl_trainer.latency.blend import Blend
from htl_trainer.latency.learners import Sample
from htl_trainer.latency.statistics import independent_rows

FOLDS = 5
_LEAST_WEIGHT = 0.04  # below this a candidate is not worth its time in every prediction
_PRIOR_STRENGTH = 2.0
_MOST_ROWS = 5000
_CLOSE = 0.1  # the log of a ratio of errors


@dataclass(frozen=True)
class Candidate:
    name: str
    prior: float  # its weight, relative to the others, before any label is seen; 0 only to compare
    fit: Callable[[Sample], Blend]


@dataclass(frozen=True)
class CrossValidation:
    candidates: Sequence[Candidate]
    held_out: Floats  # rows x candidates, each from a fit without the row's block
    weights: Floats
    blended: Floats  # each block under weights that were chosen without it
    blend: Blend
    members: Sequence[Blend]  # the candidates that have weight, fitted on all rows


def cross_validate(
    candidates: Sequence[Candidate],
    sample: Sample,
    folds: int = FOLDS,
    progress: Callable[[str, float], None] | None = None,
    unseen: float = 0.0,
) -> CrossValidation:
    """Rows are never shuffled: a row's neighbours would give its label away.

    See `blend_weights` for `unseen`.
    """
    blocks = np.array_split(np.arange(len(sample.rows)), folds)
    held_out = np.empty((len(sample.rows), len(candidates)))
    for number, candidate in enumerate(candidates):
        if progress:
            progress(candidate.name, number / len(candidates))
        for block in blocks:
            rest = Sample(sample.table, sample.all_labels, np.delete(sample.rows, block))
            held_out[block, number] = candidate.fit(rest).predict(sample.table, sample.rows[block])

    labels = sample.labels
    blended = np.empty(len(labels))
    for block in blocks:
        weights = blend_weights(
            candidates, np.delete(held_out, block, axis=0), np.delete(labels, block), unseen
        )
        blended[block] = held_out[block] @ weights
    weights = blend_weights(candidates, held_out, labels, unseen)
    members = [candidates[number].fit(sample) for number in np.flatnonzero(weights).tolist()]
    blend = sum(map(Blend.__mul__, members, weights[weights > 0].tolist()), Blend())
    return CrossValidation(candidates, held_out, weights, blended, blend, members)


def blend_weights(
    candidates: Sequence[Candidate], held_out: Floats, labels: Floats, unseen: float = 0.0
) -> Floats:
    """Minimise (independent rows) x log(mean absolute error) + divergence from the priors.

    The first term is the likelihood under Laplace noise. So a few rows barely move the weights
    from the priors unless the errors differ widely, and many rows decide alone.

    `unseen` is added to every mean error. It stands for the error at loads that these rows do not
    reach, so that a constant which is perfect over one quiet stretch does not win outright.
    """
    errors = held_out - labels[:, np.newaxis]
    # A label that every candidate misses by far, such as a time-out, would drown their differences.
    nearest = np.abs(errors).min(axis=1)
    limit = 5 * np.quantile(np.abs(errors), 0.75)
    errors *= np.divide(limit, nearest, out=np.ones_like(nearest), where=nearest > limit)[:, None]
    alone = np.abs(errors).mean(axis=0) + unseen + 1e-9

    priors = np.array([candidate.prior for candidate in candidates])
    evidence = independent_rows(errors[:, np.where(priors > 0, alone, np.inf).argmin()])
    # A candidate that is clearly worse alone is not kept just to offset another's errors.
    excess = np.log(alone / alone[priors > 0].min()) - _CLOSE
    priors = priors * np.exp(-evidence / _PRIOR_STRENGTH * np.maximum(excess, 0))
    errors = errors[:: -(-len(errors) // _MOST_ROWS)]
    weights = _descend(errors, priors, evidence / _PRIOR_STRENGTH, unseen)
    return _descend(errors, priors * (weights >= _LEAST_WEIGHT), evidence / _PRIOR_STRENGTH, unseen)


def _descend(errors: Floats, priors: Floats, evidence: float, unseen: float) -> Floats:
    """Exponentiated gradient descent, in steps that shrink."""
    running = priors > 0
    errors, prior_logs = errors[:, running], np.log(priors[running])
    logs = prior_logs.copy()
    for step in range(200):
        shares = np.exp(logs - logs.max())
        shares /= shares.sum()
        missed = errors @ shares
        size = np.abs(missed).mean() + 1e-9
        slope = (missed / np.hypot(missed, size / 10)) @ errors / (len(errors) * (size + unseen))
        pull = evidence * slope + logs - prior_logs
        pull -= shares @ pull
        logs -= np.clip(pull / (1 + evidence / 3), -1, 1) / (1 + step / 100)
    weights = np.zeros(len(priors))
    weights[running] = shares
    return weights
