import logging
import os
import subprocess
import sys
import threading
from contextlib import contextmanager

import psutil
import pytest

from htl_agent.brokers.client import Client
from htl_agent.core.records import LabelRecord
from htl_agent.sinks.kafka import KafkaSettings, KafkaSink, probe
from tests.support.journals import flow, host_rows, opened, prediction
from tests.support.kafka import any_broker, mock_broker, probe_until
from tests.support.programs import wait_for

NOT_LEADER, TOO_LARGE, NOT_ENOUGH_REPLICAS, FORBIDDEN, INVALID_RECORD = 6, 10, 19, 29, 87


@pytest.fixture
def journal(tmp_path):
    with opened(tmp_path, max_megabytes=16) as journal:
        yield journal


@pytest.fixture
def broker():
    with mock_broker() as broker:
        yield broker


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("htl_agent.sinks.kafka.sink._RETRY_SECONDS", (0.05, 0.05))


@contextmanager
def running(settings, journal):
    sink = KafkaSink(settings, journal)
    sink.start()
    try:
        yield sink
    finally:
        sink.stop(30)


def drained(sink):
    wait_for(lambda: sink.health().backlog == 0, "the backlog to drain")
    return sink.health()


def times(records):
    return sorted({record["time"] for record in records})


def test_every_kind_arrives_once_keyed_by_host(journal):
    with any_broker() as broker, running(broker.settings(), journal) as sink:
        journal.write([*host_rows(range(5)), flow(5), prediction(6), LabelRecord(7, "kv", 0.1)])
        health = drained(sink)
        records = broker.records()
        assert len({(partition, key) for partition, key, _ in broker.messages()}) == 1
        assert broker.messages()[0][1] == b"web1"
    assert (health.connected, health.sent, health.last_error) == (True, 8, None)
    assert len(records) == len({record["id"] for record in records}) == 8
    assert [r["time"] for r in records if r["kind"] == "host"] == [0, 1, 2, 3, 4]
    assert records[0]["features"] == host_rows([0])[0].present()


def test_a_restart_carries_on_where_it_stopped(tmp_path):
    with any_broker() as broker:
        for start in (0, 3):
            with opened(tmp_path) as journal, running(broker.settings(), journal) as sink:
                journal.write(host_rows(range(start, start + 3)))
                drained(sink)
        assert [record["time"] for record in broker.records()] == list(range(6))


def test_a_stop_sends_what_was_written_just_before_it(broker, journal):
    with running(broker.settings(), journal) as sink:
        wait_for(lambda: sink.health().connected, "a connection")
        wake, journal.grown.set = journal.grown.set, lambda: None  # only the stop wakes the sink
        journal.write([flow(0)])
        journal.grown.set = wake
    assert times(broker.records()) == [0]


