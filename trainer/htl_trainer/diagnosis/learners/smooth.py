"""A neural network and a support vector machine, over standardised rows.

Their graphs work in doubles, as scikit-learn does: a kernel's distances cancel badly in less.
"""

import warnings
from itertools import combinations
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from htl_agent.core.rows import Floats
from htl_trainer.diagnosis.learners.base import Choice, Learner, Rows, Settings, Span
from htl_trainer.onnx_export import GraphBuilder

_ACTIVATIONS = {"relu": "Relu", "tanh": "Tanh", "logistic": "Sigmoid"}
_MAX_EPOCHS = 200
_MAX_SVM_ROWS = 5000  # its training time grows with their square


class _Scaler:
    """A missing value counts as the training rows' median."""

    def __init__(self, rows: Rows) -> None:
        self._imputer = SimpleImputer(strategy="median", keep_empty_features=True)
        self._scaler = StandardScaler().fit(self._imputer.fit_transform(rows.astype(float)))

    def __call__(self, rows: Rows) -> Floats:
        return np.asarray(self._scaler.transform(self._imputer.transform(rows.astype(float))))

    def write(self, graph: GraphBuilder) -> str:
        rows = graph.node("Cast", graph.rows, to=TensorProto.DOUBLE)
        medians = graph.constant(self._imputer.statistics_, float)
        filled = graph.node("Where", graph.node("IsNaN", graph.rows), medians, rows)
        centred = graph.node("Sub", filled, graph.constant(self._scaler.mean_, float))
        return graph.node("Div", centred, graph.constant(self._scaler.scale_, float))


class Network(Learner):
    defaults: ClassVar[Settings] = {
        "layers": 2,
        "neurons": 32,
        "activation": "relu",
        "solver": "adam",
        "learning_rate": 0.01,
    }
    space: ClassVar = {
        "layers": Span(1, 4),
        "neurons": Span(8, 128),
        "activation": Choice(tuple(_ACTIVATIONS)),
        "solver": Choice(("adam", "lbfgs", "sgd")),
        "learning_rate": Span(0.001, 0.05),
    }

    def _fit(self, rows: Rows, codes: NDArray[np.intp], weights: Floats) -> None:
        self._scale = _Scaler(rows)
        self._model = MLPClassifier(
            (self.settings["neurons"],) * self.settings["layers"],
            self.settings["activation"],
            solver=self.settings["solver"],
            learning_rate_init=self.settings["learning_rate"],
            max_iter=_MAX_EPOCHS,
            random_state=self.seed,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self._model.fit(self._scale(rows), codes, sample_weight=weights)

    def predict_proba(self, rows: Rows) -> Floats:
        return np.asarray(self._model.predict_proba(self._scale(rows)))

    def write(self, graph: GraphBuilder) -> str:
        return write_network(graph, self._scale.write(graph), self._model)


class SupportVectors(Learner):
    """A radial kernel. A logistic regression over the pairwise margins gives the probabilities."""

    defaults: ClassVar[Settings] = {"C": 10.0, "width": 1.0}
    space: ClassVar = {"C": Span(0.1, 1000), "width": Span(0.1, 100)}

    def _fit(self, rows: Rows, codes: NDArray[np.intp], weights: Floats) -> None:
        self._scale = _Scaler(rows)
        shuffled = np.random.default_rng(self.seed).permutation(len(rows))
        one_of_each = np.unique(codes, return_index=True)[1]
        kept = np.union1d(shuffled[:_MAX_SVM_ROWS], one_of_each)
        scaled, gamma = self._scale(rows), 1 / (self.settings["width"] * rows.shape[1])
        self._model = SVC(C=self.settings["C"], gamma=gamma, decision_function_shape="ovo")
        self._model.fit(scaled[kept], codes[kept], weights[kept])
        self._odds = LogisticRegression(max_iter=1000).fit(self._margins(rows), codes, weights)

    def predict_proba(self, rows: Rows) -> Floats:
        return np.asarray(self._odds.predict_proba(self._margins(rows)))

    def write(self, graph: GraphBuilder) -> str:
        rows, vectors = self._scale.write(graph), self._model.support_vectors_
        lengths = graph.node("ReduceSumSquare", rows, graph.constant([1], np.int64))
        crossed = _dense(graph, rows, -2 * vectors.T, (vectors**2).sum(axis=1))
        distances = graph.node("Add", crossed, lengths)
        exponents = graph.node("Mul", distances, graph.constant(-self._model.gamma, float))
        margins = _dense(graph, graph.node("Exp", exponents), self._pairs(), self._model.intercept_)
        return _probabilities(graph, margins, self._odds.coef_.T, self._odds.intercept_)

    def _margins(self, rows: Rows) -> Floats:
        return np.reshape(self._model.decision_function(self._scale(rows)), (len(rows), -1))

    def _pairs(self) -> Floats:
        """Each support vector's weight in each pair of classes, from libsvm's packed layout."""
        classes, packed = range(len(self.classes_)), self._model.dual_coef_
        owner = np.repeat(classes, self._model.n_support_)
        return np.column_stack(
            [
                packed[second - 1] * (owner == first) + packed[first] * (owner == second)
                for first, second in combinations(classes, 2)
            ]
        )


def write_network(graph: GraphBuilder, values: str, network: MLPClassifier) -> str:
    """`values` have the precision that the network was trained in."""
    *hidden, last = zip(network.coefs_, network.intercepts_, strict=True)
    for layer in hidden:
        values = graph.node(_ACTIVATIONS[network.activation], _dense(graph, values, *layer))
    return _probabilities(graph, values, *last)


def _dense(graph: GraphBuilder, values: str, weights: Floats, bias: Floats) -> str:
    product = graph.node("MatMul", values, graph.constant(weights, weights.dtype))
    return graph.node("Add", product, graph.constant(bias, weights.dtype))


def _probabilities(graph: GraphBuilder, values: str, weights: Floats, bias: Floats) -> str:
    if len(bias) == 1:  # of two classes, scikit-learn keeps only the second's odds
        weights, bias = np.pad(weights, [(0, 0), (1, 0)]), np.pad(bias, (1, 0))
    softmax = graph.node("Softmax", _dense(graph, values, weights, bias))
    return graph.node("Cast", softmax, to=TensorProto.FLOAT)
