"""An agent in this process, with an eventful hour in its journal."""

import math
import time
from contextlib import closing, contextmanager

import numpy as np

from htl_agent.core.records import (
    Driver,
    ForecastEntry,
    LabelRecord,
    PredictionRecord,
    ResponseEntry,
    ResponsesRecord,
)
from htl_agent.core.rows import HostRow
from htl_agent.daemon.agent import Agent
from htl_agent.daemon.config import Config
from tests.support.journals import finding, flow, opened

MARKUP = "<img src=x onerror=alert(1)>"
# Seconds before the agent's start.
FIRST, INCIDENT, GAP = 3600, range(2280, 2400), range(1200, 1500)
_COUNTERS = ("all_%idle", "%memused", "all_%util", "all_rxkB/s", "passive/s", "retrseg/s")


def _records(now, ago):
    at, is_bad, wave = now - ago, ago in INCIDENT, math.sin(ago / 90)
    values = [5 if is_bad else 70 + 5 * wave, 40, 3, 1000 + 200 * wave, 50, 90 * is_bad]
    yield HostRow(at, _COUNTERS, np.array(values, float))
    latency = 12 + 2 * wave + 30 * is_bad
    if ago % 10 == 0:
        yield LabelRecord(at, "kv", latency + math.sin(ago * ago), "ms")
        mean = 0.2 if is_bad else 0.02
        entry = ResponseEntry("client", 5432, mean, "db", 2 * mean, 0.02, 0.001, 80)
        yield ResponsesRecord(at, [entry])
    yield PredictionRecord(
        *(at, "kv", 3, "latency", "ms", latency, latency - 2, latency + 3, None),
        drivers=[Driver("all_rxpck/s", 1.5), Driver(MARKUP, -0.5)],
        forecasts=[ForecastEntry(300, latency + 1, latency - 3, latency + 6)],
        headroom=0.35,
    )
    if event := {INCIDENT[-1]: "start", INCIDENT[60]: "ongoing", INCIDENT[0]: "end"}.get(ago):
        yield finding(at, event, now - INCIDENT[-1], process=MARKUP, port=5432)
        if event != "end":
            yield flow(at)


@contextmanager
def eventful_agent(state_dir):
    """`agent.began` is the time that the constants above count back from."""
    now = time.time() // 1
    with opened(state_dir) as journal:
        seconds = [ago for ago in range(FIRST, 0, -1) if ago not in GAP]
        for part in range(0, len(seconds), 500):
            journal.write([it for ago in seconds[part : part + 500] for it in _records(now, ago)])
    with closing(Agent(Config(listen="127.0.0.1:0", state_dir=state_dir, hostname="web1"))) as it:
        it.began = now
        yield it
