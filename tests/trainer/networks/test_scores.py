import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from htl_trainer.scores import nmae, pearson, pearson_ranking, transfer_gain


def test_nmae_is_the_mean_error_over_the_mean():
    assert nmae([10, 30], [12, 24]) == pytest.approx(4 / 20)
    assert nmae([10, 30], 20) == pytest.approx(10 / 20)
    assert nmae([-10, 10], [0, 0]) == 1


def test_nmae_leaves_out_rows_that_lack_a_value_but_not_wild_ones():
    assert nmae([10, np.nan, 1000], [11, 5, np.nan]) == pytest.approx(0.1)
    assert nmae([10, 10], [10, np.inf]) == math.inf


@pytest.mark.parametrize("measured", [[], [np.nan], [0, 0]])
def test_nmae_is_undefined_without_a_scale(measured):
    assert math.isnan(nmae(measured, 1))


def test_gain_is_positive_when_the_transfer_is_better():
    assert transfer_gain(scratch_error=0.3, transferred_error=0.1) == pytest.approx(0.2)


def test_pearson_matches_numpy_on_the_rows_that_hold_both():
    random = np.random.default_rng(0)
    rows = random.normal(4e9, 100, (3000, 400))  # more than one block
    target = rows[:, 399] + random.normal(0, 100, 3000)
    rows[:50, 399], target[50:60] = np.nan, np.nan
    assert pearson(rows, target)[399] == pytest.approx(
        np.corrcoef(rows[60:, 399], target[60:])[0, 1]
    )


def test_ranking_ignores_the_sign_and_puts_useless_columns_last():
    target = np.arange(7.0)
    two_points = [1, 2, *[np.nan] * 5]
    rows = np.column_stack([np.full(7, 0.1), two_points, target**3, -target, np.full(7, np.nan)])
    assert pearson_ranking(rows, target).tolist() == [3, 2, 0, 1, 4]
    assert pearson(rows, target)[[0, 1, 4]].tolist() == [0, 0, 0]


@pytest.mark.filterwarnings("error")
@given(arrays(float, st.tuples(st.integers(0, 8), st.just(3))))
def test_any_numbers_give_a_correlation(table):
    assert (np.abs(pearson(table[:, :2], table[:, 2])) <= 1).all()
