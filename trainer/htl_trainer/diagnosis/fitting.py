"""Fitting a classifier on captures and packing it as a model that the agent can load."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from sklearn.ensemble import HistGradientBoostingClassifier

from htl_agent.errors import InputError
from htl_agent.features.flow_features import feature_names
from htl_agent.models.diagnosis.classifier import Details
from htl_agent.models.diagnosis.decision import tempered
from htl_agent.models.file import Manifest, ModelFile
from htl_trainer.diagnosis.examples import Examples
from htl_trainer.diagnosis.export import export

FAULT_THRESHOLD = 0.78
_CALIBRATION_FOLDS = 4


def boosted_trees(rows: NDArray[np.float32], examples: Examples, seed: int) -> Any:
    learner = HistGradientBoostingClassifier(
        max_iter=72,  # with the depth, what fits 10 µs a flow
        learning_rate=0.17,
        max_depth=6,
        max_leaf_nodes=24,
        min_samples_leaf=40,
        max_features=0.3,
        l2_regularization=10,
        max_bins=63,
        early_stopping=False,
        random_state=seed,
    )
    return learner.fit(rows, examples.labels, sample_weight=examples.weights)


@dataclass(frozen=True)
class Recipe:
    """`train` gets the chosen columns, and gives a fitted scikit-learn classifier."""

    method: str = "boosted-trees"
    train: Callable[[NDArray[np.float32], Examples, int], Any] = boosted_trees
    inputs: tuple[str, ...] = feature_names()
    seed: int = 0

    def columns(self, examples: Examples) -> NDArray[np.float32]:
        return examples.rows[:, list(map(feature_names().index, self.inputs))]

    def learner(self, examples: Examples) -> Any:
        return self.train(self.columns(examples), examples, self.seed)


def fit(examples: Examples, recipe: Recipe) -> ModelFile:
    found = set(examples.labels.tolist())
    if "normal" not in found or len(found) < 2:
        listed = ", ".join(sorted(found)) or "none that sent enough"
        raise InputError(f"training takes both normal and faulty transfers; these have {listed}")
    learner = recipe.learner(examples)
    details = Details(learner.classes_.tolist(), FAULT_THRESHOLD, _temperature(examples, recipe))
    manifest = Manifest(
        task="diagnosis",
        inputs=recipe.inputs,
        target="diagnosis",
        method=recipe.method,
        rows=len(examples.rows),
        details=msgspec.to_builtins(details),
    )
    return ModelFile(manifest, export(learner, recipe.columns(examples)))


def _temperature(examples: Examples, recipe: Recipe) -> float:
    """The one that makes the probabilities truest on networks that the learner has not seen."""
    unseen = examples.folds(_CALIBRATION_FOLDS, recipe.seed) == 0
    taught, asked = examples[~unseen], examples[unseen]
    if set(taught.labels) != set(examples.labels):
        return 1.0
    learner = recipe.learner(taught)
    probabilities = learner.predict_proba(recipe.columns(asked))
    truth = learner.classes_ == asked.labels[:, None]

    def surprise(temperature: float) -> float:
        likelihood = tempered(probabilities, temperature)[truth]
        return float(-asked.weights @ np.log(likelihood + 1e-6))

    return round(float(minimize_scalar(surprise, bounds=(0.5, 4), method="bounded").x), 2)
