import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from htl_agent.sinks.journal import journal_path
from htl_agent.sinks.journal.database import PAGE_BYTES
from htl_agent.sinks.journal.entries import make_entry
from htl_agent.sinks.journal.outbox import Outbox
from htl_agent.sinks.journal.salvage import damaged_path
from tests.support.journals import drain, flow, host_rows, intact_times, opened, repeatable
from tests.support.programs import wait_for

ROWS = 600
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("htl_agent.sinks.journal.writer._RETRY_SECONDS", (0.01, 0.01))


@pytest.fixture
def path(tmp_path):
    """A journal whose first ten rows have been sent."""
    with repeatable(tmp_path) as journal:
        journal.write(host_rows(range(ROWS)))
        outbox = Outbox(journal)
        for message in outbox.peek()[:10]:
            outbox.acknowledge(message)
    return journal.path


def overwrite(path, offset, content):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


def offset_of(path, moment):
    return path.read_bytes().index(make_entry(host_rows([moment])[0]).body)


def restart_and_send(path):
    """The times of all that is sent, after a new row has been taken."""
    values = []
    with opened(path.parent) as journal:
        journal.write(host_rows([ROWS]))
        outbox = Outbox(journal)

        def is_done():
            values.extend(drain(outbox))
            with journal.borrow() as store:
                return store and not outbox.backlog()

        wait_for(is_done, "the backlog to drain")
    records = [json.loads(value) for value in values]
    assert all(r["features"] == host_rows([r["time"]])[0].present() for r in records)
    return [record["time"] for record in records], journal.health(), outbox.lost


@pytest.mark.slow
def test_kill_9_loses_nothing_that_was_written(tmp_path):
    script = """
import itertools, pathlib, sys
from tests.support.journals import host_rows, intact_times, opened
state = pathlib.Path(sys.argv[1])
with opened(state, max_megabytes=16) as journal:
    for start in itertools.count(int(max(intact_times(state), default=-1)) + 1, 20):
        journal.write(host_rows(range(start, start + 20), width=2000))
        print(start + 19, flush=True)
"""
    moments = random.Random(0)
    for _ in range(5):
        command = [sys.executable, "-c", script, tmp_path]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=ENVIRONMENT) as agent:
            written = [agent.stdout.readline() for _ in range(moments.randrange(1, 25))]
            time.sleep(moments.uniform(0, 0.01))
            agent.kill()
            written += agent.stdout.readlines()
        kept = intact_times(tmp_path)
        assert kept[-1] >= int(written[-1])
        assert kept == list(range(int(kept[0]), int(kept[-1]) + 1))
    assert kept[0] > 0, "eviction was meant to be under way"
    assert not damaged_path(journal_path(tmp_path)).exists()


def test_a_torn_last_write_loses_only_itself(tmp_path):
    with opened(tmp_path / "live") as journal:
        for row in host_rows(range(5)):
            journal.write([row])
        shutil.copytree(tmp_path / "live", tmp_path / "crashed")
    log = tmp_path / "crashed/journal.sqlite-wal"
    os.truncate(log, log.stat().st_size - 100)
    assert restart_and_send(journal_path(tmp_path / "crashed"))[0] == [0, 1, 2, 3, ROWS]


def test_a_changed_byte_costs_one_record(path):
    overwrite(path, offset_of(path, 300) + 20, b"\x55")
    others = [moment for moment in range(ROWS) if moment != 300]
    assert intact_times(path) == others
    sent, health, lost = restart_and_send(path)
    assert sent == [*others[10:], ROWS]
    assert (health.damaged_files, health.dropped["damaged"], lost["damaged"]) == (1, 1, 1)
    assert damaged_path(path).stat().st_mode & 0o077 == 0
    assert intact_times(path) == [*others, ROWS]


