import os
import pty
import select
import subprocess
import termios
from contextlib import closing
from dataclasses import replace

from htl_agent.core.findings import Finding
from htl_agent.core.records import PredictionRecord
from htl_agent.daemon.agent import Agent
from htl_agent.daemon.config import Config
from htl_agent.latency.status import LabelStatus, Outage, ServiceStatus
from tests.support.eventful_fleet import eventful_fleet
from tests.support.flows import report_of
from tests.support.programs import BIN, run


def shown(keyboard):
    assert select.select([keyboard], [], [], 120)[0], "top shows nothing more"
    return os.read(keyboard, 1 << 16)


def test_top_wraps_in_a_narrow_terminal_and_q_leaves_it_as_it_was(tmp_path):
    keyboard, terminal = pty.openpty()
    before = termios.tcgetattr(terminal)
    with closing(Agent(Config(listen="127.0.0.1:0", state_dir=tmp_path))) as agent:
        flows = report_of({1: "loss"})
        agent.status = replace(agent.status, tcp=replace(agent.status.tcp, flows=flows))
        top = subprocess.Popen(
            [BIN / "htl-agent", "top", "--listen", str(agent.web.address)],
            stdin=terminal,
            stdout=terminal,
            env=os.environ | {"TERM": "xterm", "COLUMNS": "60", "LINES": "20"},
        )
        try:
            screen = b""
            while b"queue building" not in screen:
                screen += shown(keyboard)
            os.write(keyboard, b"q")
            while b"\x1b[?1049l" not in screen:  # it leaves the alternate screen
                screen += shown(keyboard)
            assert top.wait(60) == 0
            assert termios.tcgetattr(terminal) == before
        finally:
            top.kill()
            top.wait()
            os.close(keyboard)
            os.close(terminal)
    assert b"\n" + b" " * 10 + b"queue building" in screen


def test_top_leads_with_the_findings(tmp_path):
    words = {"title": "No path", "evidence": "Silent for 9 s. Next: ping", "next_step": "ping"}
    finding = Finding(cause="unreachable", severity="critical", subject="db:5432", **words)
    with closing(Agent(Config(listen="127.0.0.1:0", state_dir=tmp_path))) as agent:
        agent.status = replace(agent.status, findings=[finding])
        screen = run("htl-agent", "top", "--listen", agent.web.address).stdout
    assert [" ".join(line.split()) for line in screen.splitlines()[1:5]] == [
        "1 critical finding on db:5432",
        "critical unreachable on db:5432: No path",
        "Silent for 9 s.",
        "Next: ping",
    ]


def test_top_gives_no_latency_for_a_service_that_is_down(tmp_path):
    record = PredictionRecord(0, "kv", 2, "latency", "ms", 20, 15, 30, None, [])
    labels, outage = LabelStatus("ms", 9, {}, None, 0, 21), Outage("Nothing listens", True, True)
    service = ServiceStatus("kv", record, 1, [], labels, None, None, None, None, outage=outage)
    with closing(Agent(Config(listen="127.0.0.1:0", state_dir=tmp_path))) as agent:
        latency = replace(agent.status.latency, predictions=[record], services=(service,))
        agent.status = replace(agent.status, latency=latency)
        screen = run("htl-agent", "top", "--listen", agent.web.address).stdout
    lines = [it for it in screen.splitlines() if it.startswith("kv")]
    assert lines == ["kv: no answer, hosts reporting: 1"]


def test_top_of_a_fleet_leads_with_the_incident_and_both_candidates(tmp_path):
    with eventful_fleet(tmp_path, 5) as agent:
        screen = run("htl-agent", "top", "--listen", agent.web.address).stdout
    lines = [" ".join(line.split()) for line in screen.splitlines()[1:5]]
    assert lines[0] == "1 critical incident: the path to db1:5432"
    assert lines[1].startswith(
        "critical lb1:443 is slow because packets to db1 began to be lost at"
    )
    assert lines[2:] == [
        "Likely root: loss on the path to db1:5432",
        "Or else: host_network on the link of db1",
    ]
