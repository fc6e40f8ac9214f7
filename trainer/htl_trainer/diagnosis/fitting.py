"""Fitting a classifier on captures and packing it as a model that the agent can load."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier

from htl_agent.errors import InputError
from htl_agent.features.flow_activity import activity_of
from htl_agent.features.flow_features import feature_matrix, feature_names
from htl_agent.models.diagnosis.classifier import Details
from htl_agent.models.diagnosis.decision import judgeable
from htl_agent.models.file import Manifest, ModelFile
from htl_agent.rows import Floats
from htl_trainer.datasets.captures import Capture
from htl_trainer.diagnosis.examples import sender_label, training_windows
from htl_trainer.diagnosis.export import export

FAULT_THRESHOLD = 0.8


@dataclass(frozen=True)
class Examples:
    rows: NDArray[np.float32]
    labels: NDArray[np.str_]
    weights: Floats
    captures: NDArray[np.intp]  # which capture each row was cut from

    def __getitem__(self, chosen: NDArray[np.bool_]) -> "Examples":
        return Examples(
            self.rows[chosen], self.labels[chosen], self.weights[chosen], self.captures[chosen]
        )


def examples_of(captures: Sequence[Capture]) -> Examples:
    windows, owners = training_windows(captures)
    activity = activity_of(windows)
    usable = judgeable(activity)
    owners = owners[usable]
    labels = np.array([sender_label(capture) for capture in captures])[owners]
    # Every transfer counts the same, however many windows it gave.
    weights = 20 / np.bincount(owners)[owners]
    return Examples(feature_matrix(activity, feature_names())[usable], labels, weights, owners)


def fit(examples: Examples, seed: int) -> ModelFile:
    found = set(examples.labels.tolist())
    if "normal" not in found or len(found) < 2:
        listed = ", ".join(sorted(found)) or "none that sent enough"
        raise InputError(f"training takes both normal and faulty transfers; these have {listed}")
    learner = HistGradientBoostingClassifier(
        max_iter=120,
        max_leaf_nodes=16,
        min_samples_leaf=60,
        max_features=0.25,
        l2_regularization=5,
        max_bins=63,
        early_stopping=False,
        random_state=seed,
    )
    learner.fit(examples.rows, examples.labels, sample_weight=examples.weights)
    manifest = Manifest(
        task="diagnosis",
        inputs=feature_names(),
        target="diagnosis",
        method="boosted-trees",
        rows=len(examples.rows),
        details=msgspec.to_builtins(Details(learner.classes_.tolist(), FAULT_THRESHOLD)),
    )
    return ModelFile(manifest, export(learner, examples.rows))
