"""The live path from the kernel's sockets to steady verdicts and what the engine observes."""

import math
from collections.abc import Sequence
from dataclasses import replace

from htl_agent.core.findings import Finding, Observation
from htl_agent.core.findings.guard import Guard
from htl_agent.core.tcp_stats import Stat, State
from htl_agent.flows.diagnosis.classifier import Classifier
from htl_agent.flows.diagnosis.decision import MIN_SEGMENTS
from htl_agent.flows.diagnosis.steady import SteadyVerdicts, least_snapshots
from htl_agent.flows.diagnosis.verdicts import Verdicts
from htl_agent.flows.engine import Engine, Examined
from htl_agent.flows.measure.damage import DamageSeen
from htl_agent.flows.measure.subjects import PeerNames
from htl_agent.flows.measure.work.meter import WorkMeter
from htl_agent.flows.owners import Whereabouts
from htl_agent.flows.responses.pipeline import ResponsePipeline
from htl_agent.flows.responses.pods import PodResponses
from htl_agent.flows.status import FlowReport
from htl_agent.sources.tcp.collector import Sample, SocketCollector
from htl_agent.sources.tcp.sockets import chosen

_CALM_SECONDS = 3.5  # for which the samples of a calm host wait, to be examined together
_STILL_SECONDS = 7.5  # the same, while no segment moves and no request waits
_CALM_SEGMENTS = 100  # in a poll
_SIGNS_OF_FAULTS = Stat.retrans, Stat.dsack_dups, Stat.reord_seen


class FlowWatch:
    """`classifier` may be replaced between polls."""

    def __init__(
        self, collector: SocketCollector, classifier: Classifier, peers: PeerNames, guard: Guard
    ) -> None:
        self.collector, self.classifier = collector, classifier
        self.whereabouts = Whereabouts(collector.kernel)
        self.meter = WorkMeter()
        self.engine = Engine(peers, guard, self.meter, self.whereabouts.processes)
        self.responses = ResponsePipeline(self.meter, self.engine.subjects, self.engine.replicas)
        self.pod_responses: PodResponses | None = None
        self.examined = Examined()
        self.report: FlowReport | None = None
        self._guard = guard
        self._steady = SteadyVerdicts()
        self._is_calm = False
        self._sampled_at = self._examined_at = -math.inf
        self._unexamined: list[Sample] = []

    def poll(
        self,
        monotonic: float,
        damage: DamageSeen | None = None,
        findings: Sequence[Finding] = (),
        *,
        may_wait: bool = False,
    ) -> bool:
        """Returns whether it has news. Work that `may_wait` is done with a later poll's, which
        finds the caches warm."""
        may_wait = bool(may_wait and self.report and not damage and self._is_calm)
        if may_wait and self._puts_off(monotonic):
            return False
        self._unexamined.extend(self.collector.samples(monotonic))
        sample, self._sampled_at = self._unexamined[-1], monotonic
        is_thin = _is_thin(sample)
        if self.report and may_wait and is_thin and monotonic - self._examined_at < _CALM_SECONDS:
            self.report = replace(self.report, established=sample.flows.established)
            return True
        self._examine(damage, findings)
        is_well = self.report and not (self.engine.has_doubts or self.report.has_faults)
        self._is_calm = bool(is_thin and is_well)
        self._examined_at = monotonic
        return True

    def observations(self, monotonic: float) -> list[Observation]:
        return self.whereabouts.added_to(self.examined, monotonic)

    def _puts_off(self, now: float) -> bool:
        waited = now - self._examined_at
        if waited < _CALM_SECONDS:
            return self.collector.put_off(now, _CALM_SEGMENTS * (now - self._sampled_at))
        is_still = not (self._unexamined or len(self.meter.waiting.slots))
        return waited < _STILL_SECONDS and is_still and self.collector.put_off(now, 0)

    def _examine(self, damage: DamageSeen | None, findings: Sequence[Finding]) -> None:
        samples, self._unexamined = self._unexamined, []
        sample, flows = samples[-1], samples[-1].flows
        verdicts = self._guard.run("diagnosis", self.classifier.judge, flows.windows)
        verdicts = Verdicts.unknown(len(flows.senders)) if verdicts is None else verdicts
        self._steady.update(flows.senders["cookie"], verdicts, flows.seconds)
        self.examined = self.engine.examine(
            samples, verdicts, least_snapshots(flows.seconds), damage, findings
        )
        for it in filter(None, (self.responses, self.pod_responses)):
            self._guard.run("response_times", it.take, self.examined.work, self.examined.silences)
        self.examined.work.clear()
        is_open = flows.senders["state"] == State.established.value
        self.report = FlowReport(
            flows.established,
            chosen(flows.senders, is_open),
            verdicts[is_open],
            containers=sample.names.containers,
            sockets=flows.sockets,
            peers=self.engine.subjects.peers,
        )


def _is_thin(sample: Sample) -> bool:
    """Too little has moved for a fault or a new cause to show."""
    flows = sample.flows
    if sample.failures:
        return False
    if not (flows.steps or len(flows.senders)):
        return True
    moved = (flows.steps.now - flows.steps.before).sum(axis=0).tolist()
    if any(moved[it] > 0 for it in _SIGNS_OF_FAULTS):
        return False
    if not abs(moved[Stat.segs_in] + moved[Stat.segs_out]) < _CALM_SEGMENTS:
        return False
    sent = flows.windows.stats[:, :, Stat.data_segs_out]
    return not (sent[:, -1] - sent[:, 0] >= MIN_SEGMENTS).any()
