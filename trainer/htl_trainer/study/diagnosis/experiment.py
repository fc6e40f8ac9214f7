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
        home = grid.network == trial.network
        if setup.scope == "own":
            scores = {trial.network: self._five_fold(setup, rows[home], labels[home])}
            return Result(trial, scores, {table.names[it]: share for it, share in kept.items()})
        taught = home & (grid.cca == setup.cca) if setup.cca else home
        settings = self._search(setup, rows[taught], labels[taught]) if setup.tuned else {}
        learner = PAPER_LEARNERS[setup.learner](settings, self._seed).fit(
            rows[taught], labels[taught]
        )
        answers = learner.predict(rows)

        def by_network(chosen: NDArray[np.bool_]) -> dict[str, float]:
            parts = {name: chosen & (grid.network == name) for name in grid.networks}
            return {
                name: macro_f(labels[it], answers[it]) for name, it in parts.items() if it.any()
            }

        if not setup.cca:
            return Result(trial, by_network(~home), settings=settings)
        by_cca = {cca: by_network(~home & (grid.cca == cca)) for cca in grid.ccas}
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
        """One F over the answers of all folds: a fold alone holds too few of each label."""
        dice = np.random.default_rng(self._seed)
        folds = np.lexsort((dice.random(len(labels)), labels)).argsort() % FOLDS
        learner = PAPER_LEARNERS[setup.learner](settings, self._seed)
        if setup.samples is None:
            return macro_f(labels, out_of_fold(learner, rows, labels, folds))
        answers = np.empty_like(labels)
        for fold in np.unique(folds):
            offered = dice.permutation(np.flatnonzero(folds != fold))
            taught = np.concatenate(
                [offered[labels[offered] == label][: setup.samples] for label in np.unique(labels)]
            )
            learner.fit(rows[taught], labels[taught])
            answers[folds == fold] = learner.predict(rows[folds == fold])
        return macro_f(labels, answers)
