"""Each host serves 50 requests a second at most, and reaches the objective at about 48."""

import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from htl_agent.core.records import GoodbyeRecord
from htl_agent.latency.hosts.membership import Membership
from htl_agent.latency.outlook.capacity import LoadCurve
from htl_agent.latency.outlook.sizing import Evidence, Sizing
from htl_agent.latency.prediction.model import LatencyModel
from htl_agent.latency.status import LatencyStatus
from htl_agent.web.metrics import latency
from htl_trainer.latency.api import transfer
from htl_trainer.scores import nmae
from tests.support.scaled_service import Machine, ScaledService, waves


@cache
def first_model(counts_requests=True):
    with tempfile.TemporaryDirectory() as folder:
        web = ScaledService(Path(folder))
        web.counts_requests = counts_requests
        return web.learn(waves(180, 20, 97))


@pytest.fixture
def web(tmp_path):
    web = ScaledService(tmp_path, seed=1)
    web.serve(first_model())
    web.run(35, 60)
    return web


def needed(seconds):
    return {it.status.hosts_needed.count for it in seconds}


@pytest.mark.parametrize("counts_requests", [True, False])
def test_like_hosts_of_fresh_names_are_served_at_once(tmp_path, counts_requests):
    web = ScaledService(tmp_path, seed=1)
    web.counts_requests = counts_requests
    web.serve(first_model(counts_requests))
    web.run(35, 60)
    for hosts, rate in (3, 110), (4, 110), (3, 110), (2, 70):
        web.scale(hosts)
        seconds = web.run(40, rate)[1:]
        records = [it.status.prediction for it in seconds]
        assert {(it.degraded, it.pooled, it.model_version) for it in records} == {(None, True, 1)}
        answers = np.array([it.from_counters for it in records])
        assert nmae(np.array([it.latency for it in seconds]), answers) < 0.2
        status = seconds[-1].status
        assert status.capacity.headroom == pytest.approx(1 - rate / (48 * hosts), abs=0.12)
        assert status.capacity.in_requests == counts_requests
        assert (status.hosts_reporting, status.hosts_silent) == (hosts, [])
        assert status.hosts_needed.count - np.ceil(rate / 48) in (0, 1)


@pytest.mark.parametrize(
    ("machine", "why"),
    [
        (Machine(cores=4), "it has 4 cores"),
        (Machine(8, 0.16), "it answers in 1"),
        (Machine(workers=2), "it takes 0.5 times the load"),
    ],
)
def test_an_unlike_host_is_a_migration_and_no_host_is_given_up(web, machine, why):
    host = web.add(machine)
    web.queues.half_weight = {host} if machine.workers == 2 else set()
    status = web.run(25, 30)[-1].status
    assert status.prediction.degraded == "hosts_differ"
    assert why in status.hosts_unlike[host]
    assert (status.hosts_needed.count, status.hosts_needed.reason) == (3, "unsure")


def test_a_host_that_takes_no_requests_yet_adds_no_room(web):
    before = web.run(30, 80)[-1].status
    web.add(serves=False)
    after = web.run(30, 80)[-1].status
    assert after.capacity.headroom == pytest.approx(before.capacity.headroom, abs=0.08)
    assert (after.prediction.degraded, after.hosts_needed.present) == (None, 3)


def test_a_restart_of_an_agent_is_no_scale_in(web):
    web.scale(3)
    assert needed(web.run(50, 105)[-5:]) == {3}
    web.stop_agent("web1")
    away = web.run(40, 105)
    web.reporting["web1"] = web.machine
    web.service.take_record("web1", GoodbyeRecord(web.now - 40))  # read again after a restart
    back = web.run(40, 105)
    assert needed(away + back) == {3}
    assert not any(it.status.prediction.degraded or it.status.hosts_silent for it in away + back)
    assert back[-1].status.hosts_reporting == 3


