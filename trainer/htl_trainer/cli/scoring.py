"""What `predict` and `evaluate` share: fitting files to a model, and explaining empty answers."""

from collections import Counter
from collections.abc import Sequence

from htl_agent.core.errors import InputError
from htl_agent.core.feature_names import split_host
from htl_agent.latency.model import LatencyModel
from htl_trainer.datasets.table import some_of

_REASONS = {
    "inputs_missing": "too many of the model's inputs are missing",
    "inputs_out_of_range": "their inputs are far outside what the model has seen",
}


def match_names(
    scorer: LatencyModel, origin: str, names: Sequence[str]
) -> tuple[tuple[str, ...], list[str]]:
    """The names to score under, and a note on the inputs that no file has."""
    inputs = scorer.manifest.inputs
    absent = scorer.absent(names)
    if len(absent) == len(inputs):
        hosts = sorted({host for name in inputs if (host := split_host(name)[0])})
        advice = (
            f"; give its hosts ({some_of(hosts)}) as HOST=FILE, or run transfer" if hosts else ""
        )
        raise InputError(
            f"{origin}: the files have none of its inputs: it takes {some_of(inputs, 3)}, "
            f"and they hold {some_of(names, 3)}{advice}"
        )
    note = (
        f"{len(absent):,} of the model's {len(inputs):,} inputs are in no file: {some_of(absent)}"
    )
    return tuple(names), [note] if absent else []


def withheld_notes(reasons: Sequence[str | None]) -> list[str]:
    counts = Counter(reason for reason in reasons if reason)
    return [
        f"{count:,} of {len(reasons):,} rows withheld: {_REASONS.get(reason, reason)}"
        for reason, count in counts.most_common()
    ]
