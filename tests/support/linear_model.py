"""A latency model with a known formula, built without any training."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from htl_agent.models.file import Manifest, ModelFile


def linear_model(weights, offset=0.0, *, unit="ms", parent=None, target="latency"):
    """`offset` plus the weighted inputs, give or take 1. A missing input counts as zero."""
    slopes = np.array(list(weights.values()), np.float32)
    width = len(slopes)
    constants = {
        "zero": np.float32(0),
        "limit": np.float32(1e6),
        "slopes": slopes,
        "to_bounds": np.ones((width, 3), np.float32),
        "offsets": np.array([offset, offset - 1, offset + 1], np.float32),
        "to_health": np.tile(np.array([1, 1, 0, 0], np.float32) / width, (width, 1)),
    }
    nodes = [
        helper.make_node("IsNaN", ["rows"], ["missing"]),
        helper.make_node("Where", ["missing", "zero", "rows"], ["filled"]),
        helper.make_node("Min", ["filled", "limit"], ["bounded"]),
        helper.make_node("Mul", ["bounded", "slopes"], ["effects"]),
        helper.make_node("Gemm", ["effects", "to_bounds", "offsets"], ["bounds"]),
        helper.make_node("Cast", ["missing"], ["ones"], to=TensorProto.FLOAT),
        helper.make_node("MatMul", ["ones", "to_health"], ["health"]),
    ]
    rows, *outputs = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, columns])
        for name, columns in (("rows", width), ("bounds", 3), ("health", 4), ("effects", width))
    )
    tensors = [
        numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()
    ]
    graph = helper.make_graph(nodes, "linear", [rows], outputs, tensors)
    onnx = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    manifest = Manifest(
        task="latency",
        inputs=tuple(weights),
        target=target,
        unit=unit,
        parent=parent,
        method="formula",
        rows=25,
        scores={"nmae": 0.125},
        details={"drivers": list(weights)},
    )
    return ModelFile(manifest, onnx.SerializeToString(), {"kept.bin": b"for the trainer"})
