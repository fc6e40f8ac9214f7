"""`htl-trainer predict`."""

import sys

import click
import numpy as np

from htl_agent.cli.output import json_option, print_json
from htl_agent.core.records import Driver
from htl_agent.core.rows import HostRow
from htl_agent.models.registry import Registry
from htl_trainer.cli.data_options import feature_options, tell
from htl_trainer.cli.model_options import find_model, registry_option
from htl_trainer.cli.scoring import answer_notes, match_names, print_rows, rounded
from htl_trainer.datasets.load import Inputs, load_features

_COLUMNS = ("prediction", "lower", "upper")


@click.command()
@click.argument("model")
@feature_options
@registry_option
@json_option
def predict(model: str, inputs: Inputs, registry: Registry, as_json: bool) -> None:
    """Score rows of counters with MODEL: a file, or NAME or NAME@VERSION in the registry.

    Prints CSV with a row for each input row: its key, the prediction and its 90% interval, in the
    labels' unit. The cells are empty where a prediction is withheld. JSON adds the reason, whether
    the load is beyond what the model has seen, and the resources that moved each prediction most.
    """
    scorer = find_model(model, registry).scorer
    table = load_features(inputs.for_model(scorer.manifest))
    names, notes = match_names(scorer, model, table.names)
    reasons, beyond = [], []
    if as_json:
        for key, time, values in zip(table.keys, table.times, table.values, strict=True):
            answer = scorer.score(HostRow(time, names, values.astype(float)))
            reasons.append(answer.withheld)
            beyond.append(answer.beyond_seen_load)
            bounds = (answer.value, answer.lower, answer.upper)
            drivers = [Driver(name, rounded(effect)) for name, effect in answer.drivers]
            print_json(
                {
                    "key": key,
                    **{c: v and rounded(v) for c, v in zip(_COLUMNS, bounds, strict=True)},
                    "withheld": answer.withheld,
                    "beyond_seen_load": answer.beyond_seen_load,
                    "drivers": drivers,
                }
            )
    else:
        answers = scorer.predict(names, table.values)
        reasons, beyond = answers.withheld, answers.beyond_seen_load.tolist()
        print_rows(table, _COLUMNS, np.column_stack([answers.value, answers.lower, answers.upper]))
    sys.stdout.flush()
    tell([*table.notes, *notes, *answer_notes(reasons, beyond)])
