from types import SimpleNamespace

import numpy as np
import pytest

from htl_agent.core.calls import Call, ServedPort
from htl_agent.core.records import CallsRecord, FindingRecord, PortRequests, RequestsRecord
from htl_agent.latency.hosts.outages import probe_outage
from htl_agent.latency.hosts.responses import SlowDependency
from htl_agent.latency.labels.incidents import outside_incidents
from htl_agent.latency.settings import ServiceSettings
from htl_agent.latency.status import LatencyStatus
from htl_agent.sources.labels.source import Attempt
from htl_agent.web.metrics import latency
from tests.support.staged_service import PORT, StagedService, model_with_curve

DB = SlowDependency("db:5432", 5432, 0.4, 0.01)


@pytest.fixture
def web(tmp_path):
    staged = StagedService(tmp_path, model_with_curve())
    assert staged.run(90, 0.02) == {}
    return staged


@pytest.mark.parametrize("model", [None, model_with_curve()], ids=["no model", "a model"])
def test_a_measured_breach_is_critical_whatever_the_model_says(tmp_path, model):
    web = StagedService(tmp_path, model)
    web.run(90, 0.02)
    (finding,) = web.run(40, 0.3).values()
    assert (finding.cause, finding.severity, finding.subject) == (
        "over_objective",
        "critical",
        "web",
    )
    assert "Measured latency is 300 ms, against an objective of 100 ms" in finding.evidence
    assert ("counters explain only 20 ms" in finding.evidence) == bool(model)
    assert web.run(180, 0.02) == {}


def test_noise_a_few_slow_requests_and_idleness_open_nothing(web):
    for measured in np.random.default_rng(0).lognormal(np.log(0.03), 0.7, 600):
        web.run(1, measured)
    web.run(200, None)
    web.run(5, 2.0)
    web.run(200, None)
    web.run(100, 0.02)
    web.run(4, 2.0)
    web.run(100, 0.02)
    assert not web.seen


def each_second(web, seconds, measured, **options):
    return [web.run(1, measured, **options) for _ in range(seconds)]


@pytest.mark.parametrize(
    ("usual", "slow", "seconds"), [(0.04, 0.143, 50), (0.06, 3.0, 50), (0.06, 3.0, 200)]
)
def test_a_breach_ends_within_30_s_and_nothing_follows(tmp_path, usual, slow, seconds):
    web = StagedService(tmp_path)
    web.run(90, usual)
    assert web.run(seconds, slow).keys() == {"over_objective"}
    web.run(4, usual)
    for findings in each_second(web, 25, usual):
        for it in findings.values():
            assert "latency is" not in it.evidence
            assert f"is back at {usual * 1000:g} ms" in it.evidence
    assert not any(each_second(web, 900, usual))


def test_the_evidence_follows_a_breach_that_eases(web):
    web.run(60, 2.0)
    assert "latency is 150 ms" in web.run(5, 0.15)["over_objective"].evidence


def test_lulls_do_not_split_a_breach(web):
    start = web.run(60, 0.3)["over_objective"].start
    for _ in range(5):
        web.run(18, 0.02)
        assert web.run(30, 0.3)["over_objective"].start == start


def test_one_good_label_among_rare_ones_ends_no_breach(web):
    def quarter_minutes(*values):
        return [web.run(1, it) | web.run(14, None) for it in values]

    quarter_minutes(*[0.3] * 6)
    assert all(quarter_minutes(0.02, 0.3, 0.3))
    assert not quarter_minutes(0.02, 0.02, 0.02)[-1]


