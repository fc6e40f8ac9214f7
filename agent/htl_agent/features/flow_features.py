"""The diagnosis model's inputs. Most are ratios, so that they mean the same on any path."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from htl_agent.features.flow_activity import Activity, activity_of
from htl_agent.features.flow_ratios import RATIOS, paper_ratios
from htl_agent.rows import Floats
from htl_agent.tcp_stats import Stat, stack_windows

# Below this, a round trip's changes are the hosts' scheduling and not the path's.
_RTT_NOISE_US = 500
_RECENT_STEPS = 4


def flow_features(activity: Activity) -> dict[str, Floats]:
    """Named columns, one value a flow. NaN is missing."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            **dict(zip(RATIOS, paper_ratios(activity.total.T).T, strict=True)),
            "steps": np.where(activity.lifetime, 0.0, activity.real.sum(axis=0)),
            **_delivery(activity),
            **_delay(activity),
            **_sending(activity),
        }


def feature_matrix(activity: Activity, names: Sequence[str]) -> NDArray[np.float32]:
    """The rows that a model takes, in training and in scoring alike."""
    features = flow_features(activity)
    with np.errstate(over="ignore"):
        rows = np.array([features[name] for name in names], np.float32).T.copy()
    rows[np.isinf(rows)] = np.nan
    # A tree splits midway between two values. This leaves float32 room for that midpoint.
    rows.view(np.uint32)[:] &= 0xFFFFFFF0
    return rows


def feature_names() -> tuple[str, ...]:
    return tuple(flow_features(activity_of(stack_windows([]))))


def _delivery(activity: Activity) -> dict[str, Floats]:
    """How much was lost, copied or overtaken, and how evenly."""
    total, steps, segments = activity.total, activity.steps, activity.segments
    sent = steps[Stat.data_segs_out]
    lost = activity.step_losses
    loss = activity.lost / segments
    recent = steps[:, -_RECENT_STEPS:].sum(axis=1)
    recent_sent = np.maximum(recent[Stat.data_segs_out], 1)
    recent_loss = lost[-_RECENT_STEPS:].sum(axis=0) / recent_sent
    expected = sent * (lost.sum(axis=0) / segments)
    return {
        "loss": loss,
        "recent_loss": recent_loss,
        "least_loss": np.fmin.reduce(lost / sent),
        "losses_per_second": activity.lost / activity.seconds,
        "losses_per_ack": activity.lost / activity.acks,
        "loss_by_ssthresh_squared": recent_loss * total[Stat.ssthresh] ** 2,
        "delivery_gap": (total[Stat.delivered] + total[Stat.retrans]) / segments - 1,
        # Random loss scatters like a Poisson count. A full queue drops like clockwork or in heaps.
        "loss_dispersion": _over_steps(
            activity, _mean(activity, (lost - expected) ** 2 / (expected + 0.1))
        ),
        "loss_per_rtt": loss * total[Stat.cwnd],
        "loss_by_cwnd_squared": loss * total[Stat.cwnd] ** 2,
        "duplication": activity.duplicated / segments,
        "needless_share": (total[Stat.dsack_dups] + 1) / (total[Stat.retrans] + 1),
        "recent_reordering": recent[Stat.reord_seen] / recent_sent,
        "reordering_per_ack": total[Stat.reord_seen] / activity.acks,
        # This degree never falls, so it is used only while the count rises or is missing.
        "reordering_by_cwnd": np.where(
            total[Stat.reord_seen] > 1, total[Stat.reordering] / total[Stat.cwnd], np.nan
        ),
        "reordering": np.where(np.isnan(total[Stat.reord_seen]), total[Stat.reordering], np.nan),
        "acks_per_segment": activity.acks / segments,
        "sacked_share": total[Stat.sacked] / (total[Stat.unacked] + 1),
    }


