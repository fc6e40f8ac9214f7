"""A data set, checked and laid out for learning, with or without a source."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from htl_agent.core.errors import InputError
from htl_agent.core.feature_names import feature_key
from htl_agent.core.rows import Floats
from htl_trainer.datasets.dataset import Dataset
from htl_trainer.latency.layout import Layout
from htl_trainer.latency.learners import Sample
from htl_trainer.latency.link import Link
from htl_trainer.latency.statistics import Indices, Table, evenly
from htl_trainer.latency.types import MAX_FEATURES, MIN_LABELS
from htl_trainer.scores import pearson_ranking

_LABELLED_CELLS = 100_000_000  # a longer history is thinned evenly
_SEEN_ROWS, _SEEN_CELLS = 4000, 8_000_000
_LARGEST_LABEL = 1e24


def checked(dataset: Dataset, top: int | None) -> Dataset:
    """Without features that never have a value and rows that have none, in a fixed column order.

    The order is by name, so that the model does not depend on the order of a file's columns.
    """
    if len(dataset.names) > MAX_FEATURES:
        raise InputError(f"{len(dataset.names):,} features; the limit is {MAX_FEATURES:,}")
    if top is not None and top < 1:
        raise InputError(f"cannot keep the top {top} features: at least one is needed")
    keys = [feature_key(name) for name in dataset.names]
    order = np.array(sorted(range(len(keys)), key=keys.__getitem__), np.intp)
    for first, second in pairwise(order):
        if keys[first] == keys[second]:
            raise InputError(f"{dataset.names[first]} and {dataset.names[second]} are one feature")
    finite = np.isfinite(dataset.values)
    rows = np.flatnonzero(finite.any(axis=1))
    labels = np.where(np.isfinite(dataset.labels), dataset.labels, np.nan)[rows]
    if (count := np.count_nonzero(~np.isnan(labels))) < MIN_LABELS:
        raise InputError(
            f"too few labels: {count} rows have both features and {dataset.target}, "
            f"and at least {MIN_LABELS} are needed"
        )
    if np.nanmax(np.abs(labels)) > _LARGEST_LABEL:
        raise InputError(f"{dataset.target} has values beyond {_LARGEST_LABEL:g}")
    columns = order[np.count_nonzero(finite, axis=0)[order] > 0]
    if top is not None:
        ranking = pearson_ranking(
            dataset.values, np.where(dataset.labelled, dataset.labels, np.nan)
        )
        columns = columns[np.isin(columns, ranking[np.isin(ranking, columns)][:top])]
    return replace(
        dataset,
        names=tuple(dataset.names[column] for column in columns),
        values=dataset.values[np.ix_(rows, columns)].astype(np.float32, copy=False),
        times=dataset.times[rows],
        labels=labels,
    )


@dataclass(frozen=True, eq=False)
class Problem:
    dataset: Dataset
    layout: Layout
    link: Link
    labelled: Indices  # the data set's rows that are in `sample`
    sample: Sample
    seen_rows: Table  # a spread of all rows, with a label or without
    seen: Table  # their table

    @classmethod
    def of(
        cls, dataset: Dataset, link: Link | None = None, earlier: Table | None = None
    ) -> "Problem":
        """`earlier` are a source's rows under the data set's names."""
        width = len(dataset.names)
        labelled = np.flatnonzero(dataset.labelled)
        labelled = labelled[evenly(len(labelled), _LABELLED_CELLS // width)]
        most = max(100, min(_SEEN_ROWS, _SEEN_CELLS // width))
        # Labelled rows are among those seen, even if they are few among very many.
        seen = np.union1d(evenly(len(dataset.labels), most), labelled[evenly(len(labelled), 100)])
        rows = dataset.values[seen]
        layout = Layout.of(dataset.names, rows, earlier)
        labels = dataset.labels[labelled]
        link = link or Link.of(labels)
        sample = Sample.whole(layout.table(dataset.values[labelled]), link.apply(labels))
        return cls(dataset, layout, link, labelled, sample, rows, layout.table(rows))

    @property
    def measured(self) -> Floats:
        return self.dataset.labels[self.labelled]
