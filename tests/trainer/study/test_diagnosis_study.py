import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from htl_agent.core.errors import InputError
from htl_trainer.cli.study import study
from htl_trainer.datasets.captures import read_captures
from htl_trainer.diagnosis.learners.trees import Forest, Tree
from htl_trainer.study.diagnosis.experiment import Experiment
from htl_trainer.study.diagnosis.findings import judge
from htl_trainer.study.diagnosis.grid import Grid
from htl_trainer.study.diagnosis.plan import Result, Setup, Trial, plan
from htl_trainer.study.diagnosis.plots import draw_all
from htl_trainer.study.diagnosis.summary import Outcomes
from htl_trainer.study.runner import write_outputs
from tests.support.flows import CAPTURES, captures


def invoke(data, out, *options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Forest, "defaults", {"n_estimators": 5})
        arguments = ["diagnosis", "--data", str(data), "--out", str(out), "--quick", *options]
        return CliRunner().invoke(study, arguments, catch_exceptions=False)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "grid.jsonl"
    rows = [it for it in captures("grid") if it["rtt_ms"] == 30 and it["mbit"] != 100]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def grid(data):
    """With the sending host's counters, as the lab records them."""

    def counted(capture):
        counters = {"TcpOutSegs": capture.stats[:, 0], "TcpRetransSegs": capture.stats[:, 5]}
        return replace(capture, sender_host={k: v for k, v in counters.items() if v.any()})

    return Grid([counted(capture) for capture in read_captures(data)], data)


def test_a_study_reports_beside_the_paper_and_resumes_to_the_same_results(data, tmp_path):
    whole = invoke(data, tmp_path, "--json")
    records = [json.loads(line) for line in whole.stdout.splitlines()]
    gain = next(it for it in records if it.get("claim") == "Ratios transfer better than raw")
    assert gain["difference"]["mean"] > 0.05
    assert "Leaving netstat out" in whole.stderr
    assert (tmp_path / "transfer.png").read_bytes().startswith(b"\x89PNG")

    trial_log = tmp_path / "trials.jsonl"
    complete = trial_log.read_text()
    trial_log.write_text(complete[: len(complete) * 3 // 4])
    assert "0.88, lowest 0.76" in invoke(data, tmp_path).stdout
    assert trial_log.read_text() == complete
    assert (tmp_path / "summary.jsonl").read_text() == whole.stdout
    with pytest.raises(InputError, match=r"other settings \(seed\)"):
        invoke(data, tmp_path, "--seed=1")


@pytest.mark.parametrize(
    ("fields", "fits", "rows"),
    [
        ({"scope": "others"}, 1, {54}),
        ({"scope": "others", "cca": "bbr"}, 1, {18}),
        ({"scope": "others", "tuned": True}, 76, {43, 44, 54}),
        ({"scope": "own"}, 5, {43, 44}),
        ({"scope": "own", "samples": 2}, 5, {12}),
    ],
)
def test_a_trial_learns_from_its_own_network_alone(grid, monkeypatch, fields, fits, rows):
    taught, fit = [], Tree.fit
    monkeypatch.setattr(Tree, "fit", lambda *given: taught.append(given[1]) or fit(*given))
    result = Experiment(grid, 0).run(Trial(Setup(learner="tree", **fields), "20M30ms"))
    home = {row.tobytes() for row in grid.table("7 ratios").rows[grid.network == "20M30ms"]}
    assert {row.tobytes() for table in taught for row in table} <= home
    assert (len(taught), set(map(len, taught))) == (fits, rows)
    assert ("20M30ms" in result.scores) == (fields["scope"] == "own")


def test_a_netstat_counter_that_was_left_out_is_zero(grid):
    table = grid.table("netstat ratios", second=3)
    ratios = grid.table("7 ratios", second=3)
    expected = ratios.rows[:, ratios.names.index("retrans/segs_out")]
    assert table.names == ("TcpRetransSegs",)
    np.testing.assert_array_equal(table.rows[:, 0], expected)


def test_a_whole_plan_feeds_every_finding_and_plot(grid, tmp_path):
    def made_up(trial):
        f = 0.5 if trial.setup.features == "7 raw" else 0.7
        away = [name for name in grid.networks if name != trial.network]
        keys = [trial.network] if trial.setup.scope == "own" else away
        return Result(trial, dict.fromkeys(grid.ccas if trial.setup.cca else keys, f), {"rtt": 1})

    outcomes = Outcomes([made_up(trial) for trial in plan(grid, "full")])
    verdicts = {finding.claim: finding.verdict for finding in judge(outcomes)}
    assert len(verdicts) == 17  # all but the one that takes 30 samples a label
    assert verdicts["Ratios transfer better than raw"] == "held"
    assert verdicts["With ratios, transfer is over 0.80"] == "reversed"
    assert verdicts["ss beats netstat"] == "unclear"
    write_outputs(tmp_path, [], draw_all(grid, outcomes))
    assert len(list(tmp_path.glob("*.png"))) == 8


def test_captures_that_are_no_grid_are_refused(data):
    transfers = read_captures(data)
    holed = [it for it in transfers if (it.mbit, it.label) != (20, "loss")]
    for chosen, words in [
        ([it for it in transfers if it.mbit == 20], "this has 1"),
        ([it for it in transfers if it.label == "normal"], "several labels"),
        (holed, "20M30ms has 0 `loss` transfers"),
        (read_captures(CAPTURES / "test/change.jsonl.gz"), "takes a grid"),
    ]:
        with pytest.raises(InputError, match=words):
            Grid(chosen, Path("grid"))
