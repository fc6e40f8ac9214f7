"""Telling a full link's side effects from a fault of the path."""

from htl_agent.flows.counts import is_queue
from htl_agent.flows.scene import Hit
from htl_agent.flows.subjects import shares_a_peer
from htl_agent.flows.verdicts import Diagnosis, Measure
from htl_agent.sources.tcp.sockets import chosen


def is_behind_a_full_queue(hit: Hit) -> bool:
    """Whether healthy bulk flows to the same peers, on any port, overflow a queue on the way.

    That drops and delays other flows' packets too, and a thin one cannot tell why.
    """
    scene = hit.scene
    measures = scene.verdicts.measures.T
    rtt, best = 1e6 * measures[[Measure.rtt_seconds, Measure.min_rtt_seconds]]
    fills = scene.bulk & (scene.verdicts.diagnosis == Diagnosis.normal)
    fills &= (measures[Measure.retransmitted] > 0) & is_queue(rtt - best, best)
    return bool(shares_a_peer(hit.ends, chosen(scene.flows.senders, fills)).mean() > 0.5)
