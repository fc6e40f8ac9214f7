"""Keeping one name's serving version loaded while the registry changes."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from htl_agent.core.errors import InputError
from htl_agent.core.files import Stamp, stamp
from htl_agent.models.file import ModelFile
from htl_agent.models.registry import Registry

log = logging.getLogger(__name__)

RETRY_SECONDS = 30.0  # a load can fail for a passing cause, such as no free descriptor

Model = TypeVar("Model")


class Served(NamedTuple, Generic[Model]):
    version: int
    model: Model


@dataclass(frozen=True)
class ModelStatus:
    name: str
    version: int | None  # what is being scored
    wanted: int | None  # what the registry says should be
    error: str | None  # why the two differ, or why the registry cannot be read


class Reloader(Generic[Model]):
    """If the promoted version does not load, the loaded one stays, or else the last intact one.

    One thread calls `refresh`; any thread may read `served` and `status`.
    """

    def __init__(
        self, registry: Registry, name: str, build: Callable[[ModelFile, str], Model]
    ) -> None:
        self.served: Served[Model] | None = None
        self.status = ModelStatus(name, None, None, None)
        self._registry = registry
        self._name = name
        self._build = build
        self._id: str | None = None
        self._stamps: tuple[Stamp, Stamp] | None = None
        self._tried_at = 0.0
        self.refresh()

    def refresh(self) -> None:
        """Costs two `stat` calls while nothing changes."""
        before, served_before = self.status, self.served
        stamps, now = self._file_stamps(), time.monotonic()
        if stamps == self._stamps and not (before.error and now - self._tried_at > RETRY_SECONDS):
            return
        # Stamps from before the load, so that a change during it is seen next time.
        self._stamps, self._tried_at = stamps, now
        try:
            wanted, error = self._load()
        except Exception as failure:  # no file's content may stop the agent
            wanted, error = before.wanted, str(failure)
        version = self.served.version if self.served else None
        self.status = ModelStatus(self._name, version, wanted, error)
        if error and error != before.error:
            instead = "no stored version" if version is None else f"version {version}"
            log.warning("model %s: %s; %s serves", self._name, error, instead)
        elif self.served is not served_before and (version or served_before):
            log.info("model %s: serving version %s", self._name, version)

    def _load(self) -> tuple[int | None, str | None]:
        """Returns the promoted version, and why it does not serve."""
        index = self._registry.index(self._name)
        if index.serving is None:
            self.served = None
            return None, None
        ids = {version.number: version.id for version in index.versions}
        error = None
        for number in (index.serving, *reversed(index.previous)):
            is_loaded = self.served and (self.served.version, self._id) == (number, ids.get(number))
            if is_loaded or (self.served and error):
                break
            try:
                stored = self._registry.load(self._name, number)
                self.served = Served(number, self._build(stored, f"{self._name}@{number}"))
            except InputError as failure:
                error = error or str(failure)
            else:
                self._id = ids.get(number)
                break
        return index.serving, error

    def _file_stamps(self) -> tuple[Stamp, Stamp]:
        wanted = self.status.wanted
        model = None if wanted is None else stamp(self._registry.model_path(self._name, wanted))
        return stamp(self._registry.index_path(self._name)), model
