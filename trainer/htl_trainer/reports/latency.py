"""The page that `train`, `transfer` and `evaluate` write."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from htl_trainer.datasets.dataset import Dataset
from htl_trainer.latency.types import Validation
from htl_trainer.reports import plots
from htl_trainer.reports.page import write_page
from htl_trainer.reports.story import Candidate, Listing


def write_report(
    path: Path,
    dataset: Dataset,
    series: Validation,
    *,
    title: str,
    introduction: str,
    facts: Mapping[str, str],
    listings: Sequence[Listing],
    candidates: Sequence[Candidate],
    importance: Mapping[str, float],
) -> None:
    quantity = f"{dataset.target} ({dataset.unit})" if dataset.unit else dataset.target
    drawn = [
        plots.over_time(series, quantity, dated=dataset.dated),
        plots.against_measured(series, quantity),
    ]
    if candidates:
        drawn.append(plots.candidate_errors(candidates))
    if importance:
        drawn.append(plots.importance(importance))
    size = f"{len(dataset.times):,} rows of {len(dataset.names):,} features"
    write_page(
        path,
        title=title,
        introduction=introduction,
        facts=facts,
        plots=drawn,
        listings=listings,
        notes=[size, *dataset.notes],
    )
