"""Queueing hosts behind a balancer, request by request, scored by a real Service."""

import heapq
import itertools
from collections import Counter, defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np

from htl_agent.core.calls import Call, ServedPort
from htl_agent.core.findings.guard import Unguarded
from htl_agent.core.findings.tracker import FindingTracker
from htl_agent.core.records import (
    CallsRecord,
    FindingRecord,
    GoodbyeRecord,
    LabelRecord,
    PortRequests,
    PredictionRecord,
    RequestsRecord,
)
from htl_agent.core.rows import HostRow
from htl_agent.core.sharing import AgentStatus
from htl_agent.latency.causes import observe
from htl_agent.latency.hosts.fleet_view import FleetView, Listing
from htl_agent.latency.prediction.model import LatencyModel
from htl_agent.latency.service import Service
from htl_agent.latency.settings import ServiceSettings
from htl_agent.latency.status import ServiceStatus
from htl_agent.models.reloader import Served
from htl_agent.sources.labels.settings import LabelSettings
from htl_trainer.datasets.dataset import Dataset
from htl_trainer.latency.api import train

PORT = 8080
_GAUGES = {"kbmemfree": 2e7, "kbslab": 3e5, "dentunusd": 9e4, "ldavg-15": 1.3}


class Machine(NamedTuple):
    workers: int = 4
    seconds: float = 0.08  # the mean work of a request
    spread: float = 0.25  # of its logarithm
    cores: int = 2


STANDARD = Machine()


class Queues:
    """Requests arrive at random, and go to the hosts in turn."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.serving = {}  # each host's machine
        self.half_weight = set()
        self.extra_seconds = 0.0  # for which a worker waits for the dependency
        self.timeout = 10.0  # a request that would wait longer is dropped
        self._free = {}  # when each worker of each host is
        self._answers = defaultdict(list)  # by the second in which they leave
        self._turn = itertools.count()

    def second(self, end, rate):
        """The host, latency and work of each answer that leaves in the second up to `end`."""
        hosts = [*self.serving, *(it for it in self.serving if it not in self.half_weight)]
        count = self.random.poisson(rate)
        arrivals = np.sort(end - self.random.random(count)).tolist()
        for arrival, noise in zip(arrivals, self.random.normal(size=count).tolist(), strict=True):
            host = hosts[next(self._turn) % len(hosts)]
            workers, seconds, spread, _ = self.serving[host]
            free = self._free.setdefault(host, [0.0] * workers)
            if (start := max(arrival, free[0])) - arrival < self.timeout:
                work = seconds * 2.71828 ** (spread * noise - spread**2 / 2) + self.extra_seconds
                heapq.heapreplace(free, start + work)
                self._answers[int(start + work) + 1].append((host, start + work - arrival, work))
        return self._answers.pop(int(end), [])


@cache
def true_capacity(hosts, objective, machine=STANDARD):
    """The steady requests a second at which the typical second's mean reaches the objective."""
    low, high = 0, hosts * machine.workers / machine.seconds
    for _ in range(7):
        queues, rate = Queues(0), (low + high) / 2
        queues.serving = dict.fromkeys(range(hosts), machine)
        seconds = [queues.second(end, rate) for end in range(1, 600)]
        typical = np.median([np.mean([it[1] for it in each]) for each in seconds if each])
        low, high = (rate, high) if typical < objective else (low, rate)
    return (low + high) / 2


class Second(NamedTuple):
    rate: float
    hosts: int
    latency: float  # NaN if nothing was answered
    busy: float  # the share of the workers' time
    status: ServiceStatus
    findings: dict


