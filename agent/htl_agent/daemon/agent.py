"""Wiring sources, models and sinks together: one poll, a reload, and the shutdown."""

import logging
import math
import time
from contextlib import ExitStack
from operator import attrgetter
from typing import TYPE_CHECKING

from htl_agent.core import sharing
from htl_agent.core.errors import InputError
from htl_agent.core.findings import Finding
from htl_agent.core.findings.guard import Guard
from htl_agent.core.findings.tracker import FindingTracker
from htl_agent.core.records import CallsRecord, GoodbyeRecord
from htl_agent.daemon.cluster import join_cluster
from htl_agent.daemon.config import Config
from htl_agent.daemon.handover import (
    has_busy_port,
    requests_of,
    responses_of,
    services_of,
    with_pods,
)
from htl_agent.daemon.health import HealthRecords, after_poll
from htl_agent.flows.pipeline import FlowPipeline
from htl_agent.host.pipeline import HostPipeline, HostStatus
from htl_agent.incidents.pipeline import IncidentPipeline
from htl_agent.latency.hosts.fleet_view import Listing
from htl_agent.latency.pipeline import LatencyPipeline
from htl_agent.sinks.journal import Appendable, Journal
from htl_agent.sinks.kafka import KafkaSink
from htl_agent.sources.host import HostSampler
from htl_agent.web.gate import Gate
from htl_agent.web.pages import pages
from htl_agent.web.records import SharedRecords
from htl_agent.web.server import WebServer
from htl_agent.web.status import CollectorHealth, Status

if TYPE_CHECKING:
    from htl_agent.daemon.fleet import Fleet
    from htl_agent.daemon.pods import PodRecords
    from htl_agent.sources.fleet.intake import Subscriber

log = logging.getLogger(__name__)

_KAFKA_STOP_SECONDS = 0.5
_GOODBYE_SECONDS = 2.0
_KAFKA_GOODBYE_SECONDS = 1.3  # so that a stop ends within 2 s even while the brokers hang
_LAST_WRITE_SECONDS = 0.2
_STOPPED = "the agent stopped, and it may go on"
_SWITCHED_OFF = "the agent stopped watching, and it may go on"
_FAILED = "the search for its root failed, and it may go on"
_FIXED_UNTIL_RESTART = ("state_dir", "hostname", "host.root", "kubernetes")


