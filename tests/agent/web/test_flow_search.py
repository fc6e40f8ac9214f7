import os
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htl_agent.core.findings import Finding
from htl_agent.core.tcp_stats import Stat, State, Timer
from htl_agent.daemon.agent import Agent
from htl_agent.daemon.config import Config
from htl_agent.flows.measure.subjects import PeerNames
from htl_agent.flows.status import FlowReport
from htl_agent.sources.tcp.owners import Owners
from htl_agent.sources.tcp.sockets import Sockets
from htl_agent.web.flow_list import present_flows
from htl_agent.web.flow_search import FlowQuery, page_of
from htl_agent.web.viewer import Viewer
from tests.support.flows import ends_of, verdicts_of

PEERS = ["10.0.0.10", "10.0.0.1", "10.0.1.2", "2001:db8::7", "10.0.0.9", "10.0.0.3"]


def made_up_flows(findings=()):
    """From local ports 40000 on: idle, normal, loss, stalled, connecting, and one that is gone."""
    ends = ends_of(range(6), PEERS, [443, 5432, 5432, 443, 80, 443])
    ends["state"] = [*[State.established] * 4, State.syn_sent, State.closed]
    ends["namespace"][2] = 7
    stats = np.zeros((6, len(Stat)))
    stats[:, [Stat.lastsnd, Stat.lastrcv]] = 60e6
    stats[:, [Stat.rtt, Stat.minrtt]] = 300e3, 30e3
    stats[3, [Stat.send_q, Stat.timer]] = 9000, Timer.persist
    verdicts = verdicts_of(["normal", "loss", "normal"])
    more = {"sockets": Sockets(ends, stats), "peers": PeerNames({"DB": "10.0.1.0/24"})}
    more["affected"] = {(it.cause, it.subject): ends[1:2] for it in findings}
    report = FlowReport(4, ends[1:4], verdicts, containers={7: "Tenant.service"}, **more)
    return present_flows(report, Owners(), Viewer.TRUSTED, findings)


def found(**query):
    return [int(it.local[-1]) for it in page_of(made_up_flows(), FlowQuery(**query)).flows]


def test_the_worst_come_first_and_a_stalled_flow_is_not_normal():
    page = page_of(made_up_flows(), FlowQuery())
    assert [it.verdict for it in page.flows] == ["stalled", "loss", "connecting", "normal", "idle"]
    assert page.flows[0].evidence == "9 kB to send, and the peer's window is closed"


@pytest.mark.parametrize(
    ("search", "flows"),
    [
        ("5432", [1, 2]),
        (":443", [0, 3]),
        ("40004", [4]),
        ("543", []),
        ("99999", []),
        ("10.0.0.1", [1]),
        ("10.0.0.", [0, 1, 4]),
        ("10.0.0.0/24 5432", [1]),
        ("10.0.0.1:5432", [1]),
        ("[2001:DB8::7]:443", [3]),
        ("2001:db8::7", [3]),
        ("2001:db8", [3]),
        ("db", [2]),
        ("db:5432", [2]),
        ("tenant", [2]),
        ("  IDLE ", [0]),
        ("stall", [3]),
        ("not reading", [3]),
    ],
)
def test_every_word_must_match(search, flows):
    assert sorted(found(search=search)) == flows


@pytest.mark.parametrize(
    ("cause", "subject", "peer", "verdict"),
    [
        ("not_reading", ":40001", None, "unread"),
        ("peer_not_reading", "10.0.0.1:5432", "10.0.0.1", "stalled"),
        ("not_answering", "10.0.0.1:5432", "10.0.0.1", "active"),
    ],
)
def test_a_row_says_what_its_finding_says(cause, subject, peer, verdict):
    words = {"title": "It is Unwell", "evidence": "", "next_step": ""}
    where = {"subject": subject, "peer": peer, "port": int(subject.rpartition(":")[2])}
    flows = made_up_flows([Finding(cause=cause, severity="warning", **where, **words)])
    for search in "unwell", cause:
        rows = [it for it in page_of(flows, FlowQuery(search)).flows if it.finding]
        assert [(it.local[-1], it.verdict) for it in rows] == [("1", verdict)]


def test_a_row_behind_a_queue_gives_its_present_round_trip():
    where = {"subject": "10.0.0.1:5432", "peer": "10.0.0.1", "port": 5432}
    words = {"title": "A queue stands", "evidence": "", "next_step": ""}
    flows = made_up_flows([Finding(cause="congested", severity="warning", **where, **words)])
    (row,) = page_of(flows, FlowQuery("queue")).flows
    assert row.evidence.endswith("round trip 300 ms, and 30 ms at best")


def test_a_page_past_the_end_is_the_last_page():
    page = page_of(made_up_flows(), FlowQuery(skip=50))
    assert (page.skip, len(page.flows)) == (0, 5)


def test_a_script_is_found_by_its_name_and_its_arguments_are_not_shown(tmp_path):
    script = tmp_path / "ship_logs.py"
    script.write_text("input()")
    with socket.socket() as held:
        command = [sys.executable, script, "secret"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[held.fileno()]) as child:
            ends = ends_of([0], PEERS[:1], [443])
            ends["state"], ends["inode"] = State.established, os.fstat(held.fileno()).st_ino
            held.close()
            sockets = Sockets(ends, np.zeros((1, len(Stat))))
            flows = present_flows(
                replace(FlowReport.empty(), sockets=sockets), Owners(), Viewer.TRUSTED
            )
            (row,) = page_of(flows, FlowQuery("ship_logs")).flows
            child.kill()
    assert row.owner.endswith(f"({child.pid}), ship_logs.py")


def test_sorting_is_by_number_and_not_by_text():
    assert found(sort="peer") == [1, 4, 0, 2, 3]
    assert found(sort="port", reverse=True, skip=1) == [3, 2, 1, 0]
    assert found(sort="process")[-1] == 2


@given(st.text("0123456789.:/[]%db ٣²\0", max_size=20) | st.text(max_size=9))
def test_any_search_finds_only_flows_that_are_there(search):
    assert set(found(search=search)) <= {0, 1, 2, 3, 4}


def test_all_of_a_hosts_idle_connections_can_be_paged_through(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server, ExitStack() as held:
        for _ in range(60):
            held.enter_context(socket.create_connection(server.getsockname()))
            held.enter_context(server.accept()[0])
        with closing(Agent(Config(listen="127.0.0.1:0", state_dir=tmp_path))) as agent:
            flows = present_flows(agent.status.tcp.flows, Owners(), Viewer.TRUSTED)
            search = f"127.0.0.1:{server.getsockname()[1]}"
            pages = [page_of(flows, FlowQuery(search, skip=skip)) for skip in range(0, 150, 25)]
    assert len({(it.local, it.peer) for page in pages for it in page.flows}) == 120
    assert {it.verdict for page in pages for it in page.flows} <= {"active", "idle"}
