"""What callers hand to `train` and `transfer`, and what they get back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from htl_agent.core.rows import Floats
from htl_agent.models.file import ModelFile
from htl_trainer.datasets.table import MAX_COLUMNS

Strategy = Literal["auto", "transfer-input", "random-input", "scratch"]
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)

MIN_LABELS = 10
MAX_FEATURES = MAX_COLUMNS


def _quiet(step: str, share: float) -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class Options:
    strategy: Strategy = "auto"  # `train` takes auto and scratch
    network: str | None = None  # with `auto`, adds a network of this architecture to the candidates
    seed: int = 0
    # NEW -> OLD, each a host, a device or a whole feature name. An empty OLD inherits nothing.
    mapping: Mapping[str, str] = field(default_factory=dict)
    top: int | None = None  # use only this many features, by Pearson ranking
    progress: Callable[[str, float], None] = _quiet  # the step, and the share done so far


@dataclass(frozen=True)
class CandidateScore:
    name: str
    error: float  # NMAE on the validation rows
    weight: float  # its share of the final blend


@dataclass(frozen=True)
class FeatureMapping:
    """How the new features relate to the source's. Dictionaries run from new name to old."""

    kept: tuple[str, ...] = ()  # the same name on both sides
    mapped: Mapping[str, str] = field(default_factory=dict)  # inherited under another name
    added: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    hosts: Mapping[str, str] = field(default_factory=dict)  # `mapped`, summed up by host
    devices: Mapping[str, str] = field(default_factory=dict)  # and by interface or disk


@dataclass(frozen=True)
class Validation:
    """Predictions for labelled rows, each from candidates that were fitted without it."""

    times: Floats
    measured: Floats
    predicted: Floats
    lower: Floats
    upper: Floats


@dataclass(frozen=True)
class Outcome:
    model: ModelFile
    candidates: tuple[CandidateScore, ...]
    error: float  # NMAE of `validation`
    validation: Validation
    importance: Mapping[str, float]  # the inputs that matter most, as shares, largest first
    # The rest is set by `transfer` alone.
    gain: float | None = None  # the NMAE of a model from scratch less `error`
    source: int | None = None  # which of the sources was picked
    source_errors: tuple[float | None, ...] = ()  # None for a source with nothing in common
    mapping: FeatureMapping | None = None
