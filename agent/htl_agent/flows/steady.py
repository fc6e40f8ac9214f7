"""Holding a live flow's verdict until the evidence against it has lasted."""

import numpy as np
from numpy.typing import NDArray

from htl_agent.flows.verdicts import Diagnosis, Limit, Measure, Verdicts

# A younger flow is mostly its slow start, whose overshoot loses segments on a healthy path.
MIN_SNAPSHOTS = 6
POLLS_TO_CHANGE = 3


class SteadyVerdicts:
    def __init__(self) -> None:
        self._remember(np.empty(0, np.uint64), Verdicts.unknown(0), np.empty(0, np.intp))

    def _remember(
        self, cookies: NDArray[np.uint64], held: Verdicts, doubts: NDArray[np.intp]
    ) -> None:
        self._cookies, self._held, self._doubts = cookies, held, doubts

    def update(self, cookies: NDArray[np.uint64], verdicts: Verdicts) -> None:
        """Rewrite this poll's verdicts in place. `cookies` is sorted."""
        verdicts.withhold(verdicts.measures[:, Measure.snapshots] < MIN_SNAPSHOTS)
        _, now, before = np.intersect1d(
            cookies, self._cookies, assume_unique=True, return_indices=True
        )
        held, doubts = np.zeros((2, len(cookies)), np.intp)
        held[now], doubts[now] = self._held.diagnosis[before], self._doubts[before]

        about_a_fault = np.maximum(held, verdicts.diagnosis) > Diagnosis.normal
        doubts = np.where(about_a_fault & (held != verdicts.diagnosis), doubts + 1, 0)
        doubts[(held > Diagnosis.normal) & _inconclusive(verdicts)] = 1
        doubts[doubts >= POLLS_TO_CHANGE] = 0
        if (pending := doubts > 0).any():
            # A held verdict keeps the evidence that it was reached on.
            kept = pending[now] & (held[now] != Diagnosis.unknown)
            verdicts[now[kept]] = self._held[before[kept]]
            verdicts.withhold(pending & (held == Diagnosis.unknown))
        self._remember(cookies, verdicts, doubts)


def _inconclusive(verdicts: Verdicts) -> NDArray[np.bool_]:
    """Polls that cannot end a fault: it is still more likely than not, or the flow has stalled."""
    suspect = (verdicts.diagnosis == Diagnosis.normal) & (verdicts.confidence < 0.5)
    stalled = (verdicts.measures[:, Measure.stalled_seconds] > 0) & (
        (verdicts.diagnosis == Diagnosis.unknown) & (verdicts.limit == Limit.network)
    )
    inconclusive: NDArray[np.bool_] = suspect | stalled
    return inconclusive
