"""Joining a sender's losses with its receiver's damaged packets, across the fleet."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec
import numpy as np

from htl_agent.core.findings import Harm, Observation, Subject
from htl_agent.core.records import REMINDER_SECONDS, DamageRecord, FlowRecord, Record
from htl_agent.core.rows import HostRow
from htl_agent.core.wording import plural
from htl_agent.flows.causes import corrupt
from htl_agent.flows.corruption.match import Damage, as_corrupt, corruption_evidence
from htl_agent.flows.measure.damage import MAX_ADDRESSES
from htl_agent.sources.tcp.sockets import address_of

_MAX_QUEUED = 20_000
_WAIT_SECONDS = 3  # for the receiver's records of the same seconds
_KEEP_SECONDS = 2.5 * REMINDER_SECONDS

_Flow = tuple[str, str, str]  # the sending host, and the two ends


@dataclass(frozen=True, slots=True)
class _Corrupt:
    told: FlowRecord
    until: float


class CorruptFlows:
    """The fleet agent's half. The consumer's thread only queues; `records` does the work."""

    def __init__(self) -> None:
        self._arrived: deque[tuple[str, Record]] = deque(maxlen=_MAX_QUEUED)
        self._waiting: deque[tuple[float, str, FlowRecord]] = deque(maxlen=_MAX_QUEUED)
        self._damage: dict[tuple[str, str], dict[float, DamageRecord]] = {}  # by address and host
        self._corrupt: dict[_Flow, _Corrupt] = {}

    def host_row(self, host: str, row: HostRow) -> None:
        pass

    def other_record(self, host: str, record: Record) -> None:
        if isinstance(record, DamageRecord) or (
            isinstance(record, FlowRecord) and record.event != "verdict" and not record.receiver
        ):
            self._arrived.append((host, record))

    def own_records(self, host: str, records: Iterable[object]) -> None:
        """This host is an end too, and its records do not come round through Kafka."""
        for record in records:
            if isinstance(record, Record):
                self.other_record(host, record)

    def observations(self) -> list[Observation]:
        return [
            Observation(
                corrupt.CAUSE,
                Subject(f"{sender} to {receiver}", kind="link"),
                Harm.transfer,
                f"What {plural(count, 'flow')} from {sender} lost matches, in number and in time, "
                f"the damaged packets that {receiver} counted",
                corrupt.NEXT_STEP,
                {"flows": count},
            )
            for (sender, receiver), count in (self.counts().items() if self._corrupt else ())
        ]

    def counts(self) -> Counter[tuple[str, str]]:
        """Corrupt flows by sending and receiving host."""
        return Counter(
            (it.told.sender or "", it.told.receiver or "") for it in self._corrupt.values()
        )

    def records(self, monotonic: float, wall: float) -> list[FlowRecord]:
        if not (self._arrived or self._waiting or self._damage or self._corrupt):
            return []
        self._take_in(monotonic, wall)
        due = []
        while self._waiting and self._waiting[0][0] <= monotonic:
            due.append(self._waiting.popleft()[1:])
        lost: Counter[str] = Counter()
        for _, flow in due:
            lost[address_of(flow.peer)] += round(sum(flow.losses))
        receivers: dict[str, list[str]] = {}
        for address, host in self._damage if due else ():
            receivers.setdefault(address, []).append(host)

        records = []
        for sender, flow in due:
            key = sender, flow.local, flow.peer
            hosts = receivers.get(address_of(flow.peer), [])
            if joined := self._join(sender, flow, hosts, lost[address_of(flow.peer)]):
                event = "ongoing" if key in self._corrupt else "start"
                records.append(
                    msgspec.structs.replace(
                        joined, event=event, previous="corrupt" if key in self._corrupt else "loss"
                    )
                )
                self._corrupt[key] = _Corrupt(joined, monotonic + _KEEP_SECONDS)
            elif key in self._corrupt:
                records.append(self._end(key, flow))
        silent = [key for key, it in self._corrupt.items() if it.until < monotonic]
        return records + [self._give_up(key, wall, "its sender is silent") for key in silent]

    def end_all(self, wall: float, reason: str) -> list[FlowRecord]:
        return [self._give_up(key, wall, reason) for key in list(self._corrupt)]

    def _take_in(self, monotonic: float, wall: float) -> None:
        while self._arrived:
            host, record = self._arrived.popleft()
            if wall - record.time > _KEEP_SECONDS:
                continue  # from a backlog
            if isinstance(record, FlowRecord):
                self._waiting.append((monotonic + _WAIT_SECONDS, host, record))
            elif isinstance(record, DamageRecord) and record.seconds > 0:
                for address in record.addresses[:MAX_ADDRESSES]:
                    self._damage.setdefault((address, host), {})[record.time] = record
        for key, kept in list(self._damage.items()):
            while kept and abs(wall - (oldest := next(iter(kept)))) > _KEEP_SECONDS:
                del kept[oldest]
            if not kept:
                del self._damage[key]

    def _join(
        self, sender: str, flow: FlowRecord, hosts: list[str], lost_in_all: int
    ) -> FlowRecord | None:
        seconds, segments = flow.measures.get("seconds"), flow.measures.get("segments")
        if flow.diagnosis != "loss" or not (seconds and segments and flow.losses):
            return None
        edges = np.linspace(flow.time - seconds, flow.time, len(flow.losses) + 1)
        losses = np.array(flow.losses)
        for host in hosts:
            kept = self._damage[address_of(flow.peer), host].values()
            counts = np.array([(it.time, it.seconds, it.errors, it.segments) for it in kept]).T
            damage = Damage(counts[0], counts[1], counts[2], counts[3])
            if words := corruption_evidence(
                damage, edges, losses, segments, lost_in_all - losses.sum()
            ):
                return msgspec.structs.replace(
                    as_corrupt(flow, words), sender=sender, receiver=host
                )
        return None

    def _give_up(self, key: _Flow, wall: float, reason: str) -> FlowRecord:
        unknown = FlowRecord(wall, "end", *key[1:], "unknown", 0, "unknown", reason, None, {})
        return self._end(key, unknown)

    def _end(self, key: _Flow, now: FlowRecord) -> FlowRecord:
        told = self._corrupt.pop(key).told
        return msgspec.structs.replace(
            now, event="end", previous="corrupt", sender=told.sender, receiver=told.receiver
        )
