"""Which retransmissions are evidence that the path loses packets.

The kernel's counter also has SYNs, and data sent again to a full listener, into a closed window or
to a peer that has gone silent.
"""

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import Stat
from htl_agent.flows.activity import Activity

LONGEST_LOSS_STALL_S = 10  # heavy loss can stall a flow for this long; longer is a cut

_STALLED_STEPS = 2
_STALLED_BACKOFF = 3  # at least 1.4 s of time-outs
_STALLED_US = 3e6
_SYN_RETRIES = 6


def path_losses(activity: Activity) -> Floats:
    """Step, flow: retransmissions that the peer went on to accept."""
    steps = activity.steps
    if not steps[Stat.retrans].any():
        return np.zeros(activity.real.shape)
    stuck = _stuck(activity)
    refused = stuck & (steps[Stat.segs_in] > steps[Stat.data_segs_in])  # it ACKs but takes nothing
    # A lone message is resent only after 200 ms, so a needless copy means that its ACK was lost.
    losses = np.where(lone_messages(activity), steps[Stat.retrans], activity.step_losses)
    losses[_trailing(stuck) | refused | activity.connecting] = 0
    if activity.lifetime.any():
        last = steps[:, -1]
        resent_data = np.maximum(last[Stat.data_segs_out] - last[Stat.delivered] + 1, 0)
        syns = np.nan_to_num(last[Stat.retrans] - resent_data).clip(0, _SYN_RETRIES)
        unanswered = np.where(last[Stat.backoff] > 0, last[Stat.backoff] + 1, 0)
        refusing = _overdue(last) & (last[Stat.lastack] < last[Stat.lastsnd])
        kept = np.where(refusing, 0, np.maximum(losses[-1] - syns - unanswered, 0))
        losses[-1] = np.where(activity.lifetime, kept, losses[-1])
    return losses


def stalled_seconds(activity: Activity) -> Floats:
    """How long data has waited with none accepted. NaN for a flow that is not stalled."""
    last = activity.steps[:, -1]
    stuck = _trailing(_stuck(activity))
    backing_off = (last[Stat.backoff] >= _STALLED_BACKOFF) & (stuck[-1] | activity.lifetime)
    stalled = stuck[-_STALLED_STEPS] | backing_off | _overdue(last)
    silence = np.fmax(last[Stat.lastack], last[Stat.lastsnd]) / 1e6
    return np.where(stalled, np.fmax(silence, (stuck * activity.step_seconds).sum(axis=0)), np.nan)


def lone_messages(activity: Activity) -> NDArray[np.bool_]:
    """Flows that trade requests and replies of under a segment, one at a time."""
    total = activity.total
    replies = total[Stat.data_segs_in] / np.maximum(activity.first_sends, 1)
    lone: NDArray[np.bool_] = (
        (total[Stat.bytes_sent] < 0.9 * total[Stat.mss] * activity.segments)
        & (replies > 0.8)
        & (replies < 2)
        & (activity.steps[Stat.unacked].max(axis=0) <= 1)
    )
    return lone


def _stuck(activity: Activity) -> NDArray[np.bool_]:
    steps = activity.steps
    waiting = steps[Stat.unacked] + steps[Stat.notsent] > 0
    accepted = np.fmax(steps[Stat.delivered], steps[Stat.bytes_acked])
    stuck: NDArray[np.bool_] = activity.real & waiting & (accepted == 0)
    return stuck


def _trailing(steps: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Only the run that lasts to the window's end."""
    run: NDArray[np.bool_] = np.logical_and.accumulate(steps[::-1])[::-1]
    return run


def _overdue(last: Floats) -> NDArray[np.bool_]:
    overdue: NDArray[np.bool_] = (last[Stat.unacked] > 0) & (last[Stat.lastsnd] >= _STALLED_US)
    return overdue