class ScaledService:
    """Its labels are the response times of its hosts' port."""

    def __init__(
        self, state_dir, hosts=2, *, seed=0, machine=STANDARD, one_kernel=True, objective=0.2
    ):
        self.now = 1_800_000_000.0
        self.settings = ServiceSettings(
            "web", ("web*",), LabelSettings(port=PORT), objective=objective
        )
        self.restart(state_dir)
        self.listed = None  # by discovery, besides the hosts that report. None is through Kafka
        self.balancer_has_agent = False
        self.other_packets = 0  # a second, on each host
        self.other_counters = {}
        self._addresses = {}
        self.queues, self.machine, self.one_kernel = Queues(seed), machine, one_kernel
        self.reporting = {}  # each agent's host's machine
        self.served, self.counts_requests = None, True
        self.rows, self.labels, self.predictions = {}, {}, []
        self._names, self._numbers = {}, itertools.count(1)
        self._tracker = FindingTracker()
        self._slow_seconds = 0
        self.scale(hosts)

    def restart(self, state_dir):
        """Of the fleet's agent."""
        self._fleet = FleetView()
        self.service = Service(self.settings, "fleet", state_dir, self.now, self._fleet)

    def add(self, machine=None, *, serves=True):
        host = f"web{next(self._numbers)}"
        self.reporting[host] = machine or self.machine
        if serves:
            self.queues.serving[host] = self.reporting[host]
        return host

    def stop_agent(self, host, *, goodbye=True):
        del self.reporting[host]
        if goodbye:
            self.service.take_record(host, GoodbyeRecord(self.now + 0.5))

    def scale(self, hosts):
        """The oldest go first, so that soon none of the model's own is left."""
        while len(self.queues.serving) < hosts:
            self.add()
        for host in list(self.queues.serving)[:-hosts]:
            del self.queues.serving[host]
            self.stop_agent(host)

    def serve(self, model):
        self.served = Served(self.served.version + 1 if self.served else 1, LatencyModel(model))

    def dataset(self, since=0):
        """Under the names of the last row."""
        times = [time for time in self.rows if time > since]
        names = tuple(self.rows[times[-1]])
        values = [[self.rows[time].get(name, np.nan) for name in names] for time in times]
        labels = np.array([self.labels.get(time, np.nan) for time in times])
        table = np.array(values, np.float32)
        return Dataset(names, table, np.array(times), labels, "latency", "s")

    def learn(self, rates):
        for rate in rates:
            self.second(rate)
        self.serve(model := train(self.dataset()).model)
        return model

    def run(self, seconds, rate):
        return [self.second(rate) for _ in range(seconds)]

    def second(self, rate):
        self.now += 1
        answers = self.queues.second(self.now, rate)
        self._report_dependency()
        self.rows[self.now] = {}
        for host in self.reporting:
            self._report(host, [it[1] for it in answers if it[0] == host], len(answers))
        self._report_fleet(answers)
        for record in self.service.advance(self.now + 0.2, self.served):
            if isinstance(record, LabelRecord) and not record.incident:
                self.labels[record.time] = record.value
            elif isinstance(record, PredictionRecord):
                self.predictions.append(record)
        status = self.service.status(self.now + 0.2)
        self._tracker.update({"latency": observe(status, Unguarded())}, (), self.now, self.now)
        serving = self.queues.serving
        return Second(
            rate,
            len(serving),
            np.mean([it[1] for it in answers]) if answers else np.nan,
            min(sum(it[2] for it in answers) / sum(it.workers for it in serving.values()), 1),
            status,
            {it.cause: it for it in self._tracker.open()},
        )

    def _report(self, host, latencies, all_requests):
        random, own = self.queues.random, len(latencies)
        kernels = all_requests if self.one_kernel else own
        age = 1 if self.one_kernel else 1 + int(host[3:]) / 10
        counters = {
            "eth0_rxpck/s": 2 * own + self.other_packets + random.poisson(3),
            "iseg/s": 2 * own + self.other_packets + random.poisson(3),
            "all_total/s": 6 * kernels + random.poisson(10),
            "cswch/s": (500 + 8 * kernels) * random.lognormal(0, 0.05),
            **{
                f"cpu{core}_%usr": (3 + kernels / 10) * random.lognormal(0, 0.15)
                for core in range(self.reporting[host].cores)
            },
            **self.other_counters,
            **{name: age * it * random.lognormal(0, 0.001) for name, it in _GAUGES.items()},
        }
        names = self._names.setdefault(tuple(counters), tuple(counters))
        mean = float(np.mean(latencies)) if own else None
        port = PortRequests(PORT, float(own), self.counts_requests, mean)
        self.service.take_record(host, RequestsRecord(self.now, [port]))
        row = HostRow(self.now, names, np.array([*counters.values()], float))
        row = self.service.requests.added_to(host, row)
        self.service.lineup.add(host, row)
        self.rows[self.now] |= {
            f"{host}:{name}": value for name, value in zip(row.names, row.values, strict=True)
        }

    def _report_fleet(self, answers):
        self._addresses |= {host: [address_of(host)] for host in self.reporting}
        agents = None
        if self.listed is not None:
            urls = {it: f"http://{address_of(it)}:19847" for it in (*self.listed, *self.reporting)}
            agents = [
                AgentStatus(url, *((it, "up") if it in self.reporting else (None, "down")), None)
                for it, url in urls.items()
            ]
        self._fleet.take_listing(Listing(agents, True, self._addresses), self.now)
        if self.balancer_has_agent:
            rates = Counter(it[0] for it in answers)
            calls = [
                Call(subject=it, address=address_of(it), port=PORT, rate=rates[it] + 0.5)  # checks
                for it in self._addresses.keys() | self.queues.serving
            ]
            self._fleet.take_calls("balancer", CallsRecord(self.now, [], [], calls))
            for host in self.reporting:
                port = ServedPort(subject=f":{PORT}", port=PORT, rate=rates[host])
                self._fleet.take_calls(host, CallsRecord(self.now, [], [port], []))

    def _report_dependency(self):
        """As a host's finding does, it opens after 20 s."""
        was, extra = self._slow_seconds, self.queues.extra_seconds
        self._slow_seconds = was + 1 if extra else 0
        if self._slow_seconds >= 20 or was >= 20:
            words = "slow_responses", "warning", "db:5432", "", "", ""
            measures = {"mean_seconds": extra, "usual_seconds": 0.01}
            event = "ongoing" if extra else "end"
            record = FindingRecord(self.now, event, *words, 0, port=5432, measures=measures)
            self.service.take_record("web0", record)


def address_of(host):
    return f"10.0.0.{host[3:]}"


def waves(seconds, low, high, period=90):
    return (low + high) / 2 - (high - low) / 2 * np.cos(2 * np.pi * np.arange(seconds) / period)
