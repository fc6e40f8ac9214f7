"""The study's scores by setup, beside those that the paper's text gives."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import msgspec
import numpy as np

from htl_agent.core.rows import Floats
from htl_trainer.study.diagnosis.plan import Result, Setup

PAPER = {
    Setup(scope="own", features="ss", selected=True): "0.97",
    Setup(scope="own", learner="tree", features="ss", selected=True): "0.95",
    Setup(scope="own", learner="xgboost", features="ss", selected=True): "0.96-0.97",
    Setup(scope="own", learner="network", features="ss", selected=True): "0.92-0.97",
    Setup(scope="own", learner="xgboost", features="netstat", selected=True): "0.96-0.97",
    Setup(scope="own", features="7 raw"): "0.97",
    Setup(scope="own", learner="xgboost", features="7 raw"): "0.978",
    Setup(scope="own"): "0.94",
    Setup(scope="own", samples=30): "over 0.93",
    Setup(scope="others", learner="xgboost", features="7 raw"): "0.58, lowest 0.20",
    Setup(scope="others", features="7 raw"): "0.60-0.61",
    Setup(scope="others", learner="xgboost"): "0.84, lowest 0.64",
    Setup(scope="others"): "0.88, lowest 0.76",
    Setup(scope="others", features="4 ratios"): "0.86-0.87",
    Setup(scope="others", classes=5): "over 0.95",
    Setup(scope="others", cca="cubic"): "0.87",
    Setup(scope="others", cca="htcp"): "0.85",
    Setup(scope="others", cca="bbr"): "0.92",
}


class Score(msgspec.Struct, frozen=True, tag_field="kind", tag="score"):
    setup: Setup
    networks: int  # that it was trained on, one at a time
    macro_f: float
    lowest: float  # on any one network; with a `cca`, from any one
    paper: str | None


class Outcomes:
    """Results by setup. Asking for one that was not run raises KeyError."""

    def __init__(self, results: Sequence[Result]) -> None:
        self.results: dict[Setup, dict[str, Result]] = {}
        for result in results:
            self.results.setdefault(result.trial.setup, {})[result.trial.network] = result

    def f(self, setup: Setup, scored_on: str | None = None) -> Floats:
        """Mean F for each training network. A `cca` is scored on itself by default."""
        return np.array([fmean(scores) for scores in self._scores(setup, scored_on)])

    def series(self, field: str) -> dict[int, Floats]:
        """F for each value of `samples` or `second`."""
        return {getattr(it, field): self.f(it) for it in self.results if getattr(it, field)}

    def search_gains(self, learner: str) -> Floats:
        untuned = Setup(scope="others", learner=learner)
        tuned = msgspec.structs.replace(untuned, tuned=True)
        searched = [network in self.results[tuned] for network in self.results[untuned]]
        return self.f(tuned) - self.f(untuned)[searched]

    def scores(self) -> list[Score]:
        return [
            Score(
                setup,
                len(results),
                fmean(self.f(setup)),
                min(map(min, self._scores(setup, None))),
                PAPER.get(setup),
            )
            for setup, results in self.results.items()
        ]

    def _scores(self, setup: Setup, scored_on: str | None) -> Iterator[list[float]]:
        only = scored_on or setup.cca
        for result in self.results[setup].values():
            yield [result.scores[only]] if only else list(result.scores.values())
