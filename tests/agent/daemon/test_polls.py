"""The agent in this process, one poll at a time."""

import errno
import json
import math
import socket
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import msgspec
import pytest

from htl_agent.core.budget import Budget
from htl_agent.core.findings import Harm, Observation, Subject
from htl_agent.core.records import PredictionRecord
from htl_agent.daemon.agent import Agent
from htl_agent.daemon.config import Config
from htl_agent.daemon.loop import next_poll
from htl_agent.flows import engine
from htl_agent.flows.causes import unreachable
from htl_agent.flows.diagnosis.verdicts import Diagnosis, Limit
from htl_agent.flows.events.networks import NO_NETWORKS, NetworkFault, NetworkReview
from htl_agent.flows.watch import FlowWatch
from htl_agent.latency.status import LatencyStatus
from htl_agent.sinks.journal.outbox import Outbox
from htl_agent.sources.tcp.filter import TcpSettings
from htl_agent.sources.tcp.netlink import SocketDumper
from htl_agent.web.metrics import exposition
from htl_agent.web.problems import notes, problems
from tests.support.agent import metric
from tests.support.flows import report_of
from tests.support.journals import PatientJournal, drain, opened
from tests.support.programs import wait_for


@pytest.fixture
def agent(tmp_path, monkeypatch):
    monkeypatch.setattr("htl_agent.daemon.agent.Journal", PatientJournal)
    with closing(Agent(Config(listen="127.0.0.1:0", state_dir=tmp_path))) as running:
        yield running


def scrape(agent, **changes):
    if "flows" in changes:
        changes = {"tcp": replace(agent.status.tcp, **changes)}
    return exposition(replace(agent.status, **changes)).decode()


def test_every_diagnosis_is_always_there(agent):
    text = scrape(agent, flows=report_of({1: "loss", 2: "unknown"}, idle=5))
    counts = {name: metric(text, "htl_tcp_flows", diagnosis=name) for name in Diagnosis.__members__}
    assert counts == dict.fromkeys(counts, 0) | {"loss": 1, "unknown": 6}
    assert len(counts) == 7


def test_only_the_worst_peer_networks_get_series_and_only_while_they_last(agent):
    peers = [f"10.0.{net}.1" for net in range(200)] + ["2001:db8::1", "2001:db8::2", "2001:db8::3"]
    diagnoses = dict.fromkeys(range(202), "loss") | {202: "normal"}
    text = scrape(agent, flows=report_of(diagnoses, peers))
    assert text.count("\nhtl_peer_network_retransmit_ratio{") == 20
    worst = {"network": "2001:db8::/64"}
    assert metric(text, "htl_peer_network_flows", diagnosis="loss", **worst) == 2
    assert metric(text, "htl_peer_network_flows", diagnosis="normal", **worst) == 1
    assert metric(text, "htl_peer_network_retransmit_ratio", network="10.0.0.0/24") == 0.02
    assert "htl_peer_network_" not in scrape(agent, flows=report_of({1: "normal"}))


def test_times_are_exported_in_seconds_and_other_units_as_values(agent):
    def predicted(model, unit, values=(12.0, 10.0, 15.0), withheld=None):
        return PredictionRecord(0, model, 1, "target", unit, *values, withheld, [])

    records = [
        predicted("kv", "ms"),
        predicted("video", None),
        predicted("moved", "ms", (None,) * 3, "inputs_missing"),
    ]
    text = scrape(agent, latency=LatencyStatus(records, [], ()))
    assert metric(text, "htl_predicted_latency_seconds") == 0.012
    assert metric(text, "htl_predicted_latency_upper_seconds", model="kv") == 0.015
    assert metric(text, "htl_predicted_value", model="video") == 12
    assert metric(text, "htl_prediction_withheld", model="moved", reason="inputs_missing") == 1


def test_without_sock_diag_the_host_counters_go_on(agent, monkeypatch):
    def refuse(_):
        raise OSError(errno.EPROTONOSUPPORT, "Protocol not supported")

    with monkeypatch.context() as patch:
        patch.setattr(SocketDumper, "dump", refuse)
        agent._flows._watch.collector.kernel.restart()  # or a silent host's poll asks it nothing
        agent.poll()
    text = scrape(agent)
    assert metric(text, "htl_collector_success", collector="tcp") == 0
    assert metric(text, "htl_collector_success", collector="cpu") == 1
    assert metric(text, "htl_poll_failures_total", collector="tcp") == 1
    assert "htl_tcp_flows" not in text
    agent.poll()
    assert metric(scrape(agent), "htl_collector_success", collector="tcp") == 1


def test_a_poll_that_the_budget_skips_keeps_the_collectors_health(agent, monkeypatch):
    before = agent.status.collectors
    monkeypatch.setattr(Budget, "is_due", lambda _: False)
    agent.poll()
    assert agent.status.collectors["tcp"] == before["tcp"]
    assert agent.status.collectors["cpu"].polls == before["cpu"].polls + 1


