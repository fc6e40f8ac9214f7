"""Training and scoring the model of one trial."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from htl_trainer.diagnosis.learners.base import Rows, Settings
from htl_trainer.diagnosis.learners.catalogue import PAPER_LEARNERS
from htl_trainer.diagnosis.learners.search import out_of_fold, search
from htl_trainer.diagnosis.learners.selection import select_features
from htl_trainer.diagnosis.scoring import Names, macro_f
from htl_trainer.study.diagnosis.grid import Features, Grid
from htl_trainer.study.diagnosis.plan import FOLDS, SEARCH_TRIALS, Result, Setup, Trial


class Experiment:
    def __init__(self, grid: Grid, seed: int) -> None:
        self._grid, self._seed = grid, seed
        self._table = cache(grid.table)
        self._selection = cache(self._select)

    def run(self, trial: Trial) -> Result:
        setup, grid = trial.setup, self._grid
        table, labels = self._table(setup.features, setup.second), grid.labels[setup.classes]
        kept = self._selection(setup.features, trial.network) if setup.selected else {}
        rows = table.rows[:, list(kept)] if kept else table.rows
        own = grid.network == trial.network
        if setup.scope == "own":
            scores = {trial.network: self._five_fold(setup, rows[own], labels[own])}
            return Result(trial, scores, {table.names[it]: share for it, share in kept.items()})
        train = own & (grid.cca == setup.cca) if setup.cca else own
        settings = self._search(setup, rows[train], labels[train]) if setup.tuned else {}
        learner = PAPER_LEARNERS[setup.learner](settings, self._seed).fit(
            rows[train], labels[train]
        )
        predicted = learner.predict(rows)

        def by_network(chosen: NDArray[np.bool_]) -> dict[str, float]:
            parts = {name: chosen & (grid.network == name) for name in grid.networks}
            return {
                name: macro_f(labels[it], predicted[it]) for name, it in parts.items() if it.any()
            }

        if not setup.cca:
            return Result(trial, by_network(~own), settings=settings)
        by_cca = {cca: by_network(~own & (grid.cca == cca)) for cca in grid.ccas}
        return Result(trial, {cca: float(np.mean([*it.values()])) for cca, it in by_cca.items()})

    def _select(self, features: Features, without: str) -> dict[int, float]:
        others = np.flatnonzero(self._grid.network != without)
        rows = self._table(features, None).rows
        return select_features(rows[others], self._grid.labels[6][others], others, self._seed)

    def _search(self, setup: Setup, rows: Rows, labels: Names) -> Settings:
        trials = search(
            PAPER_LEARNERS[setup.learner].space,
            lambda settings: self._five_fold(setup, rows, labels, settings),
            SEARCH_TRIALS,
            self._seed,
        )
        return max(trials, key=lambda trial: trial[0])[1]

    def _five_fold(
        self, setup: Setup, rows: Rows, labels: Names, settings: Settings | None = None
    ) -> float:
        """One F over the predictions of all folds: a fold alone holds too few of each label."""
        rng = np.random.default_rng(self._seed)
        folds = np.lexsort((rng.random(len(labels)), labels)).argsort() % FOLDS
        learner = PAPER_LEARNERS[setup.learner](settings, self._seed)
        if setup.samples is None:
            return macro_f(labels, out_of_fold(learner, rows, labels, folds))
        predicted = np.empty_like(labels)
        for fold in np.unique(folds):
            shuffled = rng.permutation(np.flatnonzero(folds != fold))
            train = np.concatenate(
                [
                    shuffled[labels[shuffled] == label][: setup.samples]
                    for label in np.unique(labels)
                ]
            )
            learner.fit(rows[train], labels[train])
            predicted[folds == fold] = learner.predict(rows[folds == fold])
        return macro_f(labels, predicted)
