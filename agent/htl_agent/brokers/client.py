"""kafka-python's network client, kept from hanging, spinning, leaking and flooding the log."""

import logging
from typing import Any

from kafka import errors
from kafka.net.compat import KafkaNetClient

from htl_agent.brokers.errors import BrokerError
from htl_agent.brokers.settings import KafkaSettings

_TIME_OUTS = (errors.KafkaTimeoutError, errors.RequestTimedOutError)
_VAGUE = (*_TIME_OUTS, errors.Cancelled, errors.NodeNotReadyError)


class _Causes(logging.Handler):
    """Takes the place of kafka-python's log, which repeats itself and, at debug, shows passwords.

    The library raises only time-outs. Why it could not connect is said nowhere but in that log.
    """

    latest = ""

    def emit(self, record: logging.LogRecord) -> None:
        for argument in record.args or ():
            if isinstance(argument, errors.KafkaError | OSError) and not isinstance(
                argument, _VAGUE
            ):
                self.latest = str(argument)

    def take_over(self) -> None:
        self.latest = ""
        logger = logging.getLogger("kafka")
        logger.setLevel(logging.WARNING)
        logger.propagate = False
        logger.addHandler(self)


causes = _Causes()


class Client(KafkaNetClient):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        """The library's own bootstrap waits for ever on a TLS handshake, and leaks if it fails."""
        super().__init__(**options)
        timeout_ms = options["bootstrap_timeout_ms"]
        bootstrap = self._manager.bootstrap_async(timeout_ms)
        self.poll(timeout_ms=timeout_ms, future=bootstrap)
        if not bootstrap.succeeded():
            # Closing fails it again, with words about the library's own insides.
            cause, failure = causes.latest, bootstrap.exception
            self.close()
            causes.latest = cause
            raise failure or errors.KafkaTimeoutError()

    def connection_delay(self, node_id: int) -> float:
        """Milliseconds to sleep. The library says 0 while it connects, and its sender spins."""
        return 100

    def maybe_connect(self, node_id: int, **options: Any) -> None:
        """The sender would meet a refused login again at once, without ever sleeping."""
        try:
            super().maybe_connect(node_id, **options)
        except errors.KafkaError as error:
            causes.latest = str(error)


def explain(
    error: Exception, problem: str, settings: KafkaSettings, timeout: float, password: str | None
) -> BrokerError:
    cause = str(error)
    if isinstance(error, _TIME_OUTS):
        cause = causes.latest or f"no answer in {timeout:g} s"
    if password:
        cause = cause.replace(password, "***")
    return BrokerError(f"{', '.join(settings.brokers)}: {problem}: {' '.join(cause.split())}")
