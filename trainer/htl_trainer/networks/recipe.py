"""How a network is trained: Adam on the mean absolute error, every layer free to move."""

from dataclasses import dataclass

BATCH_ROWS = 32
DECAY_RATE = 0.85  # the paper prints "85"
DECAY_STEPS = 1000


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are the paper's, but for `standardise_target` and `max_steps`."""

    learning_rate: float = 0.001
    max_epochs: int = 200
    patience: int = 10
    validation_share: float = 0.2  # the last rows; with none, the last epoch's weights are kept
    standardise_target: bool = True
    # Bounds the time on a long history. By then the learning rate is under 1% of its start.
    max_steps: int | None = 30_000


PAPER_RECIPE = Recipe(standardise_target=False, max_steps=None)