def test_a_flow_behind_a_closed_window_is_listed(agent):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        agent.reconfigure(msgspec.structs.replace(agent.config, tcp=TcpSettings(ports=address[1:])))
        with socket.create_connection(address) as client, server.accept()[0]:
            client.setblocking(False)
            with suppress(BlockingIOError):
                while True:
                    client.send(bytes(1 << 20))

            def stalled():
                agent.poll()
                report = agent.status.tcp.flows
                return [
                    flow.peer
                    for flow in report.explained(report.by_urgency())
                    if (flow.limited_by, flow.measures["segments"]) == ("receiver_window", 0)
                ]

            assert wait_for(stalled, "the stalled flow") == [f"127.0.0.1:{address[1]}"]


def test_a_stalled_flow_comes_after_faults_and_before_healthy_ones():
    report = report_of({1: "unknown", 2: "normal", 3: "unknown", 4: "loss"})
    report.verdicts.limit[1:3] = Limit.receiver_window
    assert report.by_urgency().tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize("is_switched_off", [False, True])
def test_open_faults_end_when_the_agent_stops_watching(agent, monkeypatch, is_switched_off):
    fault = NetworkFault("198.51.100.0/24", "loss", "network", None, "2 of 2 flows show loss")
    networks = NetworkReview(NO_NETWORKS.counts, [fault])
    monkeypatch.setattr("htl_agent.flows.pipeline.review", lambda *_: networks)
    monkeypatch.setattr(agent._flows, "_reviewed_at", -math.inf)

    def find_loss(watch, *_, **__):
        watch.report = report_of({1: "loss"})
        return True

    monkeypatch.setattr(FlowWatch, "poll", find_loss)
    agent.poll()
    if is_switched_off:
        agent.reconfigure(msgspec.structs.replace(agent.config, tcp=TcpSettings(enabled=False)))
        agent.poll()
    agent.close()
    with opened(agent.config.state_dir) as journal:
        records = [json.loads(value) for value in drain(Outbox(journal))]
    for kind in "flow", "network":
        start, end = (record for record in records if record["kind"] == kind)
        assert (start["event"], end["event"]) == ("start", "end")
        assert "the agent stopped watching" in end["evidence"]


def test_a_finding_does_not_recover_by_being_switched_off(agent, monkeypatch):
    seen = Observation(
        replace(unreachable.CAUSE, opens_after=0),
        Subject("db:5432"),
        Harm.most_work,
        "Gone",
        "look",
    )
    monkeypatch.setattr(FlowWatch, "observations", lambda *_: [seen])
    agent.poll()
    assert len(agent.status.incidents.open) == 1
    agent.reconfigure(msgspec.structs.replace(agent.config, tcp=TcpSettings(enabled=False)))
    agent.poll()
    assert not agent.status.findings
    agent.close()
    with opened(agent.config.state_dir) as journal:
        records = [json.loads(value) for value in drain(Outbox(journal))]
    ends = {it["kind"]: it["reason"] for it in records if it.get("event") == "end"}
    assert ends == dict.fromkeys(
        ("finding", "incident"), "the agent stopped watching, and it may go on"
    )


def test_a_step_of_the_wall_clock_changes_only_timestamps(agent, monkeypatch):
    stepped = time.time() - 3600
    monkeypatch.setattr(time, "time", lambda: stepped)
    agent.poll()
    assert agent.status.polled_at == stepped
    assert all(health.error is None for health in agent.status.collectors.values())


@pytest.mark.parametrize(
    ("now", "expected"), [(10.01, (11, 0)), (10.9, (11.9, 0)), (14.5, (15.5, 4))]
)
def test_cadence_holds_and_late_polls_are_counted_not_bunched(now, expected):
    assert next_poll(10, now, 1) == pytest.approx(expected)


def test_a_stalled_or_late_poll_loop_is_not_shown_as_healthy(agent):
    assert not any("overdue" in it for it in problems(agent.status))
    agent.next_poll_at, agent.polls_missed = time.monotonic() - 60, 3
    agent.poll()
    assert "overdue" in next(problems(agent.status))
    assert next(notes(agent.status)).endswith("ran late: 3")


def test_a_rule_that_raises_is_down_by_itself(agent, monkeypatch, caplog):
    def unclosed(_):
        raise ZeroDivisionError

    monkeypatch.setattr(engine, "_OF_SOCKETS", (unclosed, *engine._OF_SOCKETS))
    agent._flows._watch.report = None  # so that the next poll cannot wait for a later one
    with socket.create_server(("127.0.0.1", 0), backlog=1) as server, ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(client := socket.socket()).setblocking(False)
            client.connect_ex(server.getsockname())

        def named():
            agent.poll()
            return [it for it in agent.status.findings if it.port == server.getsockname()[1]]

        assert (
            wait_for(named, "a finding of another rule", pause=0.2)[0].cause == "accept_queue_full"
        )
    assert metric(scrape(agent), "htl_rule_down", rule="unclosed") == 1
    assert metric(scrape(agent), "htl_collector_success", collector="tcp") == 1
    assert "The rule unclosed is down with ZeroDivisionError" in " ".join(problems(agent.status))
    assert caplog.text.count("Traceback") == 1
