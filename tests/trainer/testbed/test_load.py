import random
from itertools import takewhile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htl_trainer.testbed import load

seeds = st.integers(0, 10**6)


def counts(level, peak, seconds):
    moments = load.arrivals(level, peak, 0, random.Random(1))
    return np.histogram(list(takewhile(lambda t: t < seconds, moments)), range(seconds + 1))[0]


@given(st.sampled_from(list(load.LOADS)), seeds, st.floats(0, 1e5))
def test_a_level_stays_below_the_peak_and_never_jumps(name, seed, moment):
    level = load.LOADS[name](seed)
    assert 0 < level(moment) <= 1
    assert abs(level(moment + 0.1) - level(moment)) < 0.03


def test_arrivals_at_a_steady_level_are_poisson():
    each_second = counts(lambda _: 0.5, 100, 2000)
    assert each_second.mean() == pytest.approx(50, rel=0.02)
    assert each_second.var() == pytest.approx(50, rel=0.15)


@pytest.mark.parametrize("name", load.LOADS)
def test_arrivals_follow_the_level(name):
    level = load.LOADS[name](3)
    expected = [300 * level(second + 0.5) for second in range(200)]
    assert np.corrcoef(counts(level, 300, 200), expected)[0, 1] > 0.95


@given(seeds)
def test_a_crowd_gathers_faster_than_it_leaves(seed):
    steps = np.diff([*map(load.flash_crowd(seed), range(300))])
    assert steps.max() > -2 * steps.min() > 0


@given(seeds, st.integers(0, 600))
def test_the_default_load_varies_within_the_labels_of_one_transfer(seed, start):
    levels = [*map(load.both(seed), range(start, start + 45))]
    assert max(levels) > 1.3 * min(levels)
