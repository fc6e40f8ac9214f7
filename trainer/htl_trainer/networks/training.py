"""Fitting a network in Keras. The one place that imports TensorFlow.

Keras's own `fit` traces its loop anew for each model, which costs far more than learning from a
hundred rows. Here one traced model and optimiser serve every fit of a similar shape.
"""

import functools
import math
import os
import threading
from dataclasses import replace
from typing import Any

# All are read once, at import. On batches this small more threads gain nothing.
os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from htl_trainer.networks.architectures import ARCHITECTURES
from htl_trainer.networks.network import Network
from htl_trainer.networks.recipe import BATCH_ROWS, DECAY_RATE, DECAY_STEPS, Recipe
from htl_trainer.networks.scaling import Floats, TargetScaling
from htl_trainer.onnx_export import check_agreement

_PARITY_ROWS = 64
_WIDTH_STEP = 64
_ADAM = {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-7}  # Keras's defaults
_shared_models = threading.Lock()


def keras_model(architecture: str, width: int) -> Any:
    """The architecture with zero weights, for a network's own to be set."""
    dense = functools.partial(keras.layers.Dense, kernel_initializer="zeros", dtype="float32")
    hidden = [dense(units, activation="relu") for units in ARCHITECTURES[architecture]]
    return keras.Sequential([keras.Input((width,), dtype="float32"), *hidden, dense(1)])


def fit(
    start: Network,
    rows: NDArray[np.floating],
    labels: NDArray[np.floating],
    recipe: Recipe,
    seed: int,
) -> Network:
    """Train on rows in time order, whose columns are the start's inputs.

    Rows without a label are left out. The result is checked against Keras's own answers.
    """
    labelled = np.isfinite(labels)
    if not labelled.any():
        raise ValueError("a fit needs a labelled row")
    if not labelled.all():
        rows, labels = rows[labelled], labels[labelled]
    scaling = TargetScaling.of(labels) if recipe.standardise_target else TargetScaling()
    network = replace(start, target_scaling=scaling)

    with _shared_models:
        trainer = _trainer(network.architecture, -(-len(network.inputs) // _WIDTH_STEP))
        trainer.load(network)
        scaled = trainer.padded(network.input_scaling.apply(rows))
        _descend(trainer, scaled, network.target_scaling.apply(labels), recipe, seed)
        network = trainer.read(network)
        sample = slice(None, None, math.ceil(len(rows) / _PARITY_ROWS))
        by_keras = network.target_scaling.undo(trainer.predict(scaled[sample]).numpy())
    check_agreement(network.predict(rows[sample]), by_keras)
    return network


def _descend(trainer: "_Trainer", rows: Floats, labels: Floats, recipe: Recipe, seed: int) -> None:
    """Run shuffled epochs, and leave the weights of the one that validated best."""
    random = np.random.default_rng(seed)
    split = max(1, math.floor(len(rows) * (1 - recipe.validation_share)))
    validating = split < len(rows)
    training = tf.constant(rows[:split]), tf.constant(labels[:split])
    held_out = tf.constant(rows[split:])
    rate = tf.constant(recipe.learning_rate, tf.float32)
    steps_left = recipe.max_steps or recipe.max_epochs * split
    best_error, best_epoch = math.inf, 0
    for epoch in range(recipe.max_epochs):
        order = random.permutation(split)[: steps_left * BATCH_ROWS].astype(np.int32)
        trainer.run_epoch(*training, tf.constant(order), rate)
        steps_left -= math.ceil(len(order) / BATCH_ROWS)
        if validating:
            error = np.abs(trainer.predict(held_out).numpy() - labels[split:]).mean()
            if error < best_error:
                best_error, best_epoch = error, epoch
                trainer.remember()
            elif epoch - best_epoch >= recipe.patience:
                break
        if not steps_left:
            break
    if best_error < math.inf:
        trainer.restore()


@functools.lru_cache(maxsize=8)
def _trainer(architecture: str, width_steps: int) -> "_Trainer":
    return _Trainer(architecture, width_steps * _WIDTH_STEP)


class _Trainer:
    """A Keras model and its optimiser, traced once.

    A narrower network is padded with inputs that are always zero, which neither act nor learn.
    """

    def __init__(self, architecture: str, width: int) -> None:
        self._width = width
        self._model = keras_model(architecture, width)
        self._weights = [weight.value for weight in self._model.trainable_variables]
        self._best = [tf.Variable(weight) for weight in self._weights]
        self._moments = [[tf.Variable(weight) for _ in range(2)] for weight in self._weights]
        self._steps = tf.Variable(0.0)

        def traced(function: Any, *signature: Any) -> Any:
            return tf.function(function, autograph=False).get_concrete_function(*signature)

        table, column = tf.TensorSpec([None, width]), tf.TensorSpec([None])
        order, number = tf.TensorSpec([None], tf.int32), tf.TensorSpec([])
        self.run_epoch = traced(self._run_epoch, table, column, order, number)
        self.predict = traced(lambda rows: self._model(rows)[:, 0], table)
        self.remember = traced(lambda: _copy(self._weights, self._best))
        self.restore = traced(lambda: _copy(self._best, self._weights))
        state = [self._steps, *(moment for pair in self._moments for moment in pair)]
        self._forget = traced(lambda: _copy([tf.zeros_like(part) for part in state], state))

    def padded(self, rows: Floats) -> Floats:
        return np.pad(rows, ((0, 0), (0, self._width - rows.shape[1])))

    def load(self, network: Network) -> None:
        kernels = (self.padded(network.kernels[0].T).T, *network.kernels[1:])
        _copy(kernels, self._weights[0::2])
        _copy(network.biases, self._weights[1::2])
        self._forget()

    def read(self, network: Network) -> Network:
        first, *others = (weight.numpy() for weight in self._weights[0::2])
        biases = tuple(weight.numpy() for weight in self._weights[1::2])
        return replace(network, kernels=(first[: len(network.inputs)], *others), biases=biases)

    def _run_epoch(self, rows: Any, labels: Any, order: Any, rate: Any) -> None:
        schedule = keras.optimizers.schedules.ExponentialDecay(
            rate, DECAY_STEPS, DECAY_RATE, staircase=True
        )

        def learn_from(first: Any) -> Any:
            batch = order[first : first + BATCH_ROWS]
            with tf.GradientTape() as tape:
                errors = self._model(tf.gather(rows, batch))[:, 0] - tf.gather(labels, batch)
                loss = tf.reduce_mean(tf.abs(errors))
            self._apply_adam(tape.gradient(loss, self._weights), schedule(self._steps))
            return [first + BATCH_ROWS]

        tf.while_loop(lambda first: first < tf.size(order), learn_from, [0], parallel_iterations=1)

    def _apply_adam(self, gradients: Any, rate: Any) -> None:
        """The update of keras.optimizers.Adam by TensorFlow's fused kernel, which is faster."""
        step = self._steps.assign_add(1.0)
        powers = {"beta1_power": _ADAM["beta1"] ** step, "beta2_power": _ADAM["beta2"] ** step}
        for weight, (m, v), gradient in zip(self._weights, self._moments, gradients, strict=True):
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle, m=m.handle, v=v.handle, grad=gradient, lr=rate, **powers, **_ADAM
            )


def _copy(values: Any, variables: Any) -> None:
    for value, variable in zip(values, variables, strict=True):
        variable.assign(value)
