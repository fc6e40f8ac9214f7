"""The thread that moves the journal's cursor as Kafka acknowledges records."""

import logging
import math
import random
import threading
import time
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from htl_agent.brokers.errors import describe, problem_of
from htl_agent.brokers.settings import KafkaSettings
from htl_agent.sinks.journal import Journal
from htl_agent.sinks.journal.outbox import Message, Outbox

if TYPE_CHECKING:
    from htl_agent.sinks.kafka.connection import Connection

log = logging.getLogger(__name__)

_RETRY_SECONDS = (0.5, 15.0)
_LOG_SECONDS = 300.0


@dataclass(frozen=True, slots=True)
class KafkaHealth:
    """Counts are since the sink was made."""

    connected: bool
    sent: int
    backlog: int
    dropped: dict[str, int]  # by reason, zeros included
    last_error: str | None


class KafkaSink:
    """Does nothing unless brokers are named. To change its settings, stop it and make another."""

    def __init__(self, settings: KafkaSettings, journal: Journal) -> None:
        self.settings = settings
        self._journal = journal
        self._outbox = Outbox(journal)
        self._outcomes = {"sent": 0, "rejected": 0, "too_large": 0}
        self._connected = False
        self._last_error: str | None = None
        self._backoff = _RETRY_SECONDS[0]
        self._send_singly = 0  # records to send one at a time, to find an invalid one
        self._next_log_time = 0.0
        self._stop_deadline = math.inf  # after it, another sink may own the cursor
        self._log_recovery = False
        self._reconnecting = threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="kafka", daemon=True)

    def start(self) -> None:
        if self.settings.brokers:
            self._outbox.skip_evicted()
            self._thread.start()

    def stop(self, timeout: float = 0.5) -> None:
        """Wait at most this long for one last batch. What stays unanswered is sent next time."""
        timeout = timeout if self._connected else 0
        self._stop_deadline = time.monotonic() + timeout
        self._stopping.set()
        self._journal.grown.set()
        if self._thread.is_alive():
            self._thread.join(timeout)

    def reconnect(self) -> None:
        """Log in afresh, with the certificate and password files as they are now."""
        self._reconnecting.set()
        self._journal.grown.set()

    def health(self) -> KafkaHealth:
        dropped = self._outbox.lost | self._outcomes
        sent = dropped.pop("sent")
        backlog = self._outbox.backlog() if self.settings.brokers else 0
        return KafkaHealth(self._connected, sent, backlog, dropped, self._last_error)

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._reconnecting.clear()
            try:
                with closing(_connect(self.settings, self.settings.timeout_seconds)) as connection:
                    # After a failure, only an acknowledgement shows that the trouble is over.
                    self._connected = self._last_error is None or not self._outbox.backlog()
                    self._follow(connection)
            except Exception as error:  # whatever the library throws, the sink must live on
                self._connected = False
                if not self._stopping.is_set():
                    self._report(describe(error))
                    self._outbox.skip_evicted()
                # Jitter keeps a fleet from reconnecting all at once.
                self._stopping.wait(self._backoff * random.uniform(0.5, 1))
                self._backoff = min(2 * self._backoff, _RETRY_SECONDS[1])
        self._connected = False

    def _follow(self, connection: "Connection") -> None:
        while not self._reconnecting.is_set() and time.monotonic() < self._stop_deadline:
            started, is_last = time.thread_time(), self._stopping.is_set()
            if messages := self._outbox.peek():
                self._deliver(connection, messages[:1] if self._send_singly else messages)
            if is_last:
                return
            if messages and self._outbox.backlog():
                # A replay shares the GIL with the polls, so it takes a quarter of a core at most.
                self._stopping.wait(3 * (time.thread_time() - started))
            elif not self._stopping.is_set():
                self._journal.grown.wait(5)
                self._journal.grown.clear()

    def _deliver(self, connection: "Connection", messages: list[Message]) -> None:
        for message, outcome in zip(messages, connection.deliver(messages), strict=True):
            if outcome == "rejected" and len(messages) > 1:
                self._send_singly = len(messages)  # one invalid record fails its whole batch
                return
            if self._outbox.acknowledge(message):
                self._outcomes[outcome] += 1
            self._send_singly = max(0, self._send_singly - 1)
            self._connected, self._backoff = True, _RETRY_SECONDS[0]
            if outcome != "sent":
                self._report(f"dropped a record of {len(message.value)} bytes: {outcome}")
            elif self._log_recovery:
                self._log_recovery = False
                log.info("Kafka is taking records again")

    def _report(self, problem: str) -> None:
        self._last_error = problem
        if time.monotonic() >= self._next_log_time:
            self._next_log_time = time.monotonic() + _LOG_SECONDS
            self._log_recovery = True
            log.warning(
                "Kafka: %s (%d records wait in the journal)", problem, self._outbox.backlog()
            )


def probe(settings: KafkaSettings, timeout: float) -> str | None:
    """Why the agent cannot log in and find its topic, or None. Changes nothing on the brokers."""
    if not settings.brokers:
        return None
    from htl_agent.brokers.session import find_topic

    return problem_of(lambda: find_topic(settings, timeout), settings, timeout)


def _connect(settings: KafkaSettings, timeout: float) -> "Connection":
    from htl_agent.sinks.kafka.connection import Connection

    return Connection(settings, timeout)
