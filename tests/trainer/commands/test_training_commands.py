import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest

from htl_agent.models.file import write_model
from tests.support.linear_model import linear_model
from tests.support.programs import assert_refused

MARKUP = "<img src=x>$\\frac$"


def record(name, rows, *, link="eth0", slowdown=1.0, start=0):
    """One file with counters and the latency that follows from them."""
    random = np.random.default_rng(start)
    load = random.uniform(10, 90, rows)
    latency = slowdown * (5 + load / 10) + random.normal(0, 0.1, rows)
    columns = (
        1_700_000_000 + start + np.arange(rows),
        load,
        load * 70,
        random.random(rows),
        latency,
    )
    with Path(name).open("w") as file:
        header = ["time", "all_%usr", f"{link}_rxpck/s", MARKUP, "read"]
        csv.writer(file).writerows([header, *zip(*columns, strict=True)])
    return latency


def test_train_transfer_promote_and_predict(trainer):
    record("old.csv", 200)
    record("new.csv", 30, link="ens5", slowdown=1.5, start=1000)
    later = record("later.csv", 100, link="ens5", slowdown=1.5, start=2000)

    result = trainer(
        "train --features kv1=old.csv --labels old.csv --target read --unit ms --out a"
    )
    assert result.returncode == 0, result.stderr
    assert re.search(r"median +0\.\d{4}", result.stdout)
    page, verdict = Path("a.html").read_text(), result.stdout.splitlines()[0]
    assert verdict.startswith("This model predicts read, mostly from ")
    assert page.index(verdict) < page.index("<dl>")
    assert "&lt;img src=x&gt;" in page
    assert {source[:15] for source in re.findall(r"<\w+[^>]* src=(\S+)", page)} == {
        '"data:image/png'
    }

    trainer("models promote a --name kv")
    result = trainer(
        "transfer --from kv --from a --map kv2=kv1 --features kv2=new.csv --labels new.csv "
        "--target read --out b --report b-report.html --json"
    )
    assert result.returncode == 0, result.stderr
    outcome = json.loads(result.stdout)
    assert outcome["mapping"]["mapped"]["kv2:ens5_rxpck/s"] == "kv1:eth0_rxpck/s"
    assert (list(outcome["sources"]), outcome["labels"]) == (["kv", "a"], 30)
    assert outcome["unit"] is None  # though the source's is ms
    assert "htl_predicted_value" in result.stderr
    assert "kv2:read" not in outcome["inputs"]
    assert f"{outcome['gain']:+.4f}" in Path("b-report.html").read_text()
    assert "kv2=kv1" in trainer("models show b").stdout

    trainer("models promote b --name kv")
    rows = csv.DictReader(trainer("predict kv --features later.csv").stdout.splitlines())
    predicted = np.array([float(row["prediction"]) for row in rows])
    assert np.abs(predicted - later).mean() < 0.3 * np.abs(np.median(later) - later).mean()
    evaluated = trainer("evaluate kv --features later.csv --labels later.csv --no-report").stdout
    assert all(word in evaluated for word in ("Transfer gain", "Candidates", "dropped"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--out x.csv", ["would overwrite x.csv"]),
        ("--out link", ["would overwrite x.csv"]),
        ("--out m --report x.csv", ["would overwrite x.csv"]),
        ("--out m --report m", ["would overwrite m"]),
        ("--out nowhere/m", ["nowhere/m", "cannot write the model"]),
        ("--out m --report nowhere/r.html", ["cannot write the report"]),
        ("--out .", ["not an ordinary file"]),
        ("--out m --network huge", ["shallow-4"]),
        ("--out m", ["too few labels: 3 of"]),
    ],
)
def test_train_refuses_before_the_work_and_leaves_nothing(trainer, options, words):
    record("x.csv", 3)
    Path("link").symlink_to("x.csv")
    before = Path("x.csv").read_bytes()
    assert_refused(
        trainer(f"train --features x.csv --labels x.csv --target read {options}"), *words
    )
    assert sorted(path.name for path in Path().iterdir()) == ["link", "x.csv"]
    assert Path("x.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--out a", ["would overwrite a"]),
        ("--out state/models/kv/1.htl", ["version in a registry"]),
        ("--out b --map kv2", ["NEW=OLD"]),
        ("--out b --map x=y --map x=z", ["both"]),
    ],
)
def test_transfer_refusals(trainer, options, words):
    record("x.csv", 30)
    write_model(Path("a"), linear_model({"tps": 1}))
    trainer("models promote a --name kv")
    line = f"transfer --from a --features x.csv --labels x.csv --target read {options}"
    assert_refused(trainer(line), *words)
