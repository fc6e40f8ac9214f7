"""Picking a model's inputs out of its hosts' rows."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.feature_names import feature_key, names_for_model, split_host
from htl_agent.core.rows import HostRow
from htl_agent.models.file import Manifest


class _Route(NamedTuple):
    names: tuple[str, ...]
    columns: NDArray[np.intp]  # in the host's row
    places: NDArray[np.intp]  # among the inputs


class Inputs:
    """Routes are kept for each host, so that a change on one does not cost work for all.

    `alone` is this host's name if the service has no other.
    """

    def __init__(self, manifest: Manifest, alone: str | None) -> None:
        self._names = manifest.inputs
        self._trained_on = manifest.details.get("features", len(manifest.inputs))
        self._wanted: dict[str | None, dict[str, int]] = defaultdict(dict)
        for place, name in enumerate(manifest.inputs):
            host, feature = split_host(name)
            self._wanted[host and host.casefold()][feature_key(feature)] = place
        self._alias = {}
        if alone and (own := split_host(names_for_model(self._names, ["tps"], alone)[0])[0]):
            self._alias[alone] = own
        self._routes: dict[str, _Route] = {}

    def gather(self, time: float, rows: Mapping[str, HostRow]) -> HostRow:
        values = np.full(len(self._names), np.nan)
        routes = {}
        for host, row in rows.items():
            if (known := self._known_as(host, len(rows))) in self._wanted:
                route = self._routes.get(host)
                if route is None or route.names is not row.names:
                    route = _route(row.names, self._wanted[known])
                values[route.places] = row.values[route.columns]
                routes[host] = route
        self._routes = routes
        return HostRow(time, self._names, values)

    def hosts_differ(self, rows: Mapping[str, HostRow]) -> bool:
        present = {self._known_as(host, len(rows)) for host in rows}
        if self._wanted.keys() - present:
            return True
        # A wide model keeps only the inputs that matter, so it may not name every host it knows.
        grown = sum(len(row.names) for row in rows.values()) > self._trained_on
        return grown and len(present) > len(self._wanted)

    def _known_as(self, host: str, hosts: int) -> str | None:
        if hosts == 1 and None in self._wanted:
            return None
        return self._alias.get(host, host).casefold()


def _route(names: tuple[str, ...], wanted: Mapping[str, int]) -> _Route:
    places = np.array([wanted.get(feature_key(name), -1) for name in names], np.intp)
    (columns,) = np.nonzero(places >= 0)
    return _Route(names, columns, places[columns])
