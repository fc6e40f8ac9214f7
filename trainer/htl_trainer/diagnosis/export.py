"""Classifiers to ONNX."""

from htl_trainer.diagnosis.learners.base import Learner, Rows
from htl_trainer.onnx_export import GraphBuilder, check_parity


def export(learner: Learner, rows: Rows) -> bytes:
    """Raises ParityError unless the graph gives the learner's own probabilities on `rows`."""
    graph = GraphBuilder(rows.shape[1])
    exported = graph.finish({"probabilities": learner.write(graph)})
    check_parity(exported, rows, learner.predict_proba(rows), tolerance=1e-3)
    return exported
