"""Steps of the wall clock, as the agent's process alone sees it."""

import signal
import time

import numpy as np
import pytest

from htl_agent.sinks.journal import read_host_rows
from tests.faults.harness import await_delivery, health, polls, scaled, stop
from tests.support.agent import RunningAgent
from tests.support.fleet import push
from tests.support.programs import wait_for
from tests.support.staged_agent import staged_agent

HOUR, YEAR, PERIOD = 3600, 365 * 86_400, 0.1
STEPS = scaled([-HOUR, YEAR], [-HOUR, HOUR, YEAR, -YEAR, -30, 30, -20 * YEAR, 20 * YEAR] * 2)
STEPPING = """
import pathlib, signal, time
real, offset = time.time, [0]
time.time = lambda: real() + offset[0]
time.time_ns = lambda: int(time.time() * 1e9)
signal.signal(signal.SIGUSR1, lambda *_: offset.insert(0, int(pathlib.Path("offset").read_text())))
"""
CONFIG = f"""
poll_seconds = {PERIOD}
[[services]]
name = "kv"
step_seconds = {PERIOD}
labels = {{ push = true, unit = "ms" }}
"""


@pytest.mark.timeout(scaled(420, 1800))
def test_a_step_changes_only_timestamps(tmp_path, broker):
    def follows_labels_of(milliseconds):
        """With more labels than the median keeps, so that none from before is left."""
        now = agent.status()["time"]
        push(agent.state_dir, "kv", "".join(f"{milliseconds} {now - n / 10}\n" for n in range(70)))

        def has_followed():
            push(agent.state_dir, "kv", str(milliseconds))
            (service,) = agent.status()["services"] or [None]
            return (
                service
                and service["labels"]["value"] == milliseconds
                and (service["prediction"] or {}).get("prediction") == milliseconds
            )

        wait_for(has_followed, f"labels and predictions of {milliseconds} ms")

    began, offset = time.monotonic(), 0
    program = staged_agent(tmp_path, STEPPING)
    with RunningAgent(tmp_path, CONFIG + broker.toml(), program=program) as agent:
        follows_labels_of(1)
        for milliseconds, step in enumerate(STEPS, 2):
            offset += step
            (tmp_path / "offset").write_text(str(offset))
            agent.process.send_signal(signal.SIGUSR1)
            wait_for(
                lambda to=offset: -15 < agent.status()["time"] - time.time() - to < 1, "a step"
            )
            follows_labels_of(milliseconds)
            await_delivery(agent)
        done, missed = polls(agent), agent.metric("htl_polls_missed_total")
        await_delivery(agent)  # a stop waits only briefly for the disk
        assert not any(health(agent, "kafka")["dropped"].values())
        stop(agent)
    assert max(done, missed) < 1.1 * (time.monotonic() - began) / PERIOD

    blocks = list(read_host_rows(agent.state_dir))
    times = np.concatenate([block.times for block in blocks])
    switches = np.concatenate([it.values[:, it.names.index("cswch/s")] for it in blocks])
    print(f"\nclock: {len(STEPS)} steps, {done} polls, {len(times)} rows")
    assert len(times) >= done - 1, "no row may be taken for too old"
    assert (switches > 1).all(), "a rate over the step would be nearly zero, or missing"
    assert np.diff(times).min() < -HOUR / 2
