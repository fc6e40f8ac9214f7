"""Copies of faulty windows in which the fault's counters are several times worse.

Left to the captures alone, a model learns that far more loss than a fault usually causes is
congestion, and a worse fault then reads as `normal`.
"""

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.rows import Floats
from htl_agent.core.tcp_stats import Stat, Windows

MOST_TIMES = {"loss": 100, "duplicate": 30, "reorder": 30, "jitter": 10}


def worsened(windows: Windows, labels: NDArray[np.str_], rng: np.random.Generator) -> Windows:
    stats = windows.stats.copy()
    for label, most in MOST_TIMES.items():
        chosen = labels == label
        times = np.exp(rng.uniform(np.log(1.3), np.log(most), (chosen.sum(), 1)))
        stats[chosen] = _worse(stats[chosen], label, times)
    return Windows(stats, windows.times, windows.snapshots)


def _worse(stats: Floats, label: str, times: Floats) -> Floats:
    if label == "loss":
        lost = stats[..., Stat.retrans] - np.nan_to_num(stats[..., Stat.dsack_dups])
        extra = np.round(np.maximum.accumulate(lost.clip(0), axis=1) * (times - 1))
        size = stats[:, -1:, Stat.bytes_sent] / stats[:, -1:, Stat.data_segs_out].clip(1)
        stats[..., Stat.bytes_sent] += extra * size
        stats[..., [Stat.retrans, Stat.data_segs_out, Stat.segs_out]] += extra[..., None]
    elif label == "jitter":
        stats[..., Stat.rtt] += (times - 1) * (stats[..., Stat.rtt] - stats[..., Stat.minrtt])
        stats[..., Stat.rttvar] *= times
    else:
        counter = Stat.dsack_dups if label == "duplicate" else Stat.reord_seen
        stats[..., counter] = np.round(stats[..., counter] * times)
    return stats
