"""What a journal of the default size keeps, how fast it answers, and what it writes to the disk.

Fifteen days of a busy host with a service and findings go through the real writer on a simulated
clock. The days that end up folded are polled every 20 s to save time, which changes the size of no
summary. The last days, which stay as rows, are polled every second.
"""

import os
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil

from benchmarks.results import show
from htl_agent.core.records import LabelRecord, ResponseEntry, ResponsesRecord
from htl_agent.core.rows import HostRow
from htl_agent.daemon.causes import CAUSES
from htl_agent.sinks.journal import open_history
from htl_agent.sinks.journal.store import Store
from tests.support.agent import RunningAgent
from tests.support.journals import finding, opened, prediction
from tests.support.programs import run

HOUR, DAY = 3600, 86_400
SECONDS = int(os.environ.get("HTL_BENCH_SECONDS", 600))  # the log is copied every few minutes
CHARTED = ("all_%usr", "all_%sys", "kbavail", "all_await", "all_rxkB/s", "retrseg/s")
ENDPOINTS = [
    ResponseEntry("client", 5400 + it, 0.00412 * it, f"db{it}", 0.0113, 0.00398, 0.00021, 118.0)
    for it in range(1, 9)
]
EVIDENCE = "2.1% of 45,000 segments were retransmitted in 6 s, on 12 of 14 connections. " * 3


def busy_rows(cpus):
    """The names, and rows in which the counters that a busy host moves are random."""
    rng = np.random.default_rng(0)
    names = [*CHARTED, *(f"counter{number}/s" for number in range(245))]
    chances = [1.0] * 110 + [0.1] * 25 + [0.0] * 116  # of a value that is not zero
    for cpu in range(cpus):
        names += [f"cpu{cpu}_counter{number}" for number in range(17)]
        chances += [1.0] * 6 + [0.2] * 3 + [0.0] * 8
    shape = (10_007, len(names))
    return tuple(names), rng.lognormal(3, 1, shape) * (rng.random(shape) < chances)


def findings_at(second, at):
    """Three that never end, and one of two minutes in every twenty."""
    first = at - second
    lasting = [(f":{port}", "congested", "info", first) for port in (80, 443, 8080)]
    records = [
        finding(at, "ongoing", start, cause, severity, subject, evidence=EVIDENCE)
        for subject, cause, severity, start in lasting
    ]
    if (age := second % 1200) <= 120:
        event = {0: "start", 60: "ongoing", 120: "end"}[age]
        records.append(finding(at, event, at - age, evidence=EVIDENCE))
    return records


def fill(state, cpus, detailed_days, now):
    names, values = busy_rows(cpus)
    clock = [0]
    with patch.object(Store, "clock", lambda _: clock[0]), opened(state) as journal:
        for start in range(0, 15 * DAY, 900):
            step = 1 if start >= (15 - detailed_days) * DAY else 20
            records = []
            for second in range(start, start + 900, step):
                at = now - 15 * DAY + second
                row = HostRow(at, names, values[second % len(values)])
                records += [row, LabelRecord(at, "kv", 4 + second % 7, "ms"), prediction(at, 3)]
                if second % 10 == 0:
                    records.append(ResponsesRecord(at, ENDPOINTS))
                if second % 60 == 0:
                    records += findings_at(second, at)
            clock[0] = 1000 * start
            journal.write(records)
            journal.summarise()
    assert not any(journal.health().dropped.values())


def show_slowest(what, work, cases):
    timings = []
    for case in cases:
        started, spent = time.perf_counter(), sum(os.times()[:4])
        work(*case)
        timings.append((time.perf_counter() - started, sum(os.times()[:4]) - spent))
    wall, cpu = np.max(timings, axis=0)
    show(f"  seconds for {what}", wall, at_most=1, form="{:.2f}")
    show("    of CPU", cpu, form="{:.2f}")


def history_of_an_hour(state, since):
    done = run(
        "htl-agent", "history", "--state-dir", state, "--since", since, "--until", since + HOUR
    )
    assert "loss on db:5432" in done.stdout and not done.stderr, done.stderr


def reads_of_a_view(state, since, until):
    with open_history(state) as past:
        assert past.extent() and past.coverage(since, until) and past.findings(since, until)
        assert past.series("host", since, until, CHARTED).names == CHARTED
        assert past.series("label", since, until).names
        assert past.series("prediction", since, until).names
        assert past.series("responses", since, until).names
        past.flows_at(until)


def measure_reads(state, now):
    with open_history(state) as past:
        kept, last = sum(end - start for start, end in past.coverage()), past.extent().end
        (minutes,) = past.database.execute("SELECT min(time) FROM minutes").fetchone()
        (rows,) = past.database.execute("SELECT count(*) FROM history WHERE kind = 0").fetchone()
    size = sum(file.stat().st_size for file in state.iterdir())
    show("  megabytes", size / 1e6, at_most=512, form="{:.0f}")
    show("  days kept", round(kept / DAY, 1), at_least=14, form="{:.1f}")
    show("    by the minute", (last - minutes) / DAY, form="{:.1f}")
    show("    by the second", rows / DAY, form="{:.1f}")
    hours = [(state, now - ago) for ago in (2 * HOUR, 10 * HOUR, 5 * DAY, 13.9 * DAY)]
    show_slowest("`history` of an hour, the slowest of 4", history_of_an_hour, hours)
    spans = [(state, now - span, now) for span in (2 * HOUR, DAY, 2 * DAY, 14 * DAY)]
    show_slowest("a view's reads, 2 hours to 14 days", reads_of_a_view, spans)


def measure_agent(folder, now):
    # A finding above `info` has each poll written at once, and this machine need not be quiet.
    mutes = "".join(f'[[mute]]\ncause = "{cause}"\n' for cause in CAUSES)
    with RunningAgent(folder, f'hostname = "web1"\n{mutes}') as agent:
        process = psutil.Process(agent.process.pid)
        for _ in range(20):
            reads_of_a_view(agent.state_dir, now - 14 * DAY, now)
        missed = agent.metric("htl_polls_missed_total")
        show("  polls missed during 20 views of 14 days", missed, at_most=0, form="{:.0f}")
        before = process.io_counters().write_bytes
        time.sleep(SECONDS)
        written = (process.io_counters().write_bytes - before) / SECONDS * DAY
        show("  GB a day that a quiet host's agent writes to it", written / 1e9, at_most=0.5)


if __name__ == "__main__":
    for cpus, detailed_days in (64, 0.75), (2, 2):
        print(f"A full journal of {cpus} CPUs")
        # /tmp may be in memory, where no write is counted.
        with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
            folder, now = Path(name), time.time() // 1
            fill(folder / "state", cpus, detailed_days, now)
            measure_reads(folder / "state", now)
            if cpus == 2:
                measure_agent(folder, now)
