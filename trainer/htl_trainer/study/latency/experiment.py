"""Running one trial. Importing this module loads TensorFlow."""

import time
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from htl_trainer.networks import starts
from htl_trainer.networks.network import Network
from htl_trainer.networks.recipe import PAPER_RECIPE, Recipe
from htl_trainer.networks.training import fit
from htl_trainer.scores import nmae
from htl_trainer.study.latency.plan import Result, Scaling, Trial
from htl_trainer.study.latency.scenario import Scenario

_TRANSFERS = {
    "random-input": starts.random_input_layer,
    "transfer-input": starts.transfer_input_layer,
}


class Experiment:
    """A result depends on the seed and its trial alone, not on what ran before it."""

    def __init__(self, scenarios: Sequence[Scenario], seed: int) -> None:
        self._scenarios = {scenario.trace: scenario for scenario in scenarios}
        self._seed = seed
        self._source = lru_cache(maxsize=1)(self._train_source)

    def run(self, trial: Trial) -> Result:
        scenario = self._scenarios[trial.trace]
        # All the trials of a repeat share their labels and random weights, so gains are paired.
        drawn = scenario.draw(trial.labels, self._seed_for("labels", trial.trace, trial.repeat))
        seed = self._seed_for("target", trial.trace, trial.repeat)
        names, rows = scenario.names[-trial.target_features :], drawn.weakest(trial.target_features)
        if trial.source_features is None:
            start = starts.scratch(trial.network, names, rows, seed)
        else:
            source = self._source(
                trial.trace, trial.scaling, trial.network, trial.source_features, trial.repeat
            )
            start = _TRANSFERS[trial.strategy](source, names, rows, seed)
        began = time.process_time()
        network = fit(start, rows, drawn.labels, _recipe(trial.scaling), seed)
        spent = time.process_time() - began
        test = scenario.test
        error = nmae(test.labels, network.predict(test.weakest(trial.target_features)))
        return Result(trial, error, nmae(test.labels, np.median(drawn.labels)), round(spent, 4))

    def _train_source(
        self, trace: str, scaling: Scaling, network: str, features: int, repeat: int
    ) -> Network:
        scenario, seed = self._scenarios[trace], self._seed_for("source", trace, repeat)
        rows = scenario.source.weakest(features)
        start = starts.scratch(network, scenario.names[-features:], rows, seed)
        return fit(start, rows, scenario.source.labels, _recipe(scaling), seed)

    def _seed_for(self, purpose: str, trace: str, repeat: int) -> int:
        return zlib.crc32(f"{self._seed} {purpose} {trace} {repeat}".encode())


def _recipe(scaling: Scaling) -> Recipe:
    return replace(PAPER_RECIPE, standardise_target=scaling == "standardised")
