"""Cutting captures into the windows that the agent will see."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from htl_agent.rows import Floats
from htl_agent.tcp_stats import ADDED_WITH, WINDOW_SNAPSHOTS, Windows, stack_windows
from htl_trainer.datasets.captures import Capture

_MAX_ENDS = 6  # a long capture repeats itself
_LENGTHS = (1, 2, 4, 6, 7, WINDOW_SNAPSHOTS)
_OLDER_KERNELS = 7  # one window in so many loses the counters that they lack
_EARLIEST_END = 4  # before this, a transfer is mostly its slow start


def sender_label(capture: Capture) -> str:
    """The receiver discards a corrupt segment, so its sender sees a loss."""
    return "loss" if capture.label == "corrupt" else capture.label


def last_windows(captures: Sequence[Capture], snapshots: int = WINDOW_SNAPSHOTS) -> Windows:
    return stack_windows([_timed(capture.stats[-snapshots:]) for capture in captures])


def training_windows(captures: Sequence[Capture]) -> tuple[Windows, NDArray[np.intp]]:
    """Windows of every length, and the capture that each came from."""
    cuts = [(index, cut) for index, capture in enumerate(captures) for cut in _cuts(capture)]
    windows = stack_windows([_timed(cut) for _, cut in cuts])
    for group, added in enumerate(list(ADDED_WITH.values())[:-1]):
        windows.stats[:: _OLDER_KERNELS << group, :, added] = np.nan
    return windows, np.array([index for index, _ in cuts], np.intp)


def _cuts(capture: Capture) -> Iterator[Floats]:
    seconds = len(capture.stats)
    for length in _LENGTHS:
        if length == 1 and capture.switch_s:
            continue  # its lifetime counters mix two labels
        first_end = max(capture.switch_s + length, min(_EARLIEST_END, seconds))
        for end in range(first_end, seconds + 1)[-_MAX_ENDS:]:
            yield capture.stats[end - length : end]


def _timed(stats: Floats) -> tuple[Floats, Floats]:
    return np.arange(len(stats), dtype=np.float64), stats
