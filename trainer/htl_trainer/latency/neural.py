"""The paper's networks as candidates."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from htl_agent.core.rows import Floats
from htl_trainer.latency.blend import Blend, Net
from htl_trainer.latency.cross_validation import Candidate
from htl_trainer.latency.layout import Layout
from htl_trainer.latency.learners import Sample, correlations
from htl_trainer.latency.statistics import Indices, Table
from htl_trainer.latency.stored_rows import StoredRows
from htl_trainer.networks import starts
from htl_trainer.networks.network import Network
from htl_trainer.networks.recipe import Recipe

DEFAULT_ARCHITECTURE = "shallow-4"
MOST_INPUTS = 64  # unless the user asks for more
# For a network that is only a starting point, or one candidate among several.
BRIEF = Recipe(max_epochs=60, max_steps=6000)
_TRANSFER_PRIOR = 0.04


@dataclass(frozen=True, eq=False)
class Networks:
    """Makes the network candidates for one data set."""

    layout: Layout
    unlabelled: Table  # rows of the layout's table, which set the input scaling
    architecture: str
    most_inputs: int
    recipe: Recipe
    seed: int

    def scratch(self, name: str, prior: float) -> Candidate:
        def fit(sample: Sample) -> Blend:
            inputs = self._inputs(sample, np.zeros(0, np.intp))
            start = starts.scratch(self.architecture, *self._named(inputs), self.seed)
            return self._fit(start, inputs, sample)

        return Candidate(name, prior, fit)

    def transferred(self, source: Network, inherited: Mapping[str, str]) -> dict[str, Candidate]:
        """The two starts from a source. `inherited` runs from new name to old."""
        taken = set(source.inputs)
        inheriting = np.flatnonzero([inherited.get(name) in taken for name in self.layout.names])

        def random_input(sample: Sample) -> Blend:
            inputs = self._inputs(sample, inheriting)
            start = starts.random_input_layer(source, *self._named(inputs), self.seed)
            return self._fit(start, inputs, sample)

        def transfer_input(sample: Sample) -> Blend:
            inputs = self._inputs(sample, inheriting)
            start = starts.transfer_input_layer(source, *self._named(inputs), self.seed, inherited)
            return self._fit(start, inputs, sample)

        fits = {"transfer-input": transfer_input, "random-input": random_input}
        return {name: Candidate(name, _TRANSFER_PRIOR, fit) for name, fit in fits.items()}

    def _inputs(self, sample: Sample, inheriting: Indices) -> Indices:
        """The inputs that inherit from the source's, and the strongest of the others.

        There is always room for a few others, so the weakest that inherit may have to go.
        """
        strength = np.abs(correlations(sample, self.layout.own_columns))
        order = np.argsort(-strength, kind="stable")
        inherits = np.isin(order, inheriting)
        others = order[~inherits][: max(self.most_inputs - len(inheriting), self.most_inputs // 8)]
        return np.sort(np.concatenate([order[inherits][: self.most_inputs - len(others)], others]))

    def _named(self, inputs: Indices) -> tuple[list[str], Table]:
        names = self.layout.names[inputs].tolist()
        return names, self.unlabelled[:, self.layout.clipped_columns[inputs]]

    def _fit(self, start: Network, inputs: Indices, sample: Sample) -> Blend:
        from htl_trainer.networks.training import fit  # TensorFlow takes seconds to import

        columns = self.layout.clipped_columns[inputs]
        network = fit(start, sample.values(columns), sample.labels, self.recipe, self.seed)
        return Blend({Net(columns, _influence(network, self.unlabelled[:, columns]), network): 1.0})


def source_network(stored: StoredRows, architecture: str, most_inputs: int, seed: int) -> Network:
    """The source's own network. One that has none gets it now, from its stored rows."""
    if stored.network:
        return stored.network
    layout = Layout.of(stored.names, stored.values)
    sample = Sample.whole(layout.table(stored.values), stored.link.apply(stored.labels))
    networks = Networks(layout, sample.table, architecture, most_inputs, BRIEF, seed)
    network = networks.scratch("source", 1).fit(sample).network
    assert network is not None
    return network


def _influence(network: Network, rows: Table) -> Floats:
    """The spread of the answers, shared out by each input's slope in a linear fit to them."""
    answers = network.predict(rows[:: -(-len(rows) // 500)])
    scaled = network.input_scaling.apply(rows[:: -(-len(rows) // 500)]).astype(float)
    scaled -= scaled.mean(axis=0)
    gram = scaled.T @ scaled + np.eye(scaled.shape[1])
    slopes = np.abs(np.linalg.solve(gram, scaled.T @ answers))
    influence: Floats = slopes / (slopes.sum() or 1) * answers.std()
    return influence
