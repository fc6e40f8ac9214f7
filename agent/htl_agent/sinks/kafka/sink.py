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
    dropped: dict[str, int]  # every reason is always there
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
        self._pause = _RETRY_SECONDS[0]
        self._suspects = 0  # this many records go one at a time
        self._quiet_until = 0.0
        self._sends_until = math.inf  # after that, a successor may have the cursor
        self._owes_all_clear = False
        self._renewing = threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="kafka", daemon=True)

    def start(self) -> None:
        if self.settings.brokers:
            self._outbox.skip_evicted()
            self._thread.start()

    def stop(self, timeout: float = 0.5) -> None:
        """Wait at most this long for one last batch. What stays unanswered is sent next time."""
        timeout = timeout if self._connected else 0
        self._sends_until = time.monotonic() + timeout
        self._stopping.set()
        self._journal.grown.set()
        if self._thread.is_alive():
            self._thread.join(timeout)

    def reconnect(self) -> None:
        """Log in afresh, with the certificate and password files as they are now."""
        self._renewing.set()
        self._journal.grown.set()

    def health(self) -> KafkaHealth:
        dropped = self._outbox.lost | self._outcomes
        sent = dropped.pop("sent")
        backlog = self._outbox.backlog() if self.settings.brokers else 0
        return KafkaHealth(self._connected, sent, backlog, dropped, self._last_error)

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._renewing.clear()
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
                # The spread keeps a fleet from returning to a broker all at once.
                self._stopping.wait(self._pause * random.uniform(0.5, 1))
                self._pause = min(2 * self._pause, _RETRY_SECONDS[1])
        self._connected = False

    def _follow(self, connection: "Connection") -> None:
        while not self._renewing.is_set() and time.monotonic() < self._sends_until:
            started, is_last = time.thread_time(), self._stopping.is_set()
            if messages := self._outbox.peek():
                self._deliver(connection, messages[:1] if self._suspects else messages)
            if is_last:
                return
            if messages and self._outbox.backlog():
                # A replay shares the interpreter with the polls, so it rests more than it works.
                self._stopping.wait(3 * (time.thread_time() - started))
            elif not self._stopping.is_set():
                self._journal.grown.wait(5)
                self._journal.grown.clear()

    def _deliver(self, connection: "Connection", messages: list[Message]) -> None:
        for message, outcome in zip(messages, connection.deliver(messages), strict=True):
            if outcome == "rejected" and len(messages) > 1:
                self._suspects = len(messages)  # a batch is refused whole for one record's fault
                return
            if self._outbox.acknowledge(message):
                self._outcomes[outcome] += 1
            self._suspects = max(0, self._suspects - 1)
            self._connected, self._pause = True, _RETRY_SECONDS[0]
            if outcome != "sent":
                self._report(f"dropped a record of {len(message.value)} bytes: {outcome}")
            elif self._owes_all_clear:
                self._owes_all_clear = False
                log.info("Kafka is taking records again")

    def _report(self, problem: str) -> None:
        self._last_error = problem
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _LOG_SECONDS
            self._owes_all_clear = True
            log.warning(
                "Kafka: %s (%d records wait in the journal)", problem, self._outbox.backlog()
            )


def probe(settings: KafkaSettings, timeout: float) -> str | None:
    """What keeps the agent from logging in and finding its topic, if anything. Sends no record."""
    if not settings.brokers:
        return None
    return problem_of(lambda: _connect(settings, timeout).close(), settings, timeout)


def _connect(settings: KafkaSettings, timeout: float) -> "Connection":
    from htl_agent.sinks.kafka.connection import Connection

    return Connection(settings, timeout)
