"""Recordings of real software and staged faults, replayed through the agent's pipeline."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from htl_agent.flows.measure.baselines import Baselines
from htl_agent.sources.tcp.sockets import joined
from tests.recordings.fleet import fleet_incidents
from tests.recordings.judging import RECORDINGS, findings_of, judge, judge_site
from tests.recordings.recording import Recording
from tests.recordings.replay import replay
from tests.site.root_scoring import score_roots

pytestmark = pytest.mark.slow

_MISSED = {
    "grpc_serial_slower_400ms-0": "two calls a second take over 30 s to tell",
    "bbr-loss-short-of-cpu-0": "BBR still fills the link, which then explains the loss",
}


def each(folder):
    cases = [
        pytest.param(path, id=path.stem, marks=[pytest.mark.xfail(reason=why)] if why else [])
        for path in sorted((RECORDINGS / folder).glob("*.rec"))
        for why in [_MISSED.get(path.stem)]
    ]
    return pytest.mark.parametrize("path", cases)


def load(name):
    return Recording.load(RECORDINGS / f"{name}-0.rec")


def worst(seconds):
    return min((it.rank for second in seconds for it in second.findings), default=3)


@each("site")
def test_the_site_is_quiet_in_routines_and_its_outages_are_named(path):
    findings, roots = judge_site(Recording.load(path))
    assert not findings.mistakes
    assert not roots.mistakes
    assert roots.pages <= roots.faults


@each("roots")
def test_a_root_that_once_was_mistaken_is_named(path):
    _, roots = judge_site(Recording.load(path))
    assert not roots.mistakes


def test_a_host_that_is_cut_off_from_the_fleet_too_is_named_as_silent():
    recording = load("site/host_cut_off")
    start, repair = recording.story["start"], recording.story["repair"]
    records = {host: [it.records for it in replay(recording, host)] for host in recording.hosts}
    seconds = fleet_incidents(records, lambda host, at: host != "cache" or not start < at < repair)
    assert not score_roots(recording.story, seconds).mistakes
    (incident,) = seconds[int(repair) - 1]
    assert incident.root.is_silent
    # Connections that their program gives up within a second were not refused.
    assert "connect_refused" not in {it.cause for it in incident.findings}


@each("named")
def test_a_fault_that_once_went_unnamed_is_named(path):
    assert not [it for it in judge(Recording.load(path)).missed if " never " in it]


@each("short-queue")
def test_a_link_that_is_full_behind_a_queue_of_a_few_packets_is_no_fault(path):
    """One upload through `tc tbf`, with a queue of 2 or 5 ms."""
    assert not judge(Recording.load(path)).false


@pytest.mark.parametrize(
    ("name", "host", "rank"), [("kept-refused", "client", 0), ("check-hangs", "server", 1)]
)
def test_work_on_a_timer_pages_and_a_check_does_not(name, host, rank):
    """Equal requests, each second on one connection or every 2 s on new ones, fail at 60 s."""
    seconds = replay(load(f"timers/{name}"), host)
    assert (worst(seconds[:60]), worst(seconds)) == (3, rank)


@pytest.mark.parametrize(("poll_seconds", "least"), [(1, 58), (5, 55), (10, 52)])
def test_the_staged_incidents_come_to_their_causes(poll_seconds, least):
    missed = {}
    for path in (paths := sorted((RECORDINGS / "staged").glob("*.rec"))):
        recording = Recording.load(path)
        findings = {host: [[]] * 90 for host in recording.hosts}
        for host in {it["host"] for it in recording.story["expected"]}:
            findings[host] = [it.findings for it in replay(recording, host, poll_seconds)]
        if found := judge(recording, findings, poll_seconds).missed:
            missed[path.stem] = found
    assert len(paths) - len(missed) >= least, missed


@pytest.mark.parametrize("name", ["slow_queries_total", "redis_stopped"])
def test_an_agent_that_restarts_in_an_outage_still_pages(name):
    recording = load(f"site/{name}")
    start, repair = round(recording.story["start"]), round(recording.story["repair"])
    assert worst(replay(recording, "app1", restart_at=start + 10)[start + 11 : repair]) == 0


@pytest.mark.parametrize("poll_seconds", [5, 10])
@pytest.mark.parametrize("name", ["slow_queries_total", "redis_stopped", "apps_answer_500"])
def test_an_outage_pages_with_slow_polls_too(name, poll_seconds):
    findings = findings_of(load(f"site/{name}"), poll_seconds=poll_seconds)
    assert any(it.rank == 0 for polls in findings.values() for poll in polls for it in poll)


@pytest.mark.parametrize("seed", [0, 1])
def test_heavy_loss_with_no_queue_is_named_though_it_was_learned_as_usual(monkeypatch, seed):
    monkeypatch.setattr(Baselines, "usual", lambda *_: SimpleNamespace(resent=0.2, rtt=0.001))
    seconds = replay(Recording.load(RECORDINGS / f"staged/loss20-{seed}.rec"), "client")
    assert "loss" in {it.cause for second in seconds for it in second.findings if it.rank < 2}


def test_a_host_that_once_asked_many_resolvers_still_finds_its_own_failing():
    recording = load("site/dns_refused")
    lookups = joined([it.udp_closed for it in recording.polls("app1")])
    trace = lookups[np.flatnonzero(lookups.ends["peer_port"] == 53)[:12]]
    trace.ends["peer"][:, -1] = 100 + np.arange(12)

    def with_a_trace(poll):
        """As `dig +trace` does, two minutes before the fault."""
        if poll.time < 3:
            return replace(poll, udp_closed=trace)
        return replace(poll, time=poll.time + 100)

    seconds = replay(recording, "app1", change=with_a_trace)
    assert "dns_failing" in {it.cause for second in seconds for it in second.findings}


@pytest.mark.parametrize(
    "name",
    ["always_slow", "curl_over_https", "postgres_over_tls_pooled", "grpc_serial_100ms"],
)
def test_both_ends_give_about_the_time_that_the_caller_measured(name):
    recording = load(f"site/{name}")
    asked, means = (recording.story["users"][it][60:90] for it in ("asked", "mean_ms"))
    truth = np.average([it or 0 for it in means], weights=asked) / 1000
    for host in recording.hosts:
        assert replay(recording, host)[90].responses[0].mean == pytest.approx(truth, rel=0.15)
