"""What this host serves and calls, as a record for the map and the roots of incidents."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from math import inf
from typing import Any

import numpy as np

from htl_agent.core.calls import Call, ServedPort
from htl_agent.core.findings import Subject
from htl_agent.core.records import CallsRecord
from htl_agent.core.rows import HostRow
from htl_agent.core.units import three_digits
from htl_agent.flows.measure.subjects import is_local
from htl_agent.flows.measure.work.meter import Doubt, owner_keys
from htl_agent.flows.measure.work.sums import Sum, mean_time, per
from htl_agent.flows.watch import FlowWatch
from htl_agent.sources.tcp.sockets import Ends, unpack

CALM_SECONDS, _TROUBLED_SECONDS = 10, 3  # between records
MAX_PORTS, MAX_CALLS = 250, 1000  # the troubled and the busiest
_MAX_ADDRESSES, _MAX_CALLERS, _SAMPLED_SOCKETS = 64, 8, 64
_IDLE_SECONDS = 300  # after which a subject leaves the map
_ADDRESS_SECONDS = 3600  # since a socket last had it
_WAIT_SECONDS = 20  # for which a port still counts as waiting for a peer

_MAX_LISTENING = 100
_LEAST_RATE = 0.01  # of a pod that has not been replaced
_IDLE = "all_%idle"

_Place = tuple[int, int]  # network namespace and port


class _Listeners:
    """When each port last began and ceased to listen."""

    def __init__(self) -> None:
        self.opened_at: dict[_Place, float] = {}
        self.closed_at: dict[_Place, float] = {}
        self._cookies: dict[_Place, set[int]] | None = None
        self._all = b""

    def update(self, listeners: Ends, wall: float) -> None:
        if (cookies := listeners["cookie"].tobytes()) == self._all and self._cookies is not None:
            return
        now: dict[_Place, set[int]] = {}
        for namespace, port, cookie in listeners[["namespace", "local_port", "cookie"]].tolist():
            now.setdefault((namespace, port), set()).add(cookie)
        before = now if self._cookies is None else self._cookies
        self.opened_at = {it: at for it, at in self.opened_at.items() if it in now}
        self.opened_at |= {it: wall for it in now if now[it].isdisjoint(before.get(it, ()))}
        self.closed_at = {
            it: at
            for it, at in (self.closed_at | dict.fromkeys(before, wall)).items()
            if it not in now and wall - at < _ADDRESS_SECONDS
        }
        self._cookies, self._all = now, cookies


class CallReports:
    def __init__(self, watch: FlowWatch) -> None:
        self._watch = watch
        self._listeners = _Listeners()
        self._addresses: dict[bytes, float] = {}  # when each was last seen, like the next
        self._waits: dict[tuple[Subject, Subject], float] = {}  # a port, and the peer
        self._recorded_at = -inf

    def record(
        self,
        monotonic: float,
        wall: float,
        poll_seconds: float,
        row: HostRow | None,
        has_data: bool,
    ) -> CallsRecord | None:
        """If one is due. It comes without data too, since it shows that the agent is alive."""
        watch, waits = self._watch, self._waits
        self._waits = {it: at for it, at in waits.items() if monotonic - at < _WAIT_SECONDS}
        if has_data:
            self._waits |= dict.fromkeys(watch.examined.waits, monotonic)
            self._listeners.update(watch.engine.listeners, wall)
        is_suspect = watch.engine.has_doubts and (watch.meter.doubt >= Doubt.suspect).any()
        period = _TROUBLED_SECONDS if watch.examined.observations or is_suspect else CALM_SECONDS
        if monotonic - self._recorded_at < period - 0.5 and self._waits.keys() <= waits.keys():
            return None
        self._recorded_at = monotonic
        ports, calls = self._work(monotonic) if has_data else ([], [])
        addresses = self._own_addresses(monotonic)
        listening = sorted(watch.engine.subjects.listening_ports)[:_MAX_LISTENING]
        return CallsRecord(wall, addresses, ports, calls, _busy(row), poll_seconds, listening)

    def _own_addresses(self, now: float) -> list[str]:
        """Those that sockets use, so that a bridge's, which every host may have, seldom counts."""
        watch = self._watch
        sockets = [watch.meter.roster.ends, watch.engine.listeners]
        if watch.report:
            ends = watch.report.sockets.ends
            sockets.append(ends[:: len(ends) // _SAMPLED_SOCKETS + 1])
        for ends in sockets:
            local = np.ascontiguousarray(ends["local"][ends["namespace"] == 0]).view("V16")
            self._addresses |= dict.fromkeys(local.ravel().tolist(), now)
        latest = sorted(self._addresses.items(), key=lambda it: -it[1])[:_MAX_ADDRESSES]
        self._addresses = {it: at for it, at in latest if now - at < _ADDRESS_SECONDS}
        return _routable(self._addresses)

    def _work(self, now: float) -> tuple[list[ServedPort], list[Call]]:
        meter, subjects = self._watch.meter, self._watch.engine.subjects
        roster, rates = meter.roster, per(meter.now, Sum.answered, Sum.seconds)
        is_suspect = meter.doubt >= Doubt.suspect
        order = np.lexsort((-rates, ~is_suspect))
        is_active = (roster.active_at > 0) & (now - roster.active_at < _IDLE_SECONDS)
        is_active &= (meter.total > 0) & (roster.is_server | (roster.ends["peer_port"] > 0))
        order = order[(is_active | is_suspect)[order]]
        served = self._grouped(order[roster.is_server[order]].tolist(), MAX_PORTS)
        called = self._grouped(order[~roster.is_server[order]].tolist(), MAX_CALLS)
        groups = served | called
        names = {it: subjects.of(roster.keys[it], roster.ends[it:]) for it in groups}
        figures = self._figures(groups)
        places = {_of_any_pod(names[slot]): place for place, slot in enumerate(served)}
        waiters: dict[Subject, list[int]] = {}
        for port, peer in {(_of_any_pod(a), _of_any_pod(b)): None for a, b in self._waits}:
            if port in places:
                waiters.setdefault(peer, []).append(places[port])
        callers = self._callers(list(served), list(called), names)
        calls = [
            _call(names[it], figures[it], callers[it], waiters.pop(_of_any_pod(names[it]), []))
            for it in called
        ]
        calls += [_call(peer, {}, [], ports) for peer, ports in waiters.items()]  # resolvers
        for call in calls if subjects.peers.networks else ():
            call.networks = subjects.peers.networks.get(call.subject.rpartition(":")[0], [])
        return [self._port(pods, names[it], figures[it]) for it, pods in served.items()], calls

    def _grouped(self, slots: list[int], most: int) -> dict[int, list[int]]:
        """The slots of a workload's pods that serve one port or call one address, by the first."""
        meter, replicas = self._watch.meter, self._watch.engine.replicas
        groups: dict[tuple[int, bytes], list[int]] = {}
        for slot in slots:
            if not replicas.is_a_probe(meter, slot):
                key = replicas.key_of(meter, slot)
                is_call = key < 0 and not meter.roster.is_server[slot]
                address = meter.roster.ends["peer"][slot].tobytes() if is_call else b""
                groups.setdefault((key, address), []).append(slot)
        return {it[0]: it for it in islice(groups.values(), most)}

    def _figures(self, groups: Mapping[int, list[int]]) -> dict[int, dict[str, Any]]:
        """The response times that are shown, which in trouble lag behind the meter's."""
        meter, shown = self._watch.meter, self._watch.responses.times
        now, level, is_known = meter.now, meter.usual.level, meter.usual.is_known
        columns = np.array(
            [
                per(now, Sum.answered, Sum.seconds),
                np.where(is_known, per(level, Sum.answered, Sum.seconds), np.nan),
                np.where(is_known & (now[Sum.answered] > 0.5), mean_time(now), np.nan),
                np.where(is_known, meter.usual.mean, np.nan),
                np.where(now[Sum.answered] > 0.5, per(now, Sum.network_time, Sum.answered), np.nan),
                np.where(is_known, per(level, Sum.network_time, Sum.answered), np.nan),
            ]
        )
        found, replicas = dict[int, dict[str, Any]](), self._watch.engine.replicas
        keys = {it: replicas.key_of(meter, it) for it in groups}
        addresses = Counter(keys.values())  # the shown figures are of all that share a name
        for slot, column in zip(groups, columns.T[list(groups)].tolist(), strict=True):
            if len(pods := groups[slot]) > 1:
                column[0] = columns[0, pods].sum()
                live = [it for it in pods if it == slot or columns[0, it] > _LEAST_RATE]
                column[1] = columns[1, live].sum()
            column[0] = round(column[0], 2)  # it fades, but never reaches zero
            rate, usual_rate, mean, usual, network, usual_network = map(_short, column)
            times = shown.get(keys[slot]) if addresses[keys[slot]] == 1 else None
            if times:
                is_calm = meter.doubt[slot] < Doubt.suspect
                rate = _short(times.rate) if is_calm and times.rate is not None else rate
                if is_calm or times.mean is None:
                    mean = _short(times.mean)
                else:
                    mean = _short(max(times.mean, mean or 0))
                usual = None if times.mean is None and not times.usual else usual
            found[slot] = {"rate": rate, "usual_rate": usual_rate, "mean": mean, "usual": usual}
            found[slot]["unanswered"] = bool(times and times.unanswered)
            if not meter.roster.is_server[slot]:
                found[slot] |= {"network": network, "usual_network": usual_network}
        return found

    def _callers(
        self, served: list[int], called: list[int], names: Mapping[int, Subject]
    ) -> dict[int, list[int]]:
        """For each dependency, the places in `served` of the ports with the same owner."""
        meter = self._watch.meter
        ends, usual = meter.roster.ends, meter.usual
        owners = np.where(ends["inode"] > 0, owner_keys(ends), np.uint64(2**64 - 1)).tolist()
        by_owner: dict[int | str, list[int]] = {}
        for slot, it in names.items():
            owners[slot] = it.workload or owners[slot]
        for place, slot in enumerate(served):
            if (ends["inode"][slot] or names[slot].workload) and not usual.is_checks[slot]:
                by_owner.setdefault(owners[slot], []).append(place)
        callers, is_here = {}, is_local(ends)
        ports, means = ends["local_port"][served].tolist(), usual.mean[served].tolist()
        for slot in called:
            places: Iterable[int] = by_owner.get(owners[slot], [])
            if is_here[slot]:  # of two local ports of one user, only the slower can be the caller
                port, mean = int(ends["peer_port"][slot]), float(usual.mean[slot])
                places = [it for it in places if ports[it] != port and means[it] >= mean]
            callers[slot] = [*islice(places, _MAX_CALLERS)]
        return callers

    def _port(self, slots: list[int], subject: Subject, figures: Mapping[str, Any]) -> ServedPort:
        names, sockets = self._watch.collector.names, self._watch.meter.roster.ends[slots]
        port, namespaces = int(sockets["local_port"][0]), sockets["namespace"].tolist()
        addresses = _routable([sockets["local"][0].tobytes()])
        if subject.in_container:  # the address of a pod that has gone may be another's by now
            guests = [names.guests[it] for it in namespaces if it in names.guests]
            addresses = sorted({address for it in guests for address in it.addresses})
        services = names.cluster and names.cluster.services
        fronts = (
            {front for it in addresses for front in services.fronts(it, port)} if services else ()
        )
        return ServedPort(
            subject=subject.name,
            port=port,
            addresses=addresses if subject.in_container else [],
            fronts=sorted(fronts),
            opened_at=self._listeners.opened_at.get((namespaces[0], port)),
            closed_at=self._listeners.closed_at.get((namespaces[0], port)),
            workload=subject.workload,
            container=subject.container,
            **figures,
        )


def _call(
    subject: Subject, figures: Mapping[str, Any], callers: list[int], waiters: list[int]
) -> Call:
    return Call(
        subject=subject.name,
        address=subject.peer or "",
        port=subject.port,
        callers=callers,
        waiters=waiters,
        workload=subject.workload,
        container=subject.container,
        **figures,
    )


def _busy(row: HostRow | None) -> float | None:
    if not row or _IDLE not in row.names:
        return None
    return _short(1 - row.values[row.names.index(_IDLE)] / 100)


def _of_any_pod(subject: Subject) -> Subject:
    return subject._replace(container=subject.workload) if subject.workload else subject


def _routable(packed: Iterable[bytes]) -> list[str]:
    addresses = map(unpack, packed)
    return sorted(str(it) for it in addresses if not (it.is_loopback or it.is_unspecified))


def _short(value: float | None) -> float | None:
    return None if value is None or value != value else max(three_digits(value), 0)
