from htl_trainer.networks.export import add_network
from htl_trainer.onnx_export import GraphBuilder


def export_network(network):
    """A graph of this network alone."""
    graph = GraphBuilder(len(network.inputs))
    return graph.finish({"prediction": add_network(graph, network, graph.rows)})
