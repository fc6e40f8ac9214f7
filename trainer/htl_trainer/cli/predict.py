"""`htl-trainer predict`."""

import csv
import math
import sys

import click

from htl_agent.cli.output import json_option, print_json
from htl_agent.core.records import Driver
from htl_agent.core.rows import HostRow
from htl_agent.models.registry import Registry
from htl_trainer.cli.data_options import feature_options, tell
from htl_trainer.cli.model_options import find_model, registry_option
from htl_trainer.cli.scoring import match_names, withheld_notes
from htl_trainer.datasets.load import Inputs, load_features
from htl_trainer.datasets.numbers import is_number

_COLUMNS = ("prediction", "lower", "upper")


@click.command()
@click.argument("model")
@feature_options
@registry_option
@json_option
def predict(model: str, inputs: Inputs, registry: Registry, as_json: bool) -> None:
    """Score rows of counters with MODEL: a file, or NAME or NAME@VERSION in the registry.

    Prints CSV with a row for each input row: its key, the prediction and its 90% interval, in the
    labels' unit. The cells are empty where a prediction is withheld. JSON adds the reason, and the
    counters that moved each prediction most.
    """
    scorer = find_model(model, registry).scorer
    table = load_features(inputs)
    names, notes = match_names(scorer, model, table.names)
    reasons = []
    if as_json:
        for key, time, values in zip(table.keys, table.times, table.values, strict=True):
            answer = scorer.score(HostRow(time, names, values.astype(float)))
            reasons.append(answer.withheld)
            bounds = (answer.value, answer.lower, answer.upper)
            drivers = [Driver(name, _rounded(effect)) for name, effect in answer.drivers]
            print_json(
                {
                    "key": key,
                    **{c: v and _rounded(v) for c, v in zip(_COLUMNS, bounds, strict=True)},
                    "withheld": answer.withheld,
                    "drivers": drivers,
                }
            )
    else:
        answers = scorer.predict(names, table.values)
        reasons = answers.withheld
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow([_inert(table.key_name), *_COLUMNS])
        rows = zip(table.keys, answers.value, answers.lower, answers.upper, strict=True)
        for key, *numbers in rows:
            writer.writerow([_inert(key), *("" if math.isnan(n) else _rounded(n) for n in numbers)])
    sys.stdout.flush()
    tell([*table.notes, *notes, *withheld_notes(reasons)])


def _rounded(value: float) -> float:
    return float(f"{value:.7g}")  # all that float32 holds


def _inert(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = "".join(char if char.isprintable() else " " for char in cell)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) and not is_number(text) else text
