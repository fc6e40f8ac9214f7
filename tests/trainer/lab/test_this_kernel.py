import socket
import threading
from typing import get_args

import numpy as np
import pytest

from htl_agent.core.tcp_stats import Stat
from htl_trainer.datasets.captures import read_captures
from htl_trainer.lab.kernels import launch_here
from htl_trainer.lab.path import NetworkPath, Topology
from htl_trainer.lab.recording import record, shows_fault
from htl_trainer.lab.runner import run
from htl_trainer.lab.scenario import Fault, Flow, Scenario
from htl_trainer.lab.traffic import App, Habits, Transfer
from tests.support.programs import wait_for


def flows(path):
    wait_for(lambda: path.receiver.tcp_counters()["TcpInSegs"] > 20, "segments to arrive")


@pytest.mark.root
@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
@pytest.mark.parametrize("topology", get_args(Topology))
def test_every_topology_carries_data_and_leaves_the_host_alone(topology, family):
    interfaces = socket.if_nameindex()
    with NetworkPath(topology, family) as path, Transfer(path, app="paced", mbit=5):
        flows(path)
        assert socket.if_nameindex() == interfaces


@pytest.mark.root
@pytest.mark.parametrize("app", get_args(App))
def test_every_app_sends_and_stops(app):
    threads = set(threading.enumerate())
    with NetworkPath() as path:
        path.shape(20, burst_kb=4)
        with Transfer(path, "reno", app, 5, Habits(0.01, 0.001, varied=True, window_kb=64)):
            flows(path)
    assert set(threading.enumerate()) <= threads


@pytest.mark.root
@pytest.mark.needs("nft", "setpriv")
def test_a_worker_records_both_ends_of_every_flow(tmp_path):
    fault = Fault("loss", 10, "nftables", switch_s=1)
    both = (Flow("cubic"), Flow("reno", "paced", 4))
    scenario = Scenario("t-0", 3, both, fault, 20, 400, 4, topology="direct", sender_counters=True)
    run([scenario], tmp_path / "t.jsonl.gz", launch_here, 1, lambda done: None)
    subject, sibling = read_captures(tmp_path / "t.jsonl.gz")
    assert (subject.before, subject.label, subject.switch_s) == ("normal", "loss", 1)
    assert (subject.sibling, sibling.sibling, sibling.id, sibling.app) == (0, 1, "t-0", "paced")
    assert subject.effective
    assert subject.receiver_stats[-1, Stat.data_segs_in] > 0 == subject.stats[-1, Stat.data_segs_in]
    assert subject.sender_host["TcpRetransSegs"][-1] >= subject.stats[-1, Stat.retrans] > 0
    assert subject.receiver_host["TcpInCsumErrors"].tolist() == [0, 0, 0]


@pytest.mark.root
@pytest.mark.needs("nft")
def test_a_policed_server_is_recorded_briefly():
    fault = Fault("loss", 10, "policer", bucket_kb=16)
    flows = (Flow("cubic", "server", 10),) * 3
    captures = record(Scenario("t-0", 1, flows, fault, 20, 400, 4, topology="routed", brief=True))
    assert ["receiver" in capture for capture in captures] == [False, False]
    assert sum(capture["sender"]["retrans"][-1] for capture in captures) > 0


def test_a_trace_from_before_the_switch_does_not_count():
    stats = np.zeros((4, len(Stat)))
    stats[1:, Stat.retrans] = 5
    assert shows_fault(Fault("loss", 1, switch_s=1), stats)
    assert not shows_fault(Fault("loss", 1, switch_s=2), stats)
    assert not shows_fault(Fault("duplicate", 1), stats)
