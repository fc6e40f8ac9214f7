"""Failures in talking to the brokers, and an attempt that cannot hang."""

import threading
from collections.abc import Callable

from htl_agent.brokers.settings import KafkaSettings
from htl_agent.core.errors import InputError


class BrokerError(Exception):
    """A failure that a later try may not meet. The message is one line, and holds no password."""


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, BrokerError | InputError) else repr(error)


def problem_of(action: Callable[[], object], settings: KafkaSettings, timeout: float) -> str | None:
    """Why `action`, whose requests each wait `timeout`, fails; or None."""
    problem: str | None = f"{', '.join(settings.brokers)}: no answer in {timeout:g} s"

    def attempt() -> None:
        nonlocal problem
        try:
            action()
            problem = None
        except Exception as error:
            problem = describe(error)

    # A name lookup cannot be given a time-out. The margin lets the attempt name its own cause.
    thread = threading.Thread(target=attempt, name="kafka-probe", daemon=True)
    thread.start()
    thread.join(2 * timeout + 2)
    return problem
