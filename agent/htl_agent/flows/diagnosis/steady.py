"""Holding a live flow's verdict until the evidence against it has lasted."""

import numpy as np
from numpy.typing import NDArray

from htl_agent.flows.diagnosis.retransmissions import LONGEST_LOSS_STALL_S
from htl_agent.flows.diagnosis.verdicts import Diagnosis, Limit, Measure, Verdicts

# A younger flow is mostly its slow start, whose overshoot loses segments on a healthy path.
MIN_SNAPSHOTS = 6
POLLS_TO_CHANGE = 3


def least_snapshots(poll_seconds: float) -> int:
    """Slower polls cover as long with fewer."""
    return min(max(round((MIN_SNAPSHOTS - 1) / max(poll_seconds, 1)) + 1, 3), MIN_SNAPSHOTS)


class SteadyVerdicts:
    def __init__(self) -> None:
        self._remember(np.empty(0, np.uint64), Verdicts.unknown(0), np.empty(0, np.intp))

    def _remember(
        self, cookies: NDArray[np.uint64], held: Verdicts, disagreeing: NDArray[np.intp]
    ) -> None:
        self._cookies, self._held, self._disagreeing = cookies, held, disagreeing

    def update(self, cookies: NDArray[np.uint64], verdicts: Verdicts, seconds: float = 1) -> None:
        """Rewrite this poll's verdicts in place. `cookies` is sorted."""
        verdicts.withhold(verdicts.measures[:, Measure.snapshots] < least_snapshots(seconds))
        _, now, before = np.intersect1d(
            cookies, self._cookies, assume_unique=True, return_indices=True
        )
        held, disagreeing = np.zeros((2, len(cookies)), np.intp)
        held[now], disagreeing[now] = self._held.diagnosis[before], self._disagreeing[before]

        about_a_fault = np.maximum(held, verdicts.diagnosis) > Diagnosis.normal.value
        disagreeing = np.where(about_a_fault & (held != verdicts.diagnosis), disagreeing + 1, 0)
        disagreeing[(held == Diagnosis.loss.value) & _inconclusive(verdicts)] = 1
        disagreeing[disagreeing >= round(POLLS_TO_CHANGE / max(seconds, 1))] = 0
        if (pending := disagreeing > 0).any():
            # A held verdict keeps the evidence that it was reached on.
            kept = pending[now] & (held[now] != Diagnosis.unknown.value)
            verdicts[now[kept]] = self._held[before[kept]]
            verdicts.withhold(pending & (held == Diagnosis.unknown.value))
        self._remember(cookies, verdicts, disagreeing)


def _inconclusive(verdicts: Verdicts) -> NDArray[np.bool_]:
    """Polls that cannot end `loss`: it is more likely than not, or it has stalled the flow."""
    suspect = (verdicts.diagnosis == Diagnosis.normal.value) & (verdicts.confidence < 0.5)
    seconds = verdicts.measures[:, Measure.stalled_seconds]
    stalled = (seconds > 0) & (seconds < LONGEST_LOSS_STALL_S)
    stalled &= (verdicts.diagnosis == Diagnosis.unknown.value) & (
        verdicts.limit == Limit.network.value
    )
    inconclusive: NDArray[np.bool_] = suspect | stalled
    return inconclusive
