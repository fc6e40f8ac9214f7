"""A server that stops altogether: how soon it pages, and whose process is named."""

import socket
import subprocess
from contextlib import ExitStack, closing

import pytest

from htl_agent.core.findings import Harm, Observation, Subject
from htl_agent.flows.causes import close_wait_leak, not_answering
from htl_agent.flows.engine import Examined
from htl_agent.flows.owners import Whereabouts
from htl_agent.sources.tcp.collector import SocketCollector
from htl_agent.sources.tcp.filter import SocketFilter, TcpSettings
from htl_agent.sources.tcp.sockets import chosen
from tests.support.simulated_requests import Service, World


@pytest.mark.parametrize("pause", [0.5, 0.05, 0.005])
def test_a_busy_server_pages_as_soon_as_a_quiet_one(pause):
    world = World()
    world.start(service := Service(world, 0.001, pause), count=6, sides=["server"])
    world.run(30)
    service.state = "stopped"
    world.run(18)
    assert world.severities() == {":80": "critical"}


@pytest.mark.parametrize("pause", [0.5, 0.005])
def test_so_does_one_whose_clients_give_up_at_once_and_back_off(pause):
    def client():
        while world.now < stops_at:
            yield world.rng.expovariate(1 / pause), "ask"
            yield 0.001, "answer"
        while True:
            yield 1, "ask"
            yield 0.2, "close"

    world = World()
    stops_at = world.now + 30
    world.start(client, count=6, sides=["client"])
    world.run(30 + 18)
    assert list(world.severities().values()) == ["critical"]


@pytest.mark.parametrize(("cause", "is_servers"), [(not_answering, True), (close_wait_leak, False)])
def test_a_local_clients_socket_leads_to_the_process_at_fault(cause, is_servers):
    with ExitStack() as stack:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
            server = subprocess.Popen(["sleep", "600"], pass_fds=[listener.fileno()])
        stack.enter_context(server)
        stack.callback(server.kill)
        stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        collector = SocketCollector(SocketFilter(TcpSettings()))
        kernel = stack.enter_context(closing(collector.kernel))
        ends = next(collector.samples(0)).flows.sockets.ends
        subject = Subject(f":{port}", port, "127.0.0.1", "port")
        seen = Observation(cause.CAUSE, subject, Harm.most_work, "It is stuck", "look")
        examined = Examined([], [seen], {seen.key: chosen(ends, ends["peer_port"] == port)})
        whereabouts = Whereabouts(kernel)
        whereabouts.added_to(examined, 1)
        kernel.search.join()
        (named,) = whereabouts.added_to(examined, 2)
    assert named.process.startswith(f"sleep ({server.pid})") == is_servers
