"""What the fault scenarios share: their size, and ways to look at a running agent."""

import json
import os
from contextlib import closing
from typing import NamedTuple

import psutil
from confluent_kafka import Consumer, KafkaError, TopicPartition

from htl_agent.sinks.journal.database import connect, journal_path
from htl_agent.sinks.journal.entries import verified
from htl_agent.sinks.journal.kinds import LANE_SHARES
from tests.support.programs import wait_for

FULL = os.environ.get("HTL_FAULTS") == "full"
MEGABYTE = 1_000_000
FAST = "poll_seconds = 0.05\n"
HOST_ONLY = FAST + "tcp.enabled = false\n"


def scaled(short, full):
    return full if FULL else short


class Footprint(NamedTuple):
    megabytes: float
    descriptors: int
    threads: int


def footprint(agent):
    process = psutil.Process(agent.process.pid)
    return Footprint(process.memory_info().rss / MEGABYTE, process.num_fds(), process.num_threads())


def polls(agent):
    return agent.status()["collectors"]["cpu"]["polls"]


def await_polls(agent, count):
    goal = polls(agent) + count
    wait_for(lambda: polls(agent) >= goal, f"{count} more polls", 120)


def stop(agent):
    """End it as systemd would, and see that nothing has gone wrong unnoticed."""
    agent.process.terminate()
    assert agent.process.wait(60) == 0, agent.log
    assert "Traceback" not in agent.log, agent.log


def health(agent, sink):
    return agent.status()[sink]


def journal_records(state_dir):
    """Every record in the file, of every lane. One that fails its checksum is None."""
    with closing(connect(journal_path(state_dir), "ro")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [(b"ok",)]
        return [
            verified(row)
            for lane in LANE_SHARES
            for row in database.execute(f"SELECT * FROM {lane} ORDER BY seq")
        ]


class Tap:
    """Copies the topic as it grows, in librdkafka's thread: the mock keeps only its last 5 MB."""

    def __init__(self, broker):
        self._records = {}
        self.repeats = 0
        self._consumer = Consumer(
            {
                "bootstrap.servers": broker.address,
                "group.id": "tap",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "queued.min.messages": 10_000_000,
                "queued.max.messages.kbytes": 1_000_000,
                "max.partition.fetch.bytes": 10_000_000,
                "fetch.wait.max.ms": 50,
                "reconnect.backoff.max.ms": 100,
                "log_level": 0,
            }
        )
        self._consumer.assign([TopicPartition(broker.topic, number, 0) for number in range(3)])

    def await_ends(self):
        """Until it is following each partition of a topic that is still empty."""
        for _ in range(3):
            assert self._consumer.poll(120).error().code() == KafkaError._PARTITION_EOF

    def records(self):
        """What has arrived so far, by id."""
        while messages := self._consumer.consume(1000, 0):
            for value in (message.value() for message in messages if not message.error()):
                record_id = json.loads(value)["id"]
                self.repeats += record_id in self._records
                assert self._records.setdefault(record_id, value) == value
        return self._records

    def close(self):
        self._consumer.close()


def await_delivery(agent):
    """Until Kafka has answered for all that the journal holds now."""

    def settled(kafka):
        return kafka["sent"] + sum(kafka["dropped"].values())

    await_polls(agent, 2)
    kafka = health(agent, "kafka")
    goal = settled(kafka) + kafka["backlog"]
    wait_for(lambda: settled(health(agent, "kafka")) >= goal, "the backlog to drain", 300)
