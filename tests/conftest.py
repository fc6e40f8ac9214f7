import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["PATH"] += ":/usr/sbin:/sbin"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    # CI installs everything, so there a test that cannot run is a failure.
    give_up = pytest.fail if os.environ.get("HTL_TEST_NO_SKIP") else pytest.skip
    for marker in item.iter_markers("needs"):
        for program in marker.args:
            if shutil.which(program) is None:
                give_up(f"{program} is not installed")
    if item.get_closest_marker("root") and os.geteuid() != 0:
        give_up("making network namespaces takes root")
