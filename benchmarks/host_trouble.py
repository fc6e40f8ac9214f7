"""Hogs of CPU, disk and memory on a quiet host: [MINUTES] of quiet before them, 10 by default."""

import os
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.results import show
from tests.support.agent import RunningAgent
from tests.support.hogs import BUSY, hog, limited_cgroup

SYNCING = """
import os, sys
file = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)
while True:
    os.pwrite(file, bytes(65536), 0)
    os.fsync(file)
"""
THRASHING = """
import mmap, sys, time
time.sleep(0.5)
with open(sys.argv[1], "w+b") as file:
    file.truncate(400 << 20)
    pages = mmap.mmap(file.fileno(), 0)
    while True:
        for at in range(0, len(pages), 4096):
            pages[at] = 1
"""


@contextmanager
def cpu_hog(_):
    with ExitStack() as stack:
        yield [stack.enter_context(hog(BUSY)) for _ in range(2 * os.cpu_count())]


def disk_hog(folder):
    return hog(SYNCING, None, folder / "synced")


@contextmanager
def memory_hog(folder):
    with limited_cgroup("memory", 64 << 20) as cgroup, hog(THRASHING, cgroup, folder / "mapped"):
        yield


def watch(agent, seconds):
    """Each second's findings above `info`, and anomaly score."""
    for _ in range(seconds):
        time.sleep(1)
        findings = [it for it in agent.status()["findings"] if it["severity"] != "info"]
        yield {it["cause"]: it for it in findings}, agent.metric("htl_host_anomaly_score") or 0


def main(minutes=10):
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        RunningAgent(Path(folder), "host.findings = true") as agent,
    ):
        quiet = list(watch(agent, 60 * minutes))
        show(
            "Polls with a finding while quiet",
            sum(bool(it) for it, _ in quiet),
            at_most=0,
            form="{}",
        )
        show("The highest score then", highest := max(it for _, it in quiet), form="{:.1f}")
        for cause, start in (
            ("host_cpu", cpu_hog),
            ("host_disk", disk_hog),
            ("host_memory", memory_hog),
        ):
            with start(Path(folder)):
                polls = list(watch(agent, 30))
            named = next((at for at, (it, _) in enumerate(polls, 1) if cause in it), float("inf"))
            show(f"{cause} is named in", named, at_most=30, form="{} s")
            show("  its score", polls[-1][1], at_least=highest, form="{:.1f}")
            for finding in polls[-1][0].values():
                print(f"  {finding['evidence']} [{finding['process']}]")
            list(watch(agent, 25))


if __name__ == "__main__":
    sys.exit("this takes root") if os.geteuid() else main(*map(int, sys.argv[1:]))
