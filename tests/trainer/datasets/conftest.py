from itertools import count
from pathlib import Path

import pytest

from htl_trainer.datasets.load import FeatureFile, Inputs, load_dataset, load_features
from htl_trainer.datasets.table import ReadOptions, RowFilter


@pytest.fixture
def save(tmp_path):
    numbers = count()

    def write(content):
        path = tmp_path / f"file{next(numbers)}.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(save):
    return lambda content, **options: load_features(
        Inputs([FeatureFile(save(content))], ReadOptions(**options))
    )


@pytest.fixture
def load(save):
    """A dataset from features and labels, each given as a path or as a file's content."""

    def dataset(features, labels, target, unit=None, *, where=(), inputs=None, **options):
        paths = {it: it if isinstance(it, Path) else save(it) for it in (features, labels)}
        reading = ReadOptions(where=RowFilter([it.split("=", 1) for it in where]), **options)
        given = Inputs([FeatureFile(paths[features])], reading, **inputs or {})
        return load_dataset(given, paths[labels], target, unit)

    return dataset
