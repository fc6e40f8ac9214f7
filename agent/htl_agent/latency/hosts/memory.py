"""A service's hosts across a restart of the fleet's agent: STATE_DIR/fleet/hosts/NAME.json."""

import logging
from contextlib import suppress
from math import inf
from pathlib import Path

import msgspec

from htl_agent.core.errors import InputError
from htl_agent.core.files import write_atomically
from htl_agent.core.formats import OtherFormat, read_stored
from htl_agent.latency.history import fleet_dir
from htl_agent.latency.hosts.membership import LONGEST_SILENCE, Membership
from htl_agent.latency.settings import ServiceSettings

log = logging.getLogger(__name__)

FORMAT = 1
_LEAST_SECONDS, _MOST_SECONDS = 10, 3600  # between writes


class _Hosts(msgspec.Struct):
    patterns: tuple[str, ...]
    count: int
    replicas: int
    reporting: set[str]
    left_at: dict[str, float]
    retired: dict[str, float]


class _Stored(msgspec.Struct):
    format: int
    time: float
    hosts: _Hosts


class HostsMemory:
    def __init__(self, state_dir: Path, service: ServiceSettings) -> None:
        self._path = fleet_dir(state_dir) / "hosts" / f"{service.name}.json"
        self._patterns = service.hosts
        self._saved: _Hosts | None = None
        self._saved_at = -inf
        self._is_ours = True

    def recall(self, members: Membership, now: float) -> None:
        """Each host that was there is silent until it reports or says goodbye."""
        try:
            stored = read_stored(self._path, _Stored, FORMAT)
        except InputError as error:
            log.warning("%s; counting the service's hosts anew", error)
            self._is_ours = not isinstance(error, OtherFormat)
            return
        if not stored or (hosts := stored.hosts).patterns != self._patterns:
            return
        members.retired = hosts.retired
        if abs(now - stored.time) < LONGEST_SILENCE:
            members.left_at = hosts.left_at | dict.fromkeys(hosts.reporting, now)
            members.missing = sorted(members.left_at.keys() - hosts.retired.keys())
            members.count, members.replicas = hosts.count, hosts.replicas
            members.asked = hosts.replicas

    def keep(self, members: Membership, now: float) -> None:
        age = abs(now - self._saved_at)
        if age < _LEAST_SECONDS or not (members.asked and self._is_ours):
            return
        hosts = _Hosts(
            self._patterns,
            members.count,
            members.replicas,
            members.reporting,
            dict(members.left_at),
            dict(members.retired),
        )
        if hosts != self._saved or age > _MOST_SECONDS:
            self._saved, self._saved_at = hosts, now
            with suppress(OSError):  # the journal's health shows a disk that cannot be written
                self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
                content = msgspec.json.encode(_Stored(FORMAT, now, hosts))
                write_atomically(self._path, content, 0o600)