@pytest.mark.parametrize("silent", [1, 4])
def test_while_data_is_missing_no_host_is_given_up(web, silent):
    web.scale(4)
    assert needed(web.run(30, 60)[-5:]) == {2}
    for host in list(web.reporting)[:silent]:
        web.stop_agent(host, goodbye=False)
    seconds = web.run(700 if silent == 4 else 60, 60)[8:]
    assert needed(seconds) == {4}
    assert seconds[-1].status.hosts_needed.reason == "data_missing"
    web.reporting = dict(web.queues.serving)
    assert needed(web.run(20, 60)[-5:]) == {2}


def fall_silent(web, hosts, rate, *, goodbye=False):
    """Some of four hosts go on serving, unread, for an hour."""
    web.scale(4)
    web.run(10, rate)
    silent = list(web.reporting)[:hosts]
    for host in silent:
        web.stop_agent(host, goodbye=goodbye)
    web.run(6, rate)
    web.now += 3600
    return silent


@pytest.mark.parametrize("known_by", ["discovery", "callers", "nothing"])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_host_that_serves_unread_is_counted_with_its_load(web, tmp_path, known_by, restarts):
    web.balancer_has_agent = known_by == "callers"
    silent = fall_silent(web, 3, 60)
    web.listed = silent if known_by == "discovery" else None
    if restarts:
        web.run(1, 60)
        web.restart(tmp_path)
    status = web.run(35, 150)[-1].status
    assert (status.hosts_needed.present, status.hosts_silent) == (4, silent)
    assert status.capacity.load == pytest.approx(150, rel=0.1)
    assert min(needed(web.run(35, 20))) >= 4


@pytest.mark.parametrize("known_by", ["discovery", "callers"])
def test_a_silent_host_that_is_not_listed_or_not_called_is_gone(web, known_by):
    web.balancer_has_agent = known_by == "callers"
    web.listed = [] if known_by == "discovery" else None
    del web.queues.serving[fall_silent(web, 1, 60)[0]]
    status = web.run(20, 60)[-1].status
    assert (status.hosts_needed.count, status.hosts_needed.present) == (2, 3)


@pytest.mark.parametrize(("is_called", "count"), [(True, 4), (False, 2)])
def test_a_host_that_said_goodbye_counts_only_while_it_is_called(web, tmp_path, is_called, count):
    web.balancer_has_agent = True
    web.listed = fall_silent(web, 1, 60, goodbye=True)
    if not is_called:
        del web.queues.serving[web.listed[0]]
    web.run(12, 60)
    web.restart(tmp_path)
    assert needed(web.run(35, 60)[-1:]) == {count}


def test_with_an_agent_that_was_never_read_there_is_no_number_unless_it_is_more(tmp_path):
    web = ScaledService(tmp_path, 4)
    web.serve(first_model())
    web.listed = ["web1", "web2"]
    for host in web.listed:
        del web.reporting[host]
    assert not any(it.status.hosts_needed for it in web.run(40, 40))
    assert web.run(15, 185)[-1].status.hosts_needed.count > 4


def test_a_new_host_whose_agent_never_answers_is_not_given_up_again(web):
    web.listed = []
    assert needed(web.run(20, 93)[-1:]) == {3}
    web.listed = [web.add()]
    del web.reporting[web.listed[0]]
    assert needed(web.run(45, 93)) == {3}


def test_a_host_that_is_added_beside_an_unread_one_is_one_more(web):
    web.listed = fall_silent(web, 1, 150)
    web.scale(web.run(20, 185)[-1].status.hosts_needed.count)
    status = web.run(20, 185)[-1].status
    assert status.hosts_needed.present == len(web.queues.serving) > 4


@pytest.mark.parametrize(("surge", "unavailable"), [(1, 0), (4, 0), (1, 1), (0, 4)])
def test_a_rollout_does_not_move_a_number_that_is_held(surge, unavailable):
    sizing, members = Sizing(0.2, 1), Membership(has_pods=True)
    old, new, counts = [f"shop/web/web-7d9f-{it}" for it in "abcd"], [], set()
    for time in range(1000):
        goodbyes = []
        if time > 40 and time % 100 == 0:  # pods take so long to be ready
            while len(new) < 4 and len(old) + len(new) < 4 + surge:
                new.append(f"shop/web/web-5c8b-{len(new)}")
        if time > 40 and time % 100 == 10:
            while old and len(old) + len(new) > 4 - unavailable:
                goodbyes.append((old.pop(), time))
        members.update(time, old + new, [], goodbyes)
        sizing.update(time, time, members, Evidence(None, 1, None, 0, "Doubt", None, False, False))
        if sizing.needed:
            members.asked = sizing.needed.count
            counts.add(members.asked)
    assert (counts, len(old), len(new)) == ({4}, 0, 4)


