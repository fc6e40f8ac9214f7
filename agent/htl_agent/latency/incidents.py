"""Marking the labels of a hang or a slow dependency, which say nothing of the hosts' counters.

An overload is no incident here: it shows the model its knee.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable

from htl_agent.core.records import LabelRecord

DETECTION_SECONDS = 30.0  # for which a dependency may be slow before that is known
_DRAIN_SECONDS = 5.0  # after an incident, for the requests that it held up
_KEPT_PERIODS = 100


class Periods:
    """When something has lately been the case."""

    def __init__(self) -> None:
        self._periods: deque[tuple[float, float]] = deque(maxlen=_KEPT_PERIODS)

    def mark(self, now: float) -> None:
        goes_on = self._periods and 0 <= now - self._periods[-1][1] <= _DRAIN_SECONDS
        self._periods.append((self._periods.pop()[0] if goes_on else now, now))

    def affect(self, time: float, window: float) -> bool:
        """Whether a label at `time` that covers `window` seconds has a part in any."""
        return any(start <= time <= end + window + _DRAIN_SECONDS for start, end in self._periods)


def outside_incidents(labels: Iterable[LabelRecord]) -> list[LabelRecord]:
    """Of one service's labels, those that models may learn from and be judged on."""
    labels = list(labels)
    slow = sorted(it.time for it in labels if it.incident == "slow_dependency")

    def precedes_slow(time: float) -> bool:
        following = bisect_left(slow, time)
        return following < len(slow) and slow[following] - time <= DETECTION_SECONDS

    return [it for it in labels if not it.incident and not precedes_slow(it.time)]
