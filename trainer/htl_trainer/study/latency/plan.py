"""Which networks are trained: every combination of the paper's, or the most telling ones."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Literal, get_args

import msgspec

from htl_trainer.networks.architectures import ARCHITECTURES
from htl_trainer.study.runner import Extent

Strategy = Literal["scratch", "random-input", "transfer-input"]
Scaling = Literal["unscaled", "standardised"]

STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)
TRANSFERS = STRATEGIES[1:]
SCALINGS: tuple[Scaling, ...] = get_args(Scaling)
SOURCE_FEATURES = (18, 2)
TARGET_FEATURES = (18, 10, 2)
LABEL_COUNTS = (25, 50, 75, 100, 250, 500)
BASE_NETWORK = "shallow-4"
EXTREME_CHANGES = ((18, 2), (2, 18))
_SPARSE_COUNTS = (25, 100, 500)
_QUICK_COUNTS = (25, 100)


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    trace: str
    scaling: Scaling
    network: str
    strategy: Strategy
    source_features: int | None  # None from scratch, which serves every source as its baseline
    target_features: int
    labels: int
    repeat: int

    def from_scratch(self) -> "Trial":
        return msgspec.structs.replace(self, strategy="scratch", source_features=None)


class Result(msgspec.Struct, frozen=True):
    trial: Trial
    nmae: float
    median_nmae: float  # of always answering the median of the same labels
    cpu_seconds: float


def plan(traces: Sequence[str], repeats: int, extent: Extent) -> list[Trial]:
    """Repeat by repeat, with the trials of one source network together."""
    trials: dict[Trial, None] = {}
    for trial in _transfers(traces, repeats):
        if _is_included(trial, extent):
            trials[trial] = trials[trial.from_scratch()] = None
    return list(trials)


def _transfers(traces: Sequence[str], repeats: int) -> Iterator[Trial]:
    sources = product(range(repeats), traces, SCALINGS, ARCHITECTURES, SOURCE_FEATURES)
    for repeat, trace, scaling, network, source_features in sources:
        for target_features, labels, strategy in product(TARGET_FEATURES, LABEL_COUNTS, TRANSFERS):
            yield Trial(
                trace=trace,
                scaling=scaling,
                network=network,
                strategy=strategy,
                source_features=source_features,
                target_features=target_features,
                labels=labels,
                repeat=repeat,
            )


def _is_included(trial: Trial, extent: Extent) -> bool:
    if extent == "full":
        return True
    if extent == "quick":
        return trial.network == BASE_NETWORK and trial.labels in _QUICK_COUNTS
    if trial.labels == LABEL_COUNTS[0]:  # the paper's Figures 10a and 11a
        return True
    if trial.network == BASE_NETWORK:  # its Figures 6 and 7
        return trial.scaling == "unscaled" or trial.labels in _SPARSE_COUNTS
    return (  # its Figures 8 and 9
        (trial.scaling, trial.strategy) == ("unscaled", "random-input")
        and (trial.source_features, trial.target_features) in EXTREME_CHANGES
        and trial.labels in _SPARSE_COUNTS
    )
