"""What a collector is, and the parsing and arithmetic that collectors share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from math import nan
from typing import Generic, TypeVar

from htl_agent.sources.procfs import ProcFiles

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


class KeyedFile:
    """Parses `key value` lines, and remembers where the few wanted ones stand among hundreds."""

    def __init__(self, wanted: Iterable[bytes], required: bytes) -> None:
        self._wanted = re.compile(b"|".join([required, *wanted]))
        self._required = required
        self._length = -1
        self._places: list[tuple[bytes, int]] = []

    def parse(self, text: bytes) -> dict[bytes, bytes]:
        words = text.split()
        if len(words) == self._length:
            pairs = {key: words[place + 1] for key, place in self._places if words[place] == key}
            if pairs and len(pairs) == len(self._places):
                return pairs
        self._length = len(words)
        self._places = [
            (word, place) for place, word in enumerate(words[:-1]) if self._wanted.fullmatch(word)
        ]
        pairs = {key: words[place + 1] for key, place in self._places}
        if self._required not in pairs:
            self._length = -1
            raise FormatError(f"no {self._required.decode().rstrip(':')} line")
        return pairs


def pick(pairs: dict[bytes, bytes], keys: Iterable[bytes]) -> list[float]:
    """The keys' values, and NaN for those that this kernel does not have."""
    return [int(pairs[key]) if key in pairs else nan for key in keys]
