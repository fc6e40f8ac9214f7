"""The process and the route behind a finding, looked up away from the poll's thread."""

import logging
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from htl_agent.core.findings import Observation
from htl_agent.sources.tcp.owners import Owners
from htl_agent.sources.tcp.routes import route_to
from htl_agent.sources.tcp.sockets import Ends, unpack

log = logging.getLogger(__name__)

_FRESH_SECONDS = 20
_MAX_AT_ONCE = 20

_Key = tuple[str, str]


class _Found(NamedTuple):
    time: float
    process: str | None
    route: str | None


class Whereabouts:
    """What is found shows from a later poll on. A healthy host never looks."""

    def __init__(self) -> None:
        self._owners = Owners()
        self._found: dict[_Key, _Found] = {}
        self._search: threading.Thread | None = None

    def added_to(
        self,
        seen: Iterable[Observation],
        samples: Mapping[_Key, Ends],
        containers: Mapping[int, str],
        monotonic: float,
    ) -> list[Observation]:
        described, wanted = [], {}
        for it in seen:
            key = it.cause.name, it.subject.name
            if key in samples:
                socket, found = samples[key][0], self._found.get(key, _Found(-np.inf, None, None))
                if it.severity != "info" and monotonic - found.time > _FRESH_SECONDS:
                    wanted[key] = socket.copy()
                container = containers.get(int(socket["namespace"]))
                it = replace(it, process=found.process, route=found.route, container=container)
            described.append(it)
        if wanted and not (self._search and self._search.is_alive()):
            self._search = threading.Thread(
                target=self._look_up, args=(wanted, monotonic), name="owners", daemon=True
            )
            self._search.start()
        return described

    def wait(self) -> None:
        if self._search:
            self._search.join()

    def _look_up(self, wanted: dict[_Key, np.void], now: float) -> None:
        found = {key: it for key, it in self._found.items() if now - it.time < 3 * _FRESH_SECONDS}
        for key, socket in list(wanted.items())[:_MAX_AT_ONCE]:
            peer = unpack(socket["peer"].tobytes())
            has_route = not (socket["namespace"] or peer.is_unspecified or peer.is_loopback)
            try:
                route = route_to(peer) if has_route else None
                found[key] = _Found(now, self._owners.described(socket), route)
            except Exception as error:  # the finding stands without them
                log.debug("no process or route for %s: %r", key, error)
                found[key] = _Found(now, None, None)
        self._found = found
