"""scikit-learn classifiers to ONNX."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from skl2onnx import to_onnx

from htl_trainer.onnx_export import IR_VERSION, ML_OPSET, OPSET, check_parity


def export(learner: Any, rows: NDArray[np.float32]) -> bytes:
    """Raises ParityError unless the graph gives the learner's own probabilities on `rows`."""
    graph = to_onnx(
        learner,
        rows[:1],
        name="diagnosis",
        options={"zipmap": False},
        target_opset={"": OPSET, "ai.onnx.ml": ML_OPSET},
    )
    graph.ir_version = IR_VERSION
    exported: bytes = graph.SerializeToString()
    check_parity(exported, rows, learner.predict_proba(rows), output=-1, tolerance=1e-3)
    return exported
