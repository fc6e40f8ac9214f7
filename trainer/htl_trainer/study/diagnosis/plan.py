"""Which models the study trains, and what it scores each on."""

from typing import Literal

import msgspec

from htl_trainer.diagnosis.learners.base import Settings
from htl_trainer.diagnosis.learners.catalogue import PAPER_LEARNERS
from htl_trainer.study.diagnosis.grid import Features, Grid
from htl_trainer.study.runner import Extent

FOLDS = 5
SEARCH_TRIALS = 15
_SAMPLES = (1, 2, 3, 5, 7, 10, 14, 20, 30, 50, 100, 160)
_SECONDS = (1, 2, 3, 4, 6, 8, 10, 15, 20)


class Setup(msgspec.Struct, frozen=True, kw_only=True):
    """A way to train. It is run once for each training network."""

    scope: Literal["own", "others"]  # five-fold F there, or F on each of the other networks
    learner: str = "forest"
    features: Features = "7 ratios"
    classes: int = 6
    selected: bool = False  # on the other networks, so that the test rows do not leak into it
    tuned: bool = False  # by a search on the network that it learns from
    cca: str | None = None  # learn from one congestion control, and score each
    samples: int | None = None  # of each label
    second: int | None = None


class Trial(msgspec.Struct, frozen=True):
    setup: Setup
    network: str


class Result(msgspec.Struct, frozen=True, omit_defaults=True):
    trial: Trial
    scores: dict[str, float]  # macro F, by network or, with a `cca`, by congestion control
    importances: dict[str, float] = {}  # of the selected features
    settings: Settings = {}  # that a search found


def plan(grid: Grid, extent: Extent) -> list[Trial]:
    learners = ["forest", "tree"] if extent == "quick" else list(PAPER_LEARNERS)
    sources: list[Features] = ["ss", "netstat"] if grid.has_netstat else ["ss"]
    setups = [
        Setup(scope="own", learner=learner, features=source, selected=True)
        for source in sources
        for learner in learners
    ]
    compared: list[Features] = ["7 raw", "7 ratios", "4 ratios"]
    setups += [
        Setup(scope="others", learner=learner, features=features)
        for features in compared
        for learner in learners
    ]
    setups += [
        Setup(scope="own", learner=learner, features=features)
        for features in compared[:2]
        for learner in learners
        if learner in ("forest", "xgboost") or features == "7 ratios"
    ]
    feature_sets: list[Features] = ["7 raw", "7 ratios", "agent"]
    feature_sets += ["agent + receiver"] if grid.has_receiver else []
    feature_sets += ["netstat", "netstat ratios"] if grid.has_netstat else []
    setups += [Setup(scope="others", features=it, classes=n) for it in feature_sets for n in (6, 5)]
    if extent != "quick":
        setups += [Setup(scope="others", cca=cca) for cca in grid.ccas]
        most = grid.per_label * (FOLDS - 1) // FOLDS
        setups += [Setup(scope="own", samples=count) for count in _SAMPLES if count <= most]
        setups += [Setup(scope="others", second=it) for it in _SECONDS if it <= grid.seconds]
    trials = [Trial(setup, name) for setup in dict.fromkeys(setups) for name in grid.networks]
    # A search costs as much as 75 models. Every fourth network of nine spans both scales.
    searched = {"quick": [], "standard": grid.networks[::4], "full": grid.networks}[extent]
    return trials + [
        Trial(Setup(scope="others", learner=learner, tuned=True), name)
        for learner in learners
        for name in searched
    ]
