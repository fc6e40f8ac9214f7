import subprocess
import sys

import pytest

from htl_agent.core.errors import InputError
from htl_trainer.datasets.captures import read_captures
from htl_trainer.lab import runner
from htl_trainer.lab.suites import SUITES
from tests.support.programs import assert_refused, run

# Stands in for a worker, so that the runner is tested without root or waiting.
WORKER = """
import json, pathlib, sys, time
job, spool, trouble = map(pathlib.Path, sys.argv[1:])
for scenario in json.loads(job.read_text()):
    if scenario["id"].endswith("-3") and trouble.name == "fail":
        sys.exit("the link broke")
    if scenario["id"].endswith("-3") and trouble.name == "hang":
        time.sleep(600)
    line = dict(id=scenario["id"], label="normal", mbit=1, rtt_ms=1, app=trouble.name)
    (spool / (scenario["id"] + ".jsonl")).write_text(
        json.dumps(line | {"sender": {"segs_out": [1]}}) + "\\n"
    )
"""


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(runner, "_POLL_S", 0.02)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "lab.jsonl.gz"


def record(out, count, trouble="none", workers=1, report=lambda done: None, started=None):
    def launch(job, spool):
        with job.with_suffix(".log").open("w") as log:
            command = [sys.executable, "-S", "-c", WORKER, job, spool, trouble]
            worker = subprocess.Popen(command, stderr=log, start_new_session=True)
        if started is not None:
            started.append(worker)
        return worker

    scenarios = [SUITES["grid"].draw(1, index) for index in range(count)]
    runner.run(scenarios, out, launch, workers, report)


def test_workers_fill_one_file_in_order_and_leave_nothing_else(out):
    counts = []
    record(out, 12, workers=3, report=counts.append)
    assert [c.id for c in read_captures(out)] == [f"grid1-{index}" for index in range(12)]
    assert counts[-1] == 12
    assert list(out.parent.iterdir()) == [out]


def test_a_failure_is_named_and_the_next_run_records_only_the_rest(out):
    with pytest.raises(InputError, match="grid1-3 failed: the link broke"):
        record(out, 5, "fail")
    record(out, 5)
    assert [c.app for c in read_captures(out)] == ["fail"] * 3 + ["none"] * 2


def test_what_a_killed_run_left_is_taken_up(out, monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr(runner, "_merge", lambda *_: None)
        record(out, 2, "first")
    assert not out.exists()
    record(out, 3)
    assert [c.app for c in read_captures(out)] == ["first", "first", "none"]


def test_an_interrupt_stops_the_workers_and_keeps_their_work(out):
    def interrupt(done):
        if done == 3:
            raise KeyboardInterrupt

    workers = []
    with pytest.raises(KeyboardInterrupt):
        record(out, 5, "hang", report=interrupt, started=workers)
    assert workers[0].returncode < 0
    assert len(read_captures(out)) == 3


def test_a_stalled_worker_ends_the_run(out, monkeypatch):
    monkeypatch.setattr(runner, "STALL_S", 0.2)
    with pytest.raises(InputError, match="no transfer has finished"):
        record(out, 5, "hang")


def test_two_runs_cannot_share_a_file(out):
    def second_run(done):
        with pytest.raises(InputError, match="another run"):
            record(out, 1)

    record(out, 2, report=second_run)
    assert len(read_captures(out)) == 2


def test_a_file_of_something_else_is_left_untouched(out):
    out.write_text("my notes")
    with pytest.raises(InputError, match="damaged"):
        record(out, 1)
    assert out.read_text() == "my notes"
    assert list(out.parent.iterdir()) == [out]


def test_the_commands_say_what_is_missing(out, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(out.parent))
    assert_refused(run("htl-trainer", "lab", "build", "--source", "absent.tar"), "absent.tar")
    assert_refused(
        run("htl-trainer", "lab", "record", "grid", "--guest", "--out", out), "lab build"
    )
    assert list(out.parent.iterdir()) == []
