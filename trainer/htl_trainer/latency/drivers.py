"""How each of a model's main inputs moves its prediction."""

from dataclasses import dataclass

import numpy as np

from htl_agent.core.rows import Floats
from htl_trainer.latency.blend import Blend
from htl_trainer.latency.layout import Layout
from htl_trainer.latency.statistics import Indices, Table, column_quantiles, evenly

MOST_DRIVERS = 32
_SHARES = (0.02, 0.25, 0.5, 0.75, 0.9, 0.98)
_TYPICAL = 1 + _SHARES.index(0.5)
_BACKGROUND_ROWS = 24
_BACKGROUND_CELLS = 200_000


@dataclass(frozen=True, eq=False)
class Drivers:
    """For each input, the mean change in the answer when it alone leaves its median.

    These curves are worked out once, so that explaining a row costs no more predictions.
    """

    inputs: Indices
    knots: Floats  # drivers x knots, on the scale of the table's own columns
    effects: Floats

    @classmethod
    def of(cls, blend: Blend, layout: Layout, rows: Table, importance: Floats) -> "Drivers":
        inputs = np.argsort(-importance, kind="stable")[:MOST_DRIVERS]
        count = min(_BACKGROUND_ROWS, max(2, _BACKGROUND_CELLS // rows.shape[1]))
        background = rows[evenly(len(rows), count)]
        low, high = layout.low[inputs], layout.high[inputs]
        seen = column_quantiles(rows[:, inputs], _SHARES)
        seen = np.where(np.isnan(seen), layout.centre[inputs], seen).clip(low, high)
        values = np.vstack([low, seen, high]).T
        knots, effects = np.empty((2, *values.shape))
        for number, column in enumerate(inputs):
            trial = np.tile(background, (values.shape[1], 1))
            trial[:, column] = np.repeat(values[number], len(background))
            table = layout.table(trial)
            knots[number] = table[:: len(background), column]
            effects[number] = blend.predict(table).reshape(-1, len(background)).mean(axis=1)
        return cls(inputs, knots, effects - effects[:, [_TYPICAL]])
