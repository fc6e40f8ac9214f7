"""What `train` understood of its data, shown before it spends time on training."""

import warnings

import numpy as np

from htl_trainer.datasets.dataset import Dataset
from htl_trainer.datasets.table import some_of


def summary_facts(dataset: Dataset) -> dict[str, str]:
    low, median, high = np.nanquantile(dataset.labels, (0, 0.5, 1))
    unit = f"in {dataset.unit}" if dataset.unit else "with no unit"
    return {
        "Key": dataset.key,
        "Target": f"{dataset.target}, {unit}: median {median:.4g}, from {low:.4g} to {high:.4g}",
        "Features": f"{len(dataset.names):,}: {some_of(dataset.names)}",
        "Rows": f"{len(dataset.times):,}, of which {dataset.labelled.sum():,} have a label",
    }


def summary_json(dataset: Dataset) -> dict[str, object]:
    with warnings.catch_warnings(action="ignore"):  # a feature without values has no mean
        means = np.nanmean(dataset.values, axis=0, dtype=float).tolist()
    return {
        "key": dataset.key,
        "target": dataset.target,
        "unit": dataset.unit,
        "rows": len(dataset.times),
        "labels": int(dataset.labelled.sum()),
        "label_median": float(np.nanmedian(dataset.labels)),
        "feature_means": {n: float(f"{m:.6g}") for n, m in zip(dataset.names, means, strict=True)},
        "notes": dataset.notes,
    }