@pytest.mark.parametrize("moment", [100, ROWS - 1])
def test_a_broken_page_costs_its_own_records(path, moment):
    overwrite(path, offset_of(path, moment) // PAGE_BYTES * PAGE_BYTES, bytes(PAGE_BYTES))
    sent, health, _ = restart_and_send(path)
    missing = set(range(10, ROWS + 1)) - set(sent)
    assert moment in missing
    assert len(missing) == health.dropped["damaged"] <= 4


def test_a_changed_record_number_does_not_hide_the_records_after_it(path):
    content = path.read_bytes()
    page = offset_of(path, 300) // PAGE_BYTES * PAGE_BYTES
    cell = page + int.from_bytes(content[page + 8 : page + 10])
    overwrite(path, cell + 2, b"\xff")  # the number follows two bytes of length
    assert len(intact_times(path)) >= ROWS - 4
    sent, health, _ = restart_and_send(path)
    assert 1 <= health.dropped["damaged"] == ROWS + 1 - 10 - len(sent) <= 4


def test_damaged_feature_names_cost_a_stretch_of_the_history_not_all(tmp_path):
    rows = host_rows(range(9000), width=3)
    with opened(tmp_path) as journal:
        journal.write(rows)
    with closing(sqlite3.connect(journal.path)) as database, database:
        database.execute(
            "UPDATE layouts SET names = x'00'"
            " WHERE digest = (SELECT layout FROM history WHERE seq = 5000)"
        )
    assert len(intact_times(tmp_path)) == 9000 - 4096


def test_an_absurd_record_length_is_damage_too(path):
    page = offset_of(path, 300) // PAGE_BYTES * PAGE_BYTES
    cell = page + int.from_bytes(path.read_bytes()[page + 10 : page + 12])
    number = path.read_bytes()[cell + 2 : cell + 4]
    overwrite(path, cell, b"\x87\xff\xff\xff\x7f" + number)  # 2 GB
    sent, health, _ = restart_and_send(path)
    assert 1 <= health.dropped["damaged"] == ROWS + 1 - 10 - len(sent) <= 4


def test_a_truncated_file_keeps_its_beginning(path):
    os.truncate(path, offset_of(path, 400))
    sent, health, _ = restart_and_send(path)
    assert sent[:380] == list(range(10, 390))
    assert len(sent) + health.dropped["damaged"] == ROWS + 1 - 10


@pytest.mark.parametrize(
    ("sought", "content"),
    [
        (b"SQLite format", b"junk"),
        (b"SQLite format", bytes(2 * PAGE_BYTES)),
        (b"CREATE TABLE history", b"CREATE TABLX"),
        (b"CREATE TABLE history", b"CREATE TABLE history (sex"),
        (b"CREATE TABLE lanes", b"\xff" * 100),
        (b"tablehistoryhistory", b"tablehistoryhistory\x0c"),
        (b"CREATE TABLE history", b"CREATE TABLE history (seq INTEGEX"),
        (b"tablehistoryhistory", b"tablehistorx"),
    ],
    ids=["header", "first sector", "statement", "column", "lanes", "page number", "type", "name"],
)
@pytest.mark.parametrize("is_killed", [False, True])
def test_damage_to_the_list_of_tables_costs_no_record(path, sought, content, is_killed):
    state = path.parent / "copy"
    with opened(path.parent) as journal:
        journal.write(host_rows([ROWS - 0.5]))
        if is_killed:  # so that its last row is only in the log
            shutil.copytree(path.parent, state)
    path = journal_path(state) if is_killed else path
    overwrite(path, path.read_bytes().index(sought), content)
    sent, health, _ = restart_and_send(path)
    assert (sent, health.dropped["damaged"]) == ([*range(10, ROWS), ROWS - 0.5, ROWS], 0)
    assert not list(path.parent.glob("*.mended*"))


def test_a_vacuum_is_no_damage_and_its_new_pages_are_noted(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("VACUUM")
    with opened(path.parent) as journal:
        journal.write(host_rows([ROWS - 0.5]))
    assert not journal.health().damaged_files
    overwrite(path, 0, b"junk")
    assert restart_and_send(path)[0] == [*range(10, ROWS), ROWS - 0.5, ROWS]


def test_a_file_that_is_no_database_is_set_aside(path):
    path.write_bytes(b"junk" * 100_000)
    before = path.read_bytes()
    sent, health, _ = restart_and_send(path)
    assert (sent, health.damaged_files) == ([ROWS], 1)
    assert damaged_path(path).read_bytes() == before


@pytest.mark.parametrize("seed", range(12))
def test_damage_anywhere_stops_nothing_and_changes_no_record(path, seed):
    chance = random.Random(seed)
    for _ in range(3):
        # Tables have their roots in the first pages.
        page = chance.randrange(1, chance.choice([28, path.stat().st_size // PAGE_BYTES]))
        offset = page * PAGE_BYTES + chance.choice([0, 8, PAGE_BYTES - 20])
        overwrite(path, offset, chance.randbytes(chance.choice([1, 20])))
    assert ROWS in restart_and_send(path)[0]


def test_a_salvage_cut_short_is_finished(path):
    path.replace(path.with_suffix(".draft"))
    assert restart_and_send(path)[0] == list(range(10, ROWS + 1))


def test_an_unusable_state_directory_is_reported_and_tried_again(tmp_path):
    (tmp_path / "state").touch()
    with opened(tmp_path / "state") as journal:
        journal.append([*host_rows([1]), *[flow(1, "x" * 100_000)] * 100])
        health = journal.health()
        assert not health.writable and "state" in health.last_error
        assert health.dropped["disk_error"] == 101 - health.pending > 0
        (tmp_path / "state").unlink()
        assert journal.flush(60)
    assert intact_times(tmp_path / "state") == [1]


@pytest.mark.root
@pytest.mark.needs("unshare", "mount")
def test_a_read_only_and_then_full_disk(tmp_path):
    script = """
import pathlib, subprocess, sys
from tests.support.journals import host_rows, intact_times, opened
from tests.support.programs import wait_for
disk = pathlib.Path(sys.argv[1])
def mount(options):
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", disk], check=True)
mount("ro,size=1m")
with opened(disk) as journal:
    journal.append(host_rows([0]))
    assert "Read-only" in journal.health().last_error
    mount("remount,rw")
    journal.write([])
    journal.append(host_rows(range(1, 50), width=10_000))
    wait_for(lambda: not journal.health().writable, "the disk to fill")
    journal.append(host_rows(range(50, 200), width=10_000))
    dropped = journal.health().dropped["disk_full"]
    mount("remount,size=64m")
    journal.write([])
    assert journal.health().writable and not journal.health().damaged_files
assert dropped and intact_times(disk) == list(range(200 - dropped))
"""
    command = ["unshare", "--mount", sys.executable, "-c", script, tmp_path]
    subprocess.run(command, check=True, env=ENVIRONMENT)
