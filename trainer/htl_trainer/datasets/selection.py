"""Which columns may be a model's inputs: never the target, nor what the user excluded."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from htl_agent.core.errors import InputError
from htl_agent.core.feature_names import feature_key, split_host
from htl_agent.core.rows import Floats
from htl_trainer.datasets.table import Table, is_generic_name, some_of


def select_inputs(
    table: Table, target: str, labels: Floats, ignore: Sequence[str], *, is_one_file: bool
) -> Table:
    """`is_one_file` is whether the labels come from one of the feature files."""
    counters = [split_host(name)[1] for name in table.names]
    spellings = [
        (name, counter, table.pivoted_from.get(counter, counter))
        for name, counter in zip(table.names, counters, strict=True)
    ]
    reasons = {
        column: table.not_inputs[name]
        for column, names in enumerate(spellings)
        for name in names[:2]
        if name in table.not_inputs
    }
    for column, names in enumerate(spellings):
        # Two files may both say `value` and mean different things.
        if feature_key(target) in map(feature_key, names) and (
            is_one_file or not is_generic_name(target) or _is_copy(table.values[:, column], labels)
        ):
            reasons[column] = "the target"
    for pattern in ignore:
        matching = [
            column
            for column, names in enumerate(spellings)
            for name in names
            if fnmatchcase(name.casefold(), pattern.casefold())
            or feature_key(name) == feature_key(pattern)
        ]
        if not matching:
            raise InputError(f"--ignore {pattern}: no feature has such a name")
        reasons = dict.fromkeys(matching, "--ignore") | reasons
    by_reason: dict[str, list[str]] = {}
    for column, why in sorted(reasons.items()):
        by_reason.setdefault(why, []).append(table.names[column])
    if len(reasons) == len(table.names):
        raise InputError(f"{table.origin}: no feature is left without {some_of(table.names)}")
    notes = [f"not used as features ({why}): {some_of(it, 4)}" for why, it in by_reason.items()]
    kept = table.select([column for column in range(len(table.names)) if column not in reasons])
    return replace(kept, notes=(*table.notes, *notes))


def _is_copy(values: np.ndarray, labels: Floats) -> bool:
    return bool(np.isclose(values, labels, rtol=1e-3).sum() > np.isfinite(labels).sum() / 2)
