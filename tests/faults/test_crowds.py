"""More stuck scrapers and passing interfaces than a host should ever see."""

import resource
import socket
from contextlib import ExitStack

import pytest

from htl_agent.sinks.journal import read_host_rows
from htl_agent.web.server import MAX_CLIENTS
from htl_trainer.lab.namespace import Namespace
from tests.faults.harness import FULL, await_polls, footprint, health, scaled, stop
from tests.support.agent import RunningAgent
from tests.support.programs import wait_for

SCRAPERS = 1000
BATCHES, PAIRS = scaled((4, 25), (40, 125))
REQUEST = b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"
# Some say nothing, some stop halfway, some never read, and a few ask on until the buffers are full.
HABITS = [*[b"", REQUEST[:20], REQUEST] * 33, REQUEST * 100]


@pytest.mark.slow
def test_stuck_scrapers_hold_up_no_other(tmp_path):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with RunningAgent(tmp_path, "poll_seconds = 0.1") as agent, ExitStack() as stuck:
        await_polls(agent, 5)
        host, port = agent.address.split(":")
        seen = [before := footprint(agent)]
        for _ in range(SCRAPERS // len(HABITS)):
            for request in HABITS:
                client = stuck.enter_context(socket.socket())
                client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
                client.connect((host, int(port)))
                client.sendall(request)
            assert agent.metric("htl_collector_success", collector="cpu") == 1
            await_polls(agent, 1)
            seen.append(footprint(agent))
        limit = before.descriptors + MAX_CLIENTS + 2
        wait_for(lambda: footprint(agent).descriptors <= limit, "the limit on clients")
        if not FULL:  # which waits until the agent gives up on them
            stuck.close()
        wait_for(lambda: footprint(agent).descriptors <= before.descriptors + 1, "descriptors")
        wait_for(lambda: footprint(agent).threads <= before.threads + 1, "threads to end")
        after = footprint(agent)
        stop(agent)
    print(f"\nscrapers: {before}\nat most {[*map(max, zip(*seen, strict=True))]}\n{after}")
    assert max(it.megabytes for it in seen) - before.megabytes < 30


def test_polling_keeps_its_descriptors_under_a_low_limit(tmp_path):
    with RunningAgent(tmp_path, "poll_seconds = 0.1") as agent, ExitStack() as stuck:
        resource.prlimit(agent.process.pid, resource.RLIMIT_NOFILE, (40, 40))
        host, port = agent.address.split(":")
        for _ in range(60):
            stuck.enter_context(socket.create_connection((host, int(port))))
        await_polls(agent, 5)
        assert not any(it["failures"] for it in agent.status()["collectors"].values())


@pytest.mark.root
@pytest.mark.slow
@pytest.mark.needs("ip")
@pytest.mark.timeout(scaled(420, 1800))
def test_interfaces_leave_nothing_behind(tmp_path):
    def series():
        lines = agent.get("/metrics").splitlines()
        return {line.rpartition(" ")[0] for line in lines if line.startswith("htl_interface")}

    with Namespace() as namespace, RunningAgent(tmp_path, "poll_seconds = 0.1", namespace) as agent:
        await_polls(agent, 5)
        usual, seen = series(), []
        for batch in range(BATCHES):
            # One end of each pair has a name that the agent follows, and one a guest's.
            numbers = range(batch * PAIRS, (batch + 1) * PAIRS)
            added = (f"link add tun{n} group 7 type veth peer name veth{n}\n" for n in numbers)
            namespace.run("ip -batch -", "".join(added))
            await_polls(agent, 2)
            assert len(series()) == len(usual) + PAIRS
            namespace.run("ip link delete group 7")
            await_polls(agent, 2)
            assert series() == usual
            seen.append(footprint(agent))
        warm = seen[BATCHES // 4]
        wait_for(lambda: footprint(agent).descriptors <= warm.descriptors + 2, "descriptors")
        failures = agent.status()["collectors"]["interfaces"]["failures"]
        assert (failures, sum(health(agent, "journal")["dropped"].values())) == (0, 0)
        stop(agent)
    layouts = [block.names for block in read_host_rows(agent.state_dir)]
    print(f"\ninterfaces: {2 * PAIRS * BATCHES}\n{seen[0]}\n{warm}\n{seen[-1]}")
    assert layouts[-1] == layouts[0]
    assert any(f"tun{numbers[-1]}_rxkB/s" in names for names in layouts)
    assert seen[-1].megabytes - warm.megabytes < 5
