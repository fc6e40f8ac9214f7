"""What the flows' pipeline shows after a poll, and the summaries that the sinks draw from it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from htl_agent.flows.diagnosis.evidence import Explained, explain
from htl_agent.flows.diagnosis.verdicts import FAULTS, Diagnosis, Limit, Measure, Verdicts
from htl_agent.flows.events.networks import NO_NETWORKS, NetworkReview
from htl_agent.flows.measure.baselines import Baseline
from htl_agent.flows.measure.subjects import PeerNames
from htl_agent.sources.tcp.peers import network_name, peer_keys
from htl_agent.sources.tcp.sockets import ENDS, NO_SOCKETS, Ends, Sockets, endpoints


@dataclass(frozen=True, slots=True)
class PeerNetwork:
    network: str
    flows: dict[str, int]  # by diagnosis, of the flows that have a verdict
    retransmit_ratio: float


@dataclass(frozen=True)
class FlowReport:
    established: int
    ends: Ends  # of the flows that sent within their window or wait to; the rest are `unknown`
    verdicts: Verdicts
    networks: NetworkReview = NO_NETWORKS
    containers: Mapping[int, str] = field(default_factory=dict)  # by network namespace
    sockets: Sockets = NO_SOCKETS  # all, in any state; later polls change their values in place
    peers: PeerNames = field(default_factory=PeerNames)
    # The sockets that last showed each finding, by its cause and subject.
    affected: Mapping[tuple[str, str], Ends] = field(default_factory=dict)

    @classmethod
    def empty(cls) -> "FlowReport":
        return cls(0, np.empty(0, ENDS), Verdicts.unknown(0))

    @cached_property
    def counts(self) -> dict[str, int]:
        """By diagnosis."""
        counts = np.bincount(self.verdicts.diagnosis, minlength=len(Diagnosis)).tolist()
        counts[Diagnosis.unknown] += self.established - len(self.verdicts)
        return dict(zip(Diagnosis.__members__, counts, strict=True))

    @property
    def has_faults(self) -> bool:
        return self.counts["unknown"] + self.counts["normal"] < self.established

    @cached_property
    def limits(self) -> dict[str, int]:
        """The flows with a verdict, by what holds them back."""
        judged = self.verdicts.limit[self.verdicts.diagnosis != Diagnosis.unknown]
        counts = np.bincount(judged, minlength=len(Limit)).tolist()
        return dict(zip(Limit.__members__, counts, strict=True))

    def explained(self, flows: Iterable[int]) -> list[Explained]:
        return [
            explain(
                self.verdicts,
                flow,
                *endpoints(self.ends[flow]),
                self.containers.get(int(self.ends[flow]["namespace"])),
            )
            for flow in flows
        ]

    def by_urgency(self) -> NDArray[np.intp]:
        """Faults, flows that their receiver stalls, then the rest; each by segments sent."""
        codes = self.verdicts.diagnosis
        stalled = (codes == Diagnosis.unknown) & (self.verdicts.limit == Limit.receiver_window)
        rank = np.select([codes > Diagnosis.normal, stalled], [3, 2], codes == Diagnosis.normal)
        return np.lexsort((-self.verdicts.measures[:, Measure.segments], -rank))

    def worst_networks(self, limit: int) -> list[PeerNetwork]:
        """The peer networks with the most faulty flows."""
        if not self.has_faults:
            return []
        judged = self.verdicts.diagnosis != Diagnosis.unknown
        verdicts = self.verdicts[judged]
        networks, network_of = np.unique(peer_keys(self.ends[judged])[0], return_inverse=True)
        flows = np.zeros((len(networks), len(Diagnosis)), np.intp)
        np.add.at(flows, (network_of, verdicts.diagnosis), 1)
        faulty = flows[:, FAULTS[0] :].sum(axis=1)
        resent, sent = (
            np.bincount(network_of, verdicts.measures[:, measure])
            for measure in (Measure.retransmitted, Measure.segments)
        )
        return [
            PeerNetwork(
                network_name(int(networks[index])),
                {name.name: int(flows[index, name]) for name in (Diagnosis.normal, *FAULTS)},
                float(resent[index] / sent[index]),
            )
            for index in np.argsort(-faulty, kind="stable")[:limit]
            if faulty[index]
        ]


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
    missed_closes: int = 0  # since the start
    unjudged_subjects: int = 0  # in the last poll, for want of room
