"""A disk is listed from its first I/O since boot, so its coming or going may mean nothing."""

from collections.abc import Collection

import numpy as np

from htl_trainer.watcher.history_reader import HistoryReader
from htl_trainer.watcher.layouts import LayoutChange, qualified

_ONLY_DISKS_HAVE = "_await"
_BUSY_SHARE = 0.25  # of the rows


def is_only_idle_disks(
    step: LayoutChange, inputs: Collection[str], reader: HistoryReader, seconds: float
) -> bool:
    """Whether all that came is disks at rest, and all that went is disks that no input needs."""
    came, went = {}, {}
    for host, names in step.changed().items():
        disks = {it.removesuffix(_ONLY_DISKS_HAVE) for it in names if it.endswith(_ONLY_DISKS_HAVE)}
        if "all" in disks or any(name.rpartition("_")[0] not in disks for name in names):
            return False
        went[host] = names & step.before.get(host, frozenset())
        came[host] = frozenset(name for name in names - went[host] if name.endswith("_tps"))
    if not set(qualified(went)).isdisjoint(inputs):
        return False
    if not (counters := qualified(came)):
        return True
    times = np.arange(step.time, step.time + seconds, reader.step)
    busy = [(rows.values > 0).any(axis=1) for rows in reader.batches(times, counters)]
    return bool(np.concatenate(busy).sum() < _BUSY_SHARE * len(times))
