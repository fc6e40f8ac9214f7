"""The default learner: the mean of boosted trees and two small networks.

They err in different places, and a fault is named only where they agree.
"""

import warnings
from math import ceil
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from skl2onnx import to_onnx
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from htl_agent.core.rows import Floats
from htl_trainer.diagnosis.learners.base import Learner, Rows, Settings, Span
from htl_trainer.diagnosis.learners.log_scale import LogScale
from htl_trainer.diagnosis.learners.smooth import write_network
from htl_trainer.onnx_export import ML_OPSET, OPSET, GraphBuilder

_NETWORKS = 2
_BATCH_ROWS = 512
_SCHEDULE = ((3e-3, 14), (1e-3, 6), (2e-4, 4))  # learning rate, epochs
_FEWEST_BATCHES = 12  # an epoch of fewer is repeated, or a small set would stay unlearned
_NEGLIGIBLE = 1e-6  # a weight that has decayed further gives denormal products, which are slow
_FARTHEST = 4  # in standard deviations, so that no wild input can decide a network's answer


class Blend(Learner):
    # Each boosting round costs the agent about 0.15 µs per flow.
    defaults: ClassVar[Settings] = {"rounds": 70, "learning_rate": 0.2, "alpha": 0.3}
    space: ClassVar = {
        "rounds": Span(10, 100),
        "learning_rate": Span(0.05, 0.5),
        "alpha": Span(0.01, 2),
    }

    def _fit(self, rows: Rows, codes: NDArray[np.intp], weights: Floats) -> None:
        binnable = np.where(np.isnan(rows).all(axis=0), 0, rows)  # it fails on an empty column
        self._trees = HistGradientBoostingClassifier(
            max_iter=self.settings["rounds"],
            learning_rate=self.settings["learning_rate"],
            max_depth=6,
            max_leaf_nodes=24,
            min_samples_leaf=40,
            max_features=0.3,
            l2_regularization=10,
            max_bins=63,
            early_stopping=False,
            random_state=self.seed,
        ).fit(binnable, codes, sample_weight=weights)
        self._scale = LogScale(rows)
        self._centre = self._scale(rows).mean(axis=0)
        scaled, rng = self._scaled(rows), np.random.RandomState(self.seed)
        self._networks = [self._network(scaled, codes, weights, rng) for _ in range(_NETWORKS)]

    def _network(
        self, scaled: Rows, codes: NDArray[np.intp], weights: Floats, rng: np.random.RandomState
    ) -> MLPClassifier:
        batch = min(_BATCH_ROWS, len(scaled))
        repeats = ceil(_FEWEST_BATCHES / ceil(len(scaled) / batch))
        network = MLPClassifier(
            (112, 48),
            alpha=self.settings["alpha"],
            batch_size=batch,
            warm_start=True,
            random_state=rng,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            for rate, epochs in _SCHEDULE:
                network.set_params(learning_rate_init=rate, max_iter=epochs * repeats)
                network.fit(scaled, codes, sample_weight=weights)
                for layer in network.coefs_:
                    layer[np.abs(layer) < _NEGLIGIBLE] = 0
        return network

    def _scaled(self, rows: Rows) -> Rows:
        centred: Floats = self._scale(rows) - self._centre
        return centred.clip(-_FARTHEST, _FARTHEST).astype(np.float32)

    def predict_proba(self, rows: Rows) -> Floats:
        scaled = self._scaled(rows)
        smooth = np.mean([network.predict_proba(scaled) for network in self._networks], axis=0)
        return np.asarray((self._trees.predict_proba(rows) + smooth) / 2)

    def write(self, graph: GraphBuilder) -> str:
        trees = to_onnx(
            self._trees,
            np.zeros((1, len(self._centre)), np.float32),
            name="trees",
            options={"zipmap": False},
            target_opset={"": OPSET, "ai.onnx.ml": ML_OPSET},
        )
        centred = graph.node("Sub", self._scale.write(graph), graph.constant(self._centre))
        scaled = graph.node("Clip", centred, graph.constant(-_FARTHEST), graph.constant(_FARTHEST))
        smooth = graph.node("Mean", *(write_network(graph, scaled, it) for it in self._networks))
        return graph.node("Mean", graph.embed(trees.SerializeToString()), smooth)