@pytest.mark.parametrize(("seconds", "window"), [(25, 0), (300, 0), (45, 60)])
def test_a_hang_and_its_recovery_are_one_finding(tmp_path, monkeypatch, seconds, window):
    monkeypatch.setattr(ServiceSettings, "window", window)  # as of a query over a minute
    web = StagedService(tmp_path)
    web.run(90, 0.06)
    web.run(5, None)
    opened = [web.run(1, 5.0 + it, stuck=True) for it in range(seconds)]
    opened += each_second(web, 3 + window, 12.0)  # the requests that it held up
    opened += each_second(web, 900, 0.06)
    assert len({(it.cause, it.start) for now in opened for it in now.values()}) == 1
    assert web.seen == {("service_down", "critical")}
    assert not any(opened[seconds + 30 :])
    assert not web.predictions[95 + seconds - 1].forecasts
    assert max(it.upper for record in web.predictions for it in record.forecasts) < 0.1


def test_a_service_that_is_slow_before_and_after_a_hang_is_never_called_well(web):
    web.run(60, 0.3)
    assert all(each_second(web, 90, 9.0, stuck=True) + each_second(web, 90, 0.3))


def test_a_hang_is_a_breach_too_in_case_service_down_is_muted(web):
    web.run(40, 9.0, stuck=True)
    assert web.status.measured_breach.is_lower_bound


def test_brief_outages_do_not_excuse_a_slow_service(tmp_path, monkeypatch):
    monkeypatch.setattr(ServiceSettings, "window", 60)
    web = StagedService(tmp_path)
    web.run(90, 0.02)
    for _ in range(3):
        web.run(2, None, listens=False)
        findings = web.run(50, 0.3)
    assert findings.keys() == {"over_objective"}


def test_with_no_port_to_show_a_hang_a_breach_lasts_until_labels_return(tmp_path):
    web = StagedService(tmp_path)
    start = web.run(60, 0.3, listens=False)["over_objective"].start
    finding = web.run(1000, None, listens=False)["over_objective"]
    assert (finding.severity, finding.start) == ("critical", start)
    assert "latency was 300 ms" in finding.evidence
    assert web.run(40, 0.3, listens=False)["over_objective"].start == start
    assert web.run(30, 0.02, listens=False) == {}


def test_a_breach_outlasts_its_labels_until_the_port_shows_idleness(web):
    web.run(60, 0.3)
    assert "nothing is known since" in web.run(300, None)["over_objective"].evidence
    assert web.run(400, None) == {}


@pytest.mark.parametrize(("labels", "severity"), [({"labels": None}, "critical"), ({}, "warning")])
def test_a_prediction_pages_only_for_a_service_that_has_no_labels(tmp_path, labels, severity):
    finding = StagedService(tmp_path, model_with_curve(), **labels).run(40, None, 110)[
        "over_objective"
    ]
    assert finding.severity == severity
    assert "Predicted latency is 110 ms" in finding.evidence
    assert "network traffic" in finding.evidence


def test_a_hang_is_one_finding_and_so_is_the_crash_after_it(web):
    web.run(60, 0.3)
    (finding,) = web.run(20, 9.0, load=0, stuck=True).values()
    assert (finding.cause, finding.severity, finding.port) == ("service_down", "critical", PORT)
    assert web.status.labels.value == 9
    assert "Nothing listens" in web.run(900, None, listens=False)["service_down"].evidence
    assert web.run(180, 0.02) == {}


def test_a_port_that_was_never_seen_to_listen_is_not_missed(tmp_path):
    assert StagedService(tmp_path).run(60, None, listens=False) == {}


@pytest.mark.parametrize(
    ("pattern", "step", "outage"),
    [
        ("." * 58 + "xx", 1, None),
        ("." * 57 + "xxx", 1, "most"),
        ("...xxx", 300, "most"),
        ("xx." * 20, 1, "most"),
        ("x..." * 15, 1, "some"),
        ("x" + "." * 19 + "x" + "." * 19 + "x.", 1, None),
        ("x" * 30 + "." * 30, 1, None),
    ],
)
def test_failed_probes_make_an_outage(pattern, step, outage):
    attempts = [
        Attempt(at * step, "refused" if it == "x" else None) for at, it in enumerate(pattern)
    ]
    found = probe_outage(attempts, attempts[-1].time)
    assert (found and ("most" if found.hits_most else "some")) == outage


