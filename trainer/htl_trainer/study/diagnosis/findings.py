"""The paper's claims, each as a difference in F that is positive where the claim holds."""

from collections.abc import Callable
from contextlib import suppress
from itertools import permutations
from typing import Any

import msgspec
import numpy as np

from htl_agent.core.rows import Floats
from htl_trainer.study.diagnosis.plan import Setup
from htl_trainer.study.diagnosis.summary import Outcomes
from htl_trainer.study.intervals import Estimate, Verdict, estimate

_CCAS = ("cubic", "htcp", "bbr")


class Finding(msgspec.Struct, frozen=True, tag_field="kind", tag="finding"):
    claim: str
    paper: str  # the same difference there
    difference: Estimate  # over the training networks
    verdict: Verdict


def judge(outcomes: Outcomes) -> list[Finding]:
    findings = []
    for claim, paper, measure in _claims(outcomes):
        with suppress(KeyError):  # this run left its trials out
            if len(differences := measure()) > 1:
                gap = estimate(differences.tolist())
                findings.append(Finding(claim, paper, gap, gap.verdict()))
    return findings


def _claims(outcomes: Outcomes) -> list[tuple[str, str, Callable[[], Floats]]]:
    def own(**fields: Any) -> Floats:
        return outcomes.f(Setup(scope="own", **fields))

    def others(scored_on: str | None = None, **fields: Any) -> Floats:
        return outcomes.f(Setup(scope="others", **fields), scored_on)

    def picked(learner: str = "forest", features: str = "ss") -> Floats:
        return own(learner=learner, features=features, selected=True)

    def fewer(learner: str) -> Floats:
        return others(learner=learner, features="4 ratios") - others(learner=learner)

    def mean(*parts: Floats) -> Floats:
        return np.asarray(np.mean(parts, axis=0))

    def across_ccas() -> Floats:
        return mean(*(others(to, cca=cca) - others(cca=to) for cca, to in permutations(_CCAS, 2)))

    return [
        ("F on a model's own network is over 0.90", "+0.07", lambda: picked() - 0.9),
        (
            "The SVM is behind the other learners",
            "positive",
            lambda: mean(*map(picked, ("forest", "tree", "xgboost", "network"))) - picked("svm"),
        ),
        ("ss beats netstat", "positive", lambda: picked() - picked(features="netstat")),
        (
            "Raw metrics lose F on other networks",
            "+0.36",
            lambda: own(features="7 raw") - others(features="7 raw"),
        ),
        ("Ratios transfer better than raw", "+0.27", lambda: others() - others(features="7 raw")),
        ("Ratios cost F on the own network", "+0.03", lambda: own(features="7 raw") - own()),
        ("With ratios, transfer is over 0.80", "+0.08", lambda: others() - 0.8),
        ("Transfer stays behind the own network", "+0.06", lambda: own() - others()),
        (
            "A forest transfers better than XGBoost",
            "+0.04",
            lambda: others() - others(learner="xgboost"),
        ),
        ("Merging corrupt into loss helps", "+0.07", lambda: others(classes=5) - others()),
        ("Once merged, transfer is over 0.95", "positive", lambda: others(classes=5) - 0.95),
        (
            "BBR transfers better than Cubic and HTCP",
            "+0.06",
            lambda: others(cca="bbr") - mean(others(cca="cubic"), others(cca="htcp")),
        ),
        (
            "Another congestion control costs under 0.05",
            "about +0.02",
            lambda: across_ccas() + 0.05,
        ),
        ("Four ratios cost a forest under 0.03", "+0.01", lambda: fewer("forest") + 0.03),
        (
            "Four ratios help the SVM and the network",
            "+0.10",
            lambda: mean(fewer("svm"), fewer("network")),
        ),
        ("30 samples a label give over 0.93", "positive", lambda: own(samples=30) - 0.93),
        ("Six seconds cost under 0.02", "about +0.02", lambda: others(second=6) - others() + 0.02),
        (
            "A search improves on the defaults",
            "assumed",
            lambda: mean(
                *map(outcomes.search_gains, ("forest", "tree", "xgboost", "network", "svm"))
            ),
        ),
    ]
