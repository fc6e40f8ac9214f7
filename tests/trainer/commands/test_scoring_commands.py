import json
import subprocess
import sys
from pathlib import Path

import pytest

from htl_agent.models.file import write_model
from tests.support.linear_model import linear_model
from tests.support.programs import assert_refused


@pytest.fixture(autouse=True)
def files(tmp_path):
    write_model(tmp_path / "m.htl", linear_model({"%memused": 2}, 10))
    (tmp_path / "x.csv").write_text("X..memused;Row\n3,5;007\n1;2\n;3\n4;2\n")


def test_predict_gives_each_input_row_back_in_order(trainer):
    result = trainer("predict m.htl --features x.csv")
    assert result.stdout.splitlines() == [
        *("Row,prediction,lower,upper", "007,17.0,16.0,18.0"),
        *("2,12.0,11.0,13.0", "3,,,", "2,18.0,17.0,19.0"),
    ]
    assert "1 of 4 rows withheld: too many of the model's inputs are missing" in result.stderr


def test_predict_as_json_names_drivers_and_reasons(trainer):
    lines = trainer("predict m.htl --features kv1=x.csv --json").stdout.splitlines()
    first, _, withheld, _ = map(json.loads, lines)
    assert (first["key"], first["prediction"]) == ("007", 17)
    assert first["drivers"] == [{"feature": "%memused", "effect": 7, "resource": "memory"}]
    assert first["beyond_seen_load"] is False
    assert (withheld["prediction"], withheld["withheld"]) == (None, "inputs_missing")


def test_predict_keeps_a_formula_as_text(trainer):
    Path("y.csv").write_text("=SUM(A:A),%memused\n-1,1\n")
    lines = trainer("predict m.htl --features y.csv").stdout.splitlines()
    assert [line.split(",")[0] for line in lines] == ["'=SUM(A:A)", "-1"]


def test_predict_joins_hosts_across_zones(trainer):
    write_model(Path("two.htl"), linear_model({"a:tps": 1, "b:tps": 10}))
    Path("a.csv").write_text("time,tps\n01/02/2024 13:00:00,1\n")
    Path("b.csv").write_text("time,tps\n2024-02-01T11:00:02Z,2\n")
    line = (
        "predict two.htl --features a=a.csv --features b=b.csv --date-order dmy --timezone +02:00"
    )
    assert_refused(trainer(line), "no overlap")
    result = trainer(line, "--tolerance", "2s")
    assert result.stdout.splitlines()[1:] == ["01/02/2024 13:00:00,21.0,20.0,22.0"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("m.htl --features gone.csv", ["gone.csv", "No such file"]),
        ("gone --features x.csv", ["gone", "no such model file", "registry"]),
        ("x.csv --features x.csv", ["x.csv", "not a model"]),
        ("m.htl --features a=x.csv --features b=x.csv", ["none of its inputs"]),
        ("m.htl --features a:b=x.csv", ["HOST=FILE"]),
        ("m.htl --features x.csv --timezone Mars", ["--timezone", "Mars"]),
        ("m.htl --features x.csv --tolerance nan", ["--tolerance"]),
    ],
)
def test_predict_refusals(trainer, line, words):
    assert_refused(trainer(f"predict {line}"), *words)


def test_evaluate_scores_in_the_labels_unit_and_writes_a_report(trainer):
    Path("y.csv").write_text("row,latency\n7,0.0175\n2,0.0125\n3,0.5\n")
    result = trainer("evaluate m.htl --features x.csv --labels y.csv --unit s --json")
    scores = json.loads(result.stdout)
    assert (scores["rows"], scores["withheld"], scores["coverage"]) == (3, 1, 0.5)
    assert scores["nmae"] == pytest.approx((0.5 + 2.5) / 30)
    assert "data:image/png" in Path("m.htl.evaluation.html").read_text()
    assert_refused(trainer("evaluate m.htl --features x.csv --labels y.csv --unit fps"), "fps")
    line = "evaluate m.htl --features x.csv --labels y.csv --report m.htl"
    assert_refused(trainer(line), "would overwrite")


def test_evaluate_reports_when_every_row_is_withheld(trainer):
    Path("y.csv").write_text("row,latency\n3,5\n")
    result = trainer("evaluate m.htl --features x.csv --labels y.csv")
    assert (result.returncode, "1, of which 1 withheld" in result.stdout) == (0, True)


def test_a_model_s_life_in_the_registry(trainer):
    first = linear_model({"%memused": 2}, 10)
    write_model(Path("n.htl"), linear_model({"%memused": 2}, 100, parent=first.id))

    def served(reference="kv"):
        return trainer(f"predict {reference} --features x.csv").stdout.splitlines()[1].split(",")[1]

    assert "no models" in trainer("models list").stderr
    assert "version 1 is serving" in trainer("models promote m.htl --name kv").stdout
    trainer("models promote n.htl --name kv --reason", "[red]scaled\x1b out")
    assert (served(), served("kv@1")) == ("107.0", "17.0")
    assert "[red]scaled? out" in trainer("models list").stdout
    assert "2 <- 1" in trainer("models show kv").stdout
    trainer("models rollback kv")
    listed = map(json.loads, trainer("models list --json").stdout.splitlines())
    assert [(each["version"], each["state"]) for each in listed] == [
        (1, "serving"),
        (2, "rolled back"),
    ]
    assert_refused(trainer("models rollback --name kv"), "nothing to roll back")
    trainer("models promote 2 --name kv")
    assert served() == "107.0"
    trainer("models promote kv@1")
    shown = json.loads(trainer("models show kv --json").stdout)
    assert (shown["id"], len(shown["history"])) == (first.id, 7)
    assert json.loads(trainer("models show m.htl --json").stdout)["inputs"] == ["%memused"]


def test_every_command_finds_the_registry_through_the_agents_config(trainer):
    Path("agent.toml").write_text('state_dir = "elsewhere"\n')
    trainer("models promote m.htl --name kv --config agent.toml")
    assert Path("elsewhere/models/kv").is_dir()
    assert ",17.0," in trainer("predict kv --features x.csv --config agent.toml").stdout
    assert_refused(trainer("predict kv --features x.csv"), "no such name")
    line = "predict kv --features x.csv --state-dir other --config agent.toml"
    assert_refused(trainer(line), "registry in other")
    assert_refused(trainer("predict kv --features x.csv --config gone.toml"), "gone.toml")


def test_a_promotion_that_takes_the_latency_metric_away_says_so(trainer):
    write_model(Path("n.htl"), linear_model({"%memused": 2}, unit=None))
    assert not trainer("models promote m.htl --name kv").stderr
    assert "htl_predicted_value" in trainer("models promote n.htl --name kv").stderr
    assert not trainer("models rollback kv").stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("promote m.htl", ["--name"]),
        ("promote x.csv --name kv", ["x.csv", "not a model"]),
        ("promote m.htl --name ../kv", ["cannot name a model"]),
        ("promote 3 --name kv", ["no model is named 'kv'"]),
        ("rollback", ["name one model"]),
    ],
)
def test_registry_refusals_change_nothing(trainer, line, words):
    assert_refused(trainer(f"models {line}"), *words)
    assert not Path("state").exists()


def test_commands_start_without_the_heavy_libraries():
    script = (
        "import sys; from htl_trainer.cli import evaluate, models, predict, train;"
        "print({'tensorflow', 'matplotlib', 'sklearn', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
