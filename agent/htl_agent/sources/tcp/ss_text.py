"""Saved `ss` text as each established flow's last snapshots."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from htl_agent.core.errors import InputError
from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import WINDOW_SNAPSHOTS, WRAP, Stat, State
from htl_agent.sources.tcp.ss_fields import is_whole
from htl_agent.sources.tcp.ss_lines import Sighting, lines_of, parse_sighting, sightings

__all__ = ["lines_of", "parse_sighting", "read_flows", "sightings"]

MAX_FLOWS = 500_000
MIN_STEP_SECONDS = 0.75  # faster snapshots are thinned to about one a second, as the model learned


@dataclass(slots=True)
class SavedFlow:
    local: str
    peer: str
    times: Floats
    stats: Floats  # snapshot, Stat


@dataclass(slots=True)
class _Trail:
    kept: deque[tuple[float, Sighting]] = field(
        default_factory=lambda: deque(maxlen=WINDOW_SNAPSHOTS + 1)
    )

    @property
    def has_whole(self) -> bool:
        return bool(self.kept) and is_whole(self.kept[-1][1].fields)

    def add(self, sighting: Sighting) -> None:
        if not self.kept:
            self.kept.append((sighting.stamp.time if sighting.stamp else 0.0, sighting))
            return
        time, previous = self.kept[-1]
        then, now = previous.stamp, sighting.stamp
        step = 1.0  # also under one time line for them all, and where the clock was set back
        if then and now and now != then and now.time >= then.time:
            step = now.time - then.time
        if len(self.kept) > 1 and time - self.kept[-2][0] < MIN_STEP_SECONDS:
            self.kept.pop()
        self.kept.append((time + step, sighting))


class Trails:
    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._trails: dict[tuple[str, str], _Trail] = {}

    def follow(self, found: Iterable[Sighting]) -> Iterator[Sighting]:
        """Keep the established ones, and pass them all on."""
        for sighting in found:
            if sighting.state is State.established:
                trail = self._trails.setdefault((sighting.local, sighting.peer), _Trail())
                # A line that lost its end must not spoil the whole ones before it.
                if is_whole(sighting.fields) or not trail.has_whole:
                    trail.add(sighting)
                if len(self._trails) > MAX_FLOWS:
                    raise too_many(sighting, self._origin)
            yield sighting

    def flows(self) -> list[SavedFlow]:
        return [_saved_flow(trail, self._origin) for trail in self._trails.values()]


def read_flows(lines: Iterable[str], origin: str) -> list[SavedFlow]:
    """Every flow that was seen established, with its last snapshots."""
    trails = Trails(origin)
    deque(trails.follow(sightings(lines, origin)), maxlen=0)
    return trails.flows()


def too_many(sighting: Sighting, origin: str) -> InputError:
    return InputError(f"{origin}: line {sighting.line}: more than {MAX_FLOWS:,} flows")


def _saved_flow(trail: _Trail, origin: str) -> SavedFlow:
    kept = list(trail.kept)
    if len(kept) > 1 and kept[-1][0] - kept[-2][0] < MIN_STEP_SECONDS:
        del kept[-2]
    kept = kept[-WINDOW_SNAPSHOTS:]
    stats = np.array([parse_sighting(sighting, origin) for _, sighting in kept])
    # Counters fall, other than by wrapping, when a new connection has taken the same ports.
    grown = np.diff(stats, axis=0)
    fell = (grown[:, Stat.bytes_sent] < 0) | (grown[:, Stat.segs_out] % WRAP > WRAP / 2)
    first = np.flatnonzero(fell).max(initial=-1) + 1
    times = np.array([time for time, _ in kept])
    return SavedFlow(kept[-1][1].local, kept[-1][1].peer, times[first:], stats[first:])
