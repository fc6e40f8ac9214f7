"""A record when a peer network's fault starts, once a minute while it lasts, and when it ends."""

import msgspec

from htl_agent.core.records import REMINDER_SECONDS, NetworkRecord
from htl_agent.flows.networks import NetworkFault


class NetworkEvents:
    def __init__(self) -> None:
        self._told: dict[tuple[str, str], tuple[NetworkFault, float]] = {}

    def records(
        self, faults: list[NetworkFault], monotonic: float, wall: float
    ) -> list[NetworkRecord]:
        now = {(fault.network, fault.diagnosis): fault for fault in faults}
        gone = self._told.keys() - now.keys()
        records = [self._end(key, wall, "the fault no longer shows") for key in gone]
        for key, fault in now.items():
            told, told_at = self._told.get(key, (None, 0))
            if not told or told.scope != fault.scope or monotonic - told_at >= REMINDER_SECONDS:
                self._told[key] = fault, monotonic
                fields = msgspec.structs.asdict(fault)
                records.append(NetworkRecord(wall, "ongoing" if told else "start", **fields))
        return records

    def end_all(self, wall: float, reason: str) -> list[NetworkRecord]:
        return [self._end(key, wall, reason) for key in list(self._told)]

    def _end(self, key: tuple[str, str], wall: float, reason: str) -> NetworkRecord:
        ended = msgspec.structs.replace(self._told.pop(key)[0], evidence=reason)
        return NetworkRecord(wall, "end", **msgspec.structs.asdict(ended))
