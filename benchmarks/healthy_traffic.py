"""Mixed healthy traffic beside a real agent, which should stay quiet: [MINUTES], 60 by default.

Three peer networks lie behind a router's queues. Each minute brings other rates, queues and
applications, and short connections come and go throughout.
"""

import os
import random
import socket
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

from benchmarks.results import show
from htl_trainer.lab.namespace import Namespace
from htl_trainer.lab.qdiscs import limit_rate
from htl_trainer.lab.traffic import Habits, Transfer
from tests.support.agent import RunningAgent

NETWORKS = 3
APPS = ("bulk", "bulk", "paced", "slow-reader", "rpc", "bursty", "rate-capped")


def peer_network(stack, sender, number):
    router, receiver = stack.enter_context(Namespace()), stack.enter_context(Namespace())
    near, far = f"198.18.{number}.", f"198.19.{number}."
    sender.connect(f"eth{number}", f"{near}2/24", router, "eth1", f"{near}1/24")
    router.connect("eth0", f"{far}1/24", receiver, "eth0", f"{far}2/24")
    router.sysctl("net.ipv4.ip_forward", 1)
    sender.route(f"{far}0/24", f"{near}1")
    receiver.route("0.0.0.0/0", f"{far}1")
    return SimpleNamespace(
        sender=sender, router=router, receiver=receiver, receiver_address=f"{far}2"
    )


@contextmanager
def short_connections(path, rng):
    done = threading.Event()

    def loop(listener):
        while not done.wait(rng.expovariate(5)):
            with suppress(OSError), path.sender.socket() as client:
                client.connect(listener.getsockname())
                with listener.accept()[0] as served:
                    size = min(int(rng.lognormvariate(9, 1)), 60_000) + 1
                    client.sendall(bytes(size))
                    served.recv(size, socket.MSG_WAITALL)

    with path.receiver.socket() as listener:
        listener.bind((path.receiver_address, 0))
        listener.listen()
        thread = threading.Thread(target=loop, args=(listener,), daemon=True)
        thread.start()
        yield
        done.set()
        thread.join()


def start_a_minute(stack, path, rng):
    mbit, queue_ms = rng.choice([10, 20, 50, 100]), rng.choice([10, 25, 50, 100, 200])
    limit_rate(path.router, mbit, 32 << 10, mbit * 125 * queue_ms + (32 << 10))
    flows = [(rng.choice(["cubic", "bbr"]), rng.choice(APPS)) for _ in range(rng.randrange(4))]
    for cca, app in flows:
        pace, habits = mbit * rng.uniform(0.05, 0.4), Habits(varied=rng.random() < 0.5)
        stack.enter_context(Transfer(path, cca, app, pace, habits))
    return f"{mbit} Mbit/s, a queue of {queue_ms} ms, {flows}"


def main(minutes=60, seed=9):
    rng, verdicts, raised = random.Random(seed), Counter(), set()
    with ExitStack() as stack:
        sender = stack.enter_context(Namespace())
        paths = [peer_network(stack, sender, number) for number in range(NETWORKS)]
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        agent = stack.enter_context(RunningAgent(folder, namespace=sender))
        for path in paths:
            stack.enter_context(short_connections(path, random.Random(rng.random())))
        for minute in range(minutes):
            with ExitStack() as transfers:
                scenes = [start_a_minute(transfers, path, rng) for path in paths]
                for _ in range(15):
                    time.sleep(4)
                    status = agent.status()
                    verdicts.update(status["counts"])
                    for it in status["findings"]:
                        key = it["cause"], it["subject"], it["start"]
                        if it["severity"] != "info" and key not in raised:
                            print(f"  minute {minute}: {key[:2]} {it['evidence']} {scenes}")
                            raised.add(key)
    judged = verdicts.total() - verdicts["unknown"]
    # Requests that land behind a bulk flow's long queue do wait, as in the bufferbloat incident.
    queued = sum(cause == "congested" for cause, _, _ in raised)
    show("Warnings of requests behind a queue", queued, form="{}")
    show(
        f"Other findings above info in {minutes} minutes",
        len(raised) - queued,
        at_most=0,
        form="{}",
    )
    show(
        f"Of {judged:,} verdicts on single flows, faults",
        1 - verdicts["normal"] / judged,
        form="{:.1%}",
    )


if __name__ == "__main__":
    sys.exit("this takes root") if os.geteuid() else main(*map(int, sys.argv[1:]))
