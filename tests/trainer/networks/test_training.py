from dataclasses import replace

import numpy as np
import pytest

from htl_trainer.networks import starts
from htl_trainer.networks.architectures import ARCHITECTURES
from htl_trainer.networks.network import Network
from htl_trainer.networks.recipe import PAPER_RECIPE, Recipe
from htl_trainer.networks.scaling import TargetScaling
from htl_trainer.onnx_export import ParityError, check_parity
from htl_trainer.scores import nmae
from tests.support.networks import export_network

RANDOM = np.random.default_rng(0)
NAMES = ["a", "b", "c"]
ROWS = RANDOM.normal(100, 10, (400, 3))
READS = 50 + 0.5 * np.abs(ROWS[:, 0] - 100) + 0.2 * ROWS[:, 1] + RANDOM.normal(0, 0.2, 400)
START = starts.scratch("shallow-4", NAMES, ROWS, 0)
BRIEF = Recipe(max_epochs=2)


@pytest.fixture(scope="module")
def training():
    """Imported on use, so that collecting tests does not load TensorFlow."""
    from htl_trainer.networks import training

    return training


@pytest.fixture(scope="module")
def source(training):
    return training.fit(START, ROWS[:300], READS[:300], Recipe(), 0)


def in_keras(training, network):
    model = training.keras_model(network.architecture, len(network.inputs))
    for layer, *weights in zip(model.layers, network.kernels, network.biases, strict=True):
        layer.set_weights(weights)
    return model


@pytest.mark.parametrize(
    ("architecture", "first_layer", "other_layers", "total"),
    [
        ("shallow-4", 4864, 131841, 136705),
        ("deep-wide-6", 4864, 263425, 268289),
        ("deep-wide-10", 4864, 526593, 531457),
        ("deep-narrow-6", 3458, 133407, 136865),
        ("deep-narrow-10", 2432, 132225, 134657),
    ],
)
def test_table_one(training, architecture, first_layer, other_layers, total):
    first, *others = (
        layer.count_params() for layer in training.keras_model(architecture, 18).layers
    )
    assert (first, sum(others), first + sum(others)) == (first_layer, other_layers, total)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_trained_network_scores_in_onnx_as_in_keras(training, architecture):
    network = training.fit(starts.scratch(architecture, NAMES, ROWS, 0), ROWS, READS, BRIEF, 0)
    outputs = in_keras(training, network)(network.input_scaling.apply(ROWS)).numpy()
    by_keras = outputs * READS.std() + READS.mean()
    assert check_parity(export_network(network), ROWS, by_keras) < 1e-5


def test_the_loop_trains_as_keras_fit_does_with_the_papers_recipe(training):
    keras = training.keras
    rows, labels = ROWS[:25], READS[:25] / 25  # one batch, so that shuffling plays no part
    model = in_keras(training, START)
    rate = keras.optimizers.schedules.ExponentialDecay(0.001, 1000, 0.85, staircase=True)
    model.compile(keras.optimizers.Adam(rate), "mae")
    stop = keras.callbacks.EarlyStopping(patience=10, restore_best_weights=True)
    scaled = START.input_scaling.apply(rows)
    model.fit(scaled, labels, 32, epochs=200, validation_split=0.2, callbacks=[stop], verbose=0)
    assert 10 < stop.stopped_epoch < 199

    network = training.fit(START, rows, labels, PAPER_RECIPE, 0)
    assert network.target_scaling == TargetScaling(0, 1)
    assert network.predict(rows) == pytest.approx(model(scaled).numpy()[:, 0], rel=2e-3)


def test_the_learning_rate_falls_in_stairs(training):
    # Far from its label the output's bias has a steady gradient, so Adam moves it by the rate.
    recipe = replace(PAPER_RECIPE, validation_share=0, max_epochs=10, learning_rate=1e-5)
    network = training.fit(START, np.tile(ROWS, (12, 1)), np.full(4800, 1e9), recipe, 0)
    assert network.biases[-1][0] == pytest.approx(1e-5 * (1000 + 500 * 0.85), rel=1e-3)


def test_steps_can_be_bounded_inside_an_epoch(training):
    recipe = replace(PAPER_RECIPE, max_steps=13)
    network = training.fit(START, ROWS, READS * 1e6, recipe, 0)
    assert network.biases[-1][0] == pytest.approx(13 * 0.001, rel=1e-3)


def test_a_network_learns(source):
    error = nmae(READS[300:], source.predict(ROWS[300:]))
    assert error < nmae(READS[300:], np.median(READS)) / 4


def test_reads_transfer_to_writes_with_every_layer_retrained(training, source):
    names, rows, writes = ["b", "a"], ROWS[:, [1, 0]], 2 * READS + 30
    start = starts.transfer_input_layer(source, names, rows[300:325], 1)
    network = training.fit(start, rows[300:325], writes[300:325], Recipe(), 1)
    error = nmae(writes[325:], network.predict(rows[325:]))
    assert error < nmae(writes[325:], np.median(writes)) / 2
    assert not any(map(np.array_equal, network.kernels, start.kernels))


def test_a_seed_decides_the_fit_whatever_ran_before(training):
    first, other, again = (training.fit(START, ROWS, READS, BRIEF, seed) for seed in (1, 2, 1))
    assert first.to_bytes() == again.to_bytes() != other.to_bytes()


def test_fits_of_similar_widths_share_one_traced_model(training, source, monkeypatch):
    training.fit(START, ROWS, READS, BRIEF, 0)
    monkeypatch.setattr(training, "keras_model", lambda *_: pytest.fail("built another model"))
    for width in (1, 18, 64):
        rows = np.random.default_rng(width).normal(size=(width + 5, width))
        start = starts.scratch("shallow-4", [f"f{n}" for n in range(width)], rows, 0)
        assert len(training.fit(start, rows, rows[:, 0], BRIEF, 0).kernels[0]) == width


@pytest.mark.parametrize("labels", [[7.0], [7.0] * 5, [np.nan, 7.0, np.inf, 7.0]])
def test_labels_of_one_value_give_that_value(training, labels):
    network = training.fit(START, ROWS[: len(labels)], np.array(labels), BRIEF, 0)
    assert set(network.predict(ROWS)) == {7.0}


def test_wild_and_missing_inputs_do_not_spoil_training(training):
    rows = ROWS.copy()
    rows[::7, 1], rows[3, 2], rows[4, 2] = np.nan, np.inf, 4e30
    network = training.fit(starts.scratch("shallow-4", NAMES, rows, 0), rows, READS, Recipe(), 0)
    assert nmae(READS, network.predict(rows)) < nmae(READS, np.median(READS)) / 2


def test_a_fit_that_disagrees_with_keras_is_refused(training, monkeypatch):
    predict = Network.predict
    monkeypatch.setattr(Network, "predict", lambda self, rows: predict(self, rows) * 1.01)
    with pytest.raises(ParityError):
        training.fit(START, ROWS, READS, BRIEF, 0)
