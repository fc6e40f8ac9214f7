"""Which slow peers a service's port waits for: by this host's polls, and others' records."""

import threading
from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from htl_agent.core.calls import Call, ServedPort
from htl_agent.core.records import REMINDER_SECONDS, CallsRecord, FindingRecord
from htl_agent.latency.hosts.responses import Responses, SlowDependency, slow_dependency
from htl_agent.latency.settings import ServiceSettings, host_matcher

_KEPT_SECONDS = 2.5 * REMINDER_SECONDS  # a host that falls silent sends no end
_MAX_REMOTE = 10_000
_LEAST_SHARE = 0.2  # of a port's usual time


class _Waits(NamedTuple):
    """Of one host."""

    time: float
    waiters: Mapping[str, Collection[int]]  # the ports that wait for each peer

    def of(self, port: int | None) -> set[str]:
        """The peers that a port waits for, also through others on its host, as a proxy does."""
        ports, found = {f":{port}"}, set[str]()
        while more := {
            peer
            for peer, waiters in self.waiters.items()
            if peer not in found and any(f":{it}" in ports for it in waiters)
        }:
            found |= more
            ports |= more
        return found


class SlowDependencies:
    def __init__(self, service: ServiceSettings, hostname: str) -> None:
        self._hostname = hostname
        self._runs_here = not service.hosts or bool(host_matcher(service.hosts)(hostname))
        # The service itself looks like a dependency to a probe or a proxy, and Prometheus does too.
        self._own_ports = {service.own_port, service.labels.address[1] if service.labels else None}
        self._has_pods = bool(service.workload)
        self._lock = threading.Lock()
        self._local: Responses | None = None
        self._waits: dict[str, _Waits] = {}
        self._remote: dict[tuple[str, str, str], tuple[float, SlowDependency]] = {}

    def take_local(self, responses: Responses) -> None:
        if self._runs_here:
            self._local = responses

    def take_calls(self, host: str, record: CallsRecord) -> None:
        """May be called from any thread."""
        ports, waiters = dict(enumerate(record.ports)), dict[str, set[int]]()
        for call in record.calls:
            for at in (*call.waiters, *call.callers):
                if at in ports and (at in call.waiters or _is_felt(call, ports[at])):
                    waiters.setdefault(call.subject, set()).add(ports[at].port)
        with self._lock:
            self._waits[host] = _Waits(record.time, waiters)

    def take_finding(self, host: str, record: FindingRecord) -> None:
        """May be called from any thread."""
        slow = slow_dependency(record.cause, record.subject, record.port, record.measures)
        if slow is None or record.subject.startswith(":") or (record.container and not record.peer):
            return  # that is a port of the host's own, or of a container
        if record.container and not self._has_pods:  # a workload needs a login
            # The service's words are public here, and only the finding's own agent would mask it.
            slow = replace(slow, name="(container)")
        key = host, record.cause, record.subject
        with self._lock:
            self._remote.pop(key, None)
            if record.event != "end" and len(self._remote) < _MAX_REMOTE:
                self._remote[key] = record.time, slow

    def slowest(self, now: float, port: int | None) -> SlowDependency | None:
        """`port` is the service's, on its hosts."""
        with self._lock:
            self._remote = {k: it for k, it in self._remote.items() if now - it[0] < _KEPT_SECONDS}
            self._waits = {k: it for k, it in self._waits.items() if now - it.time < _KEPT_SECONDS}
            # Without calls there is only the finding: a pod's own, or that of an agent of 0.2.0.
            reported = [
                it
                for (host, _, peer), it in self._remote.items()
                if host not in self._waits or peer in self._waits[host].of(port)
            ]
        if (local := self._local) and local.slow_dependencies:
            own = _Waits(local.time, local.callers).of(port)
            if waits := self._waits.get(self._hostname):
                own |= waits.of(port)
            reported += [(local.time, it) for it in local.slow_dependencies if it.name in own]
        current = [
            it
            for time, it in reported
            if abs(now - time) < _KEPT_SECONDS and it.port not in self._own_ports
        ]
        return max(current, key=lambda it: it.seconds - (it.usual_seconds or 0), default=None)


def _is_felt(call: Call, port: ServedPort) -> bool:
    """Whether a peer adds much to each request of a port that calls it, and the port shows that.

    The host itself ties the two only if the port is in trouble, and not mostly from its own queue.
    """
    if not (call.rate and call.mean and call.usual and port.rate and port.mean and port.usual):
        return False
    added = (call.mean - call.usual) * call.rate / port.rate
    return added >= _LEAST_SHARE * port.usual and port.mean - port.usual >= added / 2
