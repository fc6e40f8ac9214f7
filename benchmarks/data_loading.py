"""What it costs to load a day of rows from CSV."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.results import show
from htl_trainer.datasets.load import FeatureFile, Inputs, load_dataset

ROWS, FEATURES, START = 86_400, 1_000, 1_700_000_000


def write_day(features, labels):
    random = np.random.default_rng(0)
    # Parsing costs the same whether or not rows repeat, and writing them is much faster.
    lines = [",".join(f"{v:.2f}" for v in random.lognormal(3, 2, FEATURES)) for _ in range(200)]
    with features.open("w") as file:
        file.write(f"time,{','.join(f'counter{n}' for n in range(FEATURES))}\n")
        file.writelines(f"{START + row},{lines[row % len(lines)]}\n" for row in range(ROWS))
    labels.write_text("time,ms\n" + "".join(f"{START + row},{row % 7}\n" for row in range(ROWS)))


def main():
    with tempfile.TemporaryDirectory() as folder:
        features, labels = Path(folder, "day.csv"), Path(folder, "labels.csv")
        write_day(features, labels)
        started = time.process_time()
        dataset = load_dataset(Inputs([FeatureFile(features)]), labels, "ms")
        seconds = time.process_time() - started
    title = "loading {:,} x {:,}".format(*dataset.values.shape)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    show(f"{title}, CPU seconds", seconds, at_most=60, form="{:.0f}")
    show(f"{title}, peak GB", gigabytes, at_most=2, form="{:.2f}")


if __name__ == "__main__":
    main()
