import errno
import http.client
import socket
import time
from contextlib import ExitStack, closing

import pytest

from htl_agent.core.address import Address
from htl_agent.web import server
from htl_agent.web.server import Page, WebServer
from htl_trainer.lab.path import NetworkPath

PAGES = {
    "/metrics": Page("text/plain", lambda _: b"open"),
    "/status": Page("text/plain", lambda _: b"flows", private=True),
}


@pytest.fixture
def web():
    with closing(WebServer(Address("127.0.0.1", 0), PAGES)) as running:
        yield running


def ask(address, path, method="GET", **headers):
    with closing(http.client.HTTPConnection(*address, timeout=30)) as connection:
        connection.request(method, path, headers=headers)
        return connection.getresponse().status


def test_a_busy_agent_says_so_and_does_not_blame_the_query(web):
    def render(_):
        raise server.Busy("later")

    web.pages = {"/history": Page("text/plain", render)}
    assert ask(web.address, "/history") == 503


def test_a_fault_of_the_agents_own_is_a_500_and_is_logged(web, caplog):
    web.pages = {"/moment": Page("text/plain", lambda _: 1 / 0)}
    assert ask(web.address, "/moment") == 500
    assert "ZeroDivisionError" in caplog.text


def test_only_reading_is_possible(web):
    assert ask(web.address, "/metrics?x=1") == ask(web.address, "/metrics", "HEAD") == 200
    assert ask(web.address, "/nothing") == 404
    assert ask(web.address, "/metrics", "POST") == 501


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:19847"}, 200),
        ({"Host": "[::1]:19847"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Host": "["}, 403),
        ({"X-Forwarded-For": "203.0.113.9"}, 403),
    ],
)
def test_connections_are_listed_to_this_host_alone(web, headers, status):
    assert ask(web.address, "/status", **headers) == status
    assert ask(web.address, "/metrics", **headers) == 200


@pytest.mark.root
@pytest.mark.needs("ip")
def test_another_host_gets_metrics_but_no_connections():
    with NetworkPath("direct") as path:
        with path.receiver.entered():
            web = WebServer(Address("", 0), PAGES)
        with closing(web), path.sender.entered():
            address = path.receiver_address, web.address.port
            assert ask(address, "/metrics") == 200
            assert ask(address, "/status", Host="localhost") == 403


def test_stuck_clients_make_way_for_a_scrape(web):
    with ExitStack() as stack:
        stuck = [
            stack.enter_context(socket.create_connection(web.address, timeout=30))
            for _ in range(3 * server.MAX_CLIENTS)
        ]
        assert ask(web.address, "/metrics") == 200
        assert all(client.recv(1) == b"" for client in stuck[: server.MAX_CLIENTS])


def test_a_client_that_never_finishes_its_request_is_dropped(monkeypatch):
    monkeypatch.setattr(server, "CLIENT_SECONDS", 0.2)
    with (
        closing(WebServer(Address("127.0.0.1", 0), PAGES)) as web,
        socket.create_connection(web.address, timeout=30) as client,
    ):
        client.sendall(b"GET /metrics HTTP/1.1\r\nHost: ")
        assert client.recv(1) == b""


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="no IPv6")
@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_a_bare_port_listens_on_both_families(host):
    pages = {"/": Page("text/plain", lambda request: request.viewer.name.encode(), private=True)}
    with (
        closing(WebServer(Address.parse(":0"), pages)) as web,
        closing(http.client.HTTPConnection(host, web.address.port)) as connection,
    ):
        connection.request("GET", "/")
        assert connection.getresponse().read() == b"TRUSTED"


def test_a_server_with_no_descriptor_left_waits_between_tries(web, monkeypatch):
    tries, accept = [], socket.socket.accept

    def accept_the_fourth_time(listener):
        if listener is web.socket:
            tries.append(time.monotonic())
        if len(tries) < 4:
            raise OSError(errno.EMFILE, "Too many open files")
        return accept(listener)

    monkeypatch.setattr(socket.socket, "accept", accept_the_fourth_time)
    assert ask(web.address, "/metrics") == 200
    assert tries[3] - tries[0] >= 0.3
