"""What a finished study hands to the command, which saves and prints it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec
from matplotlib.figure import Figure

from htl_trainer.study.intervals import CONFIDENCE

FINDINGS_TITLE = f"Findings, with {CONFIDENCE:.0%} intervals; a positive difference supports one"


@dataclass(frozen=True)
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Report:
    records: Sequence[msgspec.Struct]  # one line each, of the summary file and of `--json`
    tables: Sequence[Table]
    figures: Mapping[str, Figure]  # by file name, without `.png`
