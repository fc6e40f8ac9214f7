import json
import shutil
import subprocess
from pathlib import Path

import pytest

from htl_agent import api
from htl_agent.core.records import CollectorsRecord
from htl_agent.core.times import local_time
from htl_agent.sinks.journal.entries import ForeignRecord, ForeignRow, pack_names
from tests.support.flows import snapshots_of
from tests.support.journals import NIGHT, finding, host_rows, opened
from tests.support.programs import BIN, assert_refused, run

RELEASE_STATE = Path(__file__).parents[2] / "release/0.1.0/state"


@pytest.mark.parametrize(
    ("filters", "causes"),
    [
        ([], ["loss", "accept_queue_full"]),
        (["--port", 8080], ["accept_queue_full"]),
        (["--port", 5432, "--cause", "LOSS"], ["loss"]),
        (["--cause", "accept-queue-full"], ["accept_queue_full"]),
        *((["--peer", it], ["loss"]) for it in ("db", "db:5432", "10.0.0.7", "10.0.0.0/8")),
        *((["--peer", it], []) for it in ("d", "10.0.0.70", "::/0")),
    ],
)
def test_findings_at_a_time_by_port_peer_or_cause(night, command, filters, causes):
    result = command("history", night, "--at", NIGHT + 650, "--json", *filters)
    assert [json.loads(line)["cause"] for line in result.stdout.splitlines()] == causes
    assert result.stderr == ""


def test_a_finding_has_its_span_and_what_moved_with_it(night):
    (loss,) = api.history(str(night), at=local_time(NIGHT + 690)).findings
    assert (loss.start, loss.end, loss.host) == (NIGHT + 600, NIGHT + 700, "web1")
    moved = [(it.name, it.before, round(it.during, 2)) for it in loss.moved]
    # Not the CPU, which swings all the time.
    assert moved == [("db:5432/mean", 0.002, 0.1), ("shop", 0.02, 0.25), ("retrseg/s", 0, 39.6)]
    assert [it.unit for it in loss.moved] == ["s", "s", "/s"]


def test_the_timeline_reads_in_order_and_keeps_text_as_text(night, command):
    result = command("history", night, "--since", NIGHT, "--until", NIGHT + 2199)
    places = [
        result.stdout.index(words)
        for words in (
            "1 critical, 1 warning",
            "(100 s)",
            "retransmissions from 0/s to 40/s",
            ":8080",
        )
    ]
    assert places == sorted(places) and "\x1b" not in result.stdout
    assert result.stderr.startswith(f"No data from {local_time(NIGHT + 999)} to")


def test_a_healthy_time_and_one_with_no_data_read_differently(night, command):
    healthy = command("history", night, "--at", NIGHT + 100.5)
    assert healthy.stdout.startswith("No findings at") and healthy.stderr == ""
    for moment in NIGHT - 10, NIGHT + 1500, "now":
        unknown = command("history", night, "--at", moment)
        assert unknown.stdout == "" and unknown.stderr.startswith("No data at")
    partly = command("history", night, "--since", NIGHT + 900)
    assert "where there is data" in partly.stdout and partly.stderr.count("No data") == 2


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_a_time_that_release_0_1_0_recorded_is_not_called_healthy(tmp_path, command, is_upgraded):
    state = shutil.copytree(RELEASE_STATE, tmp_path / "state")
    if is_upgraded:
        with opened(state):
            pass
    result = command("history", state, "--at", 1798761620)
    assert result.stdout == "" and "release 0.1.0" in result.stderr


