"""One attempt to use the brokers: the options for its client, and its errors in one line each."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from kafka import errors

from htl_agent.brokers.client import TIME_OUTS, Client, TopicError, library_log
from htl_agent.brokers.errors import BrokerError
from htl_agent.brokers.options import client_options
from htl_agent.brokers.settings import KafkaSettings


class Session:
    """Raises InputError for a certificate or password file."""

    def __init__(self, settings: KafkaSettings, timeout: float, *, may_create_topic: bool) -> None:
        self._settings = settings
        self._timeout = timeout
        library_log.capture()
        self.options = client_options(settings) | {
            "kafka_client": partial(Client, settings.topic),
            "allow_auto_create_topics": may_create_topic,
            "bootstrap_timeout_ms": round(timeout * 1000),
            "reconnect_backoff_ms": 500,
            "reconnect_backoff_max_ms": 5000,
            "retry_backoff_ms": 500,
        }

    @contextmanager
    def explained(self, problem: str) -> Iterator[None]:
        """Turns the library's errors into a BrokerError."""
        try:
            yield
        except (errors.KafkaError, TopicError) as error:
            cause = str(error)
            if isinstance(error, TIME_OUTS):
                cause = library_log.last_error or f"no answer in {self._timeout:g} s"
            if password := self.options.get("sasl_plain_password"):
                cause = cause.replace(str(password), "***")
            brokers = ", ".join(self._settings.brokers)
            raise BrokerError(f"{brokers}: {problem}: {' '.join(cause.split())}") from None


def find_topic(settings: KafkaSettings, timeout: float) -> None:
    """Logs in and looks the topic up, without creating it."""
    session = Session(settings, timeout, may_create_topic=False)
    with session.explained("cannot connect"):
        client = Client(settings.topic, **session.options)
    with closing(client), session.explained(f"cannot find topic {settings.topic}"):
        client.leaders()
