"""What counts as usual, and who is blamed, on simulated sockets."""

import json

import numpy as np
import pytest

from htl_agent.flows.measure.work import store
from htl_agent.flows.measure.work.sums import Sum
from htl_agent.flows.measure.work.usual import BLOCK_SECONDS, Usual
from tests.support.simulated_requests import PEER, Service, World

SERVER = ["server"]


def serving(seconds, world=None):
    world = world or World()
    world.start(service := Service(world, seconds), count=6, sides=SERVER)
    return world, service


def checks(seconds=0.001):
    while True:
        yield 2, "ask"
        yield seconds, "answer"
        yield 0.0001, "close"


def test_a_slowdown_during_a_restart_is_named(tmp_path):
    before, _ = serving(0.03)
    before.run(40)
    store.UsualStore(tmp_path).save(before.meter, 0, wait_seconds=60)
    worlds = kept, forgot = World(), World()
    store.UsualStore(tmp_path).load(kept.meter, kept.now, 5)
    for world in worlds:
        serving(0.3, world)
        world.run(25)
    assert kept.causes() == {("slow_responses", ":80")}
    assert not forgot.opened


@pytest.mark.parametrize(
    ("content", "is_replaced"), [("{", True), ('{"format": 1}', True), ('{"format": 2}', False)]
)
def test_a_broken_file_is_replaced_and_a_later_releases_is_left(tmp_path, content, is_replaced):
    (path := tmp_path / store.STATE_FILE).write_text(content)
    (world, _), saved = serving(0.03), store.UsualStore(tmp_path)
    saved.load(world.meter, world.now, 0)
    world.run(40)
    saved.save(world.meter, 40, wait_seconds=60)
    assert ("subjects" in json.loads(path.read_text())) == is_replaced


def usual_after(hours, *, is_critical):
    """Ten minutes of 30 ms, and then 300 ms."""
    usual, yes = Usual(), np.ones(1, bool)
    usual.resize(1)
    for block in range(-60, hours * 3600 // BLOCK_SECONDS):
        is_slow = yes & (block >= 0)
        usual.block[[Sum.seconds, Sum.answered, Sum.timed, Sum.arrivals]] = BLOCK_SECONDS
        usual.block[[Sum.answered, Sum.timed, Sum.arrivals]] *= 20
        usual.block[Sum.time] = usual.block[Sum.timed] * (0.3 if is_slow else 0.03)
        usual.learn(is_slow, is_slow, is_slow & is_critical)
    return usual.mean[0]


@pytest.mark.parametrize(
    ("hours", "is_critical", "expected"), [(23, False, 0.03), (25, False, 0.3), (25, True, 0.03)]
)
def test_only_a_day_of_harmless_slowness_becomes_usual(hours, is_critical, expected):
    assert usual_after(hours, is_critical=is_critical) == pytest.approx(expected, rel=0.01)


def test_a_slowdown_that_lasts_stays_named():
    world = World(poll_seconds=5)
    _, service = serving(0.1, world)
    world.run(60)
    service.seconds = 0.5
    world.run(1200)
    assert world.causes() == {("slow_responses", ":80")}


def test_a_night_of_health_checks_sets_no_usual_time_for_the_mornings_work():
    world = World()
    world.start(checks, sides=SERVER)
    world.run(120)
    _, service = serving(0.05, world)
    world.run(60)
    assert not world.opened
    service.seconds = 0.5
    world.run(25)
    assert world.causes() == {("slow_responses", ":80")}


@pytest.mark.parametrize(("seconds", "severity"), [(0.15, "warning"), (3, "critical")])
def test_severity_follows_the_harm(seconds, severity):
    world, service = serving(0.03)
    world.run(40)
    service.seconds = seconds
    world.run(30)
    assert world.severities() == {":80": severity}


@pytest.mark.parametrize(
    ("uid", "is_the_agents", "is_blamed"), [(0, False, True), (7, False, False), (0, True, False)]
)
def test_a_slow_peer_is_blamed_only_by_the_service_that_calls_it(uid, is_the_agents, is_blamed):
    world, web = serving(0.05, World({"db": PEER}))
    world.start(db := Service(world, 0.02), port=5432, count=6, sides=["client"], uid=uid)
    if is_the_agents:
        world.own_inodes = set(range(3, 100, 2))  # a client's end has an odd one
    world.run(40)
    web.seconds, db.seconds = 0.3, 0.25
    world.run(25)
    (finding,) = [it for it in world.findings if it.subject == ":80"]
    assert ("db:5432" in finding.evidence + finding.next_step) == is_blamed
    assert world.callers == ({"db:5432": {80}} if is_blamed else {})


def worst_of_port_80(seconds, poll_seconds=1, idle_ports=0, busy_ports=0):
    world, service = serving(0.03, World(poll_seconds=poll_seconds))
    for port in range(idle_ports):
        world.start(lambda: iter([(0, "ask"), (0.01, "answer")]), 1000 + port, sides=SERVER)
    for port in range(busy_ports):
        world.start(Service(world, 0.01, pause=0.1), 9000 + port, count=2)
    world.run(60)
    service.seconds, service.state = seconds or 1, "answering" if seconds else "hung"
    world.run(60)
    return world.severities().get(":80")


@pytest.mark.parametrize(
    ("seconds", "severity"), [(0.2, "warning"), (4, "critical"), (None, "critical")]
)
@pytest.mark.parametrize(
    "change", [{"poll_seconds": 5}, {"poll_seconds": 10}, {"idle_ports": 200}, {"busy_ports": 5}]
)
def test_slower_polls_and_other_subjects_never_lower_the_severity(seconds, severity, change):
    assert worst_of_port_80(seconds, **change) == severity


@pytest.mark.parametrize(
    ("size", "share", "severity"),
    [(300, 1, "critical"), (300, 0.7, "critical"), (8000, 1, "warning")],
)
def test_smaller_and_quicker_answers_page_only_if_they_are_short_as_errors(size, share, severity):
    world = World()

    def client():
        while True:
            yield world.rng.expovariate(3), "ask"
            is_new = world.now > 1040 and world.rng.random() < share
            yield (0.005, ("answer", size)) if is_new else (0.05, ("answer", 60_000))

    world.start(client, count=6, sides=SERVER)
    world.run(70)
    assert world.opened == {("answers_changed", ":80")}
    assert world.severities() == {":80": severity}


@pytest.mark.parametrize(("seconds", "is_sure"), [(0.035, False), (0.2, True)])
def test_a_rise_that_a_short_queue_could_make_is_not_put_on_the_peer(seconds, is_sure):
    world = World()
    world.start(service := Service(world, 0.005), count=6, sides=["client"])
    world.run(35)
    service.seconds = seconds
    world.run(20)
    (finding,) = world.findings
    assert ("or in a queue" not in finding.evidence) == is_sure


def test_a_slow_peer_is_blamed_though_a_queue_in_front_of_the_workers_is_far_longer():
    world = World({"db": PEER})
    world.start(web := Service(world, 0.02, pause=1), count=60, sides=SERVER)
    world.start(db := Service(world, 0.011, pause=0.05), port=5432, count=4, sides=["client"])
    world.run(30)
    web.seconds, db.seconds, db.pause = 2, 0.055, 0.005
    world.run(20)
    assert world.callers == {"db:5432": {80}}
