import http.client
import socket
from contextlib import ExitStack, closing

import pytest

from htl_agent.core.address import Address
from htl_agent.web import server
from htl_agent.web.server import Page, WebServer
from htl_trainer.lab.path import NetworkPath

PAGES = {
    "/metrics": Page("text/plain", lambda: b"open"),
    "/status": Page("text/plain", lambda: b"flows", private=True),
}


@pytest.fixture
def web():
    with closing(WebServer(Address("127.0.0.1", 0), PAGES)) as running:
        yield running


def ask(address, path, method="GET", **headers):
    with closing(http.client.HTTPConnection(*address, timeout=30)) as connection:
        connection.request(method, path, headers=headers)
        return connection.getresponse().status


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
