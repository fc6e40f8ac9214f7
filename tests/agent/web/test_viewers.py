"""What each kind of client is shown."""

import http.client
import json
import os
import pwd
import socket
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from htl_agent.core.findings import Finding
from htl_agent.core.tcp_stats import Stat
from htl_agent.daemon.agent import Agent
from htl_agent.daemon.config import Config
from htl_agent.sources.tcp.owners import Owners
from htl_agent.sources.tcp.sockets import Sockets
from htl_agent.web import tokens, viewer
from htl_agent.web.client import AgentClient
from htl_agent.web.tokens import HEADER, new_token, vouching
from tests.support.flows import report_of
from tests.support.journals import finding, flow, host_rows, opened
from tests.support.programs import page_link

STRANGER, SERVICE = 54321, 54322
FINDING = Finding(
    cause="not_reading",
    severity="warning",
    subject=":8080",
    title="A program is not reading",
    evidence="Recv-Q is frozen. Next: look",
    next_step="look",
    process="payroll (77)",
    container="container 0123456789ab",
)


@pytest.fixture
def agent(tmp_path, monkeypatch):
    """With a connection of this process, and one in a container."""
    monkeypatch.setattr("htl_agent.web.pages.Owners", lambda: Owners(cgroupfs=tmp_path))
    with opened(tmp_path) as journal:
        past = finding(1000, "start", 1000, process="payroll (77)", container="tenant.service")
        journal.write([*host_rows(range(990, 1010)), past, flow(1000)])
    config = Config(listen="127.0.0.1:0", state_dir=tmp_path)
    with closing(Agent(config)) as running, socket.socket() as own:
        flows = report_of({1: "loss", 2: "loss"}, ["10.0.0.1", "10.0.0.2"])
        flows.ends["namespace"] = 0, 7
        flows.ends["inode"] = os.fstat(own.fileno()).st_ino
        sockets = Sockets(flows.ends, np.zeros((2, len(Stat))))
        flows = replace(flows, containers={7: "tenant.service"}, sockets=sockets)
        tcp = replace(running.status.tcp, flows=flows)
        running.status = replace(running.status, tcp=tcp, findings=[FINDING])
        yield running


@pytest.fixture(autouse=True)
def accounts(monkeypatch):
    real = pwd.getpwuid
    added = {STRANGER: "/bin/bash", SERVICE: "/usr/sbin/nologin"}

    def getpwuid(uid):
        if uid not in added:
            return real(uid)
        return pwd.struct_passwd((f"u{uid}", "x", uid, uid, "", "/", added[uid]))

    monkeypatch.setattr(pwd, "getpwuid", getpwuid)


def get(agent, path, uid=None, **headers):
    """Over a connection of that user, or else as `top` asks."""
    if uid is None:
        return AgentClient(agent.web.address, None).get(path)[1].decode()
    with closing(http.client.HTTPConnection(*agent.web.address)) as connection:
        connection.connect()
        os.fchown(connection.sock.fileno(), uid, -1)  # the kernel now reports it as that user's
        connection.request("GET", path, headers=headers)
        return connection.getresponse().read().decode()


def test_the_agents_own_user_sees_containers_and_processes(agent):
    status = json.loads(get(agent, "/status", os.geteuid()))
    assert [it["container"] for it in status["flows"]] == [None, "tenant.service"]
    assert f"({os.getpid()})" in status["flows"][0]["owner"]["process"]
    assert status["findings"][0]["process"] == "payroll (77)"


@pytest.mark.root
def test_another_user_sees_no_more_than_ss_shows_it(agent):
    text = get(agent, "/status", STRANGER)
    assert [it["peer"] for it in json.loads(text)["flows"]] == ["10.0.0.1:443"]
    assert json.loads(text)["findings"][0]["subject"] == ":8080"
    for secret in "tenant", "payroll", "0123456789ab", f"({os.getpid()})":
        assert secret not in text


