"""One source model, brought to bear on a new data set."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from htl_agent.core.rows import Floats
from htl_trainer.datasets.dataset import Dataset
from htl_trainer.latency.candidates import GUIDED, source_candidates
from htl_trainer.latency.contest import Entrant, compete
from htl_trainer.latency.learners import Sample
from htl_trainer.latency.link import Link
from htl_trainer.latency.mapping import match
from htl_trainer.latency.memory import Memory, capacity
from htl_trainer.latency.neural import rescaled
from htl_trainer.latency.problem import Problem
from htl_trainer.latency.statistics import Table, evenly
from htl_trainer.latency.types import FeatureMapping, Options
from htl_trainer.networks.network import Network
from htl_trainer.scores import nmae


@dataclass(frozen=True, eq=False)
class Lessons:
    """What a source's rows teach, where the two sides have features in common."""

    rows: Table  # under the new names
    sample: Sample
    residuals: Floats  # of the source on those rows, held out
    reach: float  # how much of its range of answers the new labelled rows span, up to 1
    entrants: Sequence[Entrant]

    @property
    def unseen(self) -> float:
        """The error to expect of any candidate at loads that the labelled rows do not reach."""
        return 2 * (1 - self.reach) * float(np.abs(self.residuals).mean())


@dataclass(frozen=True, eq=False)
class Inheritance:
    problem: Problem
    inherited: dict[str, str]  # new name -> the source's
    mapping: FeatureMapping
    network: Network  # answering on the problem's link
    lessons: Lessons | None

    @classmethod
    def of(cls, memory: Memory, dataset: Dataset, options: Options) -> "Inheritance":
        latest = memory.values[memory.inherited :]
        inherited, mapping = match(
            dataset.names, dataset.values, memory.names, latest, options.mapping
        )
        link, ratio = Link.shared(dataset.labels[dataset.labelled], memory.labels)
        labels, same_level = memory.labels * ratio, ratio == 1

        then, now = memory.link.apply(memory.labels), link.apply(labels)
        factor = now.std() / then.std() if then.std() else 1.0
        network = rescaled(memory.network, float(factor), float(now.mean() - factor * then.mean()))

        kept = evenly(len(labels), capacity(len(dataset.names)))
        rows = memory.under(dataset.names, inherited, kept)
        known = np.flatnonzero(np.isfinite(rows).any(axis=0))
        problem = Problem.of(dataset, link, rows)
        if not len(known):
            return cls(problem, inherited, mapping, network, None)
        source = Sample.whole(problem.layout.table(rows), now[kept])
        entrants, base = source_candidates(
            problem.layout, source, known, problem.seen, options.seed, same_level
        )
        before, after = (base.blend.predict(each.table).std() for each in (source, problem.sample))
        reach = float(after / before) if after < before else 1.0
        lessons = Lessons(rows, source, base.residuals, reach, entrants)
        return cls(problem, inherited, mapping, network, lessons)

    def trial(self) -> tuple[float, float | None]:
        """A cost by which to rank sources, and this one's validation NMAE.

        Where the labels cannot tell sources apart, the one that explains more of its own rows
        with the features that are left costs less.
        """
        if self.lessons is None:
            return np.inf, None
        sample, source = self.problem.sample, self.lessons.sample.labels
        # That one takes only a choice of features from the source, and would hide a poor one.
        entrants = [entrant for entrant in self.lessons.entrants if entrant.name != GUIDED]
        blended = compete(entrants, sample, unseen=self.lessons.unseen).blended
        missed = np.abs(sample.labels - blended).mean() + self.lessons.unseen + 1e-9
        unexplained = (np.abs(self.lessons.residuals).mean() + 1e-9) / (
            np.abs(source - np.median(source)).mean() + 1e-9
        )
        cost = len(blended) / 3 * np.log(missed) + np.log(unexplained)
        return float(cost), nmae(self.problem.measured, self.problem.link.undo(blended))