def test_nothing_is_imported_or_started_without_brokers(tmp_path):
    script = """
import pathlib, sys, threading
from htl_agent.sinks.journal import Journal, JournalSettings
from htl_agent.sinks.kafka import KafkaSettings, KafkaSink, probe
sink = KafkaSink(KafkaSettings(), Journal(pathlib.Path(sys.argv[1]), "h", JournalSettings()))
sink.start()
assert probe(KafkaSettings(), 1) is None
assert "kafka" not in sys.modules and "kafka" not in [t.name for t in threading.enumerate()]
sink.stop()
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_a_flapping_broker_loses_nothing_and_logs_little(broker, journal, caplog):
    caplog.set_level(logging.DEBUG)
    with running(broker.settings(timeout_seconds=0.5), journal) as sink:
        for start in (0, 10, 20):
            broker.mock.take_down()
            before = sink.health().sent
            journal.write(host_rows(range(start, start + 10)))
            wait_for(lambda: sink.health().last_error and not sink.health().connected, "an error")
            assert (sink.health().sent, sink.health().backlog) == (before, 10)
            broker.mock.bring_up()
            assert drained(sink).connected
    assert times(broker.records()) == list(range(30))
    own = [record.levelname for record in caplog.records if record.name.startswith("htl_")]
    assert own == ["WARNING", "INFO"]


def test_a_send_that_timed_out_but_arrived_is_repeated_under_its_id(broker, journal):
    with running(broker.settings(timeout_seconds=4), journal) as sink:
        journal.write([flow(0)])
        drained(sink)
        broker.mock.delay_answers(600)
        journal.write([flow(1)])
        wait_for(lambda: not sink.health().connected, "a time-out")
        assert sink.health().backlog == 1
        broker.mock.delay_answers(0)
        drained(sink)
    copies = [record for record in broker.records() if record["time"] == 1]
    assert len(copies) >= 2
    assert all(copy == copies[0] for copy in copies)


@pytest.mark.parametrize("code", [NOT_LEADER, NOT_ENOUGH_REPLICAS, FORBIDDEN])
def test_a_refused_write_is_tried_again(broker, journal, code):
    broker.mock.fail_writes(code, 0, code)
    journal.write(host_rows(range(300)))
    with running(broker.settings(), journal) as sink:
        health = drained(sink)
    assert f"Error {code}" in health.last_error
    assert (health.sent, sum(health.dropped.values())) == (300, 0)
    assert times(broker.records()) == list(range(300))


def test_a_record_over_the_clients_limit_is_dropped_and_later_ones_flow(broker, journal):
    row = host_rows([1], width=20_000)[0]
    wide = type(row)(1.0, tuple(name * 4 for name in row.names), row.values)
    journal.write([*host_rows([0]), wide, *host_rows([2])])
    with running(broker.settings(), journal) as sink:
        assert drained(sink).dropped["too_large"] == 1
    assert times(broker.records()) == [0, 2]


@pytest.mark.parametrize(
    ("code", "reason"), [(TOO_LARGE, "too_large"), (INVALID_RECORD, "rejected")]
)
def test_a_record_that_the_broker_will_never_take_is_dropped(broker, journal, code, reason):
    broker.mock.fail_writes(code)
    journal.write([flow(0)])
    with running(broker.settings(), journal) as sink:
        assert drained(sink).dropped[reason] == 1
        journal.write([flow(1)])
        drained(sink)
    assert times(broker.records()) == [1]


def test_a_rejected_batch_drops_no_record_that_passes_alone(broker, journal):
    broker.mock.fail_writes(INVALID_RECORD)
    journal.write([flow(time) for time in range(10)])
    with running(broker.settings(), journal) as sink:
        assert drained(sink).dropped["rejected"] == 0
    assert times(broker.records()) == list(range(10))


def test_records_evicted_during_an_outage_are_counted(broker, journal):
    broker.mock.take_down()
    with running(broker.settings(timeout_seconds=0.5), journal) as sink:
        journal.write([flow(time, "x" * 3000) for time in range(1000)])
        wait_for(lambda: sink.health().dropped["evicted"], "evictions to be counted")
        broker.mock.bring_up()
        health = drained(sink)
    assert times(broker.records()) == list(range(health.dropped["evicted"], 1000))


def test_failed_attempts_leave_no_descriptors_or_threads(broker, journal):
    def held():
        return psutil.Process().num_fds(), threading.active_count()

    broker.mock.fail_writes(*[NOT_LEADER] * 5)
    journal.write([flow(0)])
    before = held()
    with running(broker.settings(), journal) as sink:
        drained(sink)
    broker.mock.delay_answers(600)
    for _ in range(3):
        assert "no answer" in probe(broker.settings(), 0.1)
    wait_for(lambda: all(map(int.__le__, held(), before)), "all to be let go")


def test_the_sender_sleeps_while_a_broker_accepts_but_never_answers(broker, journal, monkeypatch):
    polls = []
    poll = Client.poll
    monkeypatch.setattr(Client, "poll", lambda *a, **k: polls.append(1) or poll(*a, **k))
    with running(broker.settings(timeout_seconds=2), journal) as sink:
        wait_for(lambda: sink.health().connected, "a connection")
        broker.mock.take_down()
        broker.mock.delay_answers(600)
        broker.mock.bring_up()
        journal.write([flow(0)])
        wait_for(lambda: not sink.health().connected, "a time-out")
    assert 0 < len(polls) < 200


@pytest.mark.parametrize("state", ["down", "mute"])
def test_exit_waits_for_no_broker(broker, tmp_path, state):
    """With time-outs of five minutes, anything that waited would outlast the test's patience."""
    script = """
import pathlib, sys, threading, time
from htl_agent.sinks.kafka import KafkaSettings, KafkaSink
from htl_agent.sinks.kafka.connection import Connection
from tests.support.journals import flow, opened
sending, deliver = threading.Event(), Connection.deliver
Connection.deliver = lambda *arguments: sending.set() or deliver(*arguments)
with opened(pathlib.Path(sys.argv[1])) as journal:
    settings = KafkaSettings((sys.argv[2],), api_version="2.3", timeout_seconds=300)
    sink = KafkaSink(settings, journal)
    sink.start()
    while not sink.health().connected:
        time.sleep(0.01)
    print(flush=True)
    input()
    journal.write([flow(0)])
    sending.wait()
    sink.stop(0.2)
    print(sink.health().backlog)
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", script, tmp_path, broker.address]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(command, text=True, env=environment, **pipes) as agent:
        try:
            agent.stdout.readline()
            broker.mock.take_down() if state == "down" else broker.mock.delay_answers(600)
            assert agent.communicate("\n", timeout=60) == ("1\n", "")
        finally:
            agent.kill()


def test_probe_names_the_cause(broker):
    assert probe(broker.settings(), 30) is None
    assert broker.records() == []
    broker.mock.fail_topic(broker.topic, FORBIDDEN)
    assert "TopicAuthorizationFailed" in probe(broker.settings(), 30)
    broker.mock.take_down()
    assert broker.address in probe_until(broker.settings(), "ECONNREFUSED")


@pytest.mark.parametrize(
    ("key", "options"),
    [
        ("brokers", {"brokers": ("a:9092,b:9092",)}),
        ("brokers", {"brokers": ("SSL://a:9093",)}),
        ("brokers", {"brokers": ("a:70000",)}),
        ("topic", {"topic": "two words"}),
        ("key_file", {"key_file": "key.pem"}),
        ("tls", {"tls": False, "ca_file": "ca.pem"}),
        ("password_file", {"sasl_mechanism": "PLAIN", "username": "agent"}),
        ("api_version", {"api_version": "new"}),
        ("timeout_seconds", {"timeout_seconds": float("nan")}),
    ],
)
def test_a_bad_setting_is_refused_by_name(key, options):
    with pytest.raises(ValueError, match=key):
        KafkaSettings(**options)
