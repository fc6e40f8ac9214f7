"""The agent in this process, one poll at a time."""

import errno
import time
from contextlib import closing
from dataclasses import replace

import pytest

from htl_agent.config import Config
from htl_agent.daemon.agent import Agent
from htl_agent.daemon.loop import next_poll
from htl_agent.records import PredictionRecord
from htl_agent.sinks.prometheus import exposition
from htl_agent.sinks.web.problems import notes, problems
from htl_agent.sources.tcp.netlink import SocketDumper
from htl_agent.verdicts import Diagnosis
from tests.support.agent import metric
from tests.support.flows import report_of


@pytest.fixture
def agent(tmp_path):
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
    text = scrape(agent, predictions=records)
    assert metric(text, "htl_predicted_latency_seconds") == 0.012
    assert metric(text, "htl_predicted_latency_upper_seconds", model="kv") == 0.015
    assert metric(text, "htl_predicted_value", model="video") == 12
    assert metric(text, "htl_prediction_withheld", model="moved", reason="inputs_missing") == 1


def test_without_sock_diag_the_host_counters_go_on(agent, monkeypatch):
    def refuse(_):
        raise OSError(errno.EPROTONOSUPPORT, "Protocol not supported")

    with monkeypatch.context() as patch:
        patch.setattr(SocketDumper, "dump", refuse)
        agent.poll()
    text = scrape(agent)
    assert metric(text, "htl_collector_success", collector="tcp") == 0
    assert metric(text, "htl_collector_success", collector="cpu") == 1
    assert metric(text, "htl_poll_failures_total", collector="tcp") == 1
    assert "htl_tcp_flows" not in text
    agent.poll()
    assert metric(scrape(agent), "htl_collector_success", collector="tcp") == 1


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
