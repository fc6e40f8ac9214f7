import logging
import time
from contextlib import closing

import pytest
from confluent_kafka import Consumer, TopicPartition

from htl_agent.core.records import LabelRecord
from htl_agent.sinks.kafka import probe
from tests.support.journals import flow, host_rows, opened, prediction
from tests.support.kafka import Broker, drained, probe_until, running_sink, times
from tests.support.programs import wait_for


def test_every_kind_arrives_once_keyed_by_host(broker, journal):
    with running_sink(broker.settings(), journal) as sink:
        journal.write([*host_rows(range(5)), flow(5), prediction(6), LabelRecord(7, "kv", 0.1)])
        health = drained(sink)
        records = broker.records()
        assert len({(partition, key) for partition, key, _ in broker.messages()}) == 1
        assert broker.messages()[0][1] == b"web1"
    assert (health.connected, health.sent, health.last_error) == (True, 8, None)
    assert len(records) == len({record["id"] for record in records}) == 8
    assert [r["time"] for r in records if r["kind"] == "host"] == [0, 1, 2, 3, 4]
    assert records[0]["features"] == host_rows([0])[0].present()


def test_a_restart_carries_on_where_it_stopped(broker, tmp_path):
    for start in (0, 3):
        with opened(tmp_path) as journal, running_sink(broker.settings(), journal) as sink:
            journal.write(host_rows(range(start, start + 3)))
            drained(sink)
    assert [record["time"] for record in broker.records()] == list(range(6))


def test_a_stop_sends_what_was_written_just_before_it(broker, journal):
    with running_sink(broker.settings(), journal) as sink:
        wait_for(lambda: sink.health().connected, "a connection")
        wake, journal.grown.set = journal.grown.set, lambda: None  # only the stop wakes the sink
        journal.write([flow(0)])
        journal.grown.set = wake
    assert times(broker.records()) == [0]


def test_a_record_over_the_clients_limit_is_dropped_and_later_ones_flow(broker, journal):
    row = host_rows([1], width=20_000)[0]
    wide = type(row)(1.0, tuple(name * 4 for name in row.names), row.values)
    journal.write([*host_rows([0]), wide, *host_rows([2])])
    with running_sink(broker.settings(), journal) as sink:
        assert drained(sink).dropped["too_large"] == 1
    assert times(broker.records()) == [0, 2]


def test_a_record_over_the_topics_limit_is_dropped_and_its_batch_is_not(cluster, journal):
    broker = cluster.create_topic(max_message_bytes=4000)
    journal.write([*host_rows(range(20)), *host_rows([20], width=5000), *host_rows(range(21, 40))])
    with running_sink(broker.settings(), journal) as sink:
        assert drained(sink).dropped["too_large"] == 1
    assert times(broker.records()) == [*range(20), *range(21, 40)]


def test_host_rows_are_compressed_unless_that_is_switched_off(cluster, tmp_path):
    def stored_bytes(**options):
        broker = cluster.create_topic([[1]])
        with (
            opened(tmp_path / broker.topic) as journal,
            running_sink(broker.settings(**options), journal) as sink,
        ):
            for row in host_rows(range(5), width=400):
                journal.write([row])
                drained(sink)
        assert times(broker.records()) == list(range(5))
        return cluster.nodes[1].stored_bytes(broker.topic)

    assert stored_bytes() < 2 / 3 * stored_bytes(compression="none")


def test_an_older_protocol_version_can_be_named(broker, journal):
    journal.write([flow(0)])
    with running_sink(broker.settings(api_version="2.3"), journal) as sink:
        assert drained(sink).sent == 1


def kafka_timestamps(broker, count):
    config = {"bootstrap.servers": broker.address, "group.id": broker.topic, "log_level": 0}
    with closing(Consumer(config | {"enable.auto.commit": False})) as consumer:
        consumer.assign([TopicPartition(broker.topic, 0, 0)])
        return [message.timestamp()[1] for message in consumer.consume(count, 60)]


@pytest.mark.parametrize(
    ("hours", "config"), [(2, {}), (-2, {"message_timestamp_before_max_ms": 3_600_000})]
)
def test_a_host_with_a_wrong_clock_sends_everything(
    cluster, journal, monkeypatch, caplog, hours, config
):
    broker, true_time = cluster.create_topic([[1]], **config), time.time
    with running_sink(broker.settings(), journal) as sink:
        journal.write([flow(0)])
        drained(sink)
        monkeypatch.setattr(time, "time", lambda: true_time() + 3600 * hours)
        journal.write([flow(second) for second in range(1, 30)])
        health = drained(sink)
    assert (health.sent, health.last_error) == (30, None)
    assert [record["time"] for record in broker.records()] == list(range(30))
    first, *others = kafka_timestamps(broker, 30)
    assert first / 1000 == pytest.approx(true_time(), abs=600)
    assert set(others) == {-1}
    assert caplog.text.count("check the clock") == 1


def test_the_sink_creates_its_topic_but_the_probe_does_not(cluster, journal):
    broker = Broker(cluster.nodes[1].address(), None)
    assert probe(broker.settings(), 60).endswith(f"topic {broker.topic}: it does not exist")
    cluster.await_changes()
    assert broker.topic not in cluster.topics()
    journal.write([flow(0)])
    with running_sink(broker.settings(), journal) as sink:
        drained(sink)
    assert probe(broker.settings(), 60) is None
    assert times(broker.records()) == [0]


def test_an_outage_loses_only_evicted_records_and_logs_little(cluster, journal, caplog):
    caplog.set_level(logging.INFO)
    broker = cluster.create_topic([[2]])
    with running_sink(broker.settings(timeout_seconds=2), journal) as sink:
        wait_for(lambda: sink.health().connected, "a connection")
        cluster.nodes[2].kill()
        for start in range(0, 2000, 100):  # 20 MB, into a journal of 16
            journal.write([flow(second, "x" * 10_000) for second in range(start, start + 100)])
        wait_for(lambda: sink.health().dropped["evicted"], "evictions to be counted")
        assert (sink.health().connected, sink.health().sent) == (False, 0)
        assert broker.address in probe_until(broker.settings(), "ECONNREFUSED")
        cluster.start(2)
        health = drained(sink)
    assert health.connected
    assert times(broker.records()) == list(range(health.dropped["evicted"], 2000))
    own = [record.levelname for record in caplog.records if record.name.startswith("htl_")]
    assert own == ["WARNING", "INFO"]


def test_a_send_that_timed_out_but_arrived_is_repeated_under_its_id(cluster, journal):
    broker = cluster.create_topic([[2, 3]], min_insync_replicas=1)
    with running_sink(broker.settings(timeout_seconds=2), journal) as sink:
        journal.write([flow(0)])
        drained(sink)
        cluster.nodes[3].freeze()  # the leader stores the record, and then waits for this replica
        stored = cluster.nodes[2].stored_bytes(broker.topic)
        journal.write([flow(1)])
        wait_for(lambda: cluster.nodes[2].stored_bytes(broker.topic) > stored, "the first copy")
        wait_for(lambda: not sink.health().connected, "a time-out")
        cluster.nodes[3].resume()
        drained(sink)
    copies = [record for record in broker.records() if record["time"] == 1]
    assert len(copies) >= 2
    assert all(copy == copies[0] for copy in copies)
