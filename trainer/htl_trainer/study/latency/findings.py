"""The paper's findings, each as a difference that is positive if the finding is true."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean

import msgspec

from htl_trainer.study.intervals import Estimate, Verdict, estimate
from htl_trainer.study.latency.plan import BASE_NETWORK, LABEL_COUNTS, Result, Scaling
from htl_trainer.study.latency.summary import gains

_FEW, _MANY = LABEL_COUNTS[0], LABEL_COUNTS[-1]


class Finding(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", tag="finding"):
    trace: str
    scaling: Scaling
    claim: str
    measure: str
    difference: Estimate
    verdict: Verdict


class _NotRun(Exception):
    """The claim needs trials that this run left out."""


class _Repeat:
    """One repeat's measures, as means over the transfers whose fields match."""

    def __init__(self, results: Sequence[Result]) -> None:
        self._gains = gains(results)
        self._transfers = [result for result in results if result.trial in self._gains]

    def mean(self, measure: Callable[[Result], float], **fields: object) -> float:
        values = [
            measure(result)
            for result in self._transfers
            if all(getattr(result.trial, name) == value for name, value in fields.items())
        ]
        if not values:
            raise _NotRun
        return fmean(values)

    def share_gaining(self) -> float:
        return self.mean(lambda result: self._gains[result.trial] > 0)

    def gain(self, labels: object = _FEW, **fields: object) -> float:
        return self.mean(lambda result: self._gains[result.trial], labels=labels, **fields)

    def input_layer_lead(self, **fields: object) -> float:
        transferred = self.gain(strategy="transfer-input", **fields)
        return transferred - self.gain(strategy="random-input", **fields)

    def narrow_less_wide(self, measure: Callable[[Result], float]) -> float:
        return fmean(
            self.mean(measure, labels=_FEW, network=f"deep-narrow-{depth}")
            - self.mean(measure, labels=_FEW, network=f"deep-wide-{depth}")
            for depth in (6, 10)
        )

    def lead_over_median(self, **fields: object) -> float:
        return self.mean(lambda result: result.median_nmae - result.nmae, labels=_FEW, **fields)


# Claim, measure and difference. All are at N=25 unless the measure says otherwise.
_CLAIMS: tuple[tuple[str, str, Callable[[_Repeat], float]], ...] = (
    (
        "Most transfers gain",
        "share with a gain, less 0.5, every N",
        lambda repeat: repeat.share_gaining() - 0.5,
    ),
    ("Transfer gains with few labels", "gain", lambda repeat: repeat.gain()),
    (
        "The gain shrinks with more labels",
        f"{BASE_NETWORK}: gain, less that at N={_MANY}",
        lambda repeat: repeat.gain(network=BASE_NETWORK) - repeat.gain(_MANY, network=BASE_NETWORK),
    ),
    (
        "A transferred input layer beats a random one",
        "difference in gain",
        lambda repeat: repeat.input_layer_lead(),
    ),
    (
        "That lead is largest in a shallow network",
        f"lead in {BASE_NETWORK}, less deep-wide-10",
        lambda repeat: (
            repeat.input_layer_lead(network=BASE_NETWORK)
            - repeat.input_layer_lead(network="deep-wide-10")
        ),
    ),
    (
        "A source with more features gains more",
        "gain from 18 features, less from 2",
        lambda repeat: repeat.gain(source_features=18) - repeat.gain(source_features=2),
    ),
    (
        "Even 2 features to 18 gains",
        "gain",
        lambda repeat: repeat.gain(source_features=2, target_features=18),
    ),
    (
        "Deeper networks gain more",
        f"random-input: gain in deep-wide-10, less {BASE_NETWORK}",
        lambda repeat: (
            repeat.gain(strategy="random-input", network="deep-wide-10")
            - repeat.gain(strategy="random-input", network=BASE_NETWORK)
        ),
    ),
    (
        "Wide networks err less than narrow ones",
        "NMAE of narrow, less wide",
        lambda repeat: repeat.narrow_less_wide(lambda result: result.nmae),
    ),
    (
        "Narrow networks train faster",
        "CPU seconds of wide, less narrow",
        lambda repeat: -repeat.narrow_less_wide(lambda result: result.cpu_seconds),
    ),
    (
        "Not in the paper: random-input beats the median",
        "NMAE of the median, less its own",
        lambda repeat: repeat.lead_over_median(strategy="random-input"),
    ),
    (
        "Not in the paper: transfer-input beats the median",
        "NMAE of the median, less its own",
        lambda repeat: repeat.lead_over_median(strategy="transfer-input"),
    ),
)


def judge(results: Sequence[Result]) -> list[Finding]:
    """Trials of one repeat share labels and weights, so an interval counts only the repeats."""
    groups: dict[tuple[str, Scaling], dict[int, list[Result]]] = defaultdict(dict)
    for result in results:
        trial = result.trial
        groups[trial.trace, trial.scaling].setdefault(trial.repeat, []).append(result)
    findings = []
    for (trace, scaling), by_repeat in groups.items():
        repeats = [_Repeat(own) for own in by_repeat.values()]
        for claim, measure, difference_in in _CLAIMS:
            try:
                difference = estimate([difference_in(repeat) for repeat in repeats])
            except _NotRun:
                continue
            findings.append(
                Finding(
                    trace=trace,
                    scaling=scaling,
                    claim=claim,
                    measure=measure,
                    difference=difference,
                    verdict=difference.verdict(),
                )
            )
    return findings
