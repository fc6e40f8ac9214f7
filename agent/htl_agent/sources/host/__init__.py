"""Host counters from /proc, under sar's names and with sar's formulas."""

from htl_agent.sources.host.sampler import HostSampler, ReceiveErrors
from htl_agent.sources.host.settings import HostSettings
from htl_agent.sources.host.step import Step, compare_trees, watch_host

__all__ = ["HostSampler", "HostSettings", "ReceiveErrors", "Step", "compare_trees", "watch_host"]
