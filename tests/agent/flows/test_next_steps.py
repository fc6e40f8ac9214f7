"""The addresses that a finding puts into its next step."""

from ipaddress import ip_address
from types import SimpleNamespace

import numpy as np

from htl_agent.core.findings import Subject
from htl_agent.flows.causes.trouble import Trouble
from htl_agent.flows.detect import Evidence
from htl_agent.flows.measure.context import without_stats
from htl_agent.flows.measure.counts import Count
from htl_agent.flows.measure.signs import Sign, Signal
from htl_agent.flows.measure.subjects import PeerNames, Subjects
from htl_agent.flows.measure.window import Window
from htl_agent.sources.tcp.sockets import ENDS, pack


def test_a_ports_path_is_traced_to_its_slowest_client_and_not_to_a_local_probe():
    rtts = {"127.0.0.1": 400_000, "192.0.2.7": 30_000, "192.0.2.8": 300_000}
    ends, counts = np.zeros(len(rtts), ENDS), np.ones((len(Count), len(rtts)))
    ends["peer"] = [list(pack(ip_address(it))) for it in rtts]
    counts[Count.rtt] = list(rtts.values())
    poll = SimpleNamespace(window=Window(), subjects=Subjects(PeerNames(None)))
    poll.window.add(1, ends, np.zeros(len(rtts), np.uint64), counts, counts[Count.rtt])
    alarms = {0: {Signal.slow: Evidence(Sign(Signal.slow, 0, without_stats(ends[:1])), None)}}
    port = Subject(":80", 80, None, "port")
    assert Trouble(Signal.slow, 0, port, poll, alarms, None, (), ()).peer == "192.0.2.8"
