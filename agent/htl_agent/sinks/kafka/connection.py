"""A kafka-python producer that cannot hang, spin, leak or flood the log. Used until it fails."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from kafka import KafkaProducer, errors

from htl_agent.brokers.client import Client, causes, explain
from htl_agent.brokers.errors import BrokerError
from htl_agent.brokers.options import client_options
from htl_agent.brokers.settings import KafkaSettings
from htl_agent.sinks.journal.outbox import Message
from htl_agent.sinks.kafka.outcome import Outcome


class _Producer(KafkaProducer):  # type: ignore[misc]
    """Closes at once, also from its exit hook: what it has not sent is still in the journal."""

    def flush(self, timeout: float | None = None) -> None:
        pass

    def close(self, timeout: float | None = None, null_logger: bool = False) -> None:
        super().close(0, null_logger)


class Connection:
    """Raises BrokerError, or InputError for a certificate or password file."""

    def __init__(self, settings: KafkaSettings, timeout: float) -> None:
        self._settings = settings
        self._timeout = timeout
        options = client_options(settings)
        self._password = options.get("sasl_plain_password")
        timeout_ms = round(timeout * 1000)
        causes.take_over()
        try:
            self._producer = _Producer(
                **options,
                kafka_client=Client,
                acks="all",
                enable_idempotence=False,
                retries=0,  # the journal is what retries
                max_in_flight_requests_per_connection=1,
                batch_size=256_000,
                bootstrap_timeout_ms=timeout_ms,
                max_block_ms=timeout_ms,
                request_timeout_ms=timeout_ms,
                delivery_timeout_ms=2 * timeout_ms,
                reconnect_backoff_ms=500,
                retry_backoff_ms=500,
            )
        except errors.KafkaError as error:
            raise self._explain(error, "cannot connect") from None
        causes.latest = ""
        try:
            self._producer.partitions_for(settings.topic)
        except errors.KafkaError as error:
            failure = self._explain(error, f"cannot find topic {settings.topic}")
            self.close()
            raise failure from None

    def deliver(self, messages: Sequence[Message]) -> Iterator[Outcome]:
        """Each message's own outcome, in order. Raises at the first that is worth another try."""
        causes.latest = ""
        futures = []
        try:
            futures = [self._send(message) for message in messages]
            deadline = time.monotonic() + self._timeout
            for future in futures:
                yield _outcome(future, max(deadline - time.monotonic(), 0.001))
        except errors.KafkaError as error:
            # A broker that names the invalid record fails its neighbours with a bare error.
            if any(isinstance(f.exception, errors.InvalidRecordError) for f in futures if f):
                yield "rejected"
                return
            raise self._explain(error, f"cannot write to topic {self._settings.topic}") from None

    def _send(self, message: Message) -> Any:
        try:
            return self._producer.send(self._settings.topic, message.value, message.key)
        except errors.MessageSizeTooLargeError:
            return None

    def _explain(self, error: Exception, problem: str) -> BrokerError:
        return explain(error, problem, self._settings, self._timeout, self._password)

    def close(self) -> None:
        self._producer.close()


def _outcome(future: Any, timeout: float) -> Outcome:
    if future is None:
        return "too_large"
    try:
        future.get(timeout)
    except (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError):
        return "too_large"  # the library has split the batch down to this record
    except errors.InvalidRecordError:
        return "rejected"
    return "sent"
