"""All of an agent's services, and the thread that scores them."""

import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from htl_agent.core.findings import Observation
from htl_agent.core.findings.guard import Guard
from htl_agent.core.records import CallsRecord, Record
from htl_agent.core.rows import HostRow
from htl_agent.latency.causes import observe
from htl_agent.latency.hosts.fleet_view import FleetView, Listing
from htl_agent.latency.hosts.responses import Responses
from htl_agent.latency.prediction.serving import LatencyModels
from htl_agent.latency.service import Service
from htl_agent.latency.settings import ServiceSettings
from htl_agent.latency.status import ServiceStatus
from htl_agent.sinks.journal import Journal
from htl_agent.sources.cgroup import Cgroups

_TICK_SECONDS = 0.2


class RunningServices:
    """A subscriber of the fleet, which gives it the rows of every service that names hosts."""

    def __init__(
        self,
        state_dir: Path,
        hostname: str,
        journal: Journal,
        models: LatencyModels,
        guard: Guard,
    ) -> None:
        self.cgroups = Cgroups()
        self._fleet = FleetView()
        self._state_dir = state_dir
        self._hostname = hostname
        self._journal = journal
        self._models = models
        self._guard = guard
        self._services: tuple[Service, ...] = ()  # replaced whole, for the threads that add rows
        self._statuses: tuple[ServiceStatus, ...] = ()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="services", daemon=True)

    def configure(self, wanted: Sequence[ServiceSettings]) -> None:
        """An unchanged service carries on. After an InputError nothing has been replaced."""
        running = {service.settings.name: service for service in self._services}
        services = []
        with ExitStack() as undo:
            # Binding a socket displaces the old one, so that comes after all else that can fail.
            for settings in sorted(wanted, key=lambda it: bool(it.labels and it.labels.push)):
                if settings.name in running and running[settings.name].settings == settings:
                    service = running.pop(settings.name)
                else:
                    service = Service(
                        settings, self._hostname, self._state_dir, time.time(), self._fleet
                    )
                    undo.callback(service.stop)
                services.append(service)
            undo.pop_all()
        for service in running.values():
            service.stop()
        self._services = tuple(services)
        self.cgroups.configure({it.name: it.cgroup_place for it in wanted if it.cgroup_place})
        if not self._thread.is_alive():
            self._thread.start()

    def take(
        self, row: HostRow | None, responses: Responses | None, calls: CallsRecord | None
    ) -> None:
        """Takes what a poll of this host gave."""
        if calls:
            self._fleet.take_calls(self._hostname, calls)
        for service in self._services:
            if calls:
                service.dependencies.take_calls(self._hostname, calls)
            if responses:
                service.responses.append(responses)
            if row and not service.settings.hosts:
                service.lineup.add(self._hostname, row)

    def follow_fleet(self, listing: Listing) -> None:
        self._fleet.take_listing(listing, time.time())

    def statuses(self) -> tuple[ServiceStatus, ...]:
        return self._statuses

    def observations(self) -> list[Observation]:
        return [seen for status in self._statuses for seen in observe(status, self._guard)]

    def host_row(self, host: str, row: HostRow) -> None:
        for service in self._services:
            if service.has(host):
                service.lineup.add(host, row)

    def other_record(self, host: str, record: Record) -> None:
        if isinstance(record, CallsRecord):
            self._fleet.take_calls(host, record)
        for service in self._services:
            if service.has(host):
                service.take_record(host, record)

    def with_requests(self, host: str, row: HostRow, requests: Record | None = None) -> HostRow:
        """The row with each of its host's services' requests. `requests` are this host's own."""
        for service in self._services:
            settings = service.settings
            if service.has(host) or (host == self._hostname and not settings.hosts):
                if requests:
                    service.requests.take(host, requests)
                if settings.labels or settings.objective or settings.own_port:
                    row = service.requests.added_to(host, row)
        return row

    def close(self) -> None:
        self._closing.set()
        for service in self._services:
            service.stop()
        self._services = ()

    def _run(self) -> None:
        while not self._closing.wait(_TICK_SECONDS):
            self._tick()

    def _tick(self) -> None:
        statuses = []
        for service in self._services:
            name, now = service.settings.name, time.time()
            self._guard.run(f"service {name}", self._advance, service, now)
            if status := self._guard.run(f"service {name}", service.status, now):
                statuses.append(status)
            else:
                statuses += [it for it in self._statuses if it.name == name]  # keep its findings
        self._statuses = tuple(statuses)

    def _advance(self, service: Service, now: float) -> None:
        if records := service.advance(now, self._models.served().get(service.settings.name)):
            self._journal.append(records)
