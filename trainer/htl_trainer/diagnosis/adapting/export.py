"""One ONNX graph of a model and its correction."""

import numpy as np
import onnx
from onnx import compose, helper

from htl_agent.models.diagnosis.classifier import Details
from htl_agent.models.file import ModelFile
from htl_trainer.diagnosis.adapting.anchors import LABELS
from htl_trainer.diagnosis.adapting.correction import Correction, normalised
from htl_trainer.onnx_export import GraphBuilder


def corrected_graph(parent: ModelFile, details: Details, correction: Correction) -> bytes:
    """It gives a probability for each of LABELS, with the parent's temperature applied."""
    inner = compose.add_prefix(onnx.load_from_string(parent.onnx), f"{parent.id}/").graph
    graph = GraphBuilder(len(parent.manifest.inputs))
    # A stand-in, which the parent's nodes replace below.
    answer = graph.node("Identity", graph.rows)
    columns = np.eye(len(LABELS))[[LABELS.index(name) for name in details.classes]]
    widened = graph.node("MatMul", graph.node("Relu", answer), graph.constant(columns))
    tempered = graph.node("Pow", widened, graph.constant(1 / details.temperature))
    corrected = correction.write(graph, normalised(graph, tempered))
    model = onnx.load_from_string(graph.finish({"probabilities": corrected}))
    nodes = [
        helper.make_node("Identity", [graph.rows], [inner.input[0].name]),
        *inner.node,
        helper.make_node("Identity", [inner.output[-1].name], [answer]),
        *model.graph.node[1:],
    ]
    outer = model.graph
    constants = [*inner.initializer, *outer.initializer]
    outer.CopyFrom(helper.make_graph(nodes, outer.name, outer.input, outer.output, constants))
    serialised: bytes = model.SerializeToString()
    return serialised
