"""A network as ONNX nodes, with its scaling inside.

The nodes are written here because tf2onnx does not follow Keras 3, and gives a Keras
normalisation layer extra graph inputs.
"""

from htl_trainer.networks.network import Network
from htl_trainer.networks.scaling import INPUT_LIMIT
from htl_trainer.onnx_export import GraphBuilder


def add_network(graph: GraphBuilder, network: Network, table: str) -> str:
    """Score `table`, whose columns are the network's inputs. The result has one column."""
    signal = graph.node("Sub", table, graph.constant(network.input_scaling.centre))
    signal = graph.node("Mul", signal, graph.constant(network.input_scaling.gain))
    signal = graph.node("Where", graph.node("IsNaN", signal), graph.constant(0), signal)
    signal = graph.node("Clip", signal, graph.constant(-INPUT_LIMIT), graph.constant(INPUT_LIMIT))
    for layer, (kernel, bias) in enumerate(zip(network.kernels, network.biases, strict=True)):
        if layer:
            signal = graph.node("Relu", signal)
        signal = graph.node("Gemm", signal, graph.constant(kernel), graph.constant(bias))
    signal = graph.node("Mul", signal, graph.constant(network.target_scaling.spread))
    return graph.node("Add", signal, graph.constant(network.target_scaling.centre))
