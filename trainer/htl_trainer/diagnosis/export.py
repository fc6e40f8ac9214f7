"""Classifiers to ONNX."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from skl2onnx import to_onnx

from htl_trainer.diagnosis.learners.base import Learner
from htl_trainer.onnx_export import IR_VERSION, ML_OPSET, OPSET, GraphBuilder, check_parity


def export(learner: Any, rows: NDArray[np.float32]) -> bytes:
    """Raises ParityError unless the graph gives the learner's own probabilities on `rows`."""
    if isinstance(learner, Learner):
        graph = GraphBuilder(rows.shape[1])
        exported = graph.finish({"probabilities": learner.write(graph)})
    else:
        exported = _converted(learner, rows)
    check_parity(exported, rows, learner.predict_proba(rows), output=-1, tolerance=1e-3)
    return exported


def _converted(learner: Any, rows: NDArray[np.float32]) -> bytes:
    graph = to_onnx(
        learner,
        rows[:1],
        name="diagnosis",
        options={"zipmap": False},
        target_opset={"": OPSET, "ai.onnx.ml": ML_OPSET},
    )
    graph.ir_version = IR_VERSION
    exported: bytes = graph.SerializeToString()
    return exported
