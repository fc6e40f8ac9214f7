"""A stretch of one host's records, reduced to the mean, low and peak of each number."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from htl_agent.core.rows import Floats
from htl_agent.sinks.journal.entries import Stored, unpack_values
from htl_agent.sinks.journal.kinds import HOST, KIND_OF_CODE, SUMMARY_SHARES

Names = tuple[str, ...]

MAX_POLL_SECONDS = 60
STRETCH = 1.25  # a summary may be this much longer than its step, to take in late records
_HEADER = struct.Struct("<dqqqq")
_SPARE_NAME_BYTES = 64_000


class Sample(NamedTuple):
    """A record or a summary. `row.time` is the time of the first record that it stands for."""

    row: Stored
    last: float
    records: int
    first_seq: int  # of those records, in their own lane
    last_seq: int
    source_seq: int  # of the first row that was summarised, in the next finer lane
    is_summary: bool

    @classmethod
    def of(cls, row: Stored, lane: str) -> "Sample":
        if lane in SUMMARY_SHARES:
            return cls._make((row, *_HEADER.unpack_from(row.body), True))
        return cls(row, row.time, 1, row.seq, row.seq, row.seq, False)

    @property
    def span(self) -> float:
        """The seconds that a summary's records stand for. A lone record is taken for one."""
        steps = self.records - 1
        return round((self.last - self.row.time) / steps * self.records, 1) if steps else 1.0

    def rounded(self, stored_names: Names) -> Floats:
        """The numbers, without the false digits that widening a summary's float32 adds."""
        _, numbers = self.numbers(stored_names)
        if not self.is_summary:
            return numbers
        scale = 10 ** np.clip(6 - np.floor(np.log10(np.abs(numbers) + 1e-30)), 0, 22)
        rounded: Floats = np.round(numbers * scale) / scale
        return rounded

    def numbers(self, stored_names: Names) -> tuple[Names, Floats]:
        """The names, and an array whose rows are the mean, low and peak. A record has one row."""
        body = self.row.body
        if self.is_summary:
            planes = np.frombuffer(zlib.decompress(body[_HEADER.size :]), np.uint8).reshape(4, -1)
            return stored_names, planes.T.copy().view("<f4").reshape(3, -1).astype(float)
        kind = KIND_OF_CODE[self.row.kind]
        if kind.numbers is None:
            return stored_names, unpack_values(body, len(stored_names))[np.newaxis]
        found = kind.numbers(msgspec.json.decode(body, type=kind.record))
        return tuple(found), np.array([[*found.values()]], float)


def longest_pause(step: float) -> float:
    """Records `step` seconds apart that pause for longer than this have a gap."""
    return max(5, 2.5 * step)


class Totals:
    """The running mean, low and peak of numbers whose names may change. NaN is left out."""

    def __init__(self) -> None:
        self.columns: dict[str, int] = {}
        self.name_bytes = 0
        self._names: Names = ()
        self._places: slice | list[int] = slice(0)
        self._totals = np.empty((4, 0))  # weight, sum, low and peak

    def add(self, names: Names, numbers: Floats, weight: int) -> None:
        if names is not self._names and names != self._names:
            self._switch_to(names)
        mean, low, peak = numbers if len(numbers) == 3 else (numbers[0],) * 3
        totals = self._totals[:, self._places]
        known = np.isfinite(mean)
        totals[0] += known * weight
        totals[1] += np.where(known, mean, 0) * weight
        np.fmin(totals[2], low, out=totals[2])
        np.fmax(totals[3], peak, out=totals[3])
        if isinstance(self._places, list):  # indexing made a copy
            self._totals[:, self._places] = totals

    def _switch_to(self, names: Names) -> None:
        known = len(self.columns)
        places = [self.columns.setdefault(name, len(self.columns)) for name in names]
        if added := len(self.columns) - known:
            self._totals = np.hstack([self._totals, np.tile([[0], [0], [np.nan], [np.nan]], added)])
            self.name_bytes = sum(map(len, self.columns))
        self._names = names
        self._places = slice(len(names)) if places == list(range(len(names))) else places

    def result(self) -> Floats:
        weight, total, low, peak = self._totals
        return np.array([total / np.where(weight, weight, np.nan), low, peak])


class Summary:
    """Takes samples of one kind and host for as long as they follow one another."""

    def __init__(self, sample: Sample, seconds: int) -> None:
        self._seconds = seconds
        self._start = self._latest = sample
        self._first, self._last = sample.row.time, sample.last
        self._records = 0
        self._totals = Totals()
        self._name_limit = 0

    def takes(self, sample: Sample) -> bool:
        row = sample.row
        length = max(self._last, sample.last) - min(self._first, row.time)
        if row.run != self._start.row.run or length > STRETCH * self._seconds:
            return False
        if self._totals.name_bytes > self._name_limit:  # names that never repeat
            return False
        if row.kind != HOST:
            return True
        # Host rows tell when the agent ran, so a summary never bridges a gap.
        steps = self._records - 1
        step = (self._last - self._first) / steps if steps else MAX_POLL_SECONDS
        return abs(row.time - self._last) <= longest_pause(step)

    def add(self, sample: Sample, stored_names: Names) -> None:
        self._totals.add(*sample.numbers(stored_names), sample.records)
        self._name_limit = self._name_limit or self._totals.name_bytes + _SPARE_NAME_BYTES
        self._first, self._last = min(self._first, sample.row.time), max(self._last, sample.last)
        self._records += sample.records
        self._latest = sample

    def finish(self) -> tuple[Stored, Names]:
        """The row still needs its `seq` and `layout`."""
        seqs = self._start.first_seq, self._latest.last_seq, self._start.row.seq
        # The bytes of the floats are grouped by position, which compresses far better.
        planes = self._totals.result().astype("<f4").view(np.uint8).reshape(-1, 4).T
        body = _HEADER.pack(self._last, self._records, *seqs) + zlib.compress(planes.tobytes(), 4)
        return self._latest.row._replace(time=self._first, body=body), tuple(self._totals.columns)


def summarise(
    samples: Iterable[tuple[Sample, Names]], seconds: int
) -> Iterator[tuple[Stored, Names]]:
    """The summaries of each kind and host come in the order of their records."""
    summaries: dict[tuple[int, bytes], Summary] = {}
    for sample, names in samples:
        key = sample.row.kind, sample.row.host
        if key in summaries and not summaries[key].takes(sample):
            yield summaries.pop(key).finish()
        if key not in summaries:
            summaries[key] = Summary(sample, seconds)
        summaries[key].add(sample, names)
    yield from (summary.finish() for summary in summaries.values())