def test_agents_that_restart_together_and_return_one_by_one_are_no_scale_in(web):
    web.scale(10)
    web.run(40, 380)
    for host in web.queues.serving:
        web.stop_agent(host)
    seconds = web.run(10, 380)
    for host in web.queues.serving:
        web.reporting[host] = web.machine
        seconds += web.run(3, 380)
    assert min(needed(seconds)) >= 380 / 48


def test_hosts_that_drop_out_in_an_incident_are_still_asked_for(web):
    web.scale(4)
    web.run(40, 140)
    web.queues.extra_seconds = 0.3
    web.run(30, 140)
    web.scale(2)  # as when pods fail their readiness checks
    assert needed(web.run(90, 140)) == {4}


def test_no_host_is_given_up_while_a_dependency_is_slow_within_the_objective(web):
    web.scale(4)
    web.queues.extra_seconds = 0.035  # two hosts now carry 70 requests a second
    assert needed(web.run(70, 75)[25:]) == {4}


def test_requests_that_stop_at_once_keep_the_hosts_for_ten_minutes(web):
    web.scale(6)
    web.run(40, 220)
    seconds = web.run(620, 0)
    assert needed(seconds[5:590]) == {6}
    assert not any(it.status.capacity or it.status.prediction.headroom for it in seconds[5:590])
    assert seconds[60].status.hosts_needed.reason == "data_missing"
    assert needed(seconds[-5:]) == {1}


def test_a_light_load_that_stops_at_once_shows_no_room(web):
    web.run(35, 15)
    assert not any(it.status.capacity for it in web.run(30, 0)[5:])
    assert web.run(3, 15)[-1].status.capacity


@pytest.mark.parametrize("extra", [0.5, 5.0])
def test_hosts_that_serve_little_because_they_are_stuck_show_no_room(web, extra):
    web.queues.extra_seconds = extra
    assert all(
        not it.status.capacity or it.status.capacity.headroom <= 0.15 for it in web.run(50, 60)[12:]
    )


@pytest.mark.parametrize("packets", [300, 3000])
def test_a_backup_is_no_overload(tmp_path, packets):
    web = ScaledService(tmp_path, seed=1)
    web.counts_requests = False
    web.serve(first_model(False))
    web.run(35, 60)
    web.other_packets = packets
    seconds = web.run(70, 60)
    web.other_packets = 0
    seconds += web.run(20, 60)
    assert needed(seconds) == {2}
    assert not any(it.findings for it in seconds)
    assert "such as a backup" in seconds[60].status.hosts_needed.why


@pytest.mark.parametrize(
    ("times", "counters"),
    [(2, {"all_%idle": 1}), (20, {"all_%idle": 0}), (2, {"cgroup-pod_%throttled": 80})],
)
def test_hosts_that_a_dearer_release_leaves_without_cpu_are_overloaded(web, times, counters):
    web.one_kernel = False
    web.queues.serving = dict.fromkeys(web.reporting, Machine(seconds=0.08 * times))
    assert needed(web.run(10, 70)) == {2}
    web.other_counters = counters
    status = web.run(35, 70)[-1].status
    assert (status.hosts_needed.count, status.hosts_needed.reason) == (3, "overload")
    assert status.capacity.headroom <= 0


def test_hosts_that_share_a_kernel_gain_no_cpu_from_more(web):
    web.queues.serving = dict.fromkeys(web.reporting, Machine(seconds=0.16))
    web.other_counters = {"all_%idle": 0}
    assert needed(web.run(45, 70)) == {2}


