"""A decision tree, a random forest and XGBoost. Each split has a side for missing values."""

import json
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from htl_agent.core.rows import Floats
from htl_trainer.diagnosis.learners.base import Learner, Rows, Settings, Span
from htl_trainer.onnx_export import GraphBuilder, TreeNodes


class Tree(Learner):
    defaults: ClassVar[Settings] = {"max_depth": 19}
    space: ClassVar = {"max_depth": Span(3, 32)}

    def _fit(self, rows: Rows, codes: NDArray[np.intp], weights: Floats) -> None:
        self.model = DecisionTreeClassifier(**self.settings, random_state=self.seed)
        self.model.fit(rows, codes, weights)

    def predict_proba(self, rows: Rows) -> Floats:
        return np.asarray(self.model.predict_proba(rows))

    def write(self, graph: GraphBuilder) -> str:
        return graph.sum_of_trees(graph.rows, [_scikit_nodes(self.model.tree_, 1)])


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
        return graph.sum_of_trees(graph.rows, nodes)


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
        return graph.node("Softmax", graph.sum_of_trees(graph.rows, nodes, "BRANCH_LT"))


def _scikit_nodes(tree: Any, share: float) -> TreeNodes:
    return TreeNodes.from_scikit(tree, tree.value[:, 0] * share)


def _xgboost_nodes(tree: dict[str, Any], column: Floats) -> TreeNodes:
    threshold = np.array(tree["split_conditions"], np.float32)  # a leaf keeps its value there
    return TreeNodes(
        np.array(tree["left_children"]),
        np.array(tree["right_children"]),
        np.array(tree["split_indices"]),
        threshold,
        np.array(tree["default_left"]),
        np.outer(threshold, column),
    )
