"""The netlink collector against `ss` and pyroute2, on this kernel's sockets."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from pyroute2.netlink.diag import SS_ESTABLISHED, DiagSocket

from htl_agent.core.tcp_stats import Stat
from htl_agent.sources.tcp.filter import SocketFilter, TcpSettings
from htl_agent.sources.tcp.netlink import FOLLOWED_STATES, SocketDumper
from htl_agent.sources.tcp.sockets import endpoints
from htl_agent.sources.tcp.ss_text import read_flows
from htl_trainer.lab.path import NetworkPath
from tests.support.programs import wait_for

RATES = [Stat.pacing_rate, Stat.delivery_rate]
AGES = [Stat.lastsnd, Stat.lastrcv, Stat.lastack]
STILL = [stat for stat in Stat if stat not in AGES]
MEMORY = [Stat.rmem, Stat.rcvbuf, Stat.wmem, Stat.sndbuf, Stat.drops]
TIMER = [Stat.timer, Stat.retries]  # which `ss` prints only while one runs
TCPI = {
    "retrans": "total_retrans",
    "minrtt": "min_rtt",
    "cwnd": "snd_cwnd",
    "ssthresh": "snd_ssthresh",
    "mss": "snd_mss",
    "notsent": "notsent_bytes",
    "busy": "busy_time",
}


def dumped(port):
    sockets = SocketFilter(TcpSettings(ports=(port,))).apply(SocketDumper().dump())
    return {endpoints(ends): stats for ends, stats in zip(sockets.ends, sockets.stats, strict=True)}


def beside(port, other_reader):
    """Both readings of sockets that stood still in between."""

    def attempt():
        before, other, after = dumped(port), other_reader(), dumped(port)
        still = all(
            np.array_equal(before[key][STILL], after[key][STILL], equal_nan=True) for key in before
        )
        return still and (after, other)

    return wait_for(attempt, "the sockets to go quiet")


def saved(port, *options):
    command = ["ss", *options, f"( sport = :{port} or dport = :{port} )"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {(flow.local, flow.peer): flow.stats[-1] for flow in read_flows(text.splitlines(), "ss")}


def assert_same(ours, theirs, rate_tolerance, has_memory=False):
    assert ours.keys() == theirs.keys()
    for key in ours:
        assert (theirs[key][AGES] <= ours[key][AGES]).all()  # ours were read after theirs
        assert np.isnan(theirs[key][MEMORY]).all() != has_memory
        for stat in set(STILL) - {*TIMER, *([] if has_memory else MEMORY)}:
            # `ss` prints six digits of a round trip, and whole milliseconds of the other times.
            tolerance = rate_tolerance if stat in RATES else 1e-5 * (stat.name.endswith("rtt"))
            slack = 1000 if stat >= Stat.busy else 0
            expected = pytest.approx(ours[key][stat], rel=tolerance, abs=slack, nan_ok=True)
            assert theirs[key][stat] == expected, (key, stat)


@pytest.mark.needs("ss")
@pytest.mark.parametrize(
    "options",
    [
        "-tin",
        "-ti",
        "-tinH",
        "-tinO",
        "-tinp",
        "-tinm",
        "-tine",
        "-tiHOpmeo",
        "-tuina",
        "-tin state established",
        "-tuiH state established",
    ],
)
def test_every_ss_layout_gives_the_kernels_rows(connections, options):
    ours, theirs = beside(connections, lambda: saved(connections, *options.split()))
    assert {local.rpartition(":")[0] for local, _ in ours} == {"127.0.0.1", "[::1]"}
    assert len(ours) == 4
    assert max(stats[Stat.bytes_sent] for stats in ours.values()) >= 600_000
    assert_same(ours, theirs, rate_tolerance=0.05, has_memory="m" in options.split()[0])


def test_pyroute2_decodes_the_same_fields(connections):
    def second_opinion():
        found = {}
        for family in socket.AF_INET, socket.AF_INET6:
            with DiagSocket() as diag:
                diag.bind()
                for reply in diag.get_sock_stats(family, 1 << SS_ESTABLISHED, extensions=2):
                    ports = reply["idiag_sport"], reply["idiag_dport"]
                    found[ports] = reply.get_attr("INET_DIAG_INFO")
        return found

    ours, theirs = beside(connections, second_opinion)
    compared = set()
    for ends, stats in ours.items():
        info = theirs[tuple(int(end.rpartition(":")[2]) for end in ends)]
        for stat in STILL:
            value = info.get(f"tcpi_{TCPI.get(stat.name, stat.name)}")
            if value is not None and not np.isnan(stats[stat]):
                assert stats[stat] == value, stat
                compared.add(stat)
    assert len(compared) >= 18


@pytest.mark.root
@pytest.mark.needs("ss", "ip", "nft")
def test_counters_of_a_lossy_transfer_agree_with_ss():
    with NetworkPath("direct") as path, path.receiver.socket() as server:
        server.bind((path.receiver_address, 0))
        server.listen()
        port = server.getsockname()[1]
        with path.sender.socket() as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"cubic")
            client.connect(server.getsockname())
            path.drop(10)
            with server.accept()[0] as accepted, path.sender.entered():

                def has_lost():
                    for _ in range(30):
                        client.sendall(bytes(20_000))
                        accepted.recv(20_000, socket.MSG_WAITALL)
                    ours, theirs = beside(port, lambda: saved(port, "-tin"))
                    (stats,) = ours.values()
                    return stats[Stat.retrans] > 0 and stats[Stat.ssthresh] > 0 and (ours, theirs)

                ours, theirs = wait_for(has_lost, "losses that lower the threshold", 200)
    assert_same(ours, theirs, rate_tolerance=0.05)


def test_a_dump_of_many_datagrams_is_whole(connections):
    with socket.create_server(("127.0.0.1", 0), backlog=512) as server:
        clients = [socket.create_connection(server.getsockname()) for _ in range(300)]
        try:
            expected = {f"127.0.0.1:{client.getsockname()[1]}" for client in clients}
            port = server.getsockname()[1]
            wait_for(lambda: expected <= {local for local, _ in dumped(port)}, "300 clients")
        finally:
            for client in clients:
                client.close()


def test_listeners_are_dumped_only_when_asked_for(connections):
    mine = SocketFilter(TcpSettings(ports=(connections,)))
    for dumper, listeners in (SocketDumper(), []), (SocketDumper(FOLLOWED_STATES), [10]):
        assert sorted(mine.apply(dumper.dump()).ends["state"]) == [1, 1, 1, 1, *listeners]


def test_the_kernel_leaves_out_lower_local_ports(connections):
    for first, found in (connections, True), (connections + 1, False):
        ports = SocketDumper(from_port=first).dump().ends["local_port"]
        assert (connections in ports, bool((ports >= first).all())) == (found, True)


def test_a_dump_takes_no_privilege(connections):
    script = f"""
import os
from htl_agent.sources.tcp.filter import SocketFilter, TcpSettings
from htl_agent.sources.tcp.netlink import SocketDumper
mine = SocketFilter(TcpSettings(ports=({connections},)))
if os.geteuid() == 0:
    os.setuid(65534)
print(int(mine.apply(SocketDumper().dump()).stats[:, {Stat.bytes_sent}].max()))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=os.environ
    )
    assert int(done.stdout) >= 600_000, done.stderr
