"""How far the host's counters lie from the range in which they usually are. It needs no labels."""

import re
from collections import deque
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from htl_agent.core.formats import read_stored
from htl_agent.core.resources import resource_of
from htl_agent.core.rows import Floats

FORMAT = 1
UNUSUAL = 3.0  # the score from which the host is out of line; its usual range reaches to 1
BLOCK_SECONDS = 10
LEAST_BLOCKS = 24  # four minutes
_BLOCKS = 360  # an hour
_SETTLE_BLOCKS = 180  # a change that lasts half an hour is the new normal
_SETTLE_BLOCKS_IN_TROUBLE = 8640  # or a day, if there is a finding above `info`
_RANGE = (0.02, 0.98)
_LEAST_HALF_RANGE = 0.4  # of the logarithms: a counter that never moved may still change by half
_WORST = 3  # counters, whose mean is the score

# Totals alone, since work moves between CPUs and devices. Slow averages would only lag.
_FOLLOWED = re.compile(r"(?!ldavg|%[sf]\w+-\d|dentunusd|inode-nr)(all_.*|[^_]+)")
_NOISE = {r"%": 5.0, r"^kb": 100_000.0, r"kB/s|^b\w+/s|^pg|fault|cswch|intr/s": 500.0, r"": 20.0}


class Outlier(NamedTuple):
    counter: str
    value: float
    usual: float
    score: float


class _Stored(msgspec.Struct):
    format: int
    names: tuple[str, ...]
    blocks: bytes  # little-endian float32, a row for each block


class AnomalyScorer:
    def __init__(self) -> None:
        self.score: float | None = None  # until it has learned enough
        self._row_names: tuple[str, ...] = ()
        self._names: tuple[str, ...] = ()
        self._columns = np.empty(0, np.intp)
        self._noise = self._values = self._scores = np.empty(0)
        self._middle = self._half_range = np.empty(0)
        self._usual: deque[Floats] = deque(maxlen=_BLOCKS)
        self._odd: deque[Floats] = deque(maxlen=_SETTLE_BLOCKS)  # the latest of an unusual spell
        self._odd_blocks = 0
        self._block_at: float | None = None

    @property
    def has_learned(self) -> bool:
        return bool(self._usual)

    def update(self, names: tuple[str, ...], means: Floats, now: float, in_trouble: bool) -> None:
        """`means` cover the last BLOCK_SECONDS."""
        if names is not self._row_names:
            self._row_names = names
            self._columns = np.flatnonzero([bool(_FOLLOWED.fullmatch(it)) for it in names])
            self._relabel(tuple(names[it] for it in self._columns))
        # On a logarithmic scale, on which what is below a counter's noise hardly counts.
        self._values = np.log1p(np.abs(means[self._columns]) / self._noise)
        self.score = None
        if len(self._usual) >= LEAST_BLOCKS and len(self._values):
            self._scores = np.fmax(np.abs(self._values - self._middle) / self._half_range, 0)
            self.score = float(np.sort(self._scores)[-_WORST:].mean())
        if self._block_at is None:
            self._block_at = now
        elif now - self._block_at >= BLOCK_SECONDS - 0.5:
            self._block_at = now
            self._learn(in_trouble)

    def outliers(self) -> list[Outlier]:
        """The worst counter of each resource that is out of line, the worst first."""
        found: dict[str, Outlier] = {}
        for at in np.argsort(-self._scores) if (self.score or 0) >= UNUSUAL / _WORST else ():
            if self._scores[at] < UNUSUAL:
                break
            value, usual = np.expm1([self._values[at], self._middle[at]]) * self._noise[at]
            outlier = Outlier(self._names[at], value, usual, self._scores[at])
            found.setdefault(resource_of(outlier.counter), outlier)
        return list(found.values())

    def saved(self) -> bytes:
        blocks = np.array(self._usual, "<f4").tobytes()
        return msgspec.json.encode(_Stored(FORMAT, self._names, blocks))

    def load(self, path: Path) -> None:
        """Raises InputError or ValueError for a file that cannot be used."""
        if (stored := read_stored(path, _Stored, FORMAT)) and stored.names:
            blocks = np.frombuffer(stored.blocks, "<f4").reshape(-1, len(stored.names))
            self._names, self._usual = stored.names, deque(blocks.astype(float), _BLOCKS)

    def _learn(self, in_trouble: bool) -> None:
        if not in_trouble and (self.score or 0) < UNUSUAL:
            self._odd.clear()
            self._odd_blocks = 0
            self._usual.append(self._values)
        else:
            self._odd.append(self._values)
            self._odd_blocks += 1
            if self._odd_blocks < (_SETTLE_BLOCKS_IN_TROUBLE if in_trouble else _SETTLE_BLOCKS):
                return
            self._usual.extend(self._odd)
            self._odd.clear()
            self._odd_blocks = 0
        self._fit()

    def _fit(self) -> None:
        blocks = np.array([*self._usual, np.full(len(self._names), np.nan)])
        blocks.sort(axis=0)  # which puts the missing last
        counts = np.count_nonzero(blocks == blocks, axis=0)
        places = np.round(np.outer(_RANGE, counts - 1)).astype(np.intp)
        low, high = np.take_along_axis(blocks, places, axis=0)
        self._middle = np.where(counts >= LEAST_BLOCKS, (low + high) / 2, np.nan)
        self._half_range = np.fmax((high - low) / 2, _LEAST_HALF_RANGE)

    def _relabel(self, names: tuple[str, ...]) -> None:
        places = {name: place for place, name in enumerate(self._names)}
        old = np.array([places.get(name, -1) for name in names], np.intp)
        for blocks in self._usual, self._odd:
            for place, block in enumerate(list(blocks)):
                blocks[place] = np.append(block, np.nan)[old]
        self._names = names
        self._noise = np.array([_noise_of(name) for name in names])
        self._fit()


def _noise_of(counter: str) -> float:
    return next(noise for pattern, noise in _NOISE.items() if re.search(pattern, counter))
