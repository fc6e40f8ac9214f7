"""Finding and reading the key-value store traces."""

from pathlib import Path

from htl_agent.core.errors import InputError
from htl_trainer.datasets.load import FeatureFile, Inputs, load_dataset
from htl_trainer.study.latency.scenario import Scenario, build_scenario

LABELS_FILE = "latency.csv"
READS, WRITES = "ReadsAvg", "WritesAvg"


def read_scenarios(folder: Path) -> list[Scenario]:
    """One for each trace: `folder` itself, or else each folder in it that holds labels."""
    found = sorted(folder.glob(LABELS_FILE)) or sorted(folder.glob(f"*/{LABELS_FILE}"))
    if not found:
        raise InputError(f"{folder}: no {LABELS_FILE} here or in a folder directly below")
    return [_read_trace(labels) for labels in found]


def _read_trace(labels: Path) -> Scenario:
    """Reads to writes, as in the paper, or reads to reads where no writes were measured."""
    folder = labels.parent
    files = sorted({*folder.glob("[!.]*.csv"), *folder.glob("[!.]*.csv.gz")} - {labels})
    if not files:
        raise InputError(f"{folder}: no server's counters (.csv or .csv.gz) beside {LABELS_FILE}")
    inputs = Inputs(tuple(FeatureFile(file, _host(file)) for file in files))
    reads = load_dataset(inputs, labels, READS)
    has_writes = WRITES.lower().encode() in labels.read_bytes().lower()
    target = load_dataset(inputs, labels, WRITES) if has_writes else reads
    return build_scenario(folder.resolve().name, reads, target)


def _host(file: Path) -> str:
    return file.name.removesuffix(".gz").removesuffix(".csv")
