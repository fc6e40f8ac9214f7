"""The slots of one workload's pods, which are judged apart but shown together."""

import math

import numpy as np

from htl_agent.core.findings import Subject
from htl_agent.flows.measure.subjects import Subjects
from htl_agent.flows.measure.work.meter import WorkMeter
from htl_agent.flows.measure.work.sums import Sum
from htl_agent.flows.measure.work.waits import Slots

_REGROUP_SECONDS = 10  # a Service's name may be learned after its first call


class Replicas:
    """A group is the slots with one name, side and workload. The host's own each stand alone."""

    def __init__(self) -> None:
        self._groups: dict[int, list[int]] = {}  # the slots, by the group's key
        self._keys: dict[int, int] = {}  # the group's, by slot
        self._to_pods: set[int] = set()  # the slots of calls from the node to its pods
        self._seen: list[int] = []  # the roster's keys
        self._guests: object = None
        self._grouped_at = -math.inf

    def key_of(self, meter: WorkMeter, slot: int) -> int:
        return self._keys.get(slot, meter.roster.keys[slot])

    def slots_of(self, meter: WorkMeter, key: int) -> list[int]:
        if key in self._groups:
            return self._groups[key]
        slot = meter.roster.slots.get(key)
        return [] if slot is None or slot in self._keys else [slot]

    def is_a_probe(self, meter: WorkMeter, slot: int) -> bool:
        """The kubelet calls every pod, which would crowd out the calls that are work."""
        usual = meter.usual
        return slot in self._to_pods and bool(usual.is_checks[slot] or not usual.is_known[slot])

    def leaders(self, meter: WorkMeter) -> Slots:
        """For each slot, the first of its group."""
        leaders = np.arange(len(meter.roster))
        leaders[list(self._keys)] = [self._groups[it][0] for it in self._keys.values()]
        return leaders

    def update(self, meter: WorkMeter, subjects: Subjects, time: float) -> None:
        names, roster = subjects.names, meter.roster
        if not (names.guests or names.cluster or self._groups):
            return
        is_due = names.guests is not self._guests or time - self._grouped_at >= _REGROUP_SECONDS
        if not is_due and roster.keys == self._seen:
            return
        for slot, key in enumerate(roster.keys):
            if is_due or slot >= len(self._seen) or key != self._seen[slot]:
                subject = subjects.of(key, roster.ends[slot:])
                self._keys.pop(slot, None)
                is_to_pod = subject.in_container and subject.is_served_here and not subject.workload
                (self._to_pods.add if is_to_pod else self._to_pods.discard)(slot)
                if subject.in_container:
                    self._keys[slot] = _key(subject, bool(roster.is_server[slot]))
        if is_due:
            self._guests, self._grouped_at = names.guests, time
        self._seen, self._groups = roster.keys.copy(), {}
        for slot, key in sorted(self._keys.items()):
            self._groups.setdefault(key, []).append(slot)
        self._inherit(meter)

    def _inherit(self, meter: WorkMeter) -> None:
        """A new pod is held to what is usual for its workload, or a bad release would be usual."""
        usual, has_changed = meter.usual, False
        is_known, answered = usual.is_known.tolist(), usual.level[Sum.answered]
        for slots in self._groups.values():
            known = [it for it in slots if is_known[it]]
            if known and (new := [it for it in slots if not is_known[it]]):
                usual.inherit(new, max(known, key=answered.__getitem__))
                has_changed = True
        if has_changed:
            usual.derive()


def _key(subject: Subject, is_server: bool) -> int:
    """Negative, unlike any subject's."""
    return -1 - abs(hash((subject.name, subject.workload, is_server)))
