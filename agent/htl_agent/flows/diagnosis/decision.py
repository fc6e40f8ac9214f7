"""What the counters decide by themselves, and how the model's probabilities decide the rest."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import Stat
from htl_agent.flows.diagnosis.activity import Activity
from htl_agent.flows.diagnosis.retransmissions import (
    LONGEST_LOSS_STALL_S,
    lone_messages,
    path_losses,
    stalled_seconds,
)
from htl_agent.flows.diagnosis.verdicts import Diagnosis

MIN_SEGMENTS = 100  # a flow with fewer in its window is thin: it can hide a mild fault
FEWEST_SEGMENTS = 20  # with fewer, only a rule gives a verdict
CLASSES = tuple(Diagnosis(code) for code in range(Diagnosis.normal, Diagnosis.loss + 1))

_MIN_EVENTS = 2
_MIN_JITTER_US = 1000
_NEEDED = [Stat.data_segs_out, Stat.retrans, Stat.rtt, Stat.minrtt]

_PROOF_EVENTS = 6
_LIFETIME_PROOF_EVENTS = 10  # a lone snapshot cannot show that they came at different times
_SMALL_CWND = 25  # BBR with a larger window overflows a short queue between two snapshots
_DELAYED_ACK_US = 45_000
_STRAY_LOSS = 0.0003
_STALLED_LOSS = 0.03
_YOUNG_SEGMENTS = 1000
_LOSS_SHARES, _THRESHOLD_RELIEF = (0.04, 0.1), (0, 0.18)


class Thresholds(NamedTuple):
    loss: float
    others: float


@dataclass(frozen=True, slots=True)
class Screening:
    """What the counters show of each flow, before the model is asked."""

    judgeable: NDArray[np.bool_]  # sent enough for the model
    signs: NDArray[np.bool_]  # flow, CLASSES: whether there is any sign of it
    loss_share: Floats
    proven_loss: NDArray[np.bool_]
    stalled_seconds: Floats  # NaN unless the peer has stopped accepting data


def screen(activity: Activity, model_max_loss: float = 1) -> Screening:
    """`model_max_loss` is the heaviest loss that the model was trained on."""
    losses, stalled = path_losses(activity), stalled_seconds(activity)
    lost = losses.sum(axis=0)
    complete = ~np.isnan(activity.total[_NEEDED].sum(axis=0))
    signs = _signs(activity, lost)
    if (is_stalled := ~np.isnan(stalled)).any():
        # A cut looks like the worst of faults. Only heavy loss with no queue before it says more.
        no_queue = _standing_queue(activity) < 1000 + activity.total[Stat.minrtt] / 4
        signs[is_stalled & ~(no_queue & (lost >= _STALLED_LOSS * activity.segments)), 1:] = False
    judgeable = complete & (activity.segments >= FEWEST_SEGMENTS)
    share, proven = np.zeros(len(lost)), np.zeros(len(lost), np.bool_)
    if (activity.total[Stat.retrans] >= _MIN_EVENTS).any():
        share = _lasting_share(activity, losses)
        proven = _heavy_loss(activity, lost, share, model_max_loss)
        proven |= _lost_messages(activity, losses) | _starved_by_loss(activity, stalled)
    return Screening(judgeable, signs, share, proven, stalled)


def _signs(activity: Activity, lost: Floats) -> NDArray[np.bool_]:
    total = activity.total
    older = np.isnan(total[Stat.reord_seen])  # than Linux 4.19
    overtaken = np.where(older, total[Stat.reordering] > 3, total[Stat.reord_seen] >= _MIN_EVENTS)
    # A receiver delays its ACK of a lone segment by 40 ms or more, which looks just like jitter.
    full_segments = total[Stat.bytes_sent] / np.maximum(total[Stat.mss], 1)
    streaming = np.where(older, total[Stat.unacked] > 4, 2 * full_segments > activity.segments)
    streaming &= activity.segments >= MIN_SEGMENTS
    varies = np.maximum(activity.queue, total[Stat.rttvar]) >= _MIN_JITTER_US
    # Any long life collects a few retransmissions.
    stray = np.maximum(_STRAY_LOSS * activity.segments, _LIFETIME_PROOF_EVENTS)
    signs = {
        Diagnosis.normal: np.ones_like(overtaken),
        Diagnosis.jitter: varies & (streaming | overtaken),
        Diagnosis.duplicate: total[Stat.dsack_dups] >= _MIN_EVENTS,
        Diagnosis.reorder: overtaken,
        Diagnosis.loss: (lost >= _MIN_EVENTS) & ~(activity.lifetime & (lost < stray)),
    }
    return np.array([signs[diagnosis] for diagnosis in CLASSES]).T


def _heavy_loss(
    activity: Activity, lost: Floats, share: Floats, model_max_loss: float
) -> NDArray[np.bool_]:
    """More loss than the flow's share of a queue can explain.

    A flow that loses packets to a full queue has others waiting in it: by Little's law, its rate
    times the queueing delay. The more it loses, the less that excuses.
    """
    total, steps = activity.total, activity.steps
    per_us = activity.first_sends / np.maximum(activity.seconds, 1e-3) / 1e6
    # A lone snapshot may not say how long the flow has sent, but its window caps its rate.
    capped = np.fmin(per_us, total[Stat.cwnd] / np.maximum(total[Stat.rtt], 1))
    per_us = np.where(activity.lifetime, capped, per_us)
    queued = per_us * np.nan_to_num(activity.median(steps[Stat.rtt]) - total[Stat.minrtt])
    small_window = total[Stat.cwnd] < _SMALL_CWND
    heavy = (
        (share >= 2 / 3)
        | ((share >= 0.3) & (queued < 0.25))
        | ((share >= 0.05) & (queued < 0.1) & small_window)
    )
    if model_max_loss < 0.3:  # its `normal` means nothing here, so weaker evidence will do
        heavy |= (share >= 0.4) | ((share >= 0.3) & (queued < 1))
        heavy |= (share >= 0.08) & (per_us * _standing_queue(activity) < 0.2) & small_window
    enough = lost >= np.where(activity.lifetime, _LIFETIME_PROOF_EVENTS, _PROOF_EVENTS)
    proven: NDArray[np.bool_] = heavy & enough
    return proven


def _standing_queue(activity: Activity) -> Floats:
    """In microseconds. Delayed ACKs raise the round trip and its variation alike, so cancel."""
    steady = activity.median(activity.steps[Stat.rtt] - activity.steps[Stat.rttvar])
    queue: Floats = steady - activity.total[Stat.minrtt]
    return queue


def _lasting_share(activity: Activity, losses: Floats) -> Floats:
    """Lost of sent. A long, busy window leaves out its worst step, which may be slow start."""
    sent = activity.steps[Stat.data_segs_out]
    worst = (losses / np.maximum(sent, 1)).argmax(axis=0), np.arange(losses.shape[1])
    spared = activity.real[-3] & (activity.first_sends >= MIN_SEGMENTS)
    lost = losses.sum(axis=0) - spared * losses[worst]
    share: Floats = lost / np.maximum(activity.segments - spared * sent[worst], 1)
    return share


def _lost_messages(activity: Activity, losses: Floats) -> NDArray[np.bool_]:
    """Small messages keep timing out, though they meet no queue."""
    total = activity.total
    delay = activity.least(activity.steps[Stat.rtt]) - total[Stat.minrtt]
    # Where the peer's next message carries the ACK, the round trip includes the wait for it.
    piggybacked = activity.acks < 0.25 * activity.first_sends
    allowed = np.maximum(0.1 * total[Stat.minrtt], np.where(piggybacked, _DELAYED_ACK_US, 1000))
    often = ((losses > 0).sum(axis=0) >= 3) & (losses.sum(axis=0) >= 0.01 * activity.segments)
    proven: NDArray[np.bool_] = lone_messages(activity) & often & (delay < allowed)
    return proven


def _starved_by_loss(activity: Activity, stalled_seconds: Floats) -> NDArray[np.bool_]:
    """A young flow lost heavily just before its window, and has been timing out ever since."""
    sent, resent = activity.start[[Stat.data_segs_out, Stat.retrans]]
    lost = resent - np.fmax(activity.start[Stat.dsack_dups], 0)
    starved: NDArray[np.bool_] = (
        (lost >= np.maximum(0.1 * sent, _LIFETIME_PROOF_EVENTS))
        & (activity.start[Stat.bytes_sent] < _YOUNG_SEGMENTS * activity.start[Stat.mss])
        & (activity.first_sends < FEWEST_SEGMENTS)
        & (activity.total[Stat.retrans] >= _MIN_EVENTS)
        & ~(activity.lifetime | activity.connecting.any(axis=0))
        & ~(stalled_seconds >= LONGEST_LOSS_STALL_S)
        & ~(activity.total[Stat.rwnd_limited] > 0)
    )
    return starved


def tempered(probabilities: Floats, temperature: float) -> Floats:
    powers = probabilities.clip(0) ** (1 / temperature)
    calibrated: Floats = powers / powers.sum(axis=1, keepdims=True)
    return calibrated


def decide(
    probabilities: Floats,
    signs: NDArray[np.bool_],
    thresholds: Thresholds,
    loss_share: Floats | float = 0,
) -> tuple[NDArray[np.intp], Floats]:
    """Each flow's diagnosis and its probability.

    A fault is named only when faults together reach its threshold: a false alarm costs more than
    a miss. The heavier the loss, the more a miss costs, so its threshold falls.
    """
    backed = np.where(signs, probabilities, 0)
    backed[:, 0] = 1 - backed[:, 1:].sum(axis=1)
    likeliest = backed[:, 1:].argmax(axis=1) + 1
    for_loss = thresholds.loss - np.interp(loss_share, _LOSS_SHARES, _THRESHOLD_RELIEF)
    needed = np.where(likeliest + CLASSES[0] == Diagnosis.loss, for_loss, thresholds.others)
    chosen = np.where(1 - backed[:, 0] >= needed, likeliest, 0)
    return chosen + CLASSES[0], backed[np.arange(len(chosen)), chosen].clip(0, 1)
