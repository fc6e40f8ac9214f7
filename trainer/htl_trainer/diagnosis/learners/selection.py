"""Choosing features by their importance to a random forest."""

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.errors import InputError
from htl_agent.core.rows import Floats
from htl_trainer.diagnosis.learners.base import Rows
from htl_trainer.diagnosis.learners.trees import Forest

IMPORTANCE = 0.95
REPEATS = 10
SHARE = 0.2


def select_features(
    rows: Rows, labels: NDArray[np.str_], transfers: NDArray[np.intp], seed: int
) -> dict[int, float]:
    """The columns that every repeat needs, with their mean importance, the highest first.

    A repeat learns from SHARE of each label's transfers. `transfers` names each row's.
    """
    rng = np.random.default_rng(seed)
    by_label = [np.unique(transfers[labels == label]) for label in np.unique(labels)]
    importances = []
    for _ in range(REPEATS):
        drawn = [rng.permutation(each)[: max(round(SHARE * len(each)), 1)] for each in by_label]
        chosen = np.isin(transfers, np.concatenate(drawn))
        forest = Forest(seed=seed).fit(rows[chosen], labels[chosen])
        importances.append(forest.model.feature_importances_)
    always = np.flatnonzero(np.all([needed(each) for each in importances], axis=0))
    if not len(always):
        raise InputError("no feature mattered in every repeat of the selection: add transfers")
    mean = np.mean(importances, axis=0)
    return {int(column): float(mean[column]) for column in always[np.argsort(-mean[always])]}


def needed(importances: Floats) -> NDArray[np.bool_]:
    """The fewest features that together hold IMPORTANCE of the whole."""
    order = np.argsort(-importances, kind="stable")
    ahead = np.cumsum(importances[order]) - importances[order]
    chosen: NDArray[np.bool_] = (ahead < IMPORTANCE * importances.sum())[np.argsort(order)]
    return chosen
