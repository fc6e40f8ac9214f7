"""When a transfer that names no unit may keep its sources'."""

from collections.abc import Sequence

import numpy as np

from htl_agent.features.names import feature_key
from htl_agent.models.file import ModelFile
from htl_trainer.datasets.dataset import Dataset
from htl_trainer.latency.link import Link
from htl_trainer.latency.memory import Memory


def source_unit(sources: Sequence[ModelFile], target: str) -> str | None:
    """The one unit in which the sources predict this very target."""
    units = {source.manifest.unit for source in _of_target(sources, target)}
    return units.pop() if len(units) == 1 else None


def is_on_their_level(sources: Sequence[ModelFile], dataset: Dataset) -> bool:
    """A column may keep its name and change its unit, which shows in the labels' size."""
    own = Link.of(dataset.labels[np.isfinite(dataset.labels)])
    alike = _of_target(sources, dataset.target)
    return bool(alike) and all(own.is_near(Link.of(Memory.of(each).labels)) for each in alike)


def _of_target(sources: Sequence[ModelFile], target: str) -> list[ModelFile]:
    return [each for each in sources if feature_key(each.manifest.target) == feature_key(target)]
