"""Scoring each host row with the registry's serving models, which a thread keeps current."""

import logging
import threading
import time
from collections.abc import Container
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from htl_agent.core.errors import InputError
from htl_agent.core.feature_names import names_for_model
from htl_agent.core.files import Stamp, stamp
from htl_agent.core.records import Driver, PredictionRecord
from htl_agent.core.rows import HostRow
from htl_agent.latency.model import LatencyModel
from htl_agent.latency.registry import LatencyRegistry
from htl_agent.models.registry import DIAGNOSIS

log = logging.getLogger(__name__)

_RETRY_SECONDS = 30.0  # a load can fail for a passing cause, such as no free descriptor


@dataclass(frozen=True)
class ModelStatus:
    name: str
    version: int | None  # what is being scored
    wanted: int | None  # what the registry says should be
    error: str | None  # why the two differ, or why the registry cannot be read


class Serving(NamedTuple):
    version: int
    model: LatencyModel


class _Scorer:
    def __init__(self, name: str, version: int, model: LatencyModel, host: str) -> None:
        self.version = version
        self.id = model.id
        self.failure: str | None = None
        self._name = name
        self.model = model
        self._host = host
        self._row_names: tuple[str, ...] = ()
        self._model_names: tuple[str, ...] = ()

    def score(self, row: HostRow) -> PredictionRecord:
        manifest = self.model.manifest
        if row.names is not self._row_names:
            self._row_names = row.names
            self._model_names = names_for_model(manifest.inputs, row.names, self._host)
        about = (row.time, self._name, self.version, manifest.target, manifest.unit)
        try:
            answer = self.model.score(HostRow(row.time, self._model_names, row.values))
        except Exception as error:  # onnxruntime's errors share no narrower base
            self.failure = f"version {self.version} failed on a row: {error}"
            return PredictionRecord(*about, None, None, None, "model_failed", [])
        self.failure = None
        drivers = [Driver(*driver) for driver in answer.drivers]
        bounds = (answer.value, answer.lower, answer.upper)
        return PredictionRecord(*about, *bounds, answer.withheld, drivers)


@dataclass(frozen=True)
class _Slot:
    scorer: _Scorer | None = None
    wanted: int | None = None
    error: str | None = None
    stamps: tuple[Stamp, Stamp] | None = None  # of the index and the wanted file, when last read
    read_at: float = 0.0


class ServedModels:
    """The models that are serving at the start are loaded before the constructor returns."""

    def __init__(self, state_dir: Path, host: str, *, check_seconds: float = 1.0) -> None:
        self._registry = LatencyRegistry(state_dir)
        self._host = host
        self._slots: dict[str, _Slot] = {}  # replaced whole, so that `score` needs no lock
        self._listing_error: str | None = None
        self._closing = threading.Event()
        self._refresh()
        self._thread = threading.Thread(
            target=self._watch, args=(check_seconds,), name="models", daemon=True
        )
        self._thread.start()

    def score(self, row: HostRow, apart_from: Container[str] = ()) -> list[PredictionRecord]:
        slots = (slot for name, slot in self._slots.items() if name not in apart_from)
        return [slot.scorer.score(row) for slot in slots if slot.scorer]

    def serving(self, name: str) -> Serving | None:
        """For a service, which lines up its own rows."""
        scorer = self._slots.get(name, _Slot()).scorer
        return Serving(scorer.version, scorer.model) if scorer else None

    def status(self) -> list[ModelStatus]:
        """One for each name. A registry that cannot be listed has an entry with an empty name."""
        found = [
            ModelStatus(name, slot.scorer.version, slot.wanted, slot.error or slot.scorer.failure)
            if slot.scorer
            else ModelStatus(name, None, slot.wanted, slot.error)
            for name, slot in self._slots.items()
        ]
        if error := self._listing_error:
            found.append(ModelStatus("", None, None, error))
        return found

    def close(self) -> None:
        self._closing.set()
        self._thread.join(timeout=2)

    def _watch(self, check_seconds: float) -> None:
        while not self._closing.wait(check_seconds):
            self._refresh()

    def _refresh(self) -> None:
        try:
            names = [name for name in self._registry.names() if name != DIAGNOSIS]
        except (InputError, OSError) as error:
            if str(error) != self._listing_error:
                log.warning("%s", error)
            self._listing_error = str(error)
            return
        self._listing_error = None
        self._slots = {name: self._current(name, self._slots.get(name, _Slot())) for name in names}

    def _current(self, name: str, old: _Slot) -> _Slot:
        stamps = self._stamps(name, old.wanted)
        now = time.monotonic()
        if stamps == old.stamps and not (old.error and now - old.read_at > _RETRY_SECONDS):
            return old
        try:
            new = self._load(name, old.scorer)
        except Exception as error:  # whatever a file holds, this thread must live
            new = replace(old, error=str(error))
        if new.error and new.error != old.error:
            instead = f"version {new.scorer.version} serves" if new.scorer else "nothing serves"
            log.warning("model %s: %s; %s", name, new.error, instead)
        elif new.scorer and new.scorer is not old.scorer:
            log.info("model %s: serving version %d", name, new.scorer.version)
        # Stamps from before the load, so that a change during it is seen next time.
        return replace(new, stamps=stamps, read_at=now)

    def _load(self, name: str, running: _Scorer | None) -> _Slot:
        index = self._registry.index(name)
        if index.serving is None:
            return _Slot()
        ids = {version.number: version.id for version in index.versions}
        failure = None
        for number in (index.serving, *reversed(index.previous)):
            if running and (failure or (running.version, running.id) == (number, ids.get(number))):
                return _Slot(running, index.serving, failure)
            try:
                model = LatencyModel(self._registry.load(name, number), f"{name}@{number}")
            except InputError as error:
                failure = failure or str(error)
            else:
                return _Slot(_Scorer(name, number, model, self._host), index.serving, failure)
        return _Slot(running, index.serving, failure)

    def _stamps(self, name: str, wanted: int | None) -> tuple[Stamp, Stamp]:
        model = None if wanted is None else stamp(self._registry.model_path(name, wanted))
        return stamp(self._registry.index_path(name)), model
