import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

from htl_trainer.cli.study import study
from htl_trainer.networks.recipe import Recipe
from htl_trainer.study.latency.traces import read_scenarios
from tests.support.programs import assert_refused, run


def write_trace(folder, *, writes, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    load = random.normal(size=1700)

    def write(name, columns):
        table = np.column_stack([np.arange(1700), *columns.values()])
        np.savetxt(folder / name, table, "%g", ",", header=",".join(["row", *columns]), comments="")

    for name in ("node1.csv.gz", "node2.csv"):
        write(name, {f"f{number}": load + random.normal(size=1700) for number in range(10)})
    write("latency.csv", {"ReadsAvg": 50 + load} | ({"WritesAvg": 110 + load} if writes else {}))


def invoke(data, out, *options):
    """In this process and with two epochs a fit, to keep the test short."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("htl_trainer.study.latency.experiment.PAPER_RECIPE", Recipe(max_epochs=2))
        arguments = ["--data", str(data), "--out", str(out), "--quick", "--repeats=2", *options]
        return CliRunner().invoke(study, arguments, catch_exceptions=False)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    write_trace(root / "data" / "kv", writes=True)
    return root / "data", root / "out", invoke(root / "data", root / "out", "--json")


def test_writes_are_the_target_where_they_were_measured(tmp_path):
    write_trace(tmp_path / "both", writes=True)
    write_trace(tmp_path / "reads", writes=False)
    both, reads = read_scenarios(tmp_path)
    assert (both.source.labels.mean(), both.test.labels.mean()) == pytest.approx((50, 110), abs=1)
    assert (both.target_task, reads.target_task) == ("WritesAvg", "ReadsAvg")
    assert {name.split(":")[0] for name in both.names} == {"node1", "node2"}
    assert [one.digest() for one in read_scenarios(tmp_path / "both")] == [both.digest()]


@pytest.mark.slow
def test_a_run_prints_json_and_leaves_its_summary_and_plot(finished):
    _, out, result = finished
    records = [json.loads(line) for line in result.stdout.splitlines()]
    assert {record["kind"] for record in records} == {"condition", "finding"}
    conditions = [record for record in records if record["kind"] == "condition"]
    assert len(conditions) == 2 * 2 * 15  # scalings, label counts, starts by feature sets
    for condition in conditions:
        # Two epochs cannot carry an unscaled output to 110.
        assert (condition["nmae"]["mean"] < 0.02) == (condition["scaling"] == "standardised")
    assert (out / "summary.jsonl").read_text() == result.stdout
    assert (out / "kv-labels.png").read_bytes().startswith(b"\x89PNG")
    assert "120/120" in result.stderr


@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_results(finished, tmp_path, monkeypatch):
    from htl_trainer.study.latency.experiment import Experiment

    data, out, whole = finished
    all_but_twenty = (out / "trials.jsonl").read_text().splitlines(keepends=True)[:-20]
    (tmp_path / "trials.jsonl").write_text("".join(all_but_twenty))
    ran, run_trial = [], Experiment.run

    def interrupted_once(self, trial):
        ran.append(trial)
        if len(ran) == 8:
            raise KeyboardInterrupt
        return run_trial(self, trial)

    monkeypatch.setattr(Experiment, "run", interrupted_once)
    assert invoke(data, tmp_path, "--json").exit_code != 0
    assert invoke(data, tmp_path, "--json").stdout == whole.stdout
    assert len(ran) == 21


@pytest.mark.slow
def test_a_finished_run_is_reported_again_as_tables(finished):
    data, out, _ = finished
    result = run("htl-trainer", "study", "--data", data, "--out", out, "--quick", "--repeats=2")
    assert result.returncode == 0, result.stderr
    assert "Training" not in result.stderr
    for words in ("kv: ReadsAvg to WritesAvg", "median", "Most transfers gain", "kv-labels.png"):
        assert words in result.stdout


@pytest.mark.slow
def test_results_of_another_seed_and_other_data_are_not_mixed_in(finished, tmp_path):
    out = shutil.copytree(finished[1], tmp_path / "out")
    write_trace(tmp_path / "kv", writes=True, seed=1)
    result = run("htl-trainer", "study", "--data", tmp_path / "kv", "--out", out, "--seed", 1)
    assert_refused(result, "trials.jsonl", "(seed, data)")


def test_a_folder_without_traces_is_refused(tmp_path):
    result = run("htl-trainer", "study", "--data", tmp_path, "--out", tmp_path / "out")
    assert_refused(result, tmp_path, "latency.csv")
    assert not (tmp_path / "out").exists()
