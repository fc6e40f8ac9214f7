"""The collector on this kernel, in a network namespace where nothing else moves."""

import itertools
import socket
import struct
import subprocess
import sys
from contextlib import ExitStack, closing
from ipaddress import ip_address
from pathlib import Path

import pytest

from htl_agent.core.tcp_stats import Stat, State
from htl_agent.sources.tcp.closed import MAX_PER_POLL
from htl_agent.sources.tcp.collector import SocketCollector
from htl_agent.sources.tcp.filter import SocketFilter, TcpSettings
from htl_agent.sources.tcp.netlink import SocketDumper
from htl_agent.sources.tcp.routes import route_to
from htl_trainer.lab.namespace import Namespace
from tests.support.programs import wait_for

pytestmark = [pytest.mark.root, pytest.mark.needs("ip")]

_TCP_MD5SIG = 14
_MD5_KEY = struct.Struct("=H2x4s120x 2xH4x80s")  # tcp_md5sig


@pytest.fixture
def host():
    with Namespace() as namespace, namespace.entered():
        yield namespace


@pytest.fixture
def keep(host):
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def collector(keep):
    made = SocketCollector(SocketFilter(TcpSettings()))
    keep(closing(made.kernel))
    return made


@pytest.fixture
def poll(collector):
    """So far apart that each reads everything."""
    times = itertools.count(0, 10)
    return lambda: next(collector.samples(next(times)))


def states(sample):
    return sorted(State(it).name for it in sample.flows.states if it != State.closed)


def test_root_is_not_sent_md5_keys_and_keeps_its_capabilities(host, keep):
    server, secret = keep(socket.create_server(("127.0.0.1", 0))), b"a router's password"
    key = _MD5_KEY.pack(socket.AF_INET, socket.inet_aton("127.0.0.2"), len(secret), secret)
    server.setsockopt(socket.IPPROTO_TCP, _TCP_MD5SIG, key)
    dumper = SocketDumper([State.listen])
    dumper._buffer[:4096] = bytes(4096)
    assert len(dumper.dump()) == 1
    assert secret not in bytes(dumper._buffer[:4096])

    dumper.dump(keep(socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 4)))  # with CAP_NET_ADMIN
    assert secret in bytes(dumper._buffer[:4096])


def test_the_route_is_that_of_the_sockets_source_address_and_user(host):
    host.run(
        "ip -batch -",
        """link add one up type veth peer name two
        link set two up
        address add 198.18.1.1/24 dev one
        address add 198.18.2.1/24 dev two
        route add default via 198.18.1.254
        route add default via 198.18.2.254 table 2
        rule add from 198.18.2.1 table 2
        rule add uidrange 1234-1234 table 2
        address add 2001:db8::1/64 dev one nodad
        route add default via 2001:db8::2
        """,
    )
    peer, first, second = map(ip_address, ("198.18.9.9", "198.18.1.1", "198.18.2.1"))
    assert route_to(peer, first, 0) == "one via 198.18.1.254"
    assert route_to(peer, second, 0) == "two via 198.18.2.254"
    assert route_to(peer, first, 1234) == "two via 198.18.2.254"
    assert route_to(ip_address("2001:db8:9::9"), ip_address("::"), 0) == "one via 2001:db8::2"


def test_an_address_may_have_no_route(host):
    assert route_to(ip_address("198.18.9.9"), ip_address("0.0.0.0"), 0) == "no route"


def test_a_half_closed_socket_is_followed_until_its_program_lets_go(keep, poll):
    server = keep(socket.create_server(("127.0.0.1", 0)))
    client = keep(socket.create_connection(server.getsockname()))
    keep(server.accept()[0])
    client.shutdown(socket.SHUT_WR)  # the ACK is delayed, so the first poll comes before it
    wait_for(lambda: states(poll()) == ["close_wait", "fin_wait_2", "listen"], "a half-close")
    client.close()
    assert len(SocketDumper([State.fin_wait_2]).dump()) == 1
    assert states(poll()) == ["close_wait", "listen"]


def test_closes_that_overflow_the_queue_are_counted(keep, collector, poll):
    closed_port = keep(socket.socket())
    closed_port.bind(("127.0.0.1", 0))
    poll()
    made, seen = 3 * MAX_PER_POLL, []
    for _ in range(made):
        with socket.socket() as client:
            assert client.connect_ex(closed_port.getsockname())

    def has_overflowed():  # the kernel reports closes from a work queue, a while later
        rows = Path("/proc/thread-self/net/netlink").read_text().splitlines()[1:]
        return any(int(it.split()[8]) for it in rows)

    def counted():
        sample = poll()
        seen.append((sample.flows.steps.is_closed * sample.weights(sample.flows.steps)).sum())
        return round(sum(seen)) == made

    wait_for(has_overflowed, "a full queue")
    wait_for(counted, "every close")
    assert 0 < collector.missed_closes < made


@pytest.mark.parametrize(
    ("family", "address"), [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")]
)
def test_dropped_datagrams_are_read_with_their_socket(keep, poll, family, address):
    reader, sender = (keep(socket.socket(family, socket.SOCK_DGRAM)) for _ in range(2))
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)  # room for one
    reader.bind((address, 8125))
    poll()
    for _ in range(50):
        sender.sendto(bytes(4000), (address, 8125))
    found = poll().datagrams
    full = found.sockets[found.sockets.ends["local_port"] == 8125]
    assert (full.stats[:, Stat.drops].tolist(), found.overflows) == ([49], 49)


def test_only_the_agents_own_connections_are_marked_as_such(keep, poll):
    server = keep(socket.create_server(("127.0.0.1", 0)))
    poll()
    own = keep(socket.create_connection(server.getsockname()))
    with socket.create_connection(server.getsockname()) as theirs:
        holder = [sys.executable, "-c", "import sys; sys.stdin.read()"]
        keep(subprocess.Popen(holder, stdin=subprocess.PIPE, pass_fds=[theirs.fileno()]))
    sample = poll()
    ends = sample.flows.sockets.ends
    clients = ends[ends["peer_port"] == server.getsockname()[1]]
    assert len(clients) == 2
    marked = [it["local_port"] for it in clients if it["inode"] in sample.own_inodes]
    assert marked == [own.getsockname()[1]]
