"""What it costs to load a day of rows from CSV, and to refuse a file that is over the limit."""

import gzip
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.results import show
from htl_agent.core.errors import InputError
from htl_trainer.datasets.load import FeatureFile, Inputs, load_dataset, load_features
from htl_trainer.datasets.table import MAX_CELLS

ROWS, FEATURES, START = 86_400, 1_000, 1_700_000_000
HEADER = f"time,{','.join(f'counter{n}' for n in range(FEATURES))}\n"


def some_rows():
    """Parsing costs the same whether or not rows repeat, and writing them is much faster."""
    random = np.random.default_rng(0)
    return [",".join(f"{v:.2f}" for v in random.lognormal(3, 2, FEATURES)) for _ in range(200)]


def load_a_day(folder):
    features, labels, lines = Path(folder, "day.csv"), Path(folder, "labels.csv"), some_rows()
    with features.open("w") as file:
        file.write(HEADER)
        file.writelines(f"{START + row},{lines[row % len(lines)]}\n" for row in range(ROWS))
    labels.write_text("time,ms\n" + "".join(f"{START + row},{row % 7}\n" for row in range(ROWS)))
    started = time.process_time()
    dataset = load_dataset(Inputs([FeatureFile(features)]), labels, "ms")
    seconds = time.process_time() - started
    title = "loading {:,} x {:,}".format(*dataset.values.shape)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    show(f"{title}, CPU seconds", seconds, at_most=5, form="{:.1f}")
    show(f"{title}, peak GB", gigabytes, at_most=2, form="{:.2f}")


def refuse_too_much(folder):
    path, lines = Path(folder, "week.csv.gz"), some_rows()[:2] * 500
    member = gzip.compress("".join(f"{START},{line}\n" for line in lines).encode())
    members = MAX_CELLS // FEATURES // len(lines) + 1
    path.write_bytes(gzip.compress(HEADER.encode()) + member * members)
    started = time.process_time()
    try:
        load_features(Inputs([FeatureFile(path)]))
    except InputError:
        seconds = time.process_time() - started
        show("refusing a file just over the limit, CPU seconds", seconds, at_most=2, form="{:.1f}")
    else:
        raise AssertionError("a file over the limit was loaded")


def main():
    with tempfile.TemporaryDirectory() as folder:
        load_a_day(folder)
        refuse_too_much(folder)


if __name__ == "__main__":
    main()
