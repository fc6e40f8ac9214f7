"""A producer that reports each record's outcome. It is used until it fails, and then replaced."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from kafka import errors

from htl_agent.brokers.client import Producer, library_log
from htl_agent.brokers.session import Session
from htl_agent.brokers.settings import KafkaSettings
from htl_agent.sinks.journal.outbox import Message
from htl_agent.sinks.kafka.outcome import Outcome

log = logging.getLogger(__name__)

_NO_TIMESTAMP = -1  # which a broker always accepts
_NO_TIMESTAMP_SECONDS = 300.0  # before this host's clock is tried again


class Connection:
    """Raises BrokerError, or InputError for a certificate or password file."""

    def __init__(self, settings: KafkaSettings, timeout: float) -> None:
        self._topic = settings.topic
        self._timeout = timeout
        self._session = Session(settings, timeout, may_create_topic=True)
        self._no_timestamps_until = 0.0
        timeout_ms = round(timeout * 1000)
        with self._session.explained("cannot connect"):
            self._producer = Producer(
                **self._session.options,
                acks="all",
                enable_idempotence=False,
                retries=0,  # the sink retries, from the journal
                max_in_flight_requests_per_connection=1,
                batch_size=256_000,
                compression_type=None if settings.compression == "none" else settings.compression,
                max_block_ms=timeout_ms,
                request_timeout_ms=timeout_ms,
                delivery_timeout_ms=2 * timeout_ms,
            )
        library_log.last_error = ""
        try:
            with self._session.explained(f"cannot find topic {self._topic}"):
                self._await_topic()
        except Exception:
            self.close()
            raise

    def deliver(self, messages: Sequence[Message]) -> Iterator[Outcome]:
        """Each message's outcome, in order. Raises at the first failure that is worth a retry."""
        library_log.last_error = ""
        with self._session.explained(f"cannot write to topic {self._topic}"):
            yield from self._deliver(messages)

    def close(self) -> None:
        self._producer.close()

    def _await_topic(self) -> None:
        try:
            self._producer.partitions_for(self._topic)
        except errors.KafkaTimeoutError:
            self._producer.client.leaders()  # which says more than a time-out does
            raise

    def _deliver(self, messages: Sequence[Message]) -> Iterator[Outcome]:
        has_timestamp = time.monotonic() >= self._no_timestamps_until
        timestamp = round(time.time() * 1000) if has_timestamp else _NO_TIMESTAMP
        futures = [self._send(message, timestamp) for message in messages]
        deadline = time.monotonic() + self._timeout
        for done, future in enumerate(futures):
            try:
                yield _outcome(future, deadline)
            except errors.KafkaError as error:
                # Otherwise a retry could join a batch that is still open, and fail with it.
                for pending in futures[done + 1 :]:
                    with suppress(errors.KafkaError):
                        _outcome(pending, deadline)
                if isinstance(error, errors.InvalidTimestampError) and has_timestamp:
                    log.warning(
                        "Kafka refuses this host's timestamps, so records go without: "
                        "check the clock here and on the brokers"
                    )
                    self._no_timestamps_until = time.monotonic() + _NO_TIMESTAMP_SECONDS
                    yield from self._deliver(messages[done:])
                # A broker that names the invalid record fails its neighbours with a bare error.
                elif any(isinstance(f.exception, errors.InvalidRecordError) for f in futures if f):
                    yield "rejected"
                else:
                    raise
                return

    def _send(self, message: Message, timestamp: int) -> Any:
        try:
            return self._producer.send(
                self._topic, message.value, message.key, timestamp_ms=timestamp
            )
        except errors.MessageSizeTooLargeError:
            return None


def _outcome(future: Any, deadline: float) -> Outcome:
    if future is None:
        return "too_large"
    try:
        future.get(max(deadline - time.monotonic(), 0.001))
    except (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError):
        return "too_large"  # the library has split the batch down to this record
    except errors.InvalidRecordError:
        return "rejected"
    return "sent"