def test_a_fleets_findings_and_gaps_name_their_host(night, tmp_path, command):
    state = shutil.copytree(night, tmp_path / "state")
    with opened(state / "fleet") as journal:
        for row in host_rows(range(int(NIGHT), int(NIGHT) + 900), width=2):
            hosts = ["web1", "kv1.example.com", "kv2"][: 2 + (row.time < NIGHT + 300)]
            journal.append([ForeignRow(host, row, pack_names(row.names)) for host in hosts])
        record = finding(NIGHT + 640, "start", NIGHT + 638, "reset")
        health = CollectorsRecord(NIGHT + 899, NIGHT, [], [])
        journal.write([ForeignRecord("kv1.example.com", it) for it in (record, health)])
    result = command("history", state, "--at", NIGHT + 650)
    assert (result.stdout.count(" on web1\n"), result.stdout.count("on kv1.example.com")) == (2, 1)
    assert result.stderr == f"No data for kv2 at {local_time(NIGHT + 650)}.\n"
    assert [it.cause for it in api.history(state, host="KV1").findings] == ["reset"]
    hosts = [it["host"] for it in api.export("host", state, until=NIGHT + 1)]
    assert sorted(hosts) == ["kv1.example.com", "kv2", "web1"]
    with pytest.raises(api.InputError, match=r"kv1\.example\.com, kv2, web1"):
        api.history(state, host="kv3")


@pytest.mark.slow
def test_bad_input_gets_one_line(night, tmp_path):
    for state, arguments, words in [
        (night, ["--cause", "los"], "did you mean loss"),
        (night, ["--at", "1h", "--since", "2h"], "not both"),
        (tmp_path, [], "journal.sqlite"),
    ]:
        assert_refused(run("htl-agent", "history", "--state-dir", state, *arguments), words)


@pytest.mark.root
@pytest.mark.needs("unshare", "mount")
def test_a_copy_on_a_read_only_disk(night, tmp_path):
    shutil.copy(night / "journal.sqlite", tmp_path)
    script = 'mount --bind -o ro "$1" "$1" && "$0" history --json --state-dir "$1"'
    command = ["unshare", "--mount", "sh", "-c", script, BIN / "htl-agent", tmp_path]
    assert subprocess.run(command, capture_output=True, check=True).stdout.count(b"\n") == 2


def test_diagnose_takes_text():
    found = api.diagnose("".join(snapshots_of(label="loss", mbit=100, severity=1)))
    assert [flow.diagnosis for flow in found.flows] == ["loss"]
    assert [it.cause for it in found.findings] == ["loss"]


@pytest.mark.parametrize(
    "wrong",
    [
        *({"port": it} for it in ("8080", 0, 70_000, True)),
        *({"peer": it} for it in ("127.0.0.400", "10.0.0.0/33", "10.0.0.400:80", "", 7)),
        *({"cause": it} for it in ("los", "", ["loss"])),
        {"host": 1},
        {"since": [1]},
    ],
    ids=str,
)
def test_a_wrong_argument_is_an_error_and_not_an_empty_report(night, wrong):
    with pytest.raises(api.InputError):
        api.history(night, **wrong)


@pytest.mark.parametrize(
    "peer", ["cache", "cache:6379", "[::1]:80", "::1", "::/0", ":9", "10.9.0.0/16"]
)
def test_a_peer_with_no_findings_is_no_error(night, peer):
    assert api.history(night, peer=peer).findings == []


@pytest.mark.root
@pytest.mark.needs("unshare", "mount")
@pytest.mark.parametrize("has_log", [False, True])
@pytest.mark.parametrize(
    "spoil", ['mount -o remount,ro "$2"', 'cat /dev/zero > "$2/filler"'], ids=["read-only", "full"]
)
def test_a_disk_that_takes_no_side_files(tmp_path, has_log, spoil):
    live, copy, disk = (tmp_path / it for it in ("live", "copy", "disk"))
    with opened(live) as journal:
        journal.write([*host_rows([NIGHT]), finding(NIGHT, "start", NIGHT)])
        if has_log:  # which alone holds the finding
            shutil.copytree(live, copy, ignore=shutil.ignore_patterns("*-shm"))
    disk.mkdir()
    script = f'mount -t tmpfs -o size=2m none "$2" && cp "$1"/* "$2"; {spoil}; '
    script += 'for _ in 1 2; do "$0" history --json --state-dir "$2" || exit; done'
    arguments = BIN / "htl-agent", copy if has_log else live, disk
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, *arguments], capture_output=True
    )
    assert (done.returncode, done.stdout.count(b"\n")) == (0, 2), done.stderr
