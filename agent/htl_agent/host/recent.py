"""The host's counters as means over its last seconds, by name."""

import math
from collections import defaultdict, deque

import numpy as np

from htl_agent.core.rows import Floats, HostRow

SECONDS = 10


class Recent:
    def __init__(self) -> None:
        self._names: tuple[str, ...] = ()
        self._places: dict[str, int] = {}
        self._instances: dict[str, list[str]] = {}
        self._rows: deque[tuple[float, Floats]] = deque()
        self._means: list[float] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return self._names

    @property
    def seconds(self) -> float:
        return self._rows[-1][0] - self._rows[0][0] if self._rows else 0

    @property
    def cpus(self) -> int | None:
        return len(self._instances.get("%idle", ())) or None

    def add(self, row: HostRow, monotonic: float) -> None:
        if row.names is not self._names:
            self._relabel(row.names)
        self._rows.append((monotonic, row.values))
        while monotonic - self._rows[0][0] > SECONDS - 0.5:
            self._rows.popleft()
        self._means = None

    def means(self) -> Floats:
        values = np.array([values for _, values in self._rows])
        known = values == values
        with np.errstate(invalid="ignore"):
            means: Floats = np.add.reduce(values, where=known) / known.sum(axis=0)
        return means

    def __getitem__(self, name: str) -> float:
        """NaN for a counter that this host does not report."""
        self._means = self._means or self.means().tolist()
        return self._means[self._places[name]] if name in self._places else math.nan

    def each(self, column: str) -> dict[str, float]:
        """Of every CPU, disk or interface that has the column."""
        return {name: self[f"{name}_{column}"] for name in self._instances.get(column, ())}

    def _relabel(self, names: tuple[str, ...]) -> None:
        """A device that comes or goes must not blind the rules to the rest."""
        old = np.array([self._places.get(name, -1) for name in names], np.intp)
        self._rows = deque((time, np.append(values, np.nan)[old]) for time, values in self._rows)
        self._names, self._places = names, {name: place for place, name in enumerate(names)}
        self._instances = defaultdict(list)
        for name in names:
            instance, _, column = name.rpartition("_")
            if instance not in ("", "all"):
                self._instances[column].append(instance)
