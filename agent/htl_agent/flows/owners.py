"""The processes and the route behind a finding, looked up away from the poll's thread."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from htl_agent.core.findings import Observation
from htl_agent.core.tcp_stats import State
from htl_agent.flows.engine import Examined
from htl_agent.sources.tcp.kernel import Kernel
from htl_agent.sources.tcp.sockets import Ends, chosen, unpack

log = logging.getLogger(__name__)

_FRESH_SECONDS, _HOLDERS_SECONDS = 20, 1.5
_MAX_AT_ONCE = 20
_MAX_SOCKETS = 256  # of one port, whose holders are looked up
_POD, _PODS_NAMED = "pod ", 3
_OF_THE_SERVER = ("not_answering", "slow_responses", "answers_changed", "connect_timeout")


class _Found(NamedTuple):
    time: float = -np.inf
    process: str | None = None
    route: str | None = None


class Whereabouts:
    """What is found shows from a later poll on. A healthy host never looks."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._found: dict[tuple[str, str], _Found] = {}
        self._holders: dict[int, tuple[float, frozenset[str]]] = {}  # by the subject's key
        self._wanted: dict[object, Callable[[], None]] = {}
        self._now = 0.0

    def processes(self, key: int, ends: Ends) -> frozenset[str] | None:
        """Those that have held the subject's sockets. None until they have been looked up."""
        at, holders = self._holders.get(key, (-np.inf, None))
        if self._now - at > _HOLDERS_SECONDS:
            # A server's workers share its listener, which outlives any connection.
            own = self._sockets_on(int(ends["local_port"][0]), int(ends["namespace"][0]))
            inodes = [int(ends["inode"][0]), *own["inode"][:_MAX_SOCKETS].tolist()]
            self._wanted[key] = partial(self._find_holders, key, inodes)
        return holders

    def added_to(self, examined: Examined, monotonic: float) -> list[Observation]:
        described, self._now = [], monotonic
        pods: dict[tuple[str, str], set[str]] = {}
        for it in examined.observations:
            if (name := it.subject.container or "").startswith(_POD) and it.severity != "info":
                pods.setdefault(it.key, set()).add(name.removeprefix(_POD))
        # Of equals the last one is shown, and a pod's own port knows more than its callers.
        for it in sorted(examined.observations, key=_is_a_containers_port):
            ends, found = examined.sockets[it.key], self._found.get(it.key, _Found())
            socket = ends[int(np.argmax(ends["inode"] > 0))]
            # A full link harms nobody by itself, but whoever looks will ask what fills it.
            is_wanted = it.severity != "info" or it.cause.name == "congested"
            if is_wanted and monotonic - found.time > _FRESH_SECONDS:
                self._wanted[it.key] = partial(self._describe, it, self._at_fault(it, socket))
            it = replace(it, process=found.process, route=found.route)
            described.append(_with_pods(it, pods[it.key]) if it.key in pods else it)
        if self._wanted:
            self._kernel.in_background(partial(self._look_up, list(self._wanted.values())))
            self._wanted = {}
        return described

    def _sockets_on(self, port: int, namespace: int) -> Ends:
        """Those that a process holds, the listeners first."""
        table = self._kernel.tracker.table
        is_its = (table.states != State.closed) & (table.ends["inode"] > 0)
        is_its &= (table.ends["local_port"] == port) & (table.ends["namespace"] == namespace)
        rows = np.flatnonzero(is_its)
        return chosen(
            table.ends, rows[np.argsort(table.states[rows] != State.listen, kind="stable")]
        )

    def _at_fault(self, seen: Observation, socket: np.void) -> np.void:
        """A local port's trouble may show first on the socket of a local client."""
        port = seen.subject.port if seen.subject.kind == "port" else None
        if port and port != socket["local_port"] and seen.cause.name in _OF_THE_SERVER:
            servers = self._sockets_on(port, int(socket["namespace"]))
            socket = servers[-1] if len(servers) else socket
        return socket.copy()

    def _look_up(self, wanted: list[Callable[[], None]]) -> None:
        oldest = self._now - 3 * _FRESH_SECONDS
        self._found = {key: it for key, it in self._found.items() if it.time > oldest}
        self._holders = {key: it for key, it in self._holders.items() if it[0] > oldest}
        for find in wanted[:_MAX_AT_ONCE]:
            try:
                find()
            except Exception as error:  # the finding stands without them
                log.debug("no process or route: %r", error)

    def _find_holders(self, key: int, inodes: list[int]) -> None:
        known = self._holders.get(key, (0, frozenset[str]()))[1]
        self._holders[key] = self._now, known.union(*map(self._kernel.owners.holders, inodes))

    def _describe(self, seen: Observation, socket: np.void) -> None:
        self._found[seen.key] = _Found(self._now)
        self._found[seen.key] = found = _Found(self._now, self._kernel.owners.described(socket))
        local, peer = unpack(socket["local"].tobytes()), unpack(socket["peer"].tobytes())
        if seen.severity != "info" and not (
            socket["namespace"] or peer.is_unspecified or peer.is_loopback
        ):
            self._found[seen.key] = found._replace(
                route=self._kernel.route(peer, local, int(socket["uid"]))
            )


def _is_a_containers_port(seen: Observation) -> bool:
    return seen.subject.in_container and not seen.subject.peer


def _with_pods(seen: Observation, pods: set[str]) -> Observation:
    """A subject stands for all of a workload's pods, or all that call a Service."""
    listed = ", ".join(sorted(pods)[:_PODS_NAMED])
    more = f" and {len(pods) - _PODS_NAMED} more" * (len(pods) > _PODS_NAMED)
    where = "In" if seen.subject.is_served_here else "Seen from"
    evidence = f"{seen.evidence}. {where} pod{'s' * (len(pods) > 1)} {listed}{more}"
    step = seen.next_step
    if seen.subject.is_served_here:
        namespace, _, name = (seen.subject.container or "").removeprefix(_POD).partition("/")
        step += f". The pod's log is `kubectl -n {namespace} logs {name}`"
    return replace(seen, evidence=evidence, next_step=step)
