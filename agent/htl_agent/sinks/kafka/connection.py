"""A kafka-python producer that cannot hang, spin, leak or flood the log. Used until it fails."""

import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any

from kafka import KafkaProducer, errors
from kafka.net.compat import KafkaNetClient

from htl_agent.sinks.journal.outbox import Message
from htl_agent.sinks.kafka.options import client_options
from htl_agent.sinks.kafka.outcome import DeliveryError, Outcome
from htl_agent.sinks.kafka.settings import KafkaSettings

_TIME_OUTS = (errors.KafkaTimeoutError, errors.RequestTimedOutError)
_VAGUE = (*_TIME_OUTS, errors.Cancelled, errors.NodeNotReadyError)


class _Causes(logging.Handler):
    """Takes the place of kafka-python's log, which repeats itself and, at debug, shows passwords.

    The library raises only time-outs. Why it could not connect is said nowhere but in that log.
    """

    latest = ""

    def emit(self, record: logging.LogRecord) -> None:
        for argument in record.args or ():
            if isinstance(argument, Exception) and not isinstance(argument, _VAGUE):
                self.latest = str(argument)

    def take_over(self) -> None:
        self.latest = ""
        logger = logging.getLogger("kafka")
        logger.setLevel(logging.WARNING)
        logger.propagate = False
        logger.addHandler(self)


_causes = _Causes()


class _Client(KafkaNetClient):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        """The producer's own bootstrap waits for ever on a TLS handshake, and leaks if it fails."""
        super().__init__(**options)
        timeout_ms = options["bootstrap_timeout_ms"]
        bootstrap = self._manager.bootstrap_async(timeout_ms)
        self.poll(timeout_ms=timeout_ms, future=bootstrap)
        if not bootstrap.succeeded():
            cause = _causes.latest
            self.close()
            _causes.latest = cause
            raise bootstrap.exception or errors.KafkaTimeoutError()

    def connection_delay(self, node_id: int) -> float:
        """Milliseconds to sleep. The library says 0 while it connects, and its sender spins."""
        return 100

    def maybe_connect(self, node_id: int, **options: Any) -> None:
        """The sender would meet a refused login again at once, without ever sleeping."""
        try:
            super().maybe_connect(node_id, **options)
        except errors.KafkaError as error:
            _causes.latest = str(error)


class _Producer(KafkaProducer):  # type: ignore[misc]
    """Closes at once, also from its exit hook: what it has not sent is still in the journal."""

    def flush(self, timeout: float | None = None) -> None:
        pass

    def close(self, timeout: float | None = None, null_logger: bool = False) -> None:
        super().close(0, null_logger)


class Connection:
    """Raises DeliveryError, or InputError for a certificate or password file."""

    def __init__(self, settings: KafkaSettings, timeout: float) -> None:
        self._settings = settings
        self._timeout = timeout
        options = client_options(settings)
        self._password = options.get("sasl_plain_password")
        timeout_ms = round(timeout * 1000)
        _causes.take_over()
        try:
            self._producer = _Producer(
                **options,
                kafka_client=_Client,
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
        _causes.latest = ""
        try:
            self._producer.partitions_for(settings.topic)
        except errors.KafkaError as error:
            failure = self._explain(error, f"cannot find topic {settings.topic}")
            self.close()
            raise failure from None

    def deliver(self, messages: Sequence[Message]) -> Iterator[Outcome]:
        """Each message's own outcome, in order. Raises at the first that is worth another try."""
        _causes.latest = ""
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

    def _explain(self, error: Exception, problem: str) -> DeliveryError:
        cause = str(error)
        if isinstance(error, _TIME_OUTS):
            cause = _causes.latest or f"no answer in {self._timeout:g} s"
        if self._password:
            cause = cause.replace(self._password, "***")
        brokers = ", ".join(self._settings.brokers)
        return DeliveryError(f"{brokers}: {problem}: {' '.join(cause.split())}")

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
