"""Passing a recording through the agent's own pipeline, as fast as it will go."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from htl_agent.core.findings.guard import Unguarded
from htl_agent.core.findings.tracker import FindingTracker
from htl_agent.core.rows import HostRow
from htl_agent.core.tcp_stats import State
from htl_agent.daemon.config import Config
from htl_agent.flows.pipeline import FlowPipeline
from htl_agent.sources.host import ReceiveErrors
from htl_agent.sources.namespaces.client import OtherNamespaces
from htl_agent.sources.tcp.filter import TcpSettings
from htl_agent.sources.tcp.kernel import Changes
from htl_agent.sources.tcp.reader import is_whole
from htl_agent.sources.tcp.sockets import joined
from htl_agent.sources.tcp.tracker import FlowTracker

_BOOTED = 1000  # a recording starts at 0, which no monotonic clock shows
_PATIENT_SECONDS = 60
EPOCH = 1_800_000_000


class RecordedKernel:
    """Stands in for the kernel, and for the search of /proc for owners."""

    def __init__(self, processes):
        self.tracker, self.namespaces, self.owners = FlowTracker(), OtherNamespaces(), self
        self._processes, self._closed, self._closed_udp = processes, [], []

    def advance(self, poll):
        self._poll = poll
        self._closed.append(poll.closed)
        self._closed_udp.append(poll.udp_closed)

    def changes(self, *_):
        closed, self._closed, sockets = joined(self._closed), [], self._poll.sockets
        return Changes(sockets[is_whole(sockets)], None, closed or None, {})

    def snapshot(self, time):
        return None

    def counters(self, *names):
        return [self._poll.counters.get(name, np.nan) for name in names]

    def ports(self):
        return self._poll.port_range, self._poll.time_wait

    def half_open(self):
        return self._poll.sockets[self._poll.sockets.ends["state"] == State.syn_recv]

    def udp(self):
        return self._poll.udp

    def closed_udp(self):
        closed, self._closed_udp = joined(self._closed_udp), []
        return closed

    def holders(self, inode):
        pid = self._poll.pids.get(inode)
        return [f"{self._processes.get(pid)} ({pid})"] if pid else []

    def described(self, ends):
        return next(iter(self.holders(int(ends["inode"]))), None)

    def own_inodes(self):
        return set()

    def route(self, *_):
        return None

    def in_background(self, search):
        search()

    def close(self):
        pass


class Second(NamedTuple):
    time: float
    findings: list
    responses: tuple
    records: list  # that a fleet's agent would get


class ReplayedAgent:
    def __init__(self, folder, kernel, poll_seconds=1, peers=None, mutes=()):
        tcp = TcpSettings(cpu_budget=1)
        config = Config(
            state_dir=Path(folder), poll_seconds=poll_seconds, peers=peers or {}, tcp=tcp
        )
        self.pipeline = FlowPipeline(config.flows, Unguarded(), kernel)
        self.tracker, self._mutes, self.records = FindingTracker(), mutes, []
        self._kernel, self._segments, self._poll_seconds = kernel, 0, poll_seconds

    def poll(self, time):
        errors, segments = self._kernel.counters("TcpInCsumErrors", "TcpInSegs")
        rate, self._segments = (segments - self._segments) / self._poll_seconds, segments
        row = HostRow(wall := EPOCH + time, ("iseg/s",), np.array([rate]))
        damage, before = ReceiveErrors(errors, {}), self.tracker.open()
        polled = self.pipeline.poll(row, damage, _BOOTED + time, wall, before)
        assert polled.errors == {"tcp": None}, polled.errors
        observed = {"flows": polled.observations}
        self.records += polled.records + [polled.calls] * bool(polled.calls)
        self.records += self.tracker.update(observed, self._mutes, _BOOTED + time, wall)
        # A number of NumPy's would fail in the web server and in the journal.
        shown = self.tracker.open(), self.pipeline.responses
        msgspec.json.encode([*shown, polled.records, polled.calls])


def replay(recording, host, poll_seconds=1, restart_at=None, change=None, **config):
    """What the agent on `host` shows in each second. `change` may alter each poll first."""
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        kernel = RecordedKernel(recording.processes)
        agent = ReplayedAgent(folder, kernel, poll_seconds, **config)
        for number, poll in enumerate(recording.polls(host)):
            if number == restart_at:
                agent.pipeline.close(_PATIENT_SECONDS)
                kernel = RecordedKernel(recording.processes)
                agent = ReplayedAgent(folder, kernel, poll_seconds, **config)
            kernel.advance(change(poll) if change else poll)
            known = len(agent.records)
            if number % poll_seconds == 0:
                agent.poll(poll.time)
            shown = agent.tracker.open(), agent.pipeline.responses.endpoints
            seconds.append(Second(poll.time, *shown, agent.records[known:]))
        agent.pipeline.close(_PATIENT_SECONDS)
    return seconds
