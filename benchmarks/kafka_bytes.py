"""What a quiet host sends to Kafka, by default and uncompressed, in the same minute."""

import re
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.agent_cost import cpu_seconds
from benchmarks.results import show
from tests.support.agent import RunningAgent
from tests.support.kafka import mock_broker
from tests.support.programs import wait_for

SECONDS = 60
CONFIGS = {"default": "", "uncompressed": 'compression = "none"\n'}


def used(broker, agent):
    """TCP payload bytes sent to the broker, and CPU seconds."""
    listing = subprocess.check_output(["ss", "-tinH", "dst", broker.address], text=True)
    return sum(map(int, re.findall(r"bytes_sent:(\d+)", listing))), cpu_seconds(agent.process.pid)


def main():
    with ExitStack() as stack:
        folder, pairs = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
        for name, keys in CONFIGS.items():
            broker = stack.enter_context(mock_broker())
            agent = stack.enter_context(RunningAgent(folder / name, broker.toml() + keys))
            wait_for(lambda agent=agent: agent.status()["kafka"]["sent"] >= 2, "a delivery")
            pairs[name] = broker, agent
        before = {name: used(*pair) for name, pair in pairs.items()}
        time.sleep(SECONDS)
        after = {name: used(*pair) for name, pair in pairs.items()}
    rates = {}
    for name in CONFIGS:
        rates[name], cpu = (
            (b - a) / SECONDS for a, b in zip(before[name], after[name], strict=True)
        )
        show(f"{name}: sent", rates[name] / 1000, form="{:.1f} kB/s")
        show(f"{name}: the agent's CPU", cpu * 1000, form="{:.1f} ms/s")
    share = rates["default"] / rates["uncompressed"]
    show("default against uncompressed", share, at_most=0.67, form="{:.2f}")


if __name__ == "__main__":
    main()