class Agent:
    """Serving from the end of its constructor, with one poll done."""

    status: Status

    def __init__(self, config: Config) -> None:
        self.config = config
        self.config_error: str | None = None
        self.next_poll_at = math.inf
        self.polls_missed = 0
        self._collectors: dict[str, CollectorHealth] = {}
        self._has_containers = False
        self._health_records = HealthRecords()
        self._guard = Guard()
        self._flows = FlowPipeline(config.flows, self._guard)
        self._findings = FindingTracker()
        self._incidents, self._services = IncidentPipeline(config.hostname), services_of(config)
        self._gate = Gate(config.web_config_file, config.share_records_with)
        self._kafka: KafkaSink | None = None
        self._fleet: Fleet | None = None
        with ExitStack() as opened:
            opened.callback(self._flows.close)
            self._cluster = join_cluster(config.kubernetes, config.hostname)
            self._flows.name_by(self._cluster)
            if self._cluster:
                opened.callback(self._cluster.close)
            self._pods = self._pod_records(config)
            self._journal = Journal(config.state_dir, config.hostname, config.journal)
            opened.callback(self._journal.close)
            self._records = SharedRecords(self._journal, config.hostname)
            self._sampler = HostSampler(config.host)
            self._host = HostPipeline(config.state_dir, guard=self._guard, root=config.host.root)
            opened.callback(self._host.close)
            self._replace_kafka(self._new_kafka(config))
            opened.callback(self._replace_kafka, None)
            opened.callback(self._end_faults)
            self._latency = LatencyPipeline(config.latency, self._journal, self._guard)
            opened.callback(self._latency.close)
            self._subscribers: list[Subscriber] = [
                self._latency,
                self._flows.corrupt_flows,
                self._incidents.fleet,
            ]
            opened.callback(self._replace_fleet, None)
            self._replace_fleet(self._fleet_for(config), config)
            self.poll()
            self._listen(config, self._gate)
            opened.callback(lambda: self.web.close())
            opened.callback(self._say_goodbye)
            self.close = opened.pop_all().close

    def poll(self) -> None:
        started, wall = time.monotonic(), time.time()
        row = self._latency.with_cgroups(self._sampler.sample(started, wall), started)
        before = self._findings.open()
        is_read = bool(self._kafka or self._records.is_being_read)
        shares_requests = is_read and has_busy_port(self._flows.responses)
        self._flows.is_awaited = shares_requests or bool(self.config.services or self._pods)
        agents = self._fleet.peers if self._fleet else frozenset()
        self._flows.leave_out_fleet(agents, self._records.clients)
        tcp = self._flows.poll(row, self._sampler.receive_errors, started, wall, before)
        host = self._host.poll(row, started, before) if self.config.host.findings else []
        responses = requests = None
        if self._flows.is_awaited and tcp.observations is not None:
            requests = requests_of(self._flows.responses, wall)
        if self.config.services and tcp.observations is not None:
            responses = responses_of(self._flows, tcp.observations, wall)
        records: list[Appendable] = [requests] if requests and shares_requests else []
        if row:
            records.append(row := self._latency.with_requests(self.config.hostname, row, requests))
        if self._pods:
            records += self._guard.run("pods", self._pods.after_poll, started, wall) or ()
        if row and self._fleet:
            self._fleet.own_row(row)
        fleet = self._fleet.status() if self._fleet else None
        if self._fleet and fleet:
            listing = Listing(fleet.agents, fleet.finds_agents, self._fleet.addresses)
            self._latency.follow_fleet(listing)
        latency = self._latency.poll(row, responses, tcp.calls)
        records += [*latency.records, *tcp.records]
        of_services = self._incidents.with_roots(latency.observations)
        observed = {"flows": tcp.observations, "host": host, "latency": of_services}
        if self._cluster:
            observed = {name: it and with_pods(it, self._cluster) for name, it in observed.items()}
        records += self._findings.update(observed, self.config.mute, started, wall)
        findings = self._findings.open()
        records += self._poll_incidents(tcp.calls, findings, wall)
        errors = self._sampler.status | tcp.errors | latency.errors
        if self._cluster:
            errors["kubernetes"] = self._cluster.error
        self._collectors = after_poll(self._collectors, errors, tcp.skipped)
        off = [] if self.config.tcp.enabled else ["tcp"]
        records += self._health_records.after_poll(self._collectors, off, started, wall)
        # Other programs read rows as they come, and an incident's must survive a crash.
        is_awaited = is_read or self.config.services
        is_quiet = all(it.severity == "info" for it in findings) and not self._incidents.status.open
        self._journal.append(records, may_wait=is_quiet and not is_awaited)

        flows = self._flows.status()
        self._has_containers |= bool(self._cluster or (flows.flows and flows.flows.containers))
        self.status = Status(
            hostname=self.config.hostname,
            polled_at=wall,
            poll_seconds=time.monotonic() - started,
            next_poll_at=self.next_poll_at,
            polls_missed=self.polls_missed,
            config_error=self.config_error,
            collectors=self._collectors,
            findings=findings,
            tcp=flows,
            responses=self._flows.responses,
            host=self._host.status if self.config.host.findings else HostStatus(),
            receive_errors=self._sampler.receive_errors,
            latency=self._latency.status(),
            journal=self._journal.health(),
            kafka=self._kafka.health() if self._kafka else None,
            fleet=fleet,
            incidents=self._incidents.status,
            pages_for_fleet=self.config.fleet is not None,
            left_out=self._findings.left_out,
            rules=self._guard.failed,
            has_containers=self._has_containers,
        )

    def reconfigure(self, config: Config) -> None:
        """All or nothing: what can fail is built before anything is replaced."""
        old = self.config
        for key in _FIXED_UNTIL_RESTART:
            if attrgetter(key)(config) != attrgetter(key)(old):
                raise InputError(f"{key} changes only with a restart")
        classifier = self._flows.model_for(config.flows)
        gate = Gate(config.web_config_file, config.share_records_with)
        fleet = self._fleet_for(config)
        try:
            self._move_web(config, gate)
            self._latency.reconfigure(config.latency)
        except InputError:
            if fleet and fleet is not self._fleet:
                fleet.close()
            self._move_web(old, self._gate)
            raise
        self._gate = gate
        self._end_unwatched(config)
        self._replace_fleet(fleet, config)
        if config.kafka != old.kafka:
            self._replace_kafka(self._new_kafka(config))
        elif self._kafka:
            self._kafka.reconnect()  # its password file may be new
        if config.host != old.host:
            self._sampler.close()
            self._sampler = HostSampler(config.host)
        self._flows.reconfigure(config.flows, classifier)
        self._flows.leave_out(self.web.address.port)
        self._journal.settings = config.journal
        self.config, self._services = config, services_of(config)

    def _poll_incidents(
        self, calls: CallsRecord | None, findings: list[Finding], wall: float
    ) -> list[Appendable]:
        reception = self._fleet.reception.hosts(wall) if self._fleet else None
        poll = self._incidents.poll
        records = self._guard.run(
            "incidents", poll, calls, findings, reception, self._services, wall
        )
        if records is None:  # an incident that is out of date must hold back no page
            records = [*self._incidents.last_records(wall, _FAILED)]
        return [calls, *records] if calls else [*records]

    def _end_unwatched(self, config: Config) -> None:
        """What is switched off has not recovered."""
        is_watched = {"flows": config.tcp.enabled, "host": config.host.findings}
        wall, before = time.time(), self._findings.open()
        off = [name for name, is_on in is_watched.items() if not is_on]
        records: list[Appendable] = [*self._findings.end_all(wall, _SWITCHED_OFF, off)]
        if before and not self._findings.open() and not self._fleet:
            records += self._incidents.last_records(wall, _SWITCHED_OFF)
        self._journal.append(records)

    def _end_faults(self) -> None:
        wall = time.time()
        records = [*self._flows.last_records(wall), *self._findings.end_all(wall, _STOPPED)]
        if records := [*records, *self._incidents.last_records(wall, _STOPPED)]:
            self._journal.append(records)
            self._journal.flush(_LAST_WRITE_SECONDS)  # in time for Kafka's last batch

    def _say_goodbye(self) -> None:
        """Tells a fleet's agent that the silence to come is no fault."""
        deadline = time.monotonic() + _GOODBYE_SECONDS
        self._end_faults()
        self._journal.append([GoodbyeRecord(time.time())])
        self._journal.flush(_LAST_WRITE_SECONDS)
        if self._kafka:
            self._kafka.stop(_KAFKA_GOODBYE_SECONDS)
            self._kafka = None
        self._records.await_readers(deadline - time.monotonic())

    def _pod_records(self, config: Config) -> "PodRecords | None":
        if not (self._cluster and config.kubernetes.workloads):
            return None
        from htl_agent.daemon.pods import PodRecords

        return PodRecords(config.kubernetes.workloads, self._cluster, self._flows)

    def _fleet_for(self, config: Config) -> "Fleet | None":
        if not config.has_fleet:
            return None
        from htl_agent.daemon.fleet import Fleet, check_files  # most agents have none

        check_files(config)
        if not (fleet := self._fleet):
            fleet = Fleet(config, self._subscribers, self._latency.with_requests, self._latency)
            self._incidents.fleet.recall(fleet.open_findings(), fleet.addresses)
        return fleet

    def _replace_fleet(self, fleet: "Fleet | None", config: Config | None = None) -> None:
        if self._fleet and self._fleet is not fleet:
            self._fleet.close()
        self._fleet = fleet
        if fleet and config:
            fleet.follow(config)

    def _listen(self, config: Config, gate: Gate) -> None:
        served = pages(lambda: self.status, config.state_dir) | {sharing.PATH: self._records.page}
        self.web = WebServer(config.address, served, gate)
        self._listening: str | None = config.listen
        self._flows.leave_out(self.web.address.port)
        url = f"{gate.scheme}://{self.web.address.reachable()}"
        log.info("serving %s/metrics, and a status page at %s/", url, url)

    def _move_web(self, config: Config, gate: Gate) -> None:
        if config.listen == self._listening:
            self.web.gate = gate
            return
        self.web.close()  # first, since the new address may overlap the old
        self._listening = None
        self._listen(config, gate)

    def _new_kafka(self, config: Config) -> KafkaSink | None:
        return KafkaSink(config.kafka, self._journal) if config.kafka.brokers else None

    def _replace_kafka(self, kafka: KafkaSink | None) -> None:
        if self._kafka:
            self._kafka.stop(_KAFKA_STOP_SECONDS)
        self._kafka = kafka
        self._journal.has_kafka = kafka is not None
        if kafka:
            kafka.start()
