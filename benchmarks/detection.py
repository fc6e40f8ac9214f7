"""How soon a running agent names a fault that starts under a real transfer, and its end."""

import os
import shutil
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.results import show
from benchmarks.wire import PROGRAMS, wired_path
from htl_trainer.lab.path import NetworkPath
from htl_trainer.lab.traffic import Transfer
from tests.support.agent import RunningAgent

PATIENCE = 45
TARGET = 15


def seconds_until(agent, diagnosis):
    started = time.monotonic()
    while not agent.metric("htl_tcp_flows", diagnosis=diagnosis):
        if time.monotonic() - started > PATIENCE:
            print(f"  not {diagnosis}: {[flow['evidence'] for flow in agent.status()['flows']]}")
            return float("inf")
        time.sleep(0.25)
    return time.monotonic() - started


def watch(path, cca, diagnosis, start, stop, app="bulk"):
    with (
        tempfile.TemporaryDirectory() as folder,
        RunningAgent(Path(folder), namespace=path.sender) as agent,
        Transfer(path, cca, app, mbit=8) as transfer,
    ):
        agent.configure(f"tcp.ports = [{transfer.port}]")
        agent.process.send_signal(signal.SIGHUP)
        time.sleep(10)
        seconds_until(agent, "normal")
        start()
        if diagnosis == "normal":
            time.sleep(TARGET)
        named = seconds_until(agent, diagnosis)
        stop()
        return named, seconds_until(agent, "normal")


def loss(cca, mbit):
    with NetworkPath("direct") as path:
        if mbit:
            path.shape(mbit)
        return watch(path, cca, "loss", lambda: path.drop(2), lambda: path.drop(0))


def wire(cca, diagnosis, fault, clear, app="bulk"):
    with wired_path(delay_ms=10) as (path, tell):
        path.shape(20)
        return watch(path, cca, diagnosis, lambda: tell(fault), lambda: tell(clear), app)


def main():
    if os.geteuid() or not all(map(shutil.which, ("nft", *PROGRAMS))):
        sys.exit("this takes root, nftables, vde-switch and vde-wirefilter")
    cases = {}
    for cca in "cubic", "bbr":
        cases |= {
            f"{cca}, 2% loss, unshaped": (loss, cca, 0),
            f"{cca}, 2% loss, 100 Mbit/s": (loss, cca, 100),
            f"{cca}, 10% duplicates": (wire, cca, "duplicate", "dup 10", "dup 0"),
            f"{cca}, jitter of 10 ± 8 ms": (
                wire,
                cca,
                "jitter",
                "fifo 0, delay 10+8",
                "fifo 1, delay 10",
            ),
            f"{cca}, the same in order, behind a queue": (
                wire,
                cca,
                "jitter",
                "delay 10+8",
                "delay 10",
            ),
            f"{cca}, the same in order, paced": (
                wire,
                cca,
                "jitter",
                "delay 10+8",
                "delay 10",
                "paced",
            ),
            f"{cca}, a steady 30 ms stays normal": (wire, cca, "normal", "delay 30", "delay 10"),
        }
    chosen = {name: case for name, case in cases.items() if all(it in name for it in sys.argv[1:])}
    with ThreadPoolExecutor(4) as pool:
        runs = {name: pool.submit(*case) for name, case in chosen.items()}
        for name, run in runs.items():
            named, cleared = run.result()
            show(
                f"{name}: named after",
                named,
                at_most=20 if "in order" in name else TARGET,
                form="{:.1f} s",
            )
            show("  normal again after", cleared, form="{:.1f} s")


if __name__ == "__main__":
    main()
