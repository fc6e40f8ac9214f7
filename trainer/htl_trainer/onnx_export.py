"""Building ONNX graphs by hand, and refusing one that disagrees with its original."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import compose, helper, numpy_helper

from htl_agent.core.errors import InputError
from htl_agent.models.runtime import Graph

# Pinned, because onnx defaults to versions that are newer than onnxruntime reads.
OPSET = 18
ML_OPSET = 3
IR_VERSION = 9
_ML_DOMAIN = "ai.onnx.ml"
_PARITY_BATCH = 2048


class ParityError(InputError):
    """A converted model answers otherwise than its original, so it must not be published."""


@dataclass(frozen=True)
class TreeNodes:
    """One decision tree, with an entry for each node. A leaf's `left` is negative."""

    left: NDArray[np.intp]
    right: NDArray[np.intp]
    feature: NDArray[np.intp]
    threshold: NDArray[np.float32]
    missing_left: NDArray[np.intp]
    values: NDArray[np.float64]  # nodes x outputs

    @classmethod
    def from_scikit(
        cls, tree: Any, values: NDArray[np.float64], columns: NDArray[np.intp] | None = None
    ) -> "TreeNodes":
        """From an estimator's `tree_`. `columns` are the table's columns that it was fitted on."""
        # Rounded down, a threshold splits float32 values exactly as it did in float64.
        limit = tree.threshold.astype(np.float32)
        limit = np.where(limit > tree.threshold, np.nextafter(limit, np.float32(-np.inf)), limit)
        feature = tree.feature if columns is None else columns[tree.feature.clip(0)]
        children = tree.children_left, tree.children_right
        return cls(*children, feature, limit, tree.missing_go_to_left, values)


class GraphBuilder:
    """A graph over one float32 table, `rows`. Each method returns the name of its result."""

    rows = "rows"

    def __init__(self, width: int) -> None:
        self._width = width
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Add an operator with one output."""
        name = f"{operator}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def columns(self, table: str, numbers: ArrayLike) -> str:
        return self.node("Gather", table, self.constant(numbers, np.int64), axis=1)

    def sum_of_trees(
        self,
        table: str,
        trees: Iterable[TreeNodes],
        mode: Literal["BRANCH_LEQ", "BRANCH_LT"] = "BRANCH_LEQ",
    ) -> str:
        """The sum of the leaves that each row reaches. XGBoost goes left on BRANCH_LT."""
        lists: dict[str, list[Any]] = defaultdict(list)
        for number, tree in enumerate(trees):
            leaf = tree.left < 0
            stored = leaf[:, None] & (tree.values != 0)
            stored[:, 0] |= leaf & ~stored.any(axis=1)  # ONNX takes no empty list of weights
            nodes, outputs = stored.nonzero()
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
                "target_ids": outputs,
                "target_weights": tree.values[stored],
            }.items():
                lists[name] += values.tolist()
        width = tree.values.shape[1]
        return self.node(
            "TreeEnsembleRegressor", table, domain=_ML_DOMAIN, n_targets=width, **lists
        )

    def embed(self, model: bytes) -> str:
        """Another model's last output for the same rows."""
        prefix = f"model{len(self._nodes)}/"
        inner = compose.add_prefix(onnx.load_from_string(model), prefix).graph
        self._nodes += [
            helper.make_node("Identity", [self.rows], [inner.input[0].name]),
            *inner.node,
        ]
        self._constants += inner.initializer
        return str(inner.output[-1].name)

    def finish(self, outputs: Mapping[str, str]) -> bytes:
        """The serialised model. `outputs` maps each output's name to a 2-D float32 result."""
        real = onnx.TensorProto.FLOAT
        naming = [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        graph = helper.make_graph(
            [*self._nodes, *naming],
            "htl",
            [helper.make_tensor_value_info(self.rows, real, ["batch", self._width])],
            [helper.make_tensor_value_info(name, real, ["batch", None]) for name in outputs],
            self._constants,
        )
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(_ML_DOMAIN, ML_OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        onnx.checker.check_model(model)
        serialised: bytes = model.SerializeToString()
        return serialised


def check_parity(
    exported: bytes, rows: NDArray[Any], expected: ArrayLike, *, tolerance: float = 1e-4
) -> float:
    """Score `rows` as the agent would, and compare the first output with the original's answers.

    The original must have scored the same float32 rows. See `check_agreement` for the rest.
    """
    if not len(rows):
        raise ValueError("a parity check needs rows")
    graph = Graph(exported, "the exported model")
    batches: Sequence[NDArray[Any]] = np.array_split(rows, -(-len(rows) // _PARITY_BATCH))
    answers = [graph.run(np.ascontiguousarray(batch, np.float32))[0] for batch in batches]
    return check_agreement(np.concatenate(answers), expected, tolerance=tolerance)


def check_agreement(converted: ArrayLike, original: ArrayLike, *, tolerance: float = 1e-4) -> float:
    """The worst difference between two sets of answers, or ParityError if it is over tolerance.

    A difference is relative to the original answer or, where that is small, to the answers' mean
    size. NaN agrees with NaN alone.
    """
    got, wanted = np.asarray(converted, float), np.asarray(original, float)
    got, wanted = got.reshape(len(got), -1), wanted.reshape(len(wanted), -1)
    if got.shape != wanted.shape:
        raise ParityError(f"export refused: it gives {got.shape} answers, not {wanted.shape}")
    sizes = np.abs(wanted[np.isfinite(wanted)])
    typical = sizes.mean() if sizes.any() else 1.0
    with np.errstate(invalid="ignore"):
        differences = np.abs(got - wanted) / np.maximum(np.abs(wanted), typical)
    differences[np.isnan(differences)] = np.inf
    differences[(got == wanted) | (np.isnan(got) & np.isnan(wanted))] = 0
    row, column = np.unravel_index(differences.argmax(), differences.shape)
    if differences[row, column] > tolerance:
        raise ParityError(
            f"export refused: for row {row + 1} it answers {got[row, column]:.7g} "
            f"where the trained model answers {wanted[row, column]:.7g}"
        )
    return float(differences[row, column])
