"""Predictions past the highest load seen, and the load at an objective."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htl_agent.core.rows import HostRow
from htl_agent.latency.prediction.model import LatencyModel
from htl_trainer.latency.api import train, transfer
from htl_trainer.latency.load_counter import LoadCounter, load_scores
from htl_trainer.latency.load_curve import fit_load_curve
from tests.support.services import part, service


def where(dataset, rows):
    return replace(
        dataset, values=dataset.values[rows], times=dataset.times[rows], labels=dataset.labels[rows]
    )


def busy(dataset):
    """The share of its link that the first host uses."""
    return dataset.values[:, 0] / 2000


WHOLE = service(900)
LIGHT, HEAVY = where(WHOLE, busy(WHOLE) < 0.65), where(WHOLE, busy(WHOLE) > 0.78)


@cache
def learned_on_light_load():
    return train(LIGHT).model


@cache
def scorer():
    return LatencyModel(learned_on_light_load())


def curve_of(loads, labels):
    load = LoadCounter.named("load", ["load"], np.float32(loads)[:, np.newaxis])
    return fit_load_curve(load, labels, ["load"])


def assert_follows(model, dataset):
    answers = model.predict(dataset.names, dataset.values)
    assert answers.beyond_seen_load.all()
    assert 0.7 < np.median(answers.value / dataset.labels) < 1.4
    assert np.mean((answers.lower <= dataset.labels) & (dataset.labels <= answers.upper)) > 0.9


def test_latency_past_the_edge_is_predicted_and_flagged():
    assert np.median(HEAVY.labels) > 1.7 * np.quantile(LIGHT.labels, 0.95)
    assert_follows(scorer(), HEAVY)
    assert scorer().predict(LIGHT.names, LIGHT.values).beyond_seen_load.mean() < 0.03


def test_a_transfer_from_a_quiet_stretch_carries_the_curve():
    moved = service(900, ("a1", "a2", "a3"), link=1000, interface="ens5", seed=1)
    known = part(where(moved, busy(moved) < 0.3), 0, 30)
    model = LatencyModel(transfer([learned_on_light_load()], known).model)
    overload = service(900, ("a1", "a2"), interface="ens5", seed=2)
    assert_follows(model, where(overload, busy(overload) > 0.78))
    assert model.curve.hosts == 3


@given(st.integers(0, len(LIGHT.labels) - 1), st.lists(st.floats(1.0001, 99), min_size=2))
def test_more_load_past_the_edge_never_lowers_the_prediction(row, factors):
    curve = scorer().curve
    values = np.tile(LIGHT.values[row], (len(factors) + 1, 1))
    for name, share in curve.shares.items():
        values[:, LIGHT.names.index(name)] = np.sort([1, *factors]) * share * curve.highest_seen
    answers = scorer().predict(LIGHT.names, values)
    for line in answers.value, answers.lower, answers.upper, answers.upper - answers.lower:
        assert np.isfinite(line).all()
        assert (np.diff(line) >= -1e-4 * line[1:]).all()


@pytest.mark.parametrize("factor", [2, 10, 90])
def test_an_overload_that_takes_every_counter_out_of_range_is_answered(factor):
    peak = LIGHT.values[busy(LIGHT).argmax()].astype(float)
    answer = scorer().score(HostRow(0, LIGHT.names, peak * factor))
    assert answer.beyond_seen_load
    assert answer.value > factor * LIGHT.labels.max()
    assert answer.drivers[0].name in scorer().curve.shares


def test_the_curve_is_convex_and_unmoved_by_time_outs():
    clean = curve_of(busy(LIGHT), LIGHT.labels)
    assert (np.diff(np.diff(clean.latency) / np.diff(clean.loads)) > -1e-6).all()
    spoiled = curve_of(busy(LIGHT), np.where(LIGHT.times % 25, LIGHT.labels, 30_000))
    assert spoiled.capacity(5).at_objective == pytest.approx(clean.capacity(5).at_objective, 0.05)


def test_capacity_is_found_past_the_edge_and_grows_with_the_hosts():
    curve = curve_of(busy(LIGHT), LIGHT.labels)
    found, truth = curve.capacity(5.3), 0.8  # 0.3 + 1 / (1 - 0.8)
    assert found.lower < truth < found.upper < 1.5 * found.lower
    assert found.at_objective == pytest.approx(truth, rel=0.1)
    assert found.used(found.at_objective / 2) == pytest.approx(0.5)
    assert curve.capacity(5.3, hosts=3)[1:] == pytest.approx(3 * np.array(found[1:]))
    assert curve.capacity(0.5).at_objective == 0
    assert curve.capacity(0.5).used(0.1) == 1


@pytest.mark.parametrize("rows", [30, 1000])
def test_no_knee_is_invented_where_latency_ignores_load(rows):
    random = np.random.default_rng(rows)
    curves = [
        curve_of(random.uniform(1, 15, rows), random.lognormal(0, 0.3, rows)) for _ in range(30)
    ]
    assert not any(curve.rises or curve.has_knee for curve in curves)
    found = curves[0].capacity(5)
    assert (found.at_objective, found.upper, found.used(10)) == (None, None, None)
    assert found.lower > 14


def test_a_straight_rise_goes_on_straight_with_no_upper_bound():
    random = np.random.default_rng(0)
    loads = random.uniform(1, 10, 1000)
    found = curve_of(loads, (5 + loads) * random.lognormal(0, 0.05, 1000)).capacity(25)
    assert (found.at_objective, found.upper) == (pytest.approx(20, rel=0.1), None)


def test_the_load_is_a_measure_of_demand_and_not_a_symptom():
    random = np.random.default_rng(0)
    requests = random.uniform(10, 90, 400)
    latency = random.lognormal(0, 0.3, 400) / (100 - requests)
    columns = {"runq-sz": latency, "all_rxpck/s": requests, "other": random.random(400)}
    rows = np.float32(list(columns.values())).T
    assert list(load_scores(list(columns), rows, latency)) == ["all_rxpck/s"]


def test_counted_requests_stay_the_load_though_packets_follow_an_incident_better():
    random = np.random.default_rng(0)
    demand = np.sort(random.uniform(10, 90, 100))
    counted = demand + random.normal(0, 30, 100)
    names = ["all_rxpck/s", "service-web_requests/s", "service-other_requests/s"]
    rows = np.float32([demand, counted, random.random(100)]).T
    scores = load_scores(names, rows, 1 / (100 - demand))
    assert sorted(scores, key=scores.get) == [names[2], names[0], names[1]]


def test_a_clock_or_a_running_total_is_no_load_but_a_ramp_is():
    ramp = np.linspace(10, 90, 300)
    names = ["uptime", "http_requests_total", "rps"]
    rows = np.float32([np.arange(300), ramp.cumsum(), ramp]).T
    assert list(load_scores(names, rows, 1 / (100 - ramp))) == ["rps"]


ODD = st.sampled_from([-5.0, 0.0, 1e-9, 1.0, 2.0, 3.0, 4e9, 1e20])


@given(st.lists(st.tuples(ODD, ODD), min_size=10, max_size=60))
def test_any_rows_give_an_ordered_finite_curve_or_none(rows):
    if curve := curve_of(*np.array(rows).T):
        lines = np.array([curve.low, curve.latency, curve.high])
        assert np.isfinite(lines).all()
        assert (np.diff(lines, axis=0) >= 0).all()
        assert (np.diff(lines, axis=1) >= 0).all()
        found = curve.capacity(2.5)
        assert found.at_objective is None or found.lower <= found.at_objective


def test_a_knee_that_few_rows_show_is_kept_beside_many_calm_ones():
    random = np.random.default_rng(0)
    loads = np.concatenate([np.linspace(10, 49, 120), random.uniform(15, 35, 400)])
    waits = 0.1 * np.exp((loads - 49) / 3) * random.lognormal(0, 0.6, len(loads))
    labels = 0.085 * random.lognormal(0, 0.04, len(loads)) + waits
    curve = fit_load_curve(LoadCounter("load", {"load": 1.0}, loads), labels, ["load"])
    assert curve.capacity(0.2).at_objective == pytest.approx(49.5, rel=0.1)
