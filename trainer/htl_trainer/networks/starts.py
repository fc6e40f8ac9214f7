"""The weights that training starts from: fresh ones, or a source network's.

Each start takes the new inputs' names and rows of them. The rows only set the input scaling,
so they need no labels.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.feature_names import feature_key
from htl_trainer.networks.architectures import layer_shapes
from htl_trainer.networks.network import Network
from htl_trainer.networks.scaling import Floats, InputScaling, TargetScaling

Rows = NDArray[np.floating]


def shared_inputs(source_inputs: Sequence[str], inputs: Sequence[str]) -> dict[str, str]:
    """New name -> source name, for the features that both have under any spelling."""
    exact = set(source_inputs)
    by_key = {feature_key(name): name for name in source_inputs}
    return {
        name: name if name in exact else by_key[feature_key(name)]
        for name in inputs
        if feature_key(name) in by_key
    }


def scratch(architecture: str, inputs: Sequence[str], rows: Rows, seed: int) -> Network:
    """Keras's default for dense layers: Glorot-uniform kernels and zero biases."""
    random = np.random.default_rng(seed)
    shapes = layer_shapes(architecture, len(inputs))
    kernels = tuple(_glorot_uniform(shape, random) for shape in shapes)
    biases = tuple(np.zeros(outputs, np.float32) for _, outputs in shapes)
    scaling = InputScaling.of(rows)
    return Network(architecture, tuple(inputs), scaling, TargetScaling(), kernels, biases)


def random_input_layer(source: Network, inputs: Sequence[str], rows: Rows, seed: int) -> Network:
    """A fresh first layer under the source's other layers."""
    fresh = scratch(source.architecture, inputs, rows, seed)
    kernels = (fresh.kernels[0], *source.kernels[1:])
    return replace(fresh, kernels=kernels, biases=(fresh.biases[0], *source.biases[1:]))


def transfer_input_layer(
    source: Network,
    inputs: Sequence[str],
    rows: Rows,
    seed: int,
    mapping: Mapping[str, str] | None = None,
) -> Network:
    """As `random_input_layer`, but shared features keep their weights and their scaling.

    `mapping`, from new name to source name, replaces the matching by name.
    """
    fresh = random_input_layer(source, inputs, rows, seed)
    pairs = _pairs(source, inputs, mapping)
    return _inherit(fresh, source, pairs) if pairs else fresh


def _pairs(
    source: Network, inputs: Sequence[str], mapping: Mapping[str, str] | None
) -> dict[int, int]:
    """New position -> source position. A mapping may name features that either side lacks."""
    names = shared_inputs(source.inputs, inputs) if mapping is None else mapping
    position = {name: number for number, name in enumerate(source.inputs)}
    return {
        number: position[names[name]]
        for number, name in enumerate(inputs)
        if names.get(name) in position
    }


def _inherit(network: Network, source: Network, pairs: Mapping[int, int]) -> Network:
    kernel = network.kernels[0].copy()
    centre, gain = network.input_scaling.centre.copy(), network.input_scaling.gain.copy()
    sharers = Counter(pairs.values())
    for new, old in pairs.items():
        # Inputs that inherit from the same one share its weight, so the network sees their mean.
        kernel[new] = source.kernels[0][old] / sharers[old]
        if source.input_scaling.gain[old]:
            centre[new] = source.input_scaling.centre[old]
            gain[new] = source.input_scaling.gain[old]
    return replace(
        network,
        input_scaling=InputScaling(centre, gain),
        kernels=(kernel, *network.kernels[1:]),
        biases=source.biases,
    )


def _glorot_uniform(shape: tuple[int, int], random: np.random.Generator) -> Floats:
    limit = np.sqrt(6 / sum(shape))
    return random.uniform(-limit, limit, shape).astype(np.float32)
