"""Public data sets that some tests compare with. They are not part of the project."""

import os
from pathlib import Path

import pytest


def reference(name):
    """The named folder under $HTL_REFERENCE_DATA. Skips the test where it is absent."""
    root = os.environ.get("HTL_REFERENCE_DATA")
    if not root or not (Path(root) / name).exists():
        pytest.skip(f"$HTL_REFERENCE_DATA does not hold {name}")
    return Path(root) / name
