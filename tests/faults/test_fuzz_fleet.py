"""What a fleet's agent is given, or an agent finds on its disk, is read or clearly refused."""

import base64
from math import isfinite

import msgspec
import numpy as np
import pytest

from htl_agent.core import sharing
from htl_agent.core.errors import InputError
from htl_agent.core.grid import Grid
from htl_agent.core.records import PodEntry, PodsRecord, PortRequests, RequestsRecord, wire_json
from htl_agent.core.rows import HostRow
from htl_agent.flows.measure.work.store import STATE_FILE, UsualStore
from htl_agent.latency.hosts.requests import HostRequests
from htl_agent.latency.settings import ServiceSettings
from htl_agent.sinks.journal.entries import ForeignRow, make_entry, pack_names
from htl_agent.sinks.journal.feed import Cursor, read_batch
from htl_agent.sources.fleet import client
from htl_agent.sources.fleet.discovery import AgentFiles
from htl_agent.sources.fleet.intake import Intake
from htl_agent.sources.fleet.pods import PodHosts
from htl_agent.sources.fleet.settings import AgentUrl
from tests.agent.flows.test_usual_and_blame import serving
from tests.faults.fuzzer import fuzz
from tests.faults.harness import scaled
from tests.faults.test_fuzz import NOW, clear_error
from tests.support.journals import NIGHT, host_rows, opened
from tests.support.simulated_requests import World

pytestmark = pytest.mark.timeout(scaled(420, 7200))


def test_files_of_agents(tmp_path):
    def parse(data):
        path = tmp_path / ("agents.json" if data.startswith(b"[") else "agents.yml")
        path.write_bytes(data)
        try:
            urls = AgentFiles(path, uses_tls=False)()
        except InputError as error:
            return clear_error(error, path)
        assert [str(AgentUrl.parse(it)) for it in urls] == urls
        return "rows"

    seeds = [
        b'[{"targets": ["web1:19847", "[2001:db8::7]:80"], "labels": {"__scheme__": "https"}}]',
        b"- targets:\n  - 192.0.2.7\n  - db1.example:9100\n  labels: &all\n    since: 2023-11-14\n"
        b"- targets: [web2]\n  labels: *all\n",
    ]
    fuzz("agents", parse, seeds, tmp_path, inputs=400)


def test_answers_of_agents(tmp_path):
    def parse(data):
        try:
            head, _ = client._parsed(data)
        except client.Unread as error:
            return clear_error(error, "it")
        assert isfinite(head.time - head.waited)
        return "rows"

    head = sharing.AnswerHead(1, "web1", "5c1e", NOW, 0.25, "WzEse31d", more=False, passed_over=3)
    record = wire_json("5c1e-n1", "web1", msgspec.json.encode(RequestsRecord(NOW, [])))
    fuzz("answers", parse, [msgspec.json.encode(head) + b"\n%s\n" % record], tmp_path, inputs=1000)


def test_cursors_of_readers(tmp_path):
    with opened(tmp_path / "state") as journal:
        journal.write(host_rows(NIGHT + it for it in range(3)))
        with journal.borrow() as store:

            def parse(data):
                try:
                    cursor = Cursor.parse(base64.urlsafe_b64encode(data).decode())
                except InputError as error:
                    return clear_error(error, "cursor")
                batch = read_batch(store, cursor, NIGHT)
                assert not read_batch(store, Cursor.parse(str(batch.cursor)), NIGHT).records
                return "rows"

            seed = msgspec.json.encode(read_batch(store, None, NIGHT).cursor)
            fuzz("cursors", parse, [seed], tmp_path, inputs=500)


class Service:
    """Does with records of requests and pods what a service of a fleet's agent does."""

    def __init__(self):
        self.requests = HostRequests(ServiceSettings(name="web", hosts=("*",), port=80))
        self.rows = {"web1": HostRow(NOW, ("file-nr",), np.ones(1))}
        self.pods = PodHosts(self.host_row, self.requests.take)
        self.pods.in_service = bool

    def host_row(self, host, row):
        self.rows[host] = row

    def other_record(self, host, record):
        self.requests.take(host, record)
        self.pods.take(record)


def test_records_of_requests_and_pods(tmp_path):
    def parse(data):
        intake = Intake(Grid(), lambda _: True, service := Service())
        intake.take(None, data, NOW, caught_up=True)
        for host, row in service.rows.items():
            row = service.requests.added_to(host, row)
            assert not np.isinf(row.values).any()
            make_entry(ForeignRow(host, row, pack_names(row.names)))
        label = service.requests.label(NOW, service.rows, 80)
        assert label is None or 0 <= label.value < np.inf
        return "rows" if intake.outcomes["other_kind"] else "error"

    ports = [PortRequests(80, 120.5, True, 0.012, 3), PortRequests(9100, 0.1, False)]
    pods = [PodEntry(f"shop/web/web-{it}", {"cpu": 0.5, "rss": 9e7}, ports) for it in "ab"]
    records = RequestsRecord(NOW, ports), PodsRecord(NOW, pods, ["shop/web/web-c"])
    seeds = [wire_json("5c1e-n1", "web1", msgspec.json.encode(it)) for it in records]
    fuzz("requests", parse, seeds, tmp_path, inputs=600)


def test_stored_usual_work(tmp_path):
    """Whatever was stored, the next polls must work."""
    (before, _), path = serving(0.03), tmp_path / STATE_FILE
    before.run(40)
    UsualStore(tmp_path).save(before.meter, 0, wait_seconds=60)

    def parse(data):
        path.write_bytes(data)
        world = World()
        UsualStore(tmp_path).load(world.meter, world.now, 5)
        has_loaded = len(world.meter.roster)
        serving(0.03, world)
        world.run(3)
        return "rows" if has_loaded else "error"

    fuzz("usual", parse, [path.read_bytes()], tmp_path, inputs=40)
