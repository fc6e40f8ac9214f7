"""Healthy load that rises and falls, which should open nothing: [MINUTES], 60 by default."""

import math
import os
import sys
import time

from benchmarks import real_servers
from benchmarks.response_times import ADDRESS, scrape, two_hosts
from benchmarks.results import show
from tests.support.request_load import Http, Https, Load, Postgres, Redis

_CYCLE_SECONDS = 300


def main(minutes=60):
    raised = set()
    with two_hosts() as hosts:
        enter, server, folder = hosts.stack.enter_context, hosts.server, hosts.folder
        enter(real_servers.nginx(server, folder, {80: "", 443: "ssl"}))
        enter(real_servers.postgres(server, folder, 5432))
        enter(real_servers.redis(server, folder, 6379))
        tls = Https(real_servers.certificate(folder))
        loads = [
            enter(Load(hosts.client, (ADDRESS, port), protocol, seconds, **options))
            for port, protocol, seconds, options in (
                (80, Http(), 0.03, {"kept": False, "clients": 3}),
                (443, tls, 0.1, {"spread": 1}),
                (5432, Postgres(), 0.01, {"spread": 0.8, "clients": 4}),
                (6379, Redis("GET key"), 0, {"clients": 4}),
            )
        ]
        enter(Load(hosts.client, (ADDRESS, 6379), Redis("BLPOP queue 5"), 0, clients=2, pause=0))
        for seconds in range(0, 60 * minutes, 5):
            for load in loads:  # from 0.1 s to 5 s between a client's requests
                load.pause = 0.7 * 7 ** math.sin(2 * math.pi * seconds / _CYCLE_SECONDS)
            time.sleep(5)
            for agent in hosts.agents.values():
                for it in (sample.labels for sample in scrape(agent)["htl_finding"]):
                    # The host's own trouble is none of this traffic's doing.
                    if it["severity"] != "info" and not it["cause"].startswith("host_"):
                        raised.add((it["cause"], it["subject"]))
        for side, agent in hosts.agents.items():
            for line in agent.log.splitlines():
                if any(cause in line for cause, _ in raised):
                    print(f"  {side}: {line}")
    show(f"Findings above info in {minutes} minutes", len(raised), at_most=0, form="{}")


if __name__ == "__main__":
    sys.exit("this takes root") if os.geteuid() else main(*map(int, sys.argv[1:]))
