import socket
import sys
from contextlib import closing

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htl_trainer.testbed import client
from htl_trainer.testbed.paced_link import start_link
from htl_trainer.testbed.programs import PASSWORD, await_log, start_store
from htl_trainer.testbed.workspace import DemoFailed, Workspace
from tests.support.programs import free_port

replies = st.one_of(
    st.just(b"+OK\r\n"),
    st.integers().map(lambda number: b":%d\r\n" % number),
    st.lists(st.sampled_from([b"\r\n", b"$", b"-", b"v"]))
    .map(b"".join)
    .map(lambda value: b"$%d\r\n%s\r\n" % (len(value), value)),
)


@given(replies, replies)
def test_a_reply_counts_only_once_it_is_whole(reply, following):
    assert client.reply_length(reply + following) == len(reply)
    assert not any(client.reply_length(reply[:cut]) for cut in range(len(reply)))


@pytest.mark.parametrize("reply", [b"-LOADING wait\r\n", b"$-1\r\n"])
def test_an_error_or_a_miss_is_never_taken_for_a_fast_answer(reply):
    with pytest.raises(ConnectionError):
        client.reply_length(reply)


@given(st.lists(st.floats(1, 10), min_size=1, max_size=8))
def test_each_shard_holds_its_share_of_the_keys(weights):
    owners = [shard for _, shard in client.owners(range(len(weights)), weights)]
    for shard, weight in enumerate(weights):
        assert owners.count(shard) / len(owners) == pytest.approx(weight / sum(weights), abs=0.002)


@pytest.fixture
def workspace():
    with Workspace() as workspace:
        yield workspace


@pytest.fixture
def address(workspace):
    address = ("127.0.0.1", free_port())
    start_store(workspace, "store", address)
    await_log(workspace, "store", "Ready to accept")
    return address


@pytest.mark.needs("redis-server")
def test_answers_queue_on_a_paced_link(workspace, address):
    with closing(client.Shard(start_link(workspace, address, mbit=2), PASSWORD)) as shard:
        for _ in range(50):
            shard.send("read", b"GET", b"key:1")
        waits = []
        while shard.waiting:
            waits += [seconds for _, seconds in shard.receive()]
    # The kernel paces nothing in a connection's first ten segments.
    assert max(waits) > 25 * client.VALUE_BYTES * 8 / 2e6


@pytest.fixture
def routing(workspace, address):
    workspace.start("client", [sys.executable, "-m", client.__name__])
    for message in (
        client.Settings("periodic", 1, 0.25, PASSWORD, "labels.sock"),
        sent := client.Routing([address], [1], peak=200),
    ):
        workspace.send("client", msgspec.json.encode(message) + b"\n")
    return sent


@pytest.mark.needs("redis-server")
def test_each_label_is_a_tick_of_measured_reads(workspace, routing):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as agent:
        agent.bind(str(workspace.folder / "labels.sock"))
        agent.settimeout(60)
        value, time = map(float, agent.recv(100).split())
    ticks = workspace.printed("client", client.Measurement)
    tick = min(ticks, key=lambda tick: abs(tick.time - time))
    assert (tick.time, tick.read) == pytest.approx((time, value), abs=1e-3)
    assert tick.servers == routing.servers


@pytest.mark.needs("redis-server")
def test_a_server_that_dies_fails_the_demo_by_name(workspace, routing):
    workspace.wait_for(lambda: workspace.printed("client", client.Measurement), "a tick")
    workspace.stop("store")
    with pytest.raises(DemoFailed, match=r"client ended with status 1: (Connection|BrokenPipe)"):
        workspace.wait_for(lambda: False, "the end")
