"""The paper's networks as candidates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from htl_agent.core.rows import Floats
from htl_trainer.latency.blend import Blend, Net
from htl_trainer.latency.contest import Entrant
from htl_trainer.latency.layout import Layout
from htl_trainer.latency.learners import Sample, correlations
from htl_trainer.latency.statistics import Indices, Table
from htl_trainer.networks import starts
from htl_trainer.networks.network import Network
from htl_trainer.networks.recipe import Recipe
from htl_trainer.networks.scaling import TargetScaling

DEFAULT_ARCHITECTURE = "shallow-4"
MOST_INPUTS = 64  # unless the user asks for more
# `auto` fits each network six times among many other candidates.
BRIEF = Recipe(max_epochs=60, max_steps=6000)
_GENTLE = replace(BRIEF, learning_rate=1e-4)


@dataclass(frozen=True, eq=False)
class Networks:
    """Makes the network candidates for one data set."""

    layout: Layout
    unlabelled: Table  # rows of the layout's table, which set the input scaling
    architecture: str
    most_inputs: int
    recipe: Recipe
    seed: int

    def scratch(self, name: str, prior: float) -> Entrant:
        def fit(sample: Sample) -> Blend:
            inputs = self._inputs(sample, np.zeros(0, np.intp))
            start = starts.scratch(self.architecture, *self._named(inputs), self.seed)
            return self._fit(start, inputs, sample, self.recipe)

        return Entrant(name, prior, fit, costly=True)

    def transferred(self, source: Network, inherited: Mapping[str, str]) -> dict[str, Entrant]:
        """The three starts from a source. `inherited` runs from new name to old."""
        taken = set(source.inputs)
        heirs = np.flatnonzero([inherited.get(name) in taken for name in self.layout.names])

        def random_input(sample: Sample) -> Blend:
            inputs = self._inputs(sample, heirs)
            start = starts.random_input_layer(source, *self._named(inputs), self.seed)
            return self._fit(start, inputs, sample, self.recipe)

        def transfer_input(sample: Sample) -> Blend:
            inputs = self._inputs(sample, heirs)
            start = starts.transfer_input_layer(source, *self._named(inputs), self.seed, inherited)
            return self._fit(start, inputs, sample, self.recipe)

        def preserving(sample: Sample) -> Blend:
            inputs = self._inputs(sample, heirs)
            start = starts.preserve_function(source, *self._named(inputs), inherited)
            rows = sample.values(self.layout.clipped_columns[inputs])
            shift = float(np.median(sample.labels - start.network.predict(rows)))
            start = replace(start, network=rescaled(start.network, 1, shift))
            return self._fit(start, inputs, sample, _GENTLE)

        fits: dict[str, tuple[float, Callable[[Sample], Blend]]] = {
            "preserving": (0.04, preserving),
            "transfer-input": (0.02, transfer_input),
            "random-input": (0.01, random_input),
        }
        return {name: Entrant(name, prior, fit, costly=True) for name, (prior, fit) in fits.items()}

    def _inputs(self, sample: Sample, heirs: Indices) -> Indices:
        """The heirs of the source's inputs, and the strongest of the others.

        There is always room for a few others, so the weakest heirs may have to go.
        """
        strength = np.abs(correlations(sample, self.layout.own_columns))
        order = np.argsort(-strength, kind="stable")
        inherits = np.isin(order, heirs)
        others = order[~inherits][: max(self.most_inputs - len(heirs), self.most_inputs // 8)]
        return np.sort(np.concatenate([order[inherits][: self.most_inputs - len(others)], others]))

    def _named(self, inputs: Indices) -> tuple[list[str], Table]:
        names = self.layout.names[inputs].tolist()
        return names, self.unlabelled[:, self.layout.clipped_columns[inputs]]

    def _fit(self, start: starts.Start, inputs: Indices, sample: Sample, recipe: Recipe) -> Blend:
        from htl_trainer.networks.training import fit  # TensorFlow takes seconds to import

        columns = self.layout.clipped_columns[inputs]
        network = fit(start, sample.values(columns), sample.labels, recipe, self.seed)
        return Blend({Net(columns, _influence(network, self.unlabelled[:, columns]), network): 1.0})


def rescaled(network: Network, factor: float, shift: float) -> Network:
    """A network that answers factor x (this one's answer) + shift."""
    centre, spread = network.target_scaling.centre, network.target_scaling.spread
    return replace(network, target_scaling=TargetScaling(centre * factor + shift, spread * factor))


def _influence(network: Network, rows: Table) -> Floats:
    """The spread of the answers, shared out by each input's slope in a linear fit to them."""
    answers = network.predict(rows[:: -(-len(rows) // 500)])
    scaled = network.input_scaling.apply(rows[:: -(-len(rows) // 500)]).astype(float)
    scaled -= scaled.mean(axis=0)
    gram = scaled.T @ scaled + np.eye(scaled.shape[1])
    slopes = np.abs(np.linalg.solve(gram, scaled.T @ answers))
    influence: Floats = slopes / (slopes.sum() or 1) * answers.std()
    return influence
