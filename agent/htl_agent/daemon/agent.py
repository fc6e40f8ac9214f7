"""Wiring sources, models and sinks together: one poll, a reload, and the shutdown."""

import logging
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

from htl_agent.config import Config
from htl_agent.daemon.flow_events import FlowEvents
from htl_agent.daemon.flows import FlowWatch
from htl_agent.daemon.health import after_poll
from htl_agent.errors import InputError
from htl_agent.models.diagnosis.classifier import Classifier
from htl_agent.models.serving import ServedModels
from htl_agent.sinks.flow_report import FlowReport
from htl_agent.sinks.journal import Appendable, Journal
from htl_agent.sinks.kafka import KafkaSink
from htl_agent.sinks.service_status import ServicesStatus
from htl_agent.sinks.status import CollectorHealth, Status
from htl_agent.sinks.web.pages import pages
from htl_agent.sinks.web.server import WebServer
from htl_agent.sources.host import HostSampler
from htl_agent.sources.tcp.filter import SocketFilter

if TYPE_CHECKING:
    from htl_agent.services.running import RunningServices

log = logging.getLogger(__name__)

_KAFKA_STOP_SECONDS = 0.5
_FIXED_UNTIL_RESTART = ("state_dir", "hostname")


class Agent:
    """Serving from the end of its constructor, with one poll done."""

    status: Status

    def __init__(self, config: Config) -> None:
        self.config = config
        self.config_error: str | None = None
        self.polls_missed = 0
        self._collectors: dict[str, CollectorHealth] = {}
        self._flows = FlowWatch(SocketFilter(config.tcp), Classifier.load(config.diagnosis.model))
        self._events = FlowEvents()
        self._kafka: KafkaSink | None = None
        self._services: RunningServices | None = None
        with ExitStack() as opened:
            self._journal = Journal(config.state_dir, config.hostname, config.journal)
            opened.callback(self._journal.close)
            self._models = ServedModels(config.state_dir, config.hostname)
            self._host = HostSampler(config.host)
            self._replace_kafka(self._new_kafka(config))
            opened.callback(self._replace_kafka, None)
            opened.callback(self._stop_services)
            self._configure_services(config)
            self.poll()
            self.web = self._listen(config)
            opened.callback(lambda: self.web.close())
            self.close = opened.pop_all().close

    def poll(self) -> None:
        started, wall = time.monotonic(), time.time()
        row = self._host.sample(started, wall)
        errors = dict(self._host.status)
        predictions = self._models.score(row, self._service_names) if row else []
        records: list[Appendable] = [row, *predictions] if row else []

        flows = None
        if self.config.tcp.enabled:
            flows, errors["tcp"] = self._poll_flows(started)
        if not errors.get("tcp"):  # a failed poll says nothing about whether a fault ended
            records += self._events.records(
                flows or FlowReport.empty(),
                started,
                wall,
                every_verdict=self.config.diagnosis.record_every_verdict,
            )
        self._journal.append(records)

        services, fleet = self._services.after_poll(row) if self._services else ServicesStatus()
        predictions += [service.prediction for service in services if service.prediction]

        self._collectors = after_poll(self._collectors, errors)
        self.status = Status(
            hostname=self.config.hostname,
            diagnosis_model=self._flows.classifier.id,
            polled_at=wall,
            poll_seconds=time.monotonic() - started,
            polls_missed=self.polls_missed,
            config_error=self.config_error,
            collectors=self._collectors,
            flows=flows,
            max_peer_networks=self.config.diagnosis.max_peer_networks,
            receive_errors=self._host.receive_errors,
            predictions=predictions,
            models=self._models.status(),
            journal=self._journal.health(),
            kafka=self._kafka.health() if self._kafka else None,
            services=services,
            fleet=fleet,
        )

    def _poll_flows(self, monotonic: float) -> tuple[FlowReport | None, str | None]:
        try:
            return self._flows.poll(monotonic), None
        except OSError as error:
            return None, f"sock_diag: {error.strerror}"
        except Exception as error:  # even a fault of our own must not stop the other collectors
            return None, f"{type(error).__name__}: {error}"

    def reconfigure(self, config: Config) -> None:
        """All or nothing: what can fail is built before anything is replaced."""
        old = self.config
        for key in _FIXED_UNTIL_RESTART:
            if getattr(config, key) != getattr(old, key):
                raise InputError(f"{key} changes only with a restart")
        classifier = Classifier.load(config.diagnosis.model)
        if config.listen != old.listen:
            self._move_web(config)
        try:
            self._configure_services(config)
        except InputError:
            if config.listen != old.listen:
                self._move_web(old)
            raise
        if config.kafka != old.kafka:
            self._replace_kafka(self._new_kafka(config))
        elif self._kafka:
            self._kafka.reconnect()  # its password file may be new
        if config.host != old.host:
            self._host.close()
            self._host = HostSampler(config.host)
        self._flows.classifier, self._flows.sockets = classifier, SocketFilter(config.tcp)
        self._journal.settings = config.journal
        self.config = config

    def _configure_services(self, config: Config) -> None:
        if config.services:
            from htl_agent.services.running import RunningServices  # most agents have none

            services = self._services or RunningServices(
                config.state_dir, config.hostname, self._journal, self._models
            )
            kafka = config.kafka if any(map(config.needs_kafka, config.services)) else None
            services.configure(config.services, kafka, config.journal)
            self._services = services
        else:
            self._stop_services()
        self._service_names = {service.name for service in config.services}

    def _stop_services(self) -> None:
        if self._services:
            self._services.close()
            self._services = None

    def _listen(self, config: Config) -> WebServer:
        web = WebServer(config.address, pages(lambda: self.status))
        log.info("serving http://%s/metrics", web.address.reachable())
        return web

    def _move_web(self, config: Config) -> None:
        self.web.close()  # first, since the new address may overlap the old
        try:
            self.web = self._listen(config)
        except InputError:
            self.web = self._listen(self.config)
            raise

    def _new_kafka(self, config: Config) -> KafkaSink | None:
        return KafkaSink(config.kafka, self._journal) if config.kafka.brokers else None

    def _replace_kafka(self, kafka: KafkaSink | None) -> None:
        if self._kafka:
            self._kafka.stop(_KAFKA_STOP_SECONDS)
        self._kafka = kafka
        if kafka:
            kafka.start()
