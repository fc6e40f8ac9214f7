"""One service's models on the disk: the registry's versions, and the candidate beside them."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from htl_agent.core.errors import InputError
from htl_agent.core.feature_names import names_for_model
from htl_agent.core.units import conversion
from htl_agent.latency.model import LatencyModel
from htl_agent.latency.registry import LatencyRegistry
from htl_agent.latency.settings import ServiceSettings
from htl_agent.latency.watch_state import WatchDecision, watch_folder
from htl_agent.models.file import ModelFile, read_model
from htl_agent.models.registry import Index, Version
from htl_trainer.watcher.evidence import Duel, Labels
from htl_trainer.watcher.feed import Feed
from htl_trainer.watcher.jobs import CANDIDATE_FILE
from htl_trainer.watcher.memory import Candidate, Serving


class Shelf:
    def __init__(self, state_dir: Path, service: ServiceSettings) -> None:
        self.registry = LatencyRegistry(state_dir)
        self._service = service
        self._candidate = watch_folder(state_dir, service.name) / CANDIDATE_FILE

    def serving(self) -> Version | None:
        index = self.index()
        return next((it for it in index.versions if it.number == index.serving), None)

    def index(self) -> Index:
        name = self._service.name
        return self.registry.index(name) if self.registry.index_path(name).exists() else Index()

    def scorer(self, serving: Serving | None) -> LatencyModel | None:
        """None too for a damaged version, which answers nothing in the agent either."""
        if serving is None:
            return None
        try:
            return LatencyModel(self.registry.load(self._service.name, serving.version))
        except InputError:
            return None

    def candidate(self, candidate: Candidate, *, attachments: bool = False) -> ModelFile:
        model = read_model(self._candidate, "latency", attachments=attachments)
        if model.id != candidate.id:
            raise InputError(f"{self._candidate}: it is not the candidate that was trained")
        return model

    def drop_candidate(self) -> None:
        self._candidate.unlink(missing_ok=True)

    def duel(
        self,
        own: LatencyModel | None,
        rival: LatencyModel | None,
        labels: Labels,
        median: float,
        feed: Feed,
    ) -> Duel:
        answers = np.full((2, len(labels)), np.nan)
        for rows in feed.batches(labels.times):
            places = labels.times.searchsorted(rows.times - feed.step / 2)
            for side, model in enumerate((own, rival)):
                factor = model and conversion(model.manifest.unit, self._service.unit)
                if model and factor and rows.names:
                    names = names_for_model(model.manifest.inputs, rows.names)
                    answers[side, places] = model.predict(names, rows.values).value * factor
        return Duel(labels, answers[0], answers[1], median)


def with_provenance(model: ModelFile, order: WatchDecision) -> ModelFile:
    """The model as it enters the registry. The same order always gives the same id."""
    labels = {"since": order.labels_from, "until": order.labels_to, "count": order.labels_used}
    details = {**model.manifest.details, "trigger": order.trigger, "labels": labels}
    return replace(model, manifest=msgspec.structs.replace(model.manifest, details=details))
