"""Keeping what is usual over a restart."""

import logging
import threading
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from htl_agent.core.errors import InputError
from htl_agent.core.files import write_atomically
from htl_agent.core.formats import OtherFormat, read_stored
from htl_agent.core.rows import Floats
from htl_agent.flows.measure.work.meter import WorkMeter
from htl_agent.flows.measure.work.roster import MAX_SUBJECTS
from htl_agent.flows.measure.work.sums import Sum
from htl_agent.sources.tcp.sockets import ENDS

log = logging.getLogger(__name__)

STATE_FILE = "usual-work.json"
FORMAT = 1
_FIRST_SAVE_SECONDS, _SAVE_SECONDS = 30, 600
_FRESH_SECONDS = 3600  # for which the last rates before a stop still tell what to expect
_MAX_SUM, _MAX_LOG = 1e30, 50
_COUNTS_OF_LOGS = {"log_time": "timed", "log_request_bytes": "sized", "log_answer_bytes": "sized"}


class _Subject(msgspec.Struct, omit_defaults=True):
    key: int
    is_server: bool
    peer: bytes
    port: int
    level: dict[str, float]
    lately: dict[str, float]
    namespace: int = 0


class _Stored(msgspec.Struct):
    format: int
    time: float
    subjects: list[_Subject]


class UsualStore:
    def __init__(self, state_dir: Path) -> None:
        self._path: Path | None = state_dir / STATE_FILE
        self._started_at: float | None = None
        self._saved_at = 0.0
        self._writer: threading.Thread | None = None

    def load(self, meter: WorkMeter, monotonic: float, wall: float) -> None:
        self._started_at = self._saved_at = monotonic
        try:
            stored = read_stored(self._path, _Stored, FORMAT) if self._path else None
        except InputError as error:
            log.warning("usual response times are learned afresh: %s", error)
            self._path = None if isinstance(error, OtherFormat) else self._path
            return
        subjects = {it.key: it for it in stored.subjects if _is_sound(it)} if stored else {}
        for slot, it in enumerate(kept := list(subjects.values())[:MAX_SUBJECTS]):
            meter.roster.assign(slot, it.key, monotonic)
            ends = np.zeros(1, ENDS)
            ends["peer"], ends["local_port" if it.is_server else "peer_port"] = (
                list(it.peer),
                it.port % 65536,
            )
            ends["namespace"] = it.namespace % 2**32
            meter.roster.ends[slot], meter.roster.is_server[slot] = ends[0], it.is_server
        meter.fit()
        for slot, it in enumerate(kept):
            meter.usual.level[:, slot] = _in_order(it.level)
            if stored and abs(wall - stored.time) < _FRESH_SECONDS:
                meter.usual.lately[:, slot] = _in_order(it.lately)
        meter.usual.derive()

    def save_if_due(self, meter: WorkMeter, monotonic: float, wall: float) -> None:
        """Often at first, so that an early crash does not lose all that was learned."""
        age = self._saved_at - (self._started_at or 0)
        if monotonic - self._saved_at >= min(max(age, _FIRST_SAVE_SECONDS), _SAVE_SECONDS):
            self._saved_at = monotonic
            self.save(meter, wall, wait_seconds=0)

    def save(self, meter: WorkMeter, wall: float, wait_seconds: float) -> None:
        """A disk that hangs must hold up neither a poll nor the shutdown."""
        roster, usual = meter.roster, meter.usual
        self.wait(wait_seconds)
        is_busy = self._writer and self._writer.is_alive()
        slots = np.flatnonzero(usual.is_known | usual.is_checks)
        if not self._path or is_busy or not len(slots):
            return
        subjects = [
            _Subject(
                roster.keys[slot],
                is_server := bool(roster.is_server[slot]),
                roster.ends["peer"][slot].tobytes(),
                int(roster.ends["local_port" if is_server else "peer_port"][slot]),
                _by_name(usual.level[:, slot]),
                _by_name(usual.lately[:, slot]),
                int(roster.ends["namespace"][slot]),
            )
            for slot in slots.tolist()
        ]
        content = msgspec.json.encode(_Stored(FORMAT, wall, subjects))
        self._writer = threading.Thread(target=_write, args=(self._path, content), daemon=True)
        self._writer.start()
        self.wait(wait_seconds)

    def wait(self, seconds: float) -> None:
        if self._writer:
            self._writer.join(seconds)


def _is_sound(it: _Subject) -> bool:
    def are_possible(sums: dict[str, float]) -> bool:
        return all(
            abs(value) <= _MAX_LOG * sums.get(_COUNTS_OF_LOGS[name], 0)
            if name in _COUNTS_OF_LOGS
            else value < _MAX_SUM
            for name, value in sums.items()
        )

    has_ends = len(it.peer) == 16 and 0 <= it.key < 2**64
    return has_ends and are_possible(it.level) and are_possible(it.lately)


def _in_order(sums: dict[str, float]) -> list[float]:
    """Only a sum of logarithms may be negative."""
    kept = {name: it for name, it in sums.items() if it > 0 or name in _COUNTS_OF_LOGS}
    return [kept.get(it.name, 0) for it in Sum]


def _by_name(sums: Floats) -> dict[str, float]:
    return {it.name: value for it, value in zip(Sum, sums.tolist(), strict=True) if value}


def _write(path: Path, content: bytes) -> None:
    with suppress(OSError):  # the journal reports a disk that cannot be written
        write_atomically(path, content, 0o600)