@pytest.mark.parametrize("rate", [200, 2000])
def test_a_crowd_during_a_slow_dependency_gets_its_hosts(web, rate):
    web.scale(3)
    web.run(35, 60)
    web.queues.extra_seconds = 0.02
    last = web.run(50, rate)[-1].status.hosts_needed
    assert last.count >= 5
    assert last.why == "db:5432 is slow, but the load has also grown"


def test_a_model_that_has_seen_no_rise_plans_for_no_fuller_hosts_than_it_saw(tmp_path):
    """Each host is as quick as ever until it is full, at 40 requests a second."""
    web = ScaledService(tmp_path, seed=1, machine=Machine(16, 0.4, 0.5), objective=4)
    web.learn(waves(120, 21.6, 72, 60))
    web.scale(8)
    assert needed(web.run(45, 310)[35:]) == {9}


@pytest.mark.parametrize(("low", "high"), [(12.5, 13.5), (8, 17), (990, 1010)])
def test_a_load_that_has_hardly_varied_asks_for_no_further_host(low, high):
    loads, flat = [low, high, 2 * high], [0.05] * 3
    curve = LoadCurve(
        counter=(counter := "service-web_requests/s"),
        shares={counter: 1.0},
        hosts=1,
        highest_seen=high,
        has_knee=False,
        loads=loads,
        latency=flat,
        low=flat,
        high=[0.05, 0.05, 0.15 * high / (high - low)],
    )
    sizing, hosts = Sizing(0.2, 1), Membership()
    for time in range(35):
        hosts.update(time, ["a"], [], [])
        seen = Evidence(curve, 1, (low + high) / 2 + 0.4, 0, None, None, False, False)
        sizing.update(time, time, hosts, seen)
    assert sizing.needed.count == 1


def test_a_line_that_has_not_bent_shows_no_room_far_past_what_was_seen(tmp_path):
    web = ScaledService(tmp_path, seed=3, objective=0.8)
    web.learn(waves(120, 22.5, 75, 60))
    assert web.served.model.curve.capacity(0.8, 1).at_objective > 500
    status = web.run(5, 60)[-1].status
    assert (status.capacity, status.hosts_needed.count) == (None, 2)


def test_a_load_that_falls_to_a_trickle_gives_hosts_up(web):
    web.scale(6)
    web.run(40, 220)
    assert needed(web.run(45, 15)[-5:]) == {1}
    assert needed(web.run(100, 0.2)) == {1}


def test_an_overload_asks_for_no_fewer_once_time_outs_end_the_queues_growth(web):
    counts = [it.status.hosts_needed.count for it in web.run(60, 1200)]
    assert counts == sorted(counts)
    assert counts[-1] == 8


def test_replacing_a_host_that_died_asks_for_no_further_one(web):
    del web.queues.serving["web1"]
    web.stop_agent("web1", goodbye=False)
    web.run(10, 30)
    web.add()
    assert needed(web.run(60, 30)) == {2}


def test_without_a_model_it_asks_for_the_hosts_that_there_are(tmp_path):
    status = ScaledService(tmp_path, 5).run(40, 10)[-1].status
    assert (status.hosts_needed.count, status.hosts_needed.reason) == (5, "unsure")


@pytest.mark.parametrize("extra", [0.2, 2.0])
def test_a_slow_dependency_asks_for_no_more_and_no_fewer(web, extra):
    web.scale(3)
    web.run(40, 100)
    web.queues.extra_seconds = extra
    seconds = web.run(120, 100)
    assert "db:5432 is slow" in seconds[-1].status.hosts_needed.why
    web.queues.extra_seconds = 0
    assert needed(seconds + web.run(30, 100)) == {3}


@pytest.mark.parametrize(("rate", "least"), [(130, 3), (1300, 3)])
def test_an_overload_asks_for_more_than_the_counters_show(web, rate, least):
    seconds = web.run(50, rate)[10:]
    assert min(needed(seconds)) >= least
    assert max(it.status.capacity.headroom for it in seconds) <= 0
    assert "Its hosts are full" in seconds[-1].findings["over_objective"].evidence
    assert not any(it.status.slower_than_hosts_explain for it in seconds)


