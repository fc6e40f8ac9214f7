"""Reading every partition of the topic, without a consumer group: each agent needs all of it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from kafka import KafkaConsumer, TopicPartition, errors

from htl_agent.brokers.client import Client, causes, explain
from htl_agent.brokers.errors import BrokerError
from htl_agent.brokers.options import client_options
from htl_agent.brokers.settings import KafkaSettings

MAX_BACKLOG = 50_000  # records; a longer one would keep predictions waiting
_POLL_MILLISECONDS = 200


class Message(NamedTuple):
    key: bytes | None
    value: bytes | None
    caught_up: bool  # it came with the last that its partition had


class Topic:
    """Raises BrokerError, or InputError for a certificate or password file."""

    def __init__(self, settings: KafkaSettings, timeout: float) -> None:
        self._settings = settings
        self._timeout = timeout
        self.positions: dict[int, int] = {}  # of the next record in each partition
        self.passed_over = 0  # records of too long a backlog, or deleted before they were read
        options = client_options(settings)
        self._password = options.get("sasl_plain_password")
        timeout_ms = round(timeout * 1000)
        causes.take_over()
        with self._explained("cannot connect"):
            self._consumer = KafkaConsumer(
                **options,
                kafka_client=Client,
                enable_auto_commit=False,
                auto_offset_reset="earliest",
                bootstrap_timeout_ms=timeout_ms,
                request_timeout_ms=timeout_ms + _POLL_MILLISECONDS,
                fetch_max_wait_ms=_POLL_MILLISECONDS,
                fetch_max_bytes=8_000_000,
                metadata_max_age_ms=30_000,
                reconnect_backoff_ms=500,
            )

    def follow(self, positions: Mapping[int, int]) -> None:
        """Read on from `positions`.

        Called again from time to time, it finds new partitions and notices a dead broker.
        """
        topic = self._settings.topic
        with self._explained(f"cannot read topic {topic}"):
            if not self.positions:
                self._consumer.assign([TopicPartition(topic, 0)])  # which asks for this topic alone
                self._consumer.end_offsets([TopicPartition(topic, 0)], self._timeout * 1000)
            numbers = self._consumer.partitions_for_topic(topic)
            partitions = [TopicPartition(topic, number) for number in sorted(numbers)]
            if not partitions:
                raise BrokerError(f"{', '.join(self._settings.brokers)}: cannot find topic {topic}")
            ends = self._consumer.end_offsets(partitions, self._timeout * 1000)
            if numbers == self.positions.keys():
                return
            starts = self._consumer.beginning_offsets(partitions, self._timeout * 1000)
            self._consumer.assign(partitions)
            for partition in partitions:
                start, end = starts[partition], ends[partition]
                saved = positions.get(partition.partition, start)
                wanted = saved if saved <= end else start  # the topic may be a new one
                position = max(start, wanted, end - MAX_BACKLOG // len(partitions))
                self.passed_over += position - wanted
                self._consumer.seek(partition, position)
                self.positions[partition.partition] = position

    def poll(self) -> list[Message]:
        with self._explained(f"cannot read topic {self._settings.topic}"):
            batches = self._consumer.poll(_POLL_MILLISECONDS, max_records=2000)
        messages = []
        for partition, records in batches.items():
            caught_up = records[-1].offset + 1 >= (self._consumer.highwater(partition) or 0)
            messages += [Message(record.key, record.value, caught_up) for record in records]
            self.passed_over += max(0, records[0].offset - self.positions[partition.partition])
            self.positions[partition.partition] = records[-1].offset + 1
        return messages

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=0)

    @contextmanager
    def _explained(self, problem: str) -> Iterator[None]:
        try:
            yield
        except errors.KafkaError as error:
            raise explain(error, problem, self._settings, self._timeout, self._password) from None
