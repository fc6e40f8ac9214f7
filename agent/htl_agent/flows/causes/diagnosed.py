"""The subjects on which most flows have one diagnosis."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from htl_agent.core.findings import Cause, Observation, Severity
from htl_agent.core.rows import Floats
from htl_agent.core.wording import duration, percent, plural
from htl_agent.flows.full_queue import is_behind_a_full_queue
from htl_agent.flows.scene import Hit, Scene, typical
from htl_agent.flows.subjects import is_local, shares_a_peer
from htl_agent.flows.verdicts import Diagnosis, Measure
from htl_agent.sources.tcp.sockets import chosen

_SURE = 0.9  # a finding makes a ticket, so it opens on surer verdicts than a flow's need be
_PROVEN = 0.03  # of the segments, out of order


@dataclass
class Diagnosed:
    hit: Hit
    severity: Severity
    judged: int
    measures: Floats  # flow, Measure

    def total(self, measure: Measure) -> float:
        return float(np.nansum(self.measures[:, measure]))

    def typical(self, measure: Measure) -> float:
        return typical(self.measures[:, measure])

    @property
    def seconds(self) -> float | None:
        """None for a lone snapshot."""
        is_lone = self.measures[:, Measure.snapshots].max() == 1
        return None if is_lone else float(self.measures[:, Measure.seconds].max())

    def share_words(self, measure: Measure, what: str) -> str:
        segments = self.total(Measure.segments)
        span = f" in {duration(round(self.seconds))}" if self.seconds else ""
        share = self.total(measure) / max(segments, 1)
        return f"{percent(share)} of {segments:,.0f} segments {what}{span}"

    def observe(self, cause: Cause, evidence: str, next_step: str, **more: float) -> Observation:
        flows = f"on {len(self.hit):,} of {plural(self.judged, 'sending flow')}"
        measures = {"flows": len(self.hit), "segments": self.total(Measure.segments), **more}
        return self.hit.observe(cause, self.severity, f"{evidence}, {flows}", next_step, **measures)


def diagnosed(scene: Scene, diagnosis: Diagnosis, cause: Cause) -> Iterator[Diagnosed]:
    verdicts, senders = scene.verdicts, scene.flows.senders
    faulty = verdicts.diagnosis == diagnosis
    if diagnosis is not Diagnosis.loss and faulty.any():
        faulty &= ~is_local(senders)  # a busy CPU delays and reorders packets on loopback
    for hit, rows in scene.hits(senders, faulty):
        own = scene.sender_keys == hit.key
        spared = chosen(senders, own & (verdicts.diagnosis == Diagnosis.normal))
        # A fault of a path hits most of the flows that take it.
        beside = shares_a_peer(spared, hit.ends).sum()
        overtaken, segments = verdicts.measures[rows].T[[Measure.reordered, Measure.segments]]
        # The model may be torn between jitter and reordering, and still be sure of a fault.
        is_proven = diagnosis is not Diagnosis.loss and overtaken.sum() > _PROVEN * segments.sum()
        is_sure = is_proven or verdicts.confidence[rows].mean() >= _SURE
        if (is_sure and len(hit) > beside) or (hit.was_seen(cause) and 3 * len(hit) > beside):
            judged = int((own & (verdicts.diagnosis != Diagnosis.unknown)).sum())
            severity = "info" if is_behind_a_full_queue(hit) else hit.severity(spared)
            yield Diagnosed(hit, severity, judged, verdicts.measures[rows])