@pytest.mark.root
@pytest.mark.parametrize(
    ("path", "shown", "secrets"),
    [
        ("/moment", ":8080", ["payroll", "0123456789ab"]),
        ("/moment?at=1005", "(container)", ["payroll", "tenant", "db:5432"]),
        ("/flows", "10.0.0.1", ["10.0.0.2", "tenant", f"({os.getpid()})"]),
        ("/flows?at=1005", "htl-agent link", ["2001:db8::7"]),
        ("/flows?search=tenant", '"matches":0', ['"matches":1']),
        pytest.param(f"/flows?search=({os.getpid()})", '"matches":0', ['"matches":2'], id="by pid"),
    ],
)
def test_the_page_keeps_the_same_from_another_user_in_past_and_present(agent, path, shown, secrets):
    ours, theirs = get(agent, path), get(agent, path, STRANGER)
    assert shown in theirs
    assert [it for it in secrets if it not in ours or it in theirs] == []


@pytest.mark.root
def test_a_member_of_the_agents_group_is_trusted(agent, monkeypatch):
    assert "tenant" not in get(agent, "/status", STRANGER)
    monkeypatch.setattr(os, "getegid", lambda: STRANGER)
    assert "tenant" in get(agent, "/status", STRANGER)


@pytest.mark.root
@pytest.mark.parametrize("uid", [33, SERVICE, 61200, 65534, 100_999])
def test_a_connection_that_may_be_a_proxys_gets_no_connection_and_no_process(agent, uid):
    for headers in {}, {HEADER: new_token(is_kept=True)}:
        status = json.loads(get(agent, "/status", uid, **headers))
        assert (status["flows"], status["findings"][0]["process"]) == ([], None)


@pytest.mark.root
def test_nor_does_a_persons_relay(agent, monkeypatch):
    monkeypatch.setattr(viewer, "is_relay", lambda *_: True)
    assert json.loads(get(agent, "/status", STRANGER))["flows"] == []


@pytest.mark.root
def test_a_link_works_through_a_proxy_until_it_expires(agent, monkeypatch):
    url, _, token = page_link(agent.web.address).partition("#token=")
    assert url == f"http://{agent.web.address}/"
    assert "payroll" in get(agent, "/status", SERVICE, **{HEADER: token})
    assert "payroll" not in get(agent, "/status", SERVICE, **{HEADER: token, "Via": "1.1 proxy"})
    monkeypatch.setattr(tokens, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 43201))
    assert "payroll" not in get(agent, "/status", SERVICE, **{HEADER: token})


@pytest.mark.root
def test_a_token_has_the_rights_of_whoever_vouches_for_it_and_only_at_that_server(agent):
    token, address = new_token(), agent.web.address
    with vouching(token, (address.host, address.port + 1)) as headers:
        assert "10.0.0.1" not in get(agent, "/status", SERVICE, **headers)
    with vouching(token, address) as headers:
        assert "payroll" in get(agent, "/status", SERVICE, **headers)
    assert "10.0.0.1" not in get(agent, "/status", SERVICE, **headers)
    with ExitStack() as stack:
        stack.callback(os.seteuid, 0)
        os.seteuid(SERVICE)
        headers = stack.enter_context(vouching(new_token(is_kept=True), address))
        os.seteuid(0)
        text = get(agent, "/status", SERVICE, **headers)
    assert ("10.0.0.1" in text, "payroll" in text) == (True, False)
    assert "10.0.0.1" not in get(agent, "/status", SERVICE, **headers)


def test_a_client_whose_socket_cannot_be_found_gets_findings_but_no_connection(agent, monkeypatch):
    def no_sock_diag():
        raise OSError

    monkeypatch.setattr(viewer, "open_sock_diag", no_sock_diag)
    status = json.loads(get(agent, "/status", os.geteuid()))
    assert (status["flows"], status["findings"][0]["process"]) == ([], None)


def test_neither_a_listener_nor_a_closed_socket_passes_for_the_client():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        assert viewer._owner(address, ("127.0.0.1", 1)) is None
        with socket.create_connection(address) as client:
            client_address = client.getsockname()
            assert viewer._owner(client_address, address) == os.geteuid()
        assert viewer._owner(client_address, address) is None
