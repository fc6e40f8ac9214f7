from contextlib import closing

import pytest

from tests.faults.harness import Tap
from tests.support.kafka import mock_broker


@pytest.fixture
def broker():
    with mock_broker() as running:
        yield running


@pytest.fixture
def tap(broker):
    with closing(Tap(broker)) as following:
        yield following
