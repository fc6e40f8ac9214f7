"""Each condition's error and transfer gain over its repeats."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec

from htl_trainer.scores import transfer_gain
from htl_trainer.study.intervals import Estimate, estimate
from htl_trainer.study.latency.plan import Result, Scaling, Strategy, Trial


class Condition(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", tag="condition"):
    trace: str
    scaling: Scaling
    network: str
    strategy: Strategy
    source_features: int | None
    target_features: int
    labels: int
    repeats: int
    nmae: Estimate
    median_nmae: Estimate
    gain: Estimate | None  # None from scratch


def gains(results: Sequence[Result]) -> dict[Trial, float]:
    """Each transfer against the network that learned the same labels from scratch."""
    errors = {result.trial: result.nmae for result in results}
    return {
        trial: transfer_gain(errors[trial.from_scratch()], error)
        for trial, error in errors.items()
        if trial.strategy != "scratch"
    }


def summarise(results: Sequence[Result]) -> list[Condition]:
    gain = gains(results)
    groups: dict[Trial, list[Result]] = defaultdict(list)
    for result in results:
        groups[msgspec.structs.replace(result.trial, repeat=0)].append(result)
    return [
        Condition(
            trace=first.trace,
            scaling=first.scaling,
            network=first.network,
            strategy=first.strategy,
            source_features=first.source_features,
            target_features=first.target_features,
            labels=first.labels,
            repeats=len(group),
            nmae=estimate([result.nmae for result in group]),
            median_nmae=estimate([result.median_nmae for result in group]),
            gain=estimate([gain[result.trial] for result in group]) if first in gain else None,
        )
        for first, group in groups.items()
    ]
