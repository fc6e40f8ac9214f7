"""The agent's work on latency: the registry's models, the services, and their findings."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from htl_agent.core.findings import Observation
from htl_agent.core.findings.guard import Guard
from htl_agent.core.records import CallsRecord, PredictionRecord, Record
from htl_agent.core.rows import HostRow
from htl_agent.latency.hosts.fleet_view import Listing
from htl_agent.latency.hosts.responses import Responses
from htl_agent.latency.prediction.serving import LatencyModels
from htl_agent.latency.prediction.standalone import StandaloneModels
from htl_agent.latency.settings import LatencySettings
from htl_agent.latency.status import LatencyStatus
from htl_agent.sinks.journal import Journal

if TYPE_CHECKING:
    from htl_agent.latency.running import RunningServices


class LatencyPoll(NamedTuple):
    records: list[PredictionRecord]  # the services' thread journals its own
    observations: list[Observation]
    errors: dict[str, str | None]  # of the cgroup collector, if a service uses it


class LatencyPipeline:
    """A subscriber of the fleet, for the services that name hosts."""

    def __init__(
        self,
        settings: LatencySettings,
        journal: Journal,
        guard: Guard | None = None,
    ) -> None:
        self._journal, self._guard = journal, guard or Guard()
        self._models = LatencyModels(settings.state_dir)
        self._standalone = StandaloneModels(settings.state_dir, settings.hostname)
        self._services: RunningServices | None = None
        self._predictions: list[PredictionRecord] = []
        try:
            self.reconfigure(settings)
        except BaseException:
            self.close()
            raise

    def reconfigure(self, settings: LatencySettings) -> None:
        """After an InputError nothing has been replaced."""
        if settings.services:
            from htl_agent.latency.running import RunningServices  # most agents have none

            services = self._services or RunningServices(
                settings.state_dir,
                settings.hostname,
                self._journal,
                self._models,
                self._guard,
            )
            services.configure(settings.services)
            self._services = services
        else:
            self._stop_services()
        self._standalone.configure(settings.services)

    def with_cgroups(self, row: HostRow | None, monotonic: float) -> HostRow | None:
        """This host's row, with the counters of the services that name their cgroup."""
        return self._services.cgroups.added_to(row, monotonic) if row and self._services else row

    def with_requests(self, host: str, row: HostRow, requests: Record | None = None) -> HostRow:
        """A host's row, with the requests a second that it takes for each of its services."""
        services = self._services
        return services.with_requests(host, row, requests) if services else row

    def poll(
        self,
        row: HostRow | None,
        responses: Responses | None = None,
        calls: CallsRecord | None = None,
    ) -> LatencyPoll:
        """Each is None if this poll did not give it."""
        self._predictions = self._standalone.score(row, self._models.served()) if row else []
        if not (services := self._services):
            return LatencyPoll(self._predictions, [], {})
        services.take(row, responses, calls)
        return LatencyPoll(self._predictions, services.observations(), services.cgroups.errors())

    def follow_fleet(self, listing: Listing) -> None:
        if services := self._services:
            services.follow_fleet(listing)

    def host_row(self, host: str, row: HostRow) -> None:
        if services := self._services:
            services.host_row(host, row)

    def other_record(self, host: str, record: Record) -> None:
        if services := self._services:
            services.other_record(host, record)

    def status(self) -> LatencyStatus:
        services = self._services.statuses() if self._services else ()
        predictions = self._predictions + [it.prediction for it in services if it.prediction]
        failing = {record.model for record in predictions if record.degraded == "model_failed"}
        models = [
            replace(it, error=f"version {it.version} fails on the latest row")
            if it.name in failing and not it.error
            else it
            for it in self._models.status()
        ]
        return LatencyStatus(predictions, models, services)

    def close(self) -> None:
        self._stop_services()
        self._models.close()

    def _stop_services(self) -> None:
        if self._services:
            self._services.close()
            self._services = None
