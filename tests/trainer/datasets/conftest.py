from itertools import count

import pytest

from htl_trainer.datasets.load import FeatureFile, Inputs, load_features
from htl_trainer.datasets.table import Spelling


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
    return lambda content, **spelling: load_features(
        Inputs([FeatureFile(save(content))], Spelling(**spelling))
    )
