"""The agent's cost on a made-up /proc of 256 CPUs and 1,000 interfaces, all of them busy.

The files are stored, so the kernel's own work of printing them is not in these figures.
"""

import os
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import psutil

from benchmarks.agent_cost import cpu_seconds
from benchmarks.results import show
from htl_agent.sinks.journal import read_host_rows
from tests.support.agent import RunningAgent
from tests.support.kafka import mock_broker
from tests.support.procfs import Files, every_file, lines, spaced, write_files
from tests.support.staged_agent import staged_agent

CPUS, INTERFACES, INTERRUPTS = 256, 1000, 600
SECONDS = int(os.environ.get("HTL_BENCH_SECONDS", 20))
WARM_UP = 5
READ_MADE_UP_PROC = """
from pathlib import Path
from htl_agent.sources.host import HostSampler
HostSampler.__init__.__defaults__ = Path("proc"), None
"""


def proc_files(second):
    def grown(device, count):
        return [(1009 + 7 * device + 13 * column) * second for column in range(count)]

    def traffic(interface):  # bytes, packets, then errors and drops, which are rare
        return [*grown(interface, 2), *[0] * 6] * 2

    counts = "".join(f" {count:10}" for count in grown(0, CPUS))
    sources = (f"{irq:4}:{counts}  PCI-MSI {irq}-edge eth-TxRx" for irq in range(INTERRUPTS))
    return every_file(second) | {
        "stat": Files.stat({cpu: grown(cpu, 10)[::-1] for cpu in range(CPUS)}, second),
        "interrupts": lines([spaced(f"CPU{cpu}" for cpu in range(CPUS)), *sources]),
        "net/softnet_stat": Files.softnet([*grown(cpu, 11), 0, cpu] for cpu in range(CPUS)),
        "net/dev": Files.net_dev({f"eth{number}": traffic(number) for number in range(INTERFACES)}),
    }


def measure(name, folder, config):
    def advance(second):
        """File by file, each replaced whole. The agent reads them on the second."""
        for path in write_files(folder / "next", proc_files(second)).rglob("*"):
            if path.is_file():
                path.replace(folder / "proc" / path.relative_to(folder / "next"))

    def run(seconds):
        for second in seconds:
            time.sleep(1 - (time.time() - 0.4) % 1)
            advance(second)
            agent.get("/metrics")
        return cpu_seconds(agent.process.pid), agent.status()["collectors"]["cpu"]["polls"]

    write_files(folder / "proc", proc_files(1))
    with RunningAgent(folder, config, program=staged_agent(folder, READ_MADE_UP_PROC)) as agent:
        cpu_before, polls_before = run(range(2, WARM_UP))
        cpu, polls = run(range(WARM_UP, WARM_UP + SECONDS))
        memory, status = psutil.Process(agent.process.pid).memory_info().rss, agent.status()
    assert not any(it["error"] for it in status["collectors"].values()), status["collectors"]
    sinks = [status[sink] for sink in ("journal", "kafka") if status[sink]]
    features = max(len(block.names) for block in read_host_rows(agent.state_dir))
    show(f"{name}: features", features, form="{:,}")
    show(
        f"{name}: CPU a poll", 1000 * (cpu - cpu_before) / (polls - polls_before), form="{:.0f} ms"
    )
    show(f"{name}: memory", memory / 1e6, form="{:.0f} MB")
    if kafka := status["kafka"]:
        show(f"{name}: records still unsent", kafka["backlog"], form="{}")
    dropped = sum(sum(sink["dropped"].values()) for sink in sinks)
    show(f"{name}: records dropped", dropped, at_most=0, form="{}")


def main():
    for name, kafka in ("every default", nullcontext), ("with Kafka", mock_broker):
        with tempfile.TemporaryDirectory() as folder, kafka() as broker:
            measure(name, Path(folder), broker.toml() if broker else "")


if __name__ == "__main__":
    main()
