from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htl_trainer.networks import starts
from htl_trainer.networks.scaling import TargetScaling

RANDOM = np.random.default_rng(0)
NAMES = ["%%memused", "cswch/s", "file-nr", "ldavg-1"]
OLD_ROWS, NEW_ROWS = RANDOM.normal(10, 2, (40, 4)), RANDOM.normal(12, 1, (25, 6))


def trained_on(rows):
    fresh = starts.scratch("shallow-4", NAMES, rows, 1)
    random = np.random.default_rng(1)
    biases = tuple(random.normal(size=bias.shape).astype(np.float32) for bias in fresh.biases)
    return replace(fresh, biases=biases, target_scaling=TargetScaling(50, 3))


SOURCE = trained_on(OLD_ROWS)


def copied(network):
    """New name -> the source's input whose first-layer weights it has."""
    return {
        name: old_name
        for name, weights in zip(network.inputs, network.kernels[0], strict=True)
        for old_name, old in zip(SOURCE.inputs, SOURCE.kernels[0], strict=True)
        if np.array_equal(weights, old)
    }


def has_the_later_layers(network):
    own, source = network.kernels[1:] + network.biases[1:], SOURCE.kernels[1:] + SOURCE.biases[1:]
    return all(map(np.array_equal, own, source))


def test_a_random_input_layer_copies_all_but_the_first_layer():
    network = starts.random_input_layer(SOURCE, NAMES, NEW_ROWS[:, :4], 2)
    assert copied(network) == {}
    assert not network.biases[0].any()
    assert has_the_later_layers(network)


@given(st.permutations(["X..memused", "File-NR", "cswch/s", "tps", "runq-sz", "kv2:ldavg-1"]))
def test_exactly_the_shared_features_weights_are_copied(names):
    network = starts.transfer_input_layer(SOURCE, names, NEW_ROWS, 2)
    fresh = starts.random_input_layer(SOURCE, names, NEW_ROWS, 2)
    shared = {"X..memused": "%%memused", "File-NR": "file-nr", "cswch/s": "cswch/s"}
    assert copied(network) == shared
    assert has_the_later_layers(network)
    for place, name in enumerate(names):
        origin, number = (SOURCE, NAMES.index(shared[name])) if name in shared else (fresh, place)
        assert np.array_equal(network.kernels[0][place], origin.kernels[0][number])
        assert network.input_scaling.centre[place] == origin.input_scaling.centre[number]
        assert network.input_scaling.gain[place] == origin.input_scaling.gain[number]


def test_a_mapping_replaces_the_matching_by_name():
    mapping = {"new": "ldavg-1", "absent": "cswch/s", "tps": "unknown"}
    start = starts.transfer_input_layer(
        SOURCE, ["file-nr", "new", "tps"], NEW_ROWS[:, :3], 2, mapping
    )
    assert copied(start) == {"new": "ldavg-1"}


def test_with_nothing_shared_the_two_strategies_are_one():
    arguments = SOURCE, ["tps"], NEW_ROWS[:, :1], 2
    transferred = starts.transfer_input_layer(*arguments)
    assert transferred.to_bytes() == starts.random_input_layer(*arguments).to_bytes()


def test_two_inputs_that_inherit_from_one_share_its_weight():
    rows = OLD_ROWS[:, [0, 1, 2, 3, 3]]
    mapping = {name: name for name in NAMES} | {"twin": "ldavg-1"}
    network = starts.transfer_input_layer(SOURCE, list(mapping), rows, 0, mapping)
    network = replace(network, target_scaling=SOURCE.target_scaling)
    assert network.predict(rows) == pytest.approx(SOURCE.predict(OLD_ROWS))
