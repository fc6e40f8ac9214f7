"""What is usual, over a restart."""

import numpy as np

from htl_agent.flows.measure.work.store import UsualStore
from htl_agent.flows.measure.work.sums import Sum
from tests.agent.flows.test_usual_and_blame import serving
from tests.support.simulated_requests import World


def test_every_sum_comes_back_as_it_was_saved(tmp_path):
    (before, _), after = serving(0.03), World()
    before.run(40)
    UsualStore(tmp_path).save(before.meter, 0, wait_seconds=60)
    UsualStore(tmp_path).load(after.meter, after.now, 5)
    saved, loaded = before.meter.usual, after.meter.usual
    assert saved.level[Sum.log_time, 0] < 0
    np.testing.assert_array_equal(loaded.level[:, 0], saved.level[:, 0])
    np.testing.assert_array_equal(loaded.lately[:, 0], saved.lately[:, 0])