def test_what_the_counters_do_not_explain_points_at_the_slow_dependency(web):
    itself = SlowDependency(f":{PORT}", PORT, 3.0, 0.02)
    finding = web.run(40, 0.4, slow=[itself, DB])["over_objective"]
    assert "db:5432 went from 10 ms to 400 ms" in finding.evidence
    assert finding.next_step == "look at db:5432 first"


def test_a_slow_peer_that_another_port_waits_for_is_not_the_services(web):
    finding = web.run(40, 0.4, slow=[DB], caller=PORT + 1)["over_objective"]
    assert "db:5432" not in finding.evidence + finding.next_step


@pytest.mark.parametrize(("caller", "is_named"), [(PORT, True), (PORT + 1, False)])
def test_a_service_with_no_port_names_only_what_its_busiest_port_waits_for(
    tmp_path, caller, is_named
):
    web = StagedService(tmp_path, labels=None)
    for _ in range(5):
        web.service.requests.take("here", RequestsRecord(web.now, [PortRequests(PORT, 50, True)]))
    web.run(1, 0.4, slow=[DB], caller=caller)
    assert (web.status.slow_dependency == DB) == is_named


@pytest.mark.parametrize(
    ("waiters", "is_named"),
    [
        ({"db:5432": [0]}, True),
        ({"db:5432": [1]}, False),
        ({"db:5432": []}, False),  # a batch job's
        ({"db:5432": [7]}, False),
        ({":3000": [0], "db:5432": [1]}, True),  # behind a proxy on the same host
    ],
)
def test_another_hosts_slow_peer_is_named_only_if_the_service_waits_for_it(web, waiters, is_named):
    ports = [ServedPort(subject=f":{it}", port=it) for it in (PORT, 3000)]
    calls = [Call(subject=it, address="", waiters=places) for it, places in waiters.items()]
    assert names_the_database(web, ports, calls) == is_named


@pytest.mark.parametrize(
    ("mean", "rate", "callers", "is_named"),
    [
        (0.5, 20, [0], True),
        (9, 20, [0], True),
        (0.1, 20, [0], False),
        (9, 0.5, [0], False),
        (0.5, 20, [], False),
    ],
    ids=["slower", "queueing too", "unharmed", "seldom called", "another unit's"],
)
def test_a_slow_peer_that_the_service_calls_is_named_if_it_shows(
    web, mean, rate, callers, is_named
):
    port = ServedPort(subject=f":{PORT}", port=PORT, rate=20, mean=mean, usual=0.1)
    call = Call(subject="db:5432", address="", rate=rate, mean=0.4, usual=0.01, callers=callers)
    assert names_the_database(web, [port], [call]) == is_named


def names_the_database(web, ports, calls):
    web.service.take_record("web2", CallsRecord(web.now, [], ports, calls))
    words = "slow_responses", "warning", "db:5432", "", "", ""
    measures = {"mean_seconds": 0.4, "usual_seconds": 0.01}
    finding = FindingRecord(web.now, "start", *words, 0, port=5432, measures=measures)
    web.service.take_record("web2", finding)
    web.run(1, 0.02)
    return web.status.slow_dependency == DB


def test_a_fleet_hosts_finding_names_the_dependency_until_it_ends_or_is_old(web):
    def report(event, subject, peer):
        words = "slow_responses", "warning", subject, "", "", ""
        measures = {"mean_seconds": 0.4, "usual_seconds": 0.01}
        record = FindingRecord(web.now, event, *words, 0, port=5432, peer=peer, measures=measures)
        web.service.dependencies.take_finding("web2", record)
        web.run(1, 0.02)
        return web.status.slow_dependency

    assert report("start", ":5432", None) is None  # a port that the host serves
    assert report("start", "db:5432", "10.0.0.9") == DB
    assert report("end", "db:5432", "10.0.0.9") is None
    assert report("ongoing", "db:5432", "10.0.0.9") == DB
    web.run(200, 0.02)
    assert web.status.slow_dependency is None


