"""The agent's CPU and memory beside node_exporter's and `ss -tin`'s, in the same seconds.

Every default is on but the CPU budget's back-off, and the agent is scraped once a second.
"""

import http.client
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.results import show
from tests.support.agent import RunningAgent
from tests.support.programs import free_port, wait_for

SECONDS = int(os.environ.get("HTL_BENCH_SECONDS", 40))
WARM_UP = 10
PER_PROCESS = 5000  # connections, which fit a common limit on descriptors


def cpu_seconds(pid):
    """To the nanosecond, with its children."""
    family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return sum(time.clock_gettime((~member.pid << 3) | 2) for member in family)


@contextmanager
def scraper(address):
    with closing(http.client.HTTPConnection(address, timeout=30)) as connection:

        def scrape():
            connection.request("GET", "/metrics", headers={"Accept-Encoding": "gzip"})
            return connection.getresponse().read()

        yield scrape


@contextmanager
def node_exporter():
    address = f"127.0.0.1:{free_port()}"
    command = ["prometheus-node-exporter", f"--web.listen-address={address}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:

        def answers():
            with suppress(OSError), scraper(address) as scrape:
                return scrape()

        try:
            wait_for(answers, "node_exporter")
            with scraper(address) as scrape:
                yield scrape, lambda: cpu_seconds(process.pid)
        finally:
            process.kill()


@contextmanager
def ss_tin():
    spent = []

    def once():
        process = subprocess.Popen(["ss", "-tin"], stdout=subprocess.DEVNULL)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        spent.append(usage.ru_utime + usage.ru_stime)

    yield once, lambda: sum(spent)


@contextmanager
def sockets(count, sending):
    with ExitStack() as stack:
        holders = max(count // 2 // PER_PROCESS, 1)
        for _ in range(holders):
            shares = [str(count // 2 // holders), str(sending // holders)]
            command = [sys.executable, "-m", "benchmarks.socket_load", *shares]
            holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            assert stack.enter_context(holder).stdout.readline(), "could not open the sockets"
        yield


def measure(peer):
    """The agent's and the peer's CPU a second, in ms, and the agent's peak memory in MB."""
    with (
        tempfile.TemporaryDirectory() as folder,
        RunningAgent(Path(folder), "tcp.cpu_budget = 1\nhost.findings = true") as agent,
        scraper(agent.address) as scrape,
        peer() as (poke, peer_cpu),
    ):

        def reading():
            polls = agent.metric("htl_polls_total", collector="tcp")
            return cpu_seconds(agent.process.pid), peer_cpu(), polls, time.monotonic()

        start = time.monotonic() + 0.3
        for second in range(WARM_UP + SECONDS + 1):
            time.sleep(max(0, start + second - time.monotonic()))
            if second == WARM_UP:
                before = reading()
            if second < WARM_UP + SECONDS:
                scrape()
                poke()
        ours, theirs, polls, elapsed = (b - a for a, b in zip(before, reading(), strict=True))
        status = Path(f"/proc/{agent.process.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
        print(f"  {polls:.0f} polls in {elapsed:.0f} s; flows: {agent.status()['counts']}")
        return 1000 * ours / polls, 1000 * theirs / SECONDS, peak


def compare(title, peer, peer_name, ratio, megabytes):
    print(title)
    ours, theirs, peak = measure(peer)
    show("  the agent's CPU a second", ours, form="{:.1f} ms")
    show(f"  {peer_name}'s", theirs, form="{:.1f} ms")
    show("  ratio", ours / theirs, at_most=ratio, form="{:.2f}")
    show("  the agent's peak memory", peak, at_most=megabytes, form="{:.0f} MB")
    return ours


def main(parts):
    if missing := [name for name in ("prometheus-node-exporter", "ss") if not shutil.which(name)]:
        sys.exit(f"install {' and '.join(missing)} to compare with")
    if "quiet" in parts:
        compare("A quiet host", node_exporter, "node_exporter", 0.5, 85)
    if "busy" in parts:
        with sockets(20_000, 1000):
            busy = compare("20,000 sockets, 1,000 sending", ss_tin, "ss -tin", 0.15, 110)
        if "huge" in parts:
            with sockets(200_000, 1000):
                huge = compare("200,000 sockets, 1,000 sending", ss_tin, "ss -tin", None, None)
            show("  against 20,000", huge / busy, at_most=11, form="{:.1f}")
            show("  in cores", huge / 1000, at_most=0.1, form="{:.2f}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["quiet", "busy", "huge"])
