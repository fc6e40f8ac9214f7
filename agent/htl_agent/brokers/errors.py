"""Failures in talking to the brokers, and an attempt that cannot hang."""

import threading
from collections.abc import Callable

from htl_agent.brokers.settings import KafkaSettings
from htl_agent.core.errors import InputError


class BrokerError(Exception):
    """A failure that is worth a retry. The message is one line, and holds no password."""


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, BrokerError | InputError) else repr(error)


def problem_of(action: Callable[[], object], settings: KafkaSettings, timeout: float) -> str | None:
    """Why `action` fails, or None. `timeout` is how long each of its requests may take."""
    problem: str | None = f"{', '.join(settings.brokers)}: no answer in {timeout:g} s"

    def attempt() -> None:
        nonlocal problem
        try:
            action()
            problem = None
        except Exception as error:
            problem = describe(error)

    # A name lookup cannot be given a time-out. The margin lets `action` time out first.
    thread = threading.Thread(target=attempt, name="kafka-probe", daemon=True)
    thread.start()
    thread.join(2 * timeout + 2)
    return problem
