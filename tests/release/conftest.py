import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def release():
    return Path(__file__).parent / "0.1.0"


@pytest.fixture
def state(release, tmp_path):
    return shutil.copytree(release / "state", tmp_path / "state")
