"""Bayesian search for a learner's settings: a Gaussian process, and expected improvement."""

import warnings
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from htl_agent.core.rows import Floats
from htl_trainer.diagnosis.learners.base import Choice, Learner, Rows, Settings, Span

_RANDOM_TRIALS = 5
_CANDIDATES = 1000


def out_of_fold(
    learner: Learner,
    rows: Rows,
    labels: NDArray[np.str_],
    folds: NDArray[np.intp],
    weights: Floats | None = None,
) -> NDArray[np.str_]:
    """Each row's answer from the learner as fitted on the other folds."""
    answers = np.empty_like(labels)
    for fold in np.unique(folds):
        train = folds != fold
        learner.fit(rows[train], labels[train], None if weights is None else weights[train])
        answers[~train] = learner.predict(rows[~train])
    return answers


def search(
    space: Mapping[str, Span | Choice], score: Callable[[Settings], float], trials: int, seed: int
) -> Iterator[tuple[float, Settings]]:
    """Each trial's score and settings. The first tries the defaults, as `{}`."""
    yield score({}), {}
    rng = np.random.default_rng(seed)
    points: list[Floats] = []
    scores: list[float] = []
    for _ in range(trials - 1):
        candidates = rng.random((_CANDIDATES, len(space)))
        informed = len(points) >= _RANDOM_TRIALS
        points.append(
            candidates[
                _expected_improvement(points, scores, candidates).argmax() if informed else 0
            ]
        )
        settings = {name: space[name].at(at) for name, at in zip(space, points[-1], strict=True)}
        scores.append(score(settings))
        yield scores[-1], settings


def _expected_improvement(points: list[Floats], scores: list[float], candidates: Floats) -> Floats:
    """By how much each candidate is expected to beat the best so far."""
    kernel = 1.0 * Matern(0.5, (0.1, 5), nu=2.5) + WhiteKernel(0.01, (1e-6, 1))
    process = GaussianProcessRegressor(kernel, normalize_y=True)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mean, spread = process.fit(points, scores).predict(candidates, return_std=True)
    lead = (mean - max(scores)) / spread
    return np.asarray(spread * (lead * norm.cdf(lead) + norm.pdf(lead)))
