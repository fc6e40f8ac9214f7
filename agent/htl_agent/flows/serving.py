"""Which diagnosis model serves: the config's, else the registry's, else the bundled one."""

import logging
from pathlib import Path

from htl_agent.core.errors import InputError
from htl_agent.core.files import Stamp, stamp
from htl_agent.flows.classifier import Classifier
from htl_agent.flows.registry import BUNDLED_VERSION, DiagnosisRegistry
from htl_agent.models.registry import DIAGNOSIS

log = logging.getLogger(__name__)


class ServedClassifier:
    """A promoted model that does not load leaves the last one serving, and `error` says why."""

    def __init__(self, state_dir: Path, configured: Path | None) -> None:
        self.classifier = Classifier.load(configured)
        self.version = BUNDLED_VERSION
        self.error: str | None = None
        self._registry = None if configured else DiagnosisRegistry(state_dir)
        self._index = DiagnosisRegistry(state_dir).index_path(DIAGNOSIS)
        self._stamps: dict[Path, Stamp] = {self._index: None}
        self.refresh()

    def refresh(self) -> None:
        if self._registry is None or all(stamp(it) == was for it, was in self._stamps.items()):
            return
        self._stamps, self.error = {self._index: stamp(self._index)}, None
        try:
            wanted = self._registry.index().serving or BUNDLED_VERSION
            if wanted != self.version:
                path = self._registry.model_path(DIAGNOSIS, wanted)
                self._stamps[path] = stamp(path)  # a damaged file may be restored
                model = self._registry.load(DIAGNOSIS, wanted)
                self.classifier, self.version = Classifier(model, f"{DIAGNOSIS}@{wanted}"), wanted
                log.info("model %s: serving version %d", DIAGNOSIS, wanted)
        except InputError as error:
            self.error = str(error)
            log.warning("model %s: %s; version %d serves", DIAGNOSIS, error, self.version)