def test_a_service_names_no_dependency_of_another_hosts_container(web):
    words = "slow_responses", "warning", "shop/svc/db:5432", "", "", ""
    measures = {"mean_seconds": 0.4, "usual_seconds": 0.01}
    where = {"port": 5432, "peer": "10.96.0.9", "container": "pod shop/web-1"}
    record = FindingRecord(web.now, "start", *words, 0, measures=measures, **where)
    web.service.dependencies.take_finding("web2", record)
    finding = web.run(40, 0.4)["over_objective"]
    assert "(container) went from 10 ms to 400 ms" in finding.evidence
    assert "shop" not in f"{finding} {web.status}"


def test_hangs_and_slow_dependencies_stay_out_of_training_and_an_overload_stays_in(web):
    web.run(15, 0.41)  # before the dependency is named
    web.run(60, 0.42, slow=[DB])
    web.run(60, 0.02)
    web.run(20, 9.0, stuck=True)
    web.run(3, 12.0)  # the requests that it held up
    web.run(60, 0.02)
    web.run(30, 0.0201, slow=[DB])  # which this service does not feel
    web.run(30, 0.7, load=200, slow=[DB])
    assert {it.value for it in outside_incidents(web.labels)} == {0.02, 0.0201, 0.7}
    assert {it.incident for it in web.labels} == {
        None,
        "slow_dependency",
        "unanswered",
        "outage",
        "backlog",
    }


@pytest.mark.parametrize("model", [None, model_with_curve()], ids=["no model", "a model"])
def test_a_slow_dependency_costs_labels_only_while_the_service_feels_it(tmp_path, model):
    web, noisy = StagedService(tmp_path, model), [0.02] * 14 + [0.2]
    for second, measured in enumerate(noisy * 14):
        web.run(1, measured, slow=[DB] * (second > 90))
    assert outside_incidents(web.labels) == web.labels
    web.run(60, 0.4, slow=[DB])
    assert 0.4 not in {it.value for it in outside_incidents(web.labels)}


def test_little_room_is_a_warning_unless_measurements_belie_the_curve(web):
    assert web.predictions[-1].headroom == pytest.approx(0.8)
    assert web.run(90, 0.01, load=90) == {}
    finding = web.run(90, 0.09, load=90)["near_capacity"]
    assert finding.severity == "warning"
    assert "The load is 90 of 100 eth0_rxpck/s" in finding.evidence
    assert finding.next_step == "go from 1 to 2 servers, or shed load"


def test_a_steady_climb_is_warned_of_minutes_before_it_crosses(tmp_path):
    web = StagedService(tmp_path)
    for second in range(1500):
        if findings := web.run(1, 0.02 + second * 0.08 / 1500):
            break
    assert "latency is forecast at" in findings["near_capacity"].evidence
    assert 900 < second < 1380


def test_beyond_the_seen_load_it_says_so_and_its_interval_does_not_narrow(web):
    web.run(300, 0.02)
    web.run(1, None, load=200)
    record = web.predictions[-1]
    assert record.beyond_seen_load
    assert record.upper > 1.2 * record.prediction > 0.5
    status = SimpleNamespace(latency=LatencyStatus([record], [], (web.status,)))
    metrics = {(name, *labels): value for name, value, *labels in latency.samples(status)}
    assert metrics["beyond_seen_load", "web"] == 1
    assert metrics["latency_objective_seconds", "web"] == 0.1
    assert metrics["capacity_headroom_ratio", "web"] == record.headroom
    for ahead in "1m", "5m":
        ends = (
            metrics[f"forecast_latency{it}_seconds", "web", ahead]
            for it in ("_lower", "", "_upper")
        )
        lower, value, upper = ends
        assert lower <= value <= upper
        assert value == pytest.approx(0.02, rel=0.1)
