"""What a service's card and a dependency's row say of a past moment."""

from types import SimpleNamespace

import pytest

from htl_agent.core.records import LabelRecord, ResponseEntry, ResponsesRecord
from htl_agent.latency.status import LatencyStatus, ServiceStatus
from htl_agent.sinks.journal import open_history
from htl_agent.web.latencies import past_endpoints, past_services
from tests.support.journals import finding, opened

SERVICE = ServiceStatus("kv", None, 1, [], None, None, None, None, None)
STATUS = SimpleNamespace(latency=LatencyStatus([], [], (SERVICE,)))
HANG, REFUSALS = range(940, 950), range(1030, 1070)


def records(at):
    is_hung = at in HANG
    if at not in REFUSALS:
        value = 5 if is_hung else 3 if at == 910 else 0.02
        yield LabelRecord(at, "kv", value, "s", incident="unanswered" if is_hung else None)
        yield ResponsesRecord(at, [ResponseEntry("client", 5432, value, "db", unanswered=is_hung)])
    for outage in HANG, REFUSALS:
        if event := {outage.start: "start", outage.stop: "end"}.get(at):
            yield finding(at, event, outage.start, "service_down", "critical", "kv")
            yield finding(at, event, outage.start, "not_answering", "critical", port=5432)


def shown(state_dir, at):
    with open_history(state_dir) as history:
        findings = history.findings(at, at)
        (service,) = past_services(STATUS, history, at, findings)
        return service, past_endpoints(history, at, findings, None)


@pytest.fixture(params=["as written", "folded"])
def state_dir(request, tmp_path):
    with opened(tmp_path) as journal:
        journal.write([it for at in range(900, 1300, 5) for it in records(at)])
        if request.param == "folded":
            journal.summarise()
            with journal.borrow() as store:
                for lane in "history", "responses":
                    assert store.evict(lane, through=store.marks[lane])
    assert shown(tmp_path, 1000)[0].is_folded == (request.param == "folded")
    return tmp_path


def test_the_last_answer_does_not_speak_for_a_service_that_refuses(state_dir):
    assert [shown(state_dir, at)[0].is_down for at in (1025, 1045, 1080)] == [False, True, False]


def test_a_folded_mean_does_not_hide_the_slowest_answer(state_dir):
    service, _ = shown(state_dir, 912)
    assert (service.peak if service.is_folded else service.measured) == 3


@pytest.mark.parametrize("state_dir", ["folded"], indirect=True)
def test_a_chart_has_a_folded_mean_at_all_of_its_times_and_at_no_other(state_dir):
    with open_history(state_dir) as history:
        series = history.series("label", 920, 1000, ["kv"], 80, spread=True)
    assert series.times.tolist() == [*range(920, 956), *range(960, 999), 999.5]
    # Only the minute from 900 holds the answer of 3 s.
    assert (series.mean[:, 0] > 0.1).tolist() == (series.times < 960).tolist()
    assert series.spread_seconds == 55


def test_a_wait_shows_only_for_the_moments_that_it_lasted(state_dir):
    for at, is_hung in (925, False), (945, True):
        service, (endpoint,) = shown(state_dir, at)
        assert (service.timed_out, endpoint.unanswered) == (is_hung, is_hung)
