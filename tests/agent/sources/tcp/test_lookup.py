import socket
import struct
from contextlib import ExitStack

import numpy as np
import pytest

from htl_agent.core.tcp_stats import Stat, State
from htl_agent.sources.tcp.lookup import look_up
from htl_agent.sources.tcp.netlink import SocketDumper, open_sock_diag

TCP_MD5SIG = 14


def connect(stack, family, host, count):
    """The clients, and their ends as a dump gives them."""
    listening = "::1" if host == "::1" else "127.0.0.1"
    server = socket.create_server(
        (listening, 0), family=socket.AF_INET6 if host == "::1" else socket.AF_INET, backlog=count
    )
    port = stack.enter_context(server).getsockname()[1]
    clients = [stack.enter_context(socket.socket(family)) for _ in range(count)]
    for client in clients:
        client.connect((host, port))
    ends = SocketDumper().dump().ends
    return clients, ends[ends["peer_port"] == port]


@pytest.mark.parametrize(
    ("family", "host"),
    [
        (socket.AF_INET, "127.0.0.1"),
        (socket.AF_INET6, "::1"),
        (socket.AF_INET6, "::ffff:127.0.0.1"),
    ],
)
def test_it_reads_sockets_anew_and_leaves_out_those_that_closed(family, host):
    with ExitStack() as stack, open_sock_diag() as kernel:
        clients, ends = connect(stack, family, host, 120)
        for client in clients:
            client.sendall(b"seven..")
        alive = ends["local_port"] != clients[60].getsockname()[1]
        clients[60].setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        clients[60].close()
        found = look_up(kernel, ends)
    assert len(found) == 119
    np.testing.assert_array_equal(found.ends["cookie"], ends["cookie"][alive])
    assert (found.stats[:, Stat.bytes_sent] >= 7).all()


def test_another_socket_on_the_same_ports_is_not_taken_for_it():
    with ExitStack() as stack, open_sock_diag() as kernel:
        _, ends = connect(stack, socket.AF_INET, "127.0.0.1", 1)
        assert len(look_up(kernel, ends)) == 1
        ends["cookie"] += 1
        assert len(look_up(kernel, ends)) == len(look_up(kernel, ends[:0])) == 0


@pytest.mark.root
def test_a_listener_with_many_md5_keys_has_a_reply_of_several_kilobytes():
    with socket.create_server(("127.0.0.1", 0)) as listener, open_sock_diag() as kernel:
        for number in range(24):
            peer = struct.pack("=HH4s", socket.AF_INET, 0, bytes([192, 0, 2, number]))
            key = peer.ljust(128, b"\0") + struct.pack("=BBHi80s", 0, 0, 4, 0, b"test")
            try:
                listener.setsockopt(socket.IPPROTO_TCP, TCP_MD5SIG, key)
            except OSError as error:
                pytest.skip(f"no TCP-MD5 here: {error}")
        ends = SocketDumper([State.listen]).dump().ends
        own = ends[ends["local_port"] == listener.getsockname()[1]]
        assert look_up(kernel, own).ends["cookie"].tolist() == own["cookie"].tolist() != []
