"""What a collector is, and the parsing and arithmetic that collectors share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from math import nan
from typing import Generic, TypeVar

from htl_agent.sources.host.procfs import ProcFiles

Reading = TypeVar("Reading")
Numbers = Sequence[float]  # the kernel's counters stay exact integers; NaN is a missing one


class FormatError(Exception):
    """A file is not as the kernel writes it. The message gives the place and the cause."""


class Collector(ABC, Generic[Reading]):
    """One group of features. The sampler keeps the last reading and handles every error."""

    names: tuple[str, ...]
    optional = False  # whether a healthy kernel may lack its files

    @abstractmethod
    def read(self, proc: ProcFiles) -> Reading:
        """The counters as they stand."""

    @abstractmethod
    def compute(self, old: Reading | None, new: Reading, seconds: float) -> Numbers:
        """A value for each of `names`, which this call updates when devices come or go."""


class Gauges(Collector[Numbers]):
    """A collector whose reading is its features."""

    def compute(self, old: Numbers | None, new: Numbers, seconds: float) -> Numbers:
        return new


class Rates(Collector[Numbers]):
    """A collector whose features are its counters' growth a second."""

    def compute(self, old: Numbers | None, new: Numbers, seconds: float) -> Numbers:
        return rates(old, new, seconds)


def rates(old: Numbers | None, new: Numbers, seconds: float) -> list[float]:
    """Growth a second. A counter that fell has wrapped or been reset, and has no rate."""
    if old is None:
        return [nan] * len(new)
    return [
        (now - then) / seconds if now >= then else nan for then, now in zip(old, new, strict=True)
    ]


def column_sums(rows: Sequence[Numbers], width: int) -> list[float]:
    """The total of each column. It is missing if any part is, or if there are no rows."""
    return list(map(sum, zip(*rows, strict=True))) or [nan] * width


def highest(values: Iterable[float]) -> float:
    return max([value for value in values if value == value], default=nan)


def instance_names(instances: Iterable[str], columns: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"{instance}_{column}" for instance in instances for column in columns)


def device_name(printed: bytes) -> str:
    return printed.strip().decode(errors="backslashreplace")


def integers(words: Iterable[bytes], at_least: int, place: str, base: int = 10) -> list[int]:
    try:
        numbers = list(map(int, words)) if base == 10 else [int(word, base) for word in words]
    except ValueError:
        raise FormatError(f"{place} holds something other than whole numbers") from None
    if len(numbers) < at_least:
        raise FormatError(f"{place} has {len(numbers)} of at least {at_least} numbers")
    return numbers


def parse_pairs(text: bytes, required: bytes) -> dict[bytes, bytes]:
    """A file of `key value` lines."""
    words = text.split()
    pairs = dict(zip(words[::2], words[1::2], strict=False))
    if required not in pairs:
        raise FormatError(f"no {required.decode().rstrip(':')} line")
    if len(words) % 2:
        raise FormatError("a line is not a name and a number")
    return pairs


def pick(pairs: dict[bytes, bytes], keys: Iterable[bytes]) -> list[float]:
    """The keys' values, and NaN for those that this kernel does not have."""
    return [int(pairs[key]) if key in pairs else nan for key in keys]
