"""Response times of real servers, against the load generator's own timing: [MINUTES], 5 by default.

One agent runs beside the servers and one beside the clients, on the two ends of a veth pair. The
generator times a request from its send to the receive timestamp of its answer's end.
"""

import os
import signal
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import real_servers
from benchmarks.response_cases import start_cases
from benchmarks.results import show
from htl_agent.flows.responses.histogram import quantile
from htl_trainer.lab.namespace import Namespace
from tests.support.agent import RunningAgent
from tests.support.request_load import Load, Postgres, Redis

ADDRESS = "198.18.0.1"
CAUSES = ("slow_responses", "not_answering")


@contextmanager
def two_hosts():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server, client = stack.enter_context(Namespace()), stack.enter_context(Namespace())
        server.connect("eth0", f"{ADDRESS}/24", client, "eth0", "198.18.0.2/24")
        agents = {
            side: stack.enter_context(RunningAgent(folder / side, namespace=namespace))
            for side, namespace in (("server", server), ("client", client))
        }
        yield SimpleNamespace(
            stack=stack, folder=folder, server=server, client=client, agents=agents
        )


def scrape(agent):
    """Each metric's samples."""
    found = defaultdict(list)
    for family in text_string_to_metric_families(agent.get("/metrics")):
        for sample in family.samples:
            found[sample.name].append(sample)
    return found


def findings(metrics):
    labels = (it.labels for it in metrics["htl_finding"])
    return {(it["cause"], it["subject"]) for it in labels if it["cause"] in CAUSES}


def of_port(metrics, name, port):
    return [it.value for it in metrics[name] if it.labels["port"] == str(port)]


def accuracy(minutes):
    errors, figures, raised, last = defaultdict(list), defaultdict(int), set(), {}
    with two_hosts() as hosts:
        cases = start_cases(hosts.stack, hosts.server, hosts.client, ADDRESS, hosts.folder)
        time.sleep(5)
        for _ in range(windows := 2 * minutes):
            time.sleep(30)
            for side, agent in hosts.agents.items():
                now = time.time() // 1  # when it polled
                last[side] = metrics = scrape(agent)
                raised |= findings(metrics)
                for case in cases:
                    for mean in of_port(metrics, "htl_response_mean_seconds", case.port):
                        figures[case.name] += 1
                        if case.load:
                            truth = np.mean(case.load.between(now - 30, now))
                            errors[case.name].append(abs(mean / truth - 1))
    for case in cases:
        print(case.name)
        if not case.load:
            show("  figures", figures[case.name], at_most=0, form="{}")
            continue
        least = None if case.may_have_none else 2 * windows
        show("  figures", figures[case.name], at_least=least, form="{}")
        if not errors[case.name]:
            continue
        is_quick = case.load.seconds < 0.01
        target = {"at_most": 0.3 if is_quick else 0.1, "form": "{:.1%}"}
        show("  error of the mean over 30 s, on average", np.mean(errors[case.name]), **target)
        show("  and in the worst window at either end", max(errors[case.name]), **target)
        truth = np.quantile(case.load.between(0, np.inf), 0.95)
        buckets = (of_port(it, "htl_response_seconds_bucket", case.port) for it in last.values())
        error = max(abs(quantile(np.diff([0, *it]), 0.95) / truth - 1) for it in buckets)
        at_most = None if is_quick else 0.2
        show("  error of the p95, at the worse end", error, at_most=at_most, form="{:.1%}")
    late = np.mean([it for case in cases if case.load for it in case.load.wake_ups])
    show("Left out of the generator's times: its wait for a CPU", 1000 * late, form="{:.1f} ms")
    show(f"Findings in all of that {sorted(raised) or ''}", len(raised), at_most=0, form="{}")


def detection():
    with two_hosts() as hosts:
        enter, server, client = hosts.stack.enter_context, hosts.server, hosts.client
        enter(real_servers.postgres(server, hosts.folder, 5432))
        redis = enter(real_servers.redis(server, hosts.folder, 6379))
        database = enter(Load(client, (ADDRESS, 5432), Postgres(), 0.02))
        enter(Load(client, (ADDRESS, 6379), Redis("GET key"), 0))
        time.sleep(40)
        database.seconds *= 5
        redis.send_signal(signal.SIGSTOP)
        started, first_seen = time.monotonic(), {}
        while len(first_seen) < 4 and time.monotonic() - started < 60:
            time.sleep(1)
            for agent in hosts.agents.values():
                for finding in findings(scrape(agent)):
                    first_seen.setdefault(finding, time.monotonic() - started)
    for what, cause, port in (
        ("PostgreSQL five times slower", "slow_responses", 5432),
        ("Redis stopped", "not_answering", 6379),
    ):
        for side, subject in ("server", f":{port}"), ("client", f"{ADDRESS}:{port}"):
            seconds = first_seen.get((cause, subject), np.inf)
            show(f"{what}: seconds until the {side} names it", seconds, at_most=30, form="{:.0f}")


def main(minutes=5):
    detection()
    accuracy(minutes)


if __name__ == "__main__":
    sys.exit("this takes root") if os.geteuid() else main(*map(int, sys.argv[1:]))
