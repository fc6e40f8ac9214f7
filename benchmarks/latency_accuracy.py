"""Accuracy of `auto` after a change, on the KTH key-value and video traces.

Set HTL_REFERENCE_DATA to a folder that holds kth-kv and kth-vod. Name `kv` or `vod` to run one.

A source learns servers 1-3 on the first 35% of a key-value trace. The target gets N consecutive
labelled rows and no others, at five even starts between 35% and 60%, and is scored on the last
40%. A video trace is the source as a whole, and the other one is the target in the same way.
"""

import multiprocessing
import os
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from itertools import chain
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from htl_agent.latency.model import LatencyModel
from htl_trainer.datasets.load import FeatureFile, Inputs, load_dataset
from htl_trainer.latency.api import train, transfer
from htl_trainer.scores import nmae
from tests.support.services import part

CHANGES = {"scale out": range(1, 7), "migrate": range(4, 7)}
RATIO_TARGETS = {25: 1.10, 100: 1.04}
STARTS = 5


def marks(dataset):
    return int(0.35 * len(dataset.labels)), int(0.6 * len(dataset.labels))


def forest_error(known, scored):
    forest = RandomForestRegressor(100, max_features=1 / 3, min_samples_leaf=2, random_state=0)
    return nmae(scored.labels, forest.fit(known.values, known.labels).predict(scored.values))


def after_change(name, source, target, labels):
    """The means over the starts. A withheld row is scored as the median of the labels."""
    first, last = marks(target)
    scored = part(target, last)
    runs = defaultdict(list)
    for start in np.linspace(first, last - labels, STARTS).astype(int):
        known = part(target, start, start + labels)
        answers = LatencyModel(transfer([source], known).model).predict(scored.names, scored.values)
        given = ~np.isnan(answers.value)
        inside = (answers.lower <= scored.labels) & (scored.labels <= answers.upper)
        median = np.median(known.labels)
        runs["auto"].append(nmae(scored.labels, np.where(given, answers.value, median)))
        runs["median"].append(nmae(scored.labels, median))
        runs["forest"].append(forest_error(known, scored))
        runs["covered"].append(inside.sum() / max(1, given.sum()))
        runs["withheld"].append(1 - given.mean())
    means = {figure: float(np.mean(values)) for figure, values in runs.items()}
    print(
        f"{name}, N={labels}: NMAE {means['auto']:.4f} (target: under the median's "
        f"{means['median']:.4f} and a forest's {means['forest']:.4f}) "
        f"{verdict(means['auto'] < min(means['median'], means['forest']))}; "
        f"covered {means['covered']:.1%}, withheld {means['withheld']:.2%}",
        flush=True,
    )
    return means


def verdict(met):
    return "met" if met else "MISSED"


def one_trace(folder):
    """For each change, the all-labels forest's error and the figures at each N."""

    def servers(numbers):
        files = [FeatureFile(folder / f"node{n}.csv.gz", f"node{n}") for n in numbers]
        return load_dataset(Inputs(files), folder / "latency.csv", "ReadsAvg", "ms")

    before = servers(range(1, 4))
    first, last = marks(before)
    source = train(part(before, 0, first)).model
    changes = []
    for change, numbers in CHANGES.items():
        name, target = f"{folder.name} {change}", servers(numbers)
        with_all = forest_error(part(target, first, last), part(target, last))
        print(f"{name}, all labels: a forest's NMAE {with_all:.4f}", flush=True)
        by_labels = {labels: after_change(name, source, target, labels) for labels in RATIO_TARGETS}
        changes.append((with_all, by_labels))
    return changes


def key_value(folder):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        traces = pool.map(one_trace, [folder / "k1f", folder / "k2p"])
        with_all, results = zip(*chain.from_iterable(traces), strict=True)

    for labels, most in RATIO_TARGETS.items():
        error, covered, withheld = (
            np.mean([change[labels][figure] for change in results])
            for figure in ("auto", "covered", "withheld")
        )
        ratio = error / np.mean(with_all)
        print(
            f"N={labels}: NMAE {error:.4f} is {ratio:.3f} of the all-labels forest's "
            f"(target: at most {most:.2f}) {verdict(ratio <= most)}\n"
            f"N={labels}: intervals cover {covered:.1%} (target: 85% to 95%) "
            f"{verdict(0.85 <= covered <= 0.95)}\n"
            f"N={labels}: {withheld:.2%} withheld (target: at most 2%) {verdict(withheld <= 0.02)}"
        )


def video(folder):
    traces = {
        name: load_dataset(
            Inputs([FeatureFile(folder / name / "X.csv")]), folder / name / "Y.csv", "DispFrames"
        )
        for name in ("nine", "twelve")
    }
    for old, new in (("nine", "twelve"), ("twelve", "nine")):
        after_change(f"video {old} to {new}", train(traces[old]).model, traces[new], 100)


def main():
    root = os.environ.get("HTL_REFERENCE_DATA")
    for name, run in {"kv": key_value, "vod": video}.items():
        if name not in (sys.argv[1:] or [name]):
            continue
        if root and (folder := Path(root) / f"kth-{name}").is_dir():
            run(folder)
        else:
            print(f"skipped: $HTL_REFERENCE_DATA does not hold kth-{name}")


if __name__ == "__main__":
    main()
