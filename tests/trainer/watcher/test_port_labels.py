"""The whole loop on a real server, with no probe and no query: its sockets give the labels."""

import signal
import subprocess
import threading
import time
from contextlib import ExitStack

import pytest

from htl_agent.daemon.config import load_config
from htl_agent.latency.history import ServiceHistory
from htl_agent.latency.prediction.registry import LatencyRegistry
from htl_trainer.lab.namespace import Namespace
from htl_trainer.watcher.memory import read_memory
from tests.support.agent import RunningAgent
from tests.support.programs import BIN, wait_for
from tests.support.request_load import Load, Redis

pytestmark = [pytest.mark.slow, pytest.mark.root, pytest.mark.needs("redis-server")]

ADDRESS = ("127.0.0.1", 6379)
CONFIG = """
poll_seconds = 0.5
[[services]]
name = "kv"
step_seconds = 0.5
labels = { port = 6379 }
[watch]
first_labels = 70
transfer_labels = 70
validation_labels = 20
probation_labels = 100000
keep_after_attempts = 100
settle_seconds = 2
"""


def vary(load, stopped):
    """Redis serves one request at a time, so its clients queue when they pause less.

    Twelve clients that take 10 ms each then wait for 120 ms less their pause.
    """
    while not stopped.is_set():
        for load.pause in 1.0, 0.035:
            stopped.wait(5)


@pytest.mark.timeout(1800)  # training yields to everything else on a busy machine
def test_a_ports_response_times_train_a_model_transfer_it_and_show_a_hang(tmp_path):
    def started(*command):
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        stack.callback(process.kill)
        return process

    def promotion(trigger):
        decisions = read_memory(agent.state_dir, "kv").decisions
        return next(
            (it for it in decisions if (it.decision, it.trigger) == ("promoted", trigger)), None
        )

    def predicted(version):
        """From the journal: asking over HTTP would add to the traffic that the model reads."""
        history = ServiceHistory(agent.state_dir, load_config(agent.config_path).services[0])
        served = history.outcomes(time.time() - 30)
        return served.from_counters[served.version == version]

    with ExitStack() as stack:
        host = stack.enter_context(Namespace())
        with host.entered():
            redis = started("redis-server", "--save", "", "--enable-debug-command", "local")
        agent = stack.enter_context(RunningAgent(tmp_path, CONFIG, host))
        load = stack.enter_context(Load(host, ADDRESS, Redis(), 0.01, clients=12, spread=0.1))
        stopped = threading.Event()
        stack.callback(stopped.set)
        threading.Thread(target=vary, args=(load, stopped), daemon=True).start()
        started(BIN / "htl-trainer", "watch", "--config", agent.config_path)

        first = wait_for(lambda: promotion("first"), "a first model", 700)
        assert first.error < first.rival_error
        wait_for(lambda: any(predicted(first.version) < 0.03), "a quiet time's prediction")
        wait_for(lambda: any(predicted(first.version) > 0.04), "a busy time's prediction")

        load.seconds = 0.02
        agent.configure(CONFIG + '[host]\ndisable = ["paging"]')
        agent.process.send_signal(signal.SIGHUP)
        second = wait_for(lambda: promotion("features"), "a transfer", 700)
        registry = LatencyRegistry(agent.state_dir)
        parent = registry.load("kv", second.version).manifest.parent
        assert parent in {it.id for it in registry.index("kv").versions}
        wait_for(lambda: any(predicted(second.version) > 0.1), "the slower server's prediction")

        redis.send_signal(signal.SIGSTOP)
        down = {"cause": "service_down", "severity": "critical", "subject": "kv"}
        wait_for(lambda: agent.metric("htl_finding", **down), "the hang", 120)
        redis.kill()
        wait_for(lambda: "Nothing listens" in str(agent.status()["findings"]), "the crash")
