import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htl_agent.latency.outlook.bounds import BoundedForecaster
from htl_agent.latency.outlook.forecast import Forecaster

START = 1_700_000_002.0


def noisy(values, seed=0):
    return values * np.random.default_rng(seed).lognormal(0, 0.1, len(values))


def wave(slots):
    return 20 + 10 * np.sin(np.arange(slots) * 2 * np.pi / 240)


def forecasts(labels, ahead=60, predicted=None):
    """From a value every five seconds."""
    forecaster, answers = Forecaster(ahead), []
    for slot, label in enumerate(labels):
        guess = None if predicted is None else predicted[slot]
        forecaster.observe(START + 5 * slot, label=label, predicted=guess)
        answers.append(forecaster.forecast(START + 5 * slot))
    return np.array(answers)


def minutes(labels):
    """The mean of the minute that ends at each slot."""
    return np.convolve(labels, np.ones(12) / 12)[: len(labels)]


@pytest.mark.parametrize("ahead", [60, 300])
def test_a_cycle_is_foreseen_and_the_interval_covers(ahead):
    labels, steps = noisy(wave(2400)), ahead // 5
    value, lower, upper = forecasts(labels, ahead)[1500:-steps].T
    truth, last_minute = minutes(labels)[1500 + steps :], minutes(labels)[1500:-steps]
    assert np.abs(value - truth).mean() < 0.5 * np.abs(last_minute - truth).mean()
    assert 0.85 < np.mean((lower <= truth) & (truth <= upper)) < 0.99


def test_a_steady_climb_is_foreseen_within_minutes():
    labels = noisy(np.append(np.full(600, 10.0), 10 + np.arange(120) / 6))
    assert forecasts(labels, 300)[-24:, 0].mean() > 1.1 * labels[-36:].mean()


@pytest.mark.parametrize("factor", [3, 30])
def test_an_incident_is_not_forecast_to_pass_by_itself(factor):
    labels = noisy(np.append(np.full(900, 10.0), np.full(120, 10.0 * factor)))
    assert forecasts(labels, 300)[912:, 0].min() > 0.7 * 10 * factor


def test_predictions_carry_it_on_at_the_labels_level_when_labels_stop():
    truth = wave(1500)
    labels = np.where(np.arange(1500) < 1300, noisy(truth), np.nan)
    value = forecasts(labels, 60, predicted=truth / 2)[1320:-12, 0]
    assert value == pytest.approx(minutes(truth)[1332:], rel=0.15)


def test_late_and_sparse_labels_count():
    forecaster = Forecaster(60)
    for second in range(0, 600, 5):
        forecaster.observe(START + second, predicted=5)
        if second % 30 == 0:
            forecaster.observe(START + second - 20, label=8)
        answer = forecaster.forecast(START + second)
    assert answer.value == pytest.approx(8, rel=0.01)


def test_silence_ends_the_forecast_and_a_clock_set_back_starts_it_anew():
    forecaster = Forecaster(60)
    assert forecaster.forecast(START) is None
    forecaster.observe(START, label=4)
    assert forecaster.forecast(START + 30).value == pytest.approx(4)
    assert forecaster.forecast(START + 70) is None
    for second in 0, 1:
        forecaster.observe(START - 86_400 + second, label=9)
        answer = forecaster.forecast(START - 86_400 + second)
    assert answer.value == pytest.approx(9)


@given(st.lists(st.sampled_from([0, 1e-9, 1, 3, 1e12]), min_size=1, max_size=20))
def test_any_labels_give_finite_ordered_bounds(labels):
    value, lower, upper = forecasts(np.repeat(labels, 4)).T
    assert ((lower >= 0) & (lower <= value) & (value <= upper) & np.isfinite(upper)).all()


@pytest.mark.parametrize("high", [3, 30])
def test_an_agent_that_starts_in_an_incident_forecasts_no_zero_after_it(high):
    forecaster = BoundedForecaster(300, 0.2)
    for second, label in enumerate([high] * 60 + [0.05] * 200):
        forecaster.observe(START + second, label=label)
        if second % 5 == 0:
            value, lower, _ = forecaster.forecast(START + second)
            assert value >= 0.05
            assert lower >= 0.025
