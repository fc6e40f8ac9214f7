from dataclasses import replace

import numpy as np
import pytest

from htl_agent.core.errors import InputError
from htl_trainer.datasets.dataset import Dataset
from htl_trainer.networks.architectures import ARCHITECTURES
from htl_trainer.study.intervals import estimate
from htl_trainer.study.latency.findings import judge
from htl_trainer.study.latency.plan import Result, plan
from htl_trainer.study.latency.plots import draw_all
from htl_trainer.study.latency.scenario import build_scenario
from htl_trainer.study.latency.summary import summarise
from htl_trainer.study.runner import write_outputs


def dataset(rows=2000):
    """Feature f0 follows the label best and f23 worst. Labels rise by the row within a cycle."""
    random = np.random.default_rng(0)
    labels = np.arange(rows) % 10 + np.arange(rows) / 1e6
    noise = random.normal(size=(rows, 24)) * np.geomspace(1.5, 12, 24)
    values = (labels[:, None] + noise).astype(np.float32)
    names = tuple(f"f{number}" for number in range(24))
    return Dataset(names, values, np.arange(float(rows)), labels, "ReadsAvg")


def row_numbers(part):
    return np.round(part.labels % 1 * 1e6).astype(int).tolist()


DATA = dataset()
SCENARIO = build_scenario("$trace", DATA, DATA)


def test_source_pool_and_test_follow_one_another_in_time():
    assert row_numbers(SCENARIO.source) == list(range(1000))
    assert row_numbers(SCENARIO.pool) == list(range(1000, 1600))
    assert row_numbers(SCENARIO.test) == list(range(1600, 2000))


def test_draws_are_nested_and_in_time_order():
    few, many = (row_numbers(SCENARIO.draw(count, 3)) for count in (25, 500))
    assert few == sorted(few)
    assert len(set(few)) == 25
    assert set(few) < set(many) < set(row_numbers(SCENARIO.pool))


def test_small_feature_sets_hold_the_least_correlated():
    source = SCENARIO.source
    strengths = [abs(np.corrcoef(column, source.labels)[0, 1]) for column in source.rows.T]
    assert len(strengths) == 18
    assert strengths == sorted(strengths, reverse=True)
    assert np.array_equal(source.weakest(2), source.rows[:, 16:])


def test_features_are_chosen_on_the_sources_rows_and_copies_count_once():
    values = DATA.values.copy()
    values[1000:, 23] = DATA.labels[1000:] * 100
    values[:, 22] = values[:, 0] * -2
    changed = replace(DATA, values=values)
    names = build_scenario("trace", changed, changed).names
    assert "f23" not in names
    assert len({"f0", "f22"} & set(names)) == 1


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (dataset(1200), "360 rows between .* needs 500"),
        (replace(DATA, values=DATA.values[:, :5], names=DATA.names[:5]), "5 distinct features"),
    ],
)
def test_too_little_data_is_refused(data, cause):
    with pytest.raises(InputError, match=cause):
        build_scenario("trace", data, data)


def test_the_plan_covers_the_papers_grid_and_holds_the_shorter_runs():
    trials = plan(["trace"], 2, "full")
    assert len(trials) == len(set(trials))
    assert set(plan(["trace"], 2, "quick")) < set(plan(["trace"], 2, "standard")) < set(trials)
    for network in ARCHITECTURES:
        own = [trial for trial in trials if trial.network == network and trial.source_features]
        assert {trial.labels for trial in own} == {25, 50, 75, 100, 250, 500}
        assert len({(trial.source_features, trial.target_features) for trial in own}) == 6


def test_the_interval_is_students():
    found = estimate([1, 2, 3, 4, 5])
    assert (found.low, found.mean, found.high) == pytest.approx((1.0368, 3, 4.9632), abs=1e-4)


def invented_results():
    """Each repeat has its own level, which pairing must cancel. Both transfers gain 1/N."""
    return [
        Result(trial, 1 + trial.repeat / 8 - (trial.strategy != "scratch") / trial.labels, 0.1, 1)
        for trial in plan(["$trace"], 3, "standard")
    ]


def test_gains_are_paired_within_a_repeat():
    for condition in summarise(invented_results()):
        assert condition.nmae.high - condition.nmae.low > 0.5
        if condition.strategy == "scratch":
            assert condition.gain is None
        else:
            assert [condition.gain.low, condition.gain.high] == pytest.approx(
                [1 / condition.labels] * 2
            )


def test_verdicts_follow_the_results():
    verdicts = {finding.claim: finding.verdict for finding in judge(invented_results())}
    assert verdicts["Most transfers gain"] == "held"
    assert verdicts["The gain shrinks with more labels"] == "held"
    assert verdicts["Deeper networks gain more"] == "unclear"
    assert verdicts["Not in the paper: transfer-input beats the median"] == "reversed"


def test_a_standard_run_draws_three_figures(tmp_path):
    _, *names = write_outputs(tmp_path, [], draw_all([SCENARIO], summarise(invented_results())))
    paths = [tmp_path / name for name in names]
    assert [path.stem for path in paths] == ["$trace-labels", "$trace-depth", "$trace-networks"]
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in paths)
