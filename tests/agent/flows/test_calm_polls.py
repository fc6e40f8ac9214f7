"""A calm host's polls are decoded and examined together, on this kernel. None may be lost."""

import socket
import time
from contextlib import ExitStack, closing

import pytest

from htl_agent.core.findings.guard import Unguarded
from htl_agent.core.tcp_stats import Stat
from htl_agent.flows.diagnosis.classifier import Classifier
from htl_agent.flows.measure.subjects import PeerNames
from htl_agent.flows.watch import FlowWatch
from htl_agent.sources.tcp.collector import SocketCollector
from htl_agent.sources.tcp.filter import SocketFilter, TcpSettings
from htl_trainer.lab.namespace import Namespace

pytestmark = [pytest.mark.root, pytest.mark.needs("ip")]


class Host:
    def __init__(self, keep):
        keep(keep(Namespace()).entered())
        self.keep, self.time, self.samples = keep, 1000, []
        self.listener = keep(socket.create_server(("127.0.0.1", 0)))
        self.client, self.server = self.connect()
        collector = SocketCollector(SocketFilter(TcpSettings()))
        keep(closing(collector.kernel))
        self.watch = FlowWatch(collector, Classifier.load(None), PeerNames(), Unguarded())
        assert [self.poll(), self.poll()] == [True, True]  # the first has nothing to compare with
        examine = self.watch.engine.examine

        def noted(samples, *rest):
            self.samples += samples
            return examine(samples, *rest)

        self.watch.engine.examine = noted

    def connect(self):
        client = self.keep(socket.create_connection(self.listener.getsockname()))
        return client, self.keep(self.listener.accept()[0])

    def exchange(self, size=10):
        for sender, receiver in (self.client, self.server), (self.server, self.client):
            sender.sendall(bytes(size))
            receiver.recv(size)

    def poll(self):
        self.time += 1
        return self.watch.poll(self.time, may_wait=True)

    def polls_until_news(self):
        return next(count for count in range(1, 100) if self.poll())


@pytest.fixture
def host():
    with ExitStack() as stack:
        yield Host(stack.enter_context)


def test_each_poll_keeps_its_own_traffic(host):
    sizes, news = range(1, 9), []
    for size in sizes:
        host.exchange(size)
        news.append(host.poll())
    assert news == [False, False, False, True] * 2
    received = [it.flows.steps.growth(Stat.bytes_received).tolist() for it in host.samples]
    assert received == [[size, size] for size in sizes]
    assert [it.flows.time for it in host.samples] == [*range(1003, 1011)]


def test_a_host_on_which_nothing_moves_waits_longer_but_not_for_ever(host):
    assert [host.polls_until_news() for _ in range(2)] == [8, 8]
    assert [it.flows.seconds for it in host.samples] == [1] * 16


def test_a_request_that_waits_is_examined_sooner(host):
    host.exchange()
    assert not host.poll()
    time.sleep(0.05)  # the kernel's clock must tell the request from the last answer
    host.client.sendall(b"a request")
    host.server.recv(100)
    assert [host.polls_until_news() for _ in range(4)] == [3, 4, 4, 4]


def refuse(host):
    with socket.socket() as client:
        assert client.connect_ex(("127.0.0.1", 1))


def look_up(host):
    host.keep(socket.socket(type=socket.SOCK_DGRAM)).sendto(b"a name", ("127.0.0.1", 53))


def burst(host):
    for _ in range(100):
        host.exchange()


@pytest.mark.parametrize(
    "event", [Host.connect, lambda host: host.client.close(), refuse, look_up, burst]
)
def test_anything_but_thin_traffic_is_read_at_once(host, event):
    assert not host.poll()
    event(host)
    assert host.poll()
