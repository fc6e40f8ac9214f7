"""What the flows' pipeline shows after a poll."""

from collections import Counter
from dataclasses import dataclass

from htl_agent.flows.baselines import Baseline
from htl_agent.flows.report import FlowReport


@dataclass(frozen=True, slots=True)
class FlowsStatus:
    flows: FlowReport | None  # None while the collector is down or switched off
    max_peer_networks: int
    model_id: str
    model_error: str | None
    interval_seconds: float
    over_budget: bool
    unseen_namespaces: int | None  # None where there is no telling
    baselines: list[Baseline]  # the busiest subjects first
    corrupt_flows: Counter[tuple[str, str]]  # by sending and receiving host