def _delay(activity: Activity) -> dict[str, Floats]:
    """Whether a queue stands on the path, and how the round trip moves."""
    total, steps = activity.total, activity.steps
    floor = total[Stat.minrtt] + _RTT_NOISE_US
    rtt = _real(activity, Stat.rtt)
    swing = np.where(activity.real, steps[Stat.rttvar] / (rtt + _RTT_NOISE_US), np.nan)
    least, most = np.fmin.reduce(rtt), np.fmax.reduce(rtt)
    segments_per_us = activity.segments / activity.seconds / 1e6
    return {
        "minrtt": total[Stat.minrtt],
        "queue": activity.queue / floor,
        "least_queue": (least - total[Stat.minrtt]) / floor,
        "most_queue": (most - total[Stat.minrtt]) / floor,
        "queue_us": activity.queue,
        "queue_segments": activity.queue * segments_per_us,
        "rtt_range": _over_steps(activity, (most - least) / (most + _RTT_NOISE_US)),
        "rttvar_us": total[Stat.rttvar],
        "least_rttvar": np.fmin.reduce(swing),
        "most_rttvar": np.fmax.reduce(swing),
        "rttvar_by_queue": total[Stat.rttvar] / (activity.queue + _RTT_NOISE_US),
        "rttvar_spread": _over_steps(activity, _spread(_real(activity, Stat.rttvar))),
        "rttvar_acks": total[Stat.rttvar] * activity.acks / activity.seconds / 1e6,
        # A queue of the flow's own making follows its flight. Jitter does not.
        "rtt_by_flight_spread": _over_steps(
            activity, _spread(rtt) / (_spread(_real(activity, Stat.unacked) + 1) + 0.02)
        ),
        "flight": total[Stat.rtt] * segments_per_us,
        "rttvar_segments": total[Stat.rttvar] * segments_per_us,
    }


def _sending(activity: Activity) -> dict[str, Floats]:
    """How steadily the flow ran, and how much of its window it used."""
    total, steps = activity.total, activity.steps
    recent = slice(-_RECENT_STEPS, None)
    goodput = steps[Stat.delivered] / activity.step_seconds
    window_rate = steps[Stat.cwnd] * steps[Stat.mss] / steps[Stat.rtt] * 1e6
    rate = total[Stat.bytes_sent] / activity.seconds
    window_bytes = total[Stat.cwnd] * total[Stat.mss]
    cwnd, ssthresh = _real(activity, Stat.cwnd), _real(activity, Stat.ssthresh)
    busy = total[Stat.busy] + 1
    return {
        "goodput_spread": _over_steps(activity, _spread(goodput)),
        "recent_goodput_spread": _over_steps(activity, _spread(goodput[recent])),
        "cwnd": total[Stat.cwnd],
        "cwnd_spread": _over_steps(activity, _spread(cwnd)),
        # A full queue cuts the window at the same height each time, random loss at any.
        "ssthresh_spread": _over_steps(activity, _spread(ssthresh[1:])),
        "top_cwnd_by_ssthresh": np.fmax.reduce(cwnd) / np.fmax.reduce(ssthresh),
        "pipe_by_cwnd": total[Stat.delivery_rate] * total[Stat.minrtt] / 1e6 / window_bytes,
        "segment_size": total[Stat.bytes_sent] / activity.segments / total[Stat.mss],
        "rate_by_top_delivery": rate / np.fmax.reduce(_real(activity, Stat.delivery_rate)),
        "cwnd_used": total[Stat.unacked] / total[Stat.cwnd],
        "rate_by_window": rate / _mean(activity, window_rate),
        "rate_by_delivery": rate / (total[Stat.delivery_rate] + 1),
        # Loss-based senders pace at 1.2 or 2 windows a round trip, BBR at about half of one.
        "pacing_by_window": _mean(activity, steps[Stat.pacing_rate] / window_rate),
        "backlog": total[Stat.notsent] / window_bytes,
        "busy": _over_steps(activity, busy / activity.seconds / 1e6),
        "rwnd_limited": total[Stat.rwnd_limited] / busy,
    }


def _real(activity: Activity, stat: Stat) -> Floats:
    return np.where(activity.real, activity.steps[stat], np.nan)


def _mean(activity: Activity, per_step: Floats) -> Floats:
    mean: Floats = np.where(activity.real, per_step, 0).sum(axis=0) / activity.real.sum(axis=0)
    return mean


def _spread(per_step: Floats) -> Floats:
    most = np.fmax.reduce(per_step)
    spread: Floats = (most - np.fmin.reduce(per_step)) / most
    return spread


def _over_steps(activity: Activity, values: Floats) -> Floats:
    """Missing for a flow with too few steps to compare."""
    return np.where(activity.real[-3], values, np.nan)
