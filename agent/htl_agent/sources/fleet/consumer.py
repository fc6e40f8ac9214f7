"""The thread that reads the fleet's topic, reconnects, and keeps its bookmark."""

import logging
import random
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from htl_agent.brokers.errors import describe
from htl_agent.brokers.settings import KafkaSettings
from htl_agent.sources.fleet.bookmark import Bookmark
from htl_agent.sources.fleet.intake import Intake
from htl_agent.sources.fleet.topic import Topic

log = logging.getLogger(__name__)

_REVIEW_SECONDS = 5.0
_UNFLUSHED_BYTES = 4_000_000
_RETRY_SECONDS = (0.5, 15.0)


class FleetConsumer:
    """`flush` waits until the accepted rows are on the disk, and says whether they are."""

    def __init__(
        self,
        settings: KafkaSettings,
        intake: Intake,
        bookmark: Bookmark,
        path: Path,
        flush: Callable[[float], bool],
    ) -> None:
        self.connected = False
        self.error: str | None = None
        self.lag: float | None = None
        self.bookmark = bookmark
        self._settings = settings
        self._intake = intake
        self._path = path
        self._flush = flush
        self._pause = _RETRY_SECONDS[0]
        self._tidied = 0.0
        self._unflushed = 0
        self._stopping = threading.Event()
        self._handing = threading.Lock()
        threading.Thread(target=self._run, name="fleet", daemon=True).start()

    def stop(self) -> None:
        """No row is handed on after this returns. A request in flight is not waited for."""
        self._stopping.set()
        with self._handing:
            pass

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                with closing(Topic(self._settings, self._settings.timeout_seconds)) as topic:
                    self._follow(topic)
            except Exception as error:  # whatever the library throws, the consumer must live on
                if self.error is None and not self._stopping.is_set():
                    log.warning("cannot read the fleet's rows: %s", describe(error))
                self.connected, self.error, self.lag = False, describe(error), None
                self._stopping.wait(self._pause * random.uniform(0.5, 1))
                self._pause = min(2 * self._pause, _RETRY_SECONDS[1])

    def _follow(self, topic: Topic) -> None:
        while not self._stopping.is_set():
            topic.follow(self.bookmark.positions)
            self.connected = True
            review = time.monotonic() + _REVIEW_SECONDS
            while time.monotonic() < review:
                if not self._hand_on(topic):
                    return
            if self.error:
                log.info("reading the fleet's rows again")
            self.error, self._pause = None, _RETRY_SECONDS[0]
            self._save()

    def _hand_on(self, topic: Topic) -> bool:
        """One poll. Returns whether to go on."""
        messages = topic.poll()
        now = time.time()
        with self._handing:
            for key, value, caught_up in messages:
                if self._stopping.is_set():
                    break
                self._intake.take(key, value, now, caught_up=caught_up)
            if self._stopping.is_set():
                return False
            self.bookmark.positions = dict(topic.positions)
            self._intake.outcomes["passed_over"] += topic.passed_over
            topic.passed_over = 0
            if not 0 <= now - self._tidied < 1:
                self._intake.tidy(now)
                self._tidied, self.lag = now, self._intake.lag()
                self.bookmark.clocks = self._intake.clocks()
        self._unflushed += sum(len(message.value or b"") for message in messages)
        if self._unflushed > _UNFLUSHED_BYTES:  # a catch-up must not outrun the disk
            self._flush(1.0)
            self._unflushed = 0
        return True

    def _save(self) -> None:
        if self._flush(1.0) and not self._stopping.is_set():
            # The journal's own health shows a disk that cannot be written.
            with suppress(OSError):
                self.bookmark.save(self._path)
