"""How a diagnosis model came about, as its manifest records it."""

from typing import Any

from htl_agent.models.file import ModelFile
from htl_trainer.reports.summary import Listing


class DiagnosisStory:
    def __init__(self, model: ModelFile) -> None:
        self._id = model.id
        self._manifest = model.manifest

    def as_json(self) -> dict[str, Any]:
        fields = ("parent", "method", "target", "rows", "scores", "details", "inputs")
        return {"id": self._id} | {name: getattr(self._manifest, name) for name in fields}

    def facts(self) -> dict[str, str]:
        manifest = self._manifest
        return {
            "Id": self._id,
            "Target": ", ".join(manifest.details["classes"]),
            "Method": manifest.method + (f", from {manifest.parent}" if manifest.parent else ""),
            "Learned from": f"{manifest.rows:,} {'flows' if manifest.parent else 'windows'}",
            "Inputs": f"{len(manifest.inputs):,}",
        }

    def listings(self) -> list[Listing]:
        scores: list[tuple[str, ...]] = [
            (name, f"{score:.3f}") for name, score in self._manifest.scores.items()
        ]
        inputs: list[tuple[str, ...]] = [(name,) for name in self._manifest.inputs]
        listings = [
            Listing("Scores on what it did not learn from", ("Score", "Value"), scores),
            Listing("The model's inputs", ("Feature",), inputs, folded=True),
        ]
        return [listing for listing in listings if listing.rows]
