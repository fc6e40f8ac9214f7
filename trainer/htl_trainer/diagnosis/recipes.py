"""Recipes that follow the paper's method, each a step from another recipe."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from htl_agent.core.errors import InputError
from htl_trainer.diagnosis.examples import Examples
from htl_trainer.diagnosis.fitting import Recipe
from htl_trainer.diagnosis.learners.base import Settings
from htl_trainer.diagnosis.learners.search import out_of_fold, search
from htl_trainer.diagnosis.learners.selection import select_features
from htl_trainer.diagnosis.scoring import macro_f

_SEARCH_FOLDS = 5


def with_selected_features(recipe: Recipe, examples: Examples) -> Recipe:
    kept = select_features(
        recipe.columns(examples), examples.labels, examples.captures, recipe.seed
    )
    return replace(recipe, inputs=tuple(recipe.inputs[column] for column in kept))


def searched_recipes(
    recipe: Recipe, examples: Examples, trials: int
) -> Iterator[tuple[float, Recipe]]:
    """Each trial's five-fold F. Folds are whole networks or, of one network, whole transfers."""
    one_network = len(set(examples.networks.tolist())) == 1
    grouped = replace(examples, networks=examples.captures) if one_network else examples
    folds, rows = grouped.folds(_SEARCH_FOLDS, recipe.seed), recipe.columns(examples)
    if any(len(set(examples.labels[folds != fold])) < 2 for fold in np.unique(folds)):
        raise InputError("too few transfers to search: a fold would learn from one label alone")

    def score(settings: Settings) -> float:
        learner = replace(recipe, settings=settings).untrained()
        answers = out_of_fold(learner, rows, examples.labels, folds, examples.weights)
        return macro_f(examples.labels, answers)

    for value, settings in search(recipe.untrained().space, score, trials, recipe.seed):
        yield value, replace(recipe, settings=settings)
