"""A decision tree, a random forest and XGBoost. Each split has a side for missing values."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from htl_agent.core.rows import Floats
from htl_trainer.diagnosis.learners.base import Learner, Rows, Settings, Span
from htl_trainer.onnx_export import GraphBuilder


@dataclass(frozen=True)
class _Nodes:
    """One tree, with an entry for each node. A leaf's `left` is negative."""

    left: NDArray[np.intp]
    right: NDArray[np.intp]
    feature: NDArray[np.intp]
    threshold: NDArray[np.float32]
    missing_left: NDArray[np.intp]
    values: Floats  # node, class


class Tree(Learner):
    defaults: ClassVar[Settings] = {"max_depth": 19}
    space: ClassVar = {"max_depth": Span(3, 32)}

    def _fit(self, rows: Rows, codes: NDArray[np.intp], weights: Floats) -> None:
        self.model = DecisionTreeClassifier(**self.settings, random_state=self.seed)
        self.model.fit(rows, codes, weights)

    def predict_proba(self, rows: Rows) -> Floats:
        return np.asarray(self.model.predict_proba(rows))

    def write(self, graph: GraphBuilder) -> str:
        return _sum_of(graph, [_scikit_nodes(self.model.tree_, 1)], "BRANCH_LEQ")


class Forest(Learner):
    defaults: ClassVar[Settings] = {"n_estimators": 100, "max_depth": 31}
    space: ClassVar = {"n_estimators": Span(10, 200), "max_depth": Span(3, 32)}

    def _fit(self, rows: Rows, codes: NDArray[np.intp], weights: Floats) -> None:
        self.model = RandomForestClassifier(**self.settings, random_state=self.seed)
        self.model.fit(rows, codes, weights)

    def predict_proba(self, rows: Rows) -> Floats:
        return np.asarray(self.model.predict_proba(rows))

    def write(self, graph: GraphBuilder) -> str:
        trees = self.model.estimators_
        nodes = (_scikit_nodes(tree.tree_, 1 / len(trees)) for tree in trees)
        return _sum_of(graph, nodes, "BRANCH_LEQ")


class XGBoost(Learner):
    defaults: ClassVar[Settings] = {"n_estimators": 100, "learning_rate": 0.3, "max_depth": 6}
    space: ClassVar = {
        "learning_rate": Span(0.02, 0.5),
        "n_estimators": Span(20, 200),
        "max_depth": Span(2, 10),
        "min_child_weight": Span(0.1, 10),
        "gamma": Span(0.001, 2),
        "reg_alpha": Span(0.001, 2),
        "subsample": Span(0.5, 1, log=False),
        "colsample_bytree": Span(0.3, 1, log=False),
    }

    def _fit(self, rows: Rows, codes: NDArray[np.intp], weights: Floats) -> None:
        import xgboost  # here, so that the other learners do not wait for it

        options = self.settings | {
            "objective": "multi:softprob",
            "num_class": len(self.classes_),
            "base_score": 0.5,  # the same for every class, so that the softmax cancels it
            "seed": self.seed,
            "nthread": 1,
        }
        rounds = options.pop("n_estimators")
        table = xgboost.DMatrix(rows, codes, weight=weights, nthread=1)
        self._booster = xgboost.train(options, table, rounds)

    def predict_proba(self, rows: Rows) -> Floats:
        return np.asarray(self._booster.inplace_predict(rows), float)

    def write(self, graph: GraphBuilder) -> str:
        model = json.loads(self._booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
        columns = np.eye(len(self.classes_))[model["tree_info"]]
        nodes = map(_xgboost_nodes, model["trees"], columns)
        return graph.node("Softmax", _sum_of(graph, nodes, "BRANCH_LT"))


def _scikit_nodes(tree: Any, share: float) -> _Nodes:
    # Rounding a threshold up to a float32 would move the rows of that value to the other side.
    threshold = tree.threshold.astype(np.float32)
    threshold = np.where(threshold > tree.threshold, np.nextafter(threshold, -np.inf), threshold)
    children = tree.children_left, tree.children_right
    values = tree.value[:, 0] * share
    return _Nodes(*children, tree.feature, threshold, tree.missing_go_to_left, values)


def _xgboost_nodes(tree: dict[str, Any], column: Floats) -> _Nodes:
    threshold = np.array(tree["split_conditions"], np.float32)  # a leaf keeps its value there
    return _Nodes(
        np.array(tree["left_children"]),
        np.array(tree["right_children"]),
        np.array(tree["split_indices"]),
        threshold,
        np.array(tree["default_left"]),
        np.outer(threshold, column),
    )


def _sum_of(graph: GraphBuilder, trees: Iterable[_Nodes], mode: str) -> str:
    lists: dict[str, list[Any]] = defaultdict(list)
    for number, tree in enumerate(trees):
        leaf = tree.left < 0
        weighed = leaf[:, None] & (tree.values != 0)
        weighed[:, 0] |= leaf & ~weighed.any(axis=1)  # ONNX takes no empty list of weights
        nodes, classes = weighed.nonzero()
        for name, values in {
            "nodes_treeids": np.full(len(leaf), number),
            "nodes_nodeids": np.arange(len(leaf)),
            "nodes_modes": np.where(leaf, "LEAF", mode),
            "nodes_featureids": tree.feature.clip(0),
            "nodes_values": tree.threshold,
            "nodes_truenodeids": tree.left.clip(0),
            "nodes_falsenodeids": tree.right.clip(0),
            "nodes_missing_value_tracks_true": tree.missing_left,
            "target_treeids": np.full(len(nodes), number),
            "target_nodeids": nodes,
            "target_ids": classes,
            "target_weights": tree.values[weighed],
        }.items():
            lists[name] += values.tolist()
    width = tree.values.shape[1]
    return graph.node(
        "TreeEnsembleRegressor", graph.rows, domain="ai.onnx.ml", n_targets=width, **lists
    )
