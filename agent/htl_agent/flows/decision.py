"""From class probabilities to a diagnosis that the counters can back."""

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import Stat
from htl_agent.flows.activity import Activity
from htl_agent.flows.verdicts import Diagnosis

MIN_SEGMENTS = 100
CLASSES = tuple(Diagnosis(code) for code in range(Diagnosis.normal, Diagnosis.loss + 1))

_MIN_EVENTS = 2
_MIN_JITTER_US = 1000
_NEEDED = [Stat.data_segs_out, Stat.retrans, Stat.rtt, Stat.minrtt]


def judgeable(activity: Activity) -> NDArray[np.bool_]:
    complete = ~np.isnan(activity.total[_NEEDED].sum(axis=0))
    enough: NDArray[np.bool_] = complete & (activity.segments >= MIN_SEGMENTS)
    return enough


def possible(activity: Activity) -> NDArray[np.bool_]:
    """For each flow and each of CLASSES, whether the counters show any sign of it."""
    total = activity.total
    older = np.isnan(total[Stat.reord_seen])  # than Linux 4.19
    overtaken = np.where(older, total[Stat.reordering] > 3, total[Stat.reord_seen] >= _MIN_EVENTS)
    # A receiver delays its ACK of a lone segment by 40 ms or more, which looks just like jitter.
    full_segments = total[Stat.bytes_sent] / np.maximum(total[Stat.mss], 1)
    streaming = np.where(older, total[Stat.unacked] > 4, 2 * full_segments > activity.segments)
    varies = np.maximum(activity.queue, total[Stat.rttvar]) >= _MIN_JITTER_US
    signs = {
        Diagnosis.normal: np.ones_like(overtaken),
        Diagnosis.jitter: varies & (streaming | overtaken),
        Diagnosis.duplicate: total[Stat.dsack_dups] >= _MIN_EVENTS,
        Diagnosis.reorder: overtaken,
        Diagnosis.loss: activity.lost >= _MIN_EVENTS,
    }
    return np.array([signs[diagnosis] for diagnosis in CLASSES]).T


def tempered(probabilities: Floats, temperature: float) -> Floats:
    powers = probabilities.clip(0) ** (1 / temperature)
    calibrated: Floats = powers / powers.sum(axis=1, keepdims=True)
    return calibrated


def decide(
    probabilities: Floats, signs: NDArray[np.bool_], threshold: float
) -> tuple[NDArray[np.intp], Floats]:
    """Each flow's diagnosis and its probability.

    A fault is named only when faults together reach `threshold`: a false alarm costs more than
    a miss.
    """
    backed = np.where(signs, probabilities, 0)
    backed[:, 0] = 1 - backed[:, 1:].sum(axis=1)
    chosen = np.where(1 - backed[:, 0] >= threshold, backed[:, 1:].argmax(axis=1) + 1, 0)
    return chosen + CLASSES[0], backed[np.arange(len(chosen)), chosen].clip(0, 1)