def test_forecasts_return_within_30_s_of_an_overload_and_nothing_reopens(web):
    web.run(120, 60)
    assert "over_objective" in web.run(60, 130)[-1].findings
    web.scale(5)
    seconds = web.run(200, 130)
    assert not any(it.status.hosts_unlike for it in seconds)  # though the old ones have a backlog
    assert max(it for time, it in web.labels.items() if time > web.now - 195) < 0.6  # not learned
    assert "incident" not in {it.status.hosts_needed.reason for it in seconds}
    recovered = max(at for at, it in enumerate(seconds) if it.latency > 0.2)
    later = seconds[recovered + 30 :]
    forecasts = [each for it in later for each in it.status.prediction.forecasts]
    assert max(it.value for it in forecasts) < 0.15
    assert max(it.upper for it in forecasts) < 0.3
    assert not any("near_capacity" in it.findings for it in later)


def test_a_ramp_is_announced_minutes_ahead(web):
    web.scale(4)
    seconds = [web.second(60 + 0.25 * at) for at in range(480)]
    full_at = (4 * 48 - 60) / 0.25
    warned = next(at for at, it in enumerate(seconds) if "near_capacity" in it.findings)
    assert 120 < full_at - warned < 400
    status = seconds[300].status
    assert status.capacity.full_in_seconds == pytest.approx(full_at - 300, rel=0.4)
    assert "requests a second, full in about" in status.capacity.summary
    assert status.hosts_needed.count in (4, 5)  # three carry the load of now
    shown = SimpleNamespace(latency=LatencyStatus([], [], (status,)))
    metrics = {(name, *labels): value for name, value, *labels in latency.samples(shown)}
    assert metrics["hosts_needed", "web"] == status.hosts_needed.count
    assert metrics["capacity_load", "web", "requests/s"] == pytest.approx(135, rel=0.1)


def test_a_steady_load_is_never_said_to_fill_the_hosts(web):
    seconds = web.run(400, 60)
    assert not any(it.status.capacity.full_in_seconds or it.findings for it in seconds)
    assert needed(seconds) == {2}


def test_a_number_that_is_no_longer_worked_out_is_not_served(web):
    assert web.service.status(web.now + 2).hosts_needed
    assert web.service.status(web.now + 15).hosts_needed is None


@given(
    st.sampled_from([0.0, 1e-9, 0.1, 0.3, 1e9]),
    st.sampled_from([0.0, 0.1, 1e9]),
    st.sampled_from([None, 0.0, 50.0]),
    st.lists(st.sampled_from([None, -1.0, 0.0, 30.0, 1e4]), min_size=3, max_size=3),
    st.sampled_from([0.0, 0.01, 10.0]),
)
@settings(max_examples=60, derandomize=True, deadline=None)
def test_any_curve_gives_a_count_in_range_and_doubt_never_lowers_it(rest, rise, wall, loads, label):
    line = [rest, rest + rise, rest + 2 * rise]
    curve = LoadCurve(
        counter="load",
        shares={"load": 1.0},
        hosts=2,
        highest_seen=100,
        has_knee=True,
        loads=[0, 100, 1e5],
        latency=line,
        low=line,
        high=line,
        fails_from=wall,
    )
    sizing, hosts = Sizing(0.2, 1), Membership()
    for time, load in zip((0, 31, 32), loads, strict=True):
        hosts.update(time, ["a", "b", "c"], [], [])
        sizing.strain.add(time, label, time)
        sizing.update(time, time, hosts, Evidence(curve, 1, load, 0, "Doubt", None, False, True))
    assert 3 <= sizing.needed.count <= 12


def test_transfers_from_calm_minutes_keep_the_capacity_of_a_host(web):
    model = first_model()
    for hosts in 4, 5, 6:
        web.scale(hosts)
        web.run(45, 38 * hosts)
        model = transfer([model], web.dataset(since=web.now - 43)).model
    assert LatencyModel(model).curve.capacity(0.2, 1).at_objective == pytest.approx(48, rel=0.15)
