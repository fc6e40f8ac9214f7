"""A test for each override in brokers/client.py, which fails without it.

test_sink.py covers the one that keeps a probe from creating the topic.
"""

import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import closing
from logging.handlers import BufferingHandler

import psutil
import pytest
from kafka.cluster import ClusterMetadata
from kafka.net.transport import KafkaTCPTransport
from kafka.producer.sender import Sender
from kafka.record.default_records import DefaultRecordBatchBuilder

from htl_agent.brokers.errors import BrokerError
from htl_agent.sinks.journal.outbox import Message
from htl_agent.sinks.kafka.connection import Connection
from htl_agent.sources.fleet.topic import Topic
from tests.apache_kafka.cluster import PASSWORD
from tests.support.kafka import probe_until
from tests.support.programs import wait_for

RECORD = Message(b"web1", b"{}", None, 1)


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(1) or original(*a, **k))
    return calls


def held():
    """Each client has a pair of Unix sockets to wake it. Other clients' TCP sockets come and go."""
    return len(psutil.Process().net_connections("unix")), threading.active_count()


def connect(settings, timeout):
    """With a short time-out, which a busy machine may need a few attempts to meet."""

    def attempt():
        try:
            return Connection(settings, timeout)
        except BrokerError:
            return None

    return closing(wait_for(attempt, "a connection"))


def disconnect(connection, node):
    client = connection._producer.client
    closed = client._manager.call_soon(client.close, node)  # on the client's own thread
    wait_for(lambda: closed.is_done, "the socket to close")


@pytest.mark.parametrize("client", [Connection, Topic])
@pytest.mark.parametrize("tls", [False, True])
def test_a_bootstrap_that_gets_no_answer_ends_and_leaks_nothing(cluster, client, tls):
    broker, before = cluster.create_topic([[2]]), held()
    cluster.nodes[2].freeze()
    with pytest.raises(BrokerError, match="cannot connect: no answer") as kept:
        client(broker.settings(tls=tls), 0.3)
    # `kept` holds the frames, so that the garbage collector cannot hide a leak.
    wait_for(lambda: kept and all(map(int.__le__, held(), before)), "sockets to be closed", 20)


def test_a_closed_connection_leaves_no_sockets_or_threads(broker):
    before, kept = held(), []
    for _ in range(3):
        with closing(Connection(broker.settings(), 60)) as connection:
            assert list(connection.deliver([RECORD])) == ["sent"]
        with closing(Topic(broker.settings(), 60)) as topic:
            topic.await_first_fetches()
        kept += connection, topic
    wait_for(lambda: all(map(int.__le__, held(), before)), "all to be released")


def test_the_sender_sleeps_while_a_broker_accepts_but_never_answers(cluster, monkeypatch):
    broker = cluster.create_topic([[2]])
    with connect(broker.settings(brokers=(cluster.nodes[1].address(),)), 2) as connection:
        cluster.nodes[2].freeze()
        disconnect(connection, 2)  # in case it connected there for metadata
        rounds = count_calls(monkeypatch, Sender, "run_once")
        with pytest.raises(BrokerError, match="no answer"):
            list(connection.deliver([RECORD]))
    assert 0 < len(rounds) < 200


def test_the_sender_sleeps_after_a_refused_login(cluster, broker, login, monkeypatch):
    cluster.set_password("first", "rotating")
    cluster.allow(broker.topic, "WRITE", "rotating")
    with connect(broker.settings(**login(password="first", username="rotating")), 2) as connection:
        cluster.set_password("second", "rotating")
        disconnect(connection, 1)
        rounds = count_calls(monkeypatch, Sender, "run_once")
        with pytest.raises(BrokerError, match=r"SaslAuthenticationFailed|no answer"):
            list(connection.deliver([RECORD]))
    assert 0 < len(rounds) < 200


def test_a_missing_topic_is_asked_for_twice_a_second(cluster, broker, monkeypatch):
    started, requests = (
        time.monotonic(),
        count_calls(monkeypatch, ClusterMetadata, "update_metadata"),
    )
    with closing(Topic(broker.settings(topic="missing"), 60)):
        wait_for(lambda: len(requests) >= 4, "more requests")
    assert time.monotonic() - started > 1.4


def test_a_refusal_that_arrives_with_the_hang_up_is_read(broker, login, monkeypatch):
    def late(transport):
        time.sleep(0.3)  # the broker hangs up 0.1 s after a wrong password
        return receive(transport)

    receive = KafkaTCPTransport._sock_recv
    monkeypatch.setattr(KafkaTCPTransport, "_sock_recv", late)
    probe_until(broker.settings(**login("PLAIN", "wrong", tls=False)), "SaslAuthenticationFailed")


def test_the_librarys_log_gives_the_cause_and_is_not_shown(broker, login, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    shown = BufferingHandler(100_000)
    monkeypatch.setattr(logging.root, "handlers", [shown])
    settings = broker.settings(**login("PLAIN", password=f"wrong {PASSWORD}"))
    problem = probe_until(settings, "SaslAuthenticationFailed")
    assert "horse" not in problem
    assert not [record for record in shown.buffer if record.name.startswith("kafka")]


@pytest.mark.parametrize("fault", ["freeze", "kill"])
def test_exit_waits_for_no_broker(cluster, tmp_path, fault):
    """With time-outs of five minutes, anything that waited would outlast the test's patience."""
    script = """
import pathlib, sys, threading, time
from htl_agent.sinks.kafka import KafkaSettings, KafkaSink
from htl_agent.sinks.kafka.connection import Connection
from tests.support.journals import flow, opened
sending, deliver = threading.Event(), Connection.deliver
Connection.deliver = lambda *arguments: sending.set() or deliver(*arguments)
with opened(pathlib.Path(sys.argv[1])) as journal:
    settings = KafkaSettings((sys.argv[2],), sys.argv[3], timeout_seconds=300)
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
    broker = cluster.create_topic([[2]])
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", script, tmp_path, broker.address, broker.topic]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(command, text=True, env=environment, **pipes) as agent:
        try:
            agent.stdout.readline()
            getattr(cluster.nodes[2], fault)()
            assert agent.communicate("\n", timeout=60) == ("1\n", "")
        finally:
            agent.kill()


def test_batches_are_gzipped_at_the_fastest_level():
    batch = DefaultRecordBatchBuilder(2, DefaultRecordBatchBuilder.CODEC_GZIP, 0, -1, -1, -1, 9999)
    batch.append(0, 1, None, b"0.25," * 1000, [])
    gzipped = batch.build()[DefaultRecordBatchBuilder.HEADER_STRUCT.size :]
    assert gzipped[8] == 4  # RFC 1952's XFL
