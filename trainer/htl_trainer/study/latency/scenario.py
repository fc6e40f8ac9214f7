"""One trace, split by time and narrowed to the paper's feature sets."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.errors import InputError
from htl_trainer.datasets.dataset import Dataset
from htl_trainer.scores import pearson, pearson_ranking
from htl_trainer.study.latency.plan import LABEL_COUNTS, SOURCE_FEATURES

SOURCE_SHARE = 0.5
TEST_SHARE = 0.2
NEAR_COPY = 0.9  # the correlation between two features from which they count as one
_KEPT = max(SOURCE_FEATURES)


@dataclass(frozen=True)
class Part:
    """Labelled rows in time order. Columns run from the most correlated to the least."""

    rows: NDArray[np.float32]
    labels: NDArray[np.float64]

    def weakest(self, features: int) -> NDArray[np.float32]:
        """The paper's hard case: the best features go first and come last."""
        return self.rows[:, -features:]


@dataclass(frozen=True)
class Scenario:
    trace: str
    source_task: str
    target_task: str
    names: tuple[str, ...]
    source: Part
    pool: Part  # what the target's few labels are drawn from
    test: Part

    def draw(self, count: int, seed: int) -> Part:
        """Under one seed, a larger draw holds every smaller one."""
        chosen = np.sort(np.random.default_rng(seed).permutation(len(self.pool.labels))[:count])
        return Part(self.pool.rows[chosen], self.pool.labels[chosen])

    def digest(self) -> str:
        digest = hashlib.sha256()
        for part in (self.source, self.pool, self.test):
            digest.update(part.rows.tobytes() + part.labels.tobytes())
        return digest.hexdigest()[:12]


def build_scenario(trace: str, source: Dataset, target: Dataset) -> Scenario:
    """`source` and `target` are the same rows, each with its own task's labels."""
    position = np.arange(len(source.labels)) / len(source.labels)
    early, late = position < SOURCE_SHARE, position >= 1 - TEST_SHARE
    kept = _distinct_best(source.values[early], source.labels[early])
    if len(kept) < _KEPT:
        raise InputError(f"{trace}: has {len(kept)} distinct features; the study needs {_KEPT}")

    def part(dataset: Dataset, span: NDArray[np.bool_], where: str, fewest: int) -> Part:
        chosen = span & dataset.labelled
        if chosen.sum() < fewest or not dataset.labels[chosen].any():
            raise InputError(
                f"{trace}: {np.count_nonzero(dataset.labels[chosen])} rows {where} have a value of "
                f"{dataset.target}; the study needs {fewest}"
            )
        return Part(dataset.values[:, kept][chosen], dataset.labels[chosen])

    return Scenario(
        trace,
        source.target,
        target.target,
        tuple(source.names[column] for column in kept),
        part(source, early, "in the first half", max(LABEL_COUNTS)),
        part(target, ~early & ~late, "between the first half and last fifth", max(LABEL_COUNTS)),
        part(target, late, "in the last fifth", min(LABEL_COUNTS)),
    )


def _distinct_best(rows: NDArray[np.float32], labels: NDArray[np.float64]) -> list[int]:
    """The most correlated columns, less near copies: removing a copy would cost nothing."""
    kept: list[int] = []
    for column in pearson_ranking(rows, labels).tolist():
        if (np.abs(pearson(rows[:, kept], rows[:, column])) < NEAR_COPY).all():
            kept.append(column)
        if len(kept) == _KEPT:
            break
    return kept
