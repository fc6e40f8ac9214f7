"""Root's own programs see everything, and root's relays pass none of it on."""

import http.client
import os
import socket
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from htl_agent.core.address import Address
from htl_agent.web import relays
from htl_agent.web.server import Page, WebServer
from htl_trainer.lab.path import NetworkPath

pytestmark = pytest.mark.root

PAGES = {"/": Page("text/plain", lambda request: request.viewer.name.encode(), private=True)}
RELAY = """
import pathlib, socket, sys
pathlib.Path("/proc/self/comm").write_text(sys.argv[2])
listener = socket.create_server(("", 0))
print(listener.getsockname()[1], flush=True)
client, _ = listener.accept()
server = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
server.sendall(client.recv(4096))
client.sendall(server.recv(4096))
"""


@pytest.fixture
def web():
    with closing(WebServer(Address("127.0.0.1", 0), PAGES)) as server:
        yield server


@contextmanager
def relay(web, name="socat"):
    command = [sys.executable, "-S", "-c", RELAY, str(web.address.port), name]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


def viewer_at(host, port, uid=0):
    with closing(http.client.HTTPConnection(host, port, timeout=30)) as connection:
        connection.connect()
        os.fchown(connection.sock.fileno(), uid, -1)
        connection.request("GET", "/", headers={"Host": "localhost"})
        return connection.getresponse().read().decode()


@pytest.mark.parametrize(
    ("name", "uid", "viewer"),
    [("socat", 0, "TRUSTED"), ("socat", 1234, "LOOPBACK"), ("sshd-session", 1234, "TRUSTED")],
)
def test_a_relay_for_another_user_is_one_unless_it_is_a_login(web, name, uid, viewer):
    with relay(web, name) as port:
        assert viewer_at("127.0.0.1", port, uid) == viewer


@pytest.mark.needs("ip")
@pytest.mark.parametrize("sees_processes", [True, False])
def test_a_relay_for_another_host_is_one(monkeypatch, sees_processes):
    if not sees_processes:
        monkeypatch.setattr(relays, "_processes", lambda _: [])
    with NetworkPath("direct") as path, path.receiver.entered():
        web = WebServer(Address("127.0.0.1", 0), PAGES)
        with closing(web), relay(web) as port:
            assert viewer_at(*web.address) == "TRUSTED"
            with path.sender.entered():
                assert viewer_at(path.receiver_address, port) == "LOOPBACK"


def test_neither_its_own_loopback_server_nor_another_programs_clients_make_root_a_relay(web):
    with (
        socket.create_server(("127.0.0.1", 0)) as own,
        socket.create_connection(own.getsockname()),
        own.accept()[0],
        relay(web) as port,
        socket.create_connection(("127.0.0.1", port)) as stranger,
    ):
        os.fchown(stranger.fileno(), 1234, -1)
        assert viewer_at(*web.address) == "TRUSTED"


@pytest.mark.parametrize(
    ("cgroup", "viewer"),
    [
        ("/system.slice/cloudflared.service", "LOOPBACK"),
        (f"/kubepods/pod1/{'ab' * 32}", "LOOPBACK"),
        ("/system.slice/ssh.service", "TRUSTED"),
        ("/user.slice/user-0.slice/session-4.scope", "TRUSTED"),
    ],
)
def test_a_service_or_a_container_is_one(web, monkeypatch, cgroup, viewer):
    dump = relays.SocketDumper.dump

    def with_the_client_elsewhere(*arguments, **options):
        sockets = dump(*arguments, **options)
        sockets.ends["cgroup"][sockets.ends["peer_port"] == web.address.port] = 2**40
        return sockets

    monkeypatch.setattr(relays.SocketDumper, "dump", with_the_client_elsewhere)
    monkeypatch.setattr(relays.Owners, "cgroup", lambda _, number: {2**40: cgroup}.get(number))
    relays._service.cache_clear()
    assert viewer_at(*web.address) == viewer
