"""Work that looks like health checks or long polls, and the real ones, on simulated sockets."""

import pytest

from htl_agent.core.tcp_stats import Stat
from tests.support.simulated_requests import PEER, Service, World

CALLED = f"{PEER}:80"


class Timer:
    """A request every `period` seconds. `fault` may be set while it runs."""

    def __init__(self, world, kept, varied=False, period=2):
        self._period = period
        self._rng, self._kept, self._varied, self.fault = world.rng, kept, varied, None

    def __call__(self):
        yield 0.3, "nothing"
        while True:
            yield (
                self._period - 0.005,
                ("ask", self._rng.randint(100, 900) if self._varied else 100),
            )
            if self.fault == "hangs":
                return
            if self.fault == "times out":
                yield 2, "close"
                continue
            yield 0.005, "answer"
            if not self._kept:
                yield 0.0001, "close"


@pytest.mark.parametrize(("fault", "seconds"), [("times out", 30), ("hangs", 85)])
@pytest.mark.parametrize(
    ("kept", "varied", "severity"),
    [(True, False, "critical"), (False, True, "critical"), (False, False, "warning")],
)
def test_work_on_a_timer_pages_and_a_check_does_not(kept, varied, severity, fault, seconds):
    world = World()
    world.start(timer := Timer(world, kept, varied))
    world.run(40)
    assert not world.opened
    timer.fault = fault
    world.run(seconds)
    assert {it.cause for it in world.findings} == {"not_answering"}
    assert world.severities() == {":80": severity, CALLED: severity}


def test_a_balancers_check_on_a_kept_connection_does_not_page():
    world = World()
    world.start(drained := Timer(world, kept=True), sides=["client"])
    world.start(Service(world, 0.02), count=3, sides=["client"], peer="192.0.2.8")
    world.run(40)
    drained.fault = "times out"
    world.run(40)
    assert world.severities() == {CALLED: "warning"}


def test_one_scraped_target_that_fails_does_not_page():
    world = World(poll_seconds=5)
    world.start(target := Timer(world, kept=True, period=15), sides=["client"])
    world.start(Timer(world, kept=True, period=15), sides=["client"], peer="192.0.2.8")
    world.run(200)
    target.fault = "times out"
    world.run(250)
    assert world.severities() == {CALLED: "warning"}


def test_long_polls_beside_health_checks_open_nothing():
    world = World()
    world.start(Timer(world, kept=False))
    world.run(30)
    world.start(lambda: iter([(world.rng.uniform(0, 20), "ask")]), count=4)
    world.start(lambda: iter([(world.rng.uniform(0, 20), "ask"), (8, "close")] * 4), count=6)
    world.run(90)
    assert not world.opened


def looping(seconds, clients, spread=0.3, **options):
    world = World()
    world.start(service := Service(world, seconds, 0, spread, **options), count=clients)
    world.run(50)
    assert not world.opened
    return world, service


def test_one_slow_caller_that_asks_back_to_back_is_judged():
    world, service = looping(0.4, 1)
    service.seconds = 6
    world.run(60)
    assert world.causes() == {("slow_responses", it) for it in (":80", CALLED)}
    assert world.severities()[":80"] == "critical"
    service.seconds = 0.4
    world.run(35)
    assert not world.findings


@pytest.mark.parametrize(
    ("seconds", "clients", "timeout"), [(0.4, 1, None), (2, 4, None), (2, 4, 8)]
)
def test_slow_callers_that_ask_back_to_back_page_when_they_hang(seconds, clients, timeout):
    world, service = looping(seconds, clients, timeout=timeout)
    service.state = "hung"
    world.run(85)
    assert world.causes() == {("not_answering", it) for it in (":80", CALLED)}
    assert world.severities()[":80"] == "critical"


def poller(world, news):
    """It waits for news, or for 30 s. `news[0]` gives the seconds until the next."""

    def talk():
        while True:
            wait = news[0]()
            yield from [(0.0001, "ask"), (min(wait, 30), ("answer", 1000 if wait < 30 else 100))]

    return talk


@pytest.mark.parametrize("mean", [0.4, 2])
def test_a_long_poll_whose_news_thins_out_opens_nothing(mean):
    world, news = World(), [lambda: world.rng.expovariate(1 / mean)]
    world.start(poller(world, news))
    world.run(60)
    news[0] = lambda: world.rng.expovariate(0.1 / mean)
    world.run(120)
    assert not world.opened


@pytest.mark.parametrize(("gap", "clients"), [(1, 1), (2, 4)])
def test_long_polls_whose_regular_news_ends_open_nothing(gap, clients):
    world, news = World(), [lambda: gap]
    world.start(poller(world, news), count=clients)
    world.run(50)
    news[0] = lambda: 1e9
    world.run(200)
    assert not world.opened


def test_irregular_waits_that_never_end_are_only_a_warning():
    world, service = looping(2, 4, spread=1.2)
    service.state = "hung"
    world.run(100)
    assert set(world.severities().values()) == {"warning"}


def test_uploads_that_are_read_as_they_come_are_not_unread_requests():
    world = World()

    def upload():
        yield world.rng.uniform(0, 0.4), "nothing"
        while True:
            yield 0.2, ("ask", 50_000)

    world.start(upload, count=3, sides=["server"])
    for _ in range(20):
        world.run(1)
        for server, *_ in world._open.values():
            server.stats[Stat.recv_q] = 1000
    assert not world.opened
