import shutil
import time
import tracemalloc
from math import inf

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from htl_agent.core.records import LabelRecord, ResponseEntry, ResponsesRecord
from htl_agent.core.rows import HostRow
from htl_agent.sinks.journal import open_history, timeline
from htl_agent.sinks.journal.entries import ForeignRecord, ForeignRow, pack_names
from htl_agent.sinks.journal.summaries import Totals
from tests.support.journals import finding, flow, host_rows, incident, opened, prediction

HOUR, DAY = 3600, 86_400
EVENTS = ("start", "end")


def load(times, value=lambda time: 1.0):
    return [HostRow(float(time), ("load", "idle"), np.array([value(time), 0])) for time in times]


def spans(past, since, until):
    return [(it.cause, it.start, it.end) for it in past.findings(since, until)]


@pytest.mark.parametrize("is_summarised", [False, True])
@pytest.mark.parametrize("step", [1, 10, 60])
def test_coverage_shows_each_gap_at_any_poll_interval(tmp_path, step, is_summarised):
    stretches = [(0, 1000 * step), (1008 * step, 1100 * step), (5000 * step, 5100 * step)]
    with opened(tmp_path) as journal:
        for start, end in stretches:
            journal.write(load(range(start, end + 1, step)))
        if is_summarised:
            journal.summarise()
    with open_history(tmp_path) as past:
        assert past.coverage() == stretches
        assert past.extent() == (0, 5100 * step)
        assert past.coverage(500.5 * step, 500.5 * step) == [(500.5 * step, 500.5 * step)]
        assert past.coverage(1002 * step, 1006 * step) == []


@pytest.mark.parametrize("span", [HOUR, DAY, 14 * DAY])
def test_a_series_is_bounded_and_keeps_gaps_peaks_and_lows(tmp_path, span):
    times = [*range(1500), *range(2700, HOUR)]
    with opened(tmp_path) as journal:
        journal.write(load(times, lambda time: {700: 99, 3000: -5, HOUR - 1: 7}.get(time, 1)))
        journal.summarise()
        with open_history(tmp_path) as past:
            series = past.series("host", 0, span, ["load", "absent"], points=700)
    assert series.names == ("load",)
    (gap,) = np.flatnonzero(np.isnan(series.mean[:, 0]))
    assert series.times[gap - 1] < 1500 < series.times[gap] < 2700 <= series.times[gap + 1]
    assert len(series.times) <= 701 and (np.diff(series.times) > 0).all()
    assert (np.nanmin(series.low), np.nanmax(series.peak), series.peak[-1, 0]) == (-5, 99, 7)
    assert np.nanmedian(series.mean) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("span", [600, DAY])
def test_labels_and_predictions_are_in_seconds_and_only_where_measured(tmp_path, span):
    with opened(tmp_path) as journal:
        for moment in range(0, 600, 15):
            labels = [LabelRecord(moment, "kv", 5, "ms"), LabelRecord(moment, "video", 30, "fps")]
            journal.write([*labels, prediction(moment)])
        journal.summarise()
    with open_history(tmp_path) as past:
        labels, predicted = (past.series(kind, 0, span) for kind in ("label", "prediction"))
    assert labels.names == ("kv", "video")
    assert 1 < len(labels.times) <= 40 and np.allclose(labels.mean, [0.005, 30])
    assert predicted.names == ("kv/prediction", "kv/lower", "kv/upper")
    assert np.allclose(predicted.mean, [0.004, 0.003, 0.006])


def test_rows_with_no_summaries_are_sampled_over_a_long_span(tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "MAX_ROWS", 100)
    monkeypatch.setattr("htl_agent.sinks.journal.writer.summarise_backlog", lambda *_: True)
    with opened(tmp_path) as journal:
        journal.write(load(range(3000)))
    with open_history(tmp_path) as past:
        series = past.series("host", 0, 3000, points=2000)
    assert 50 < len(series.times) <= 100 and series.times[-1] > 2900
    assert (series.mean[:, 0] == 1).all()


@pytest.mark.parametrize("is_summarised", [False, True])
def test_findings_are_those_open_at_the_time_with_their_evidence_then(tmp_path, is_summarised):
    with opened(tmp_path) as journal:
        journal.write(
            [finding(102, "start", 100), finding(160, "ongoing", 100, "loss", "critical")]
        )
        journal.write([finding(at, "ongoing", 100) for at in range(220, 3 * HOUR, 60)])
        journal.write([finding(3 * HOUR, "end", 100, reason="it no longer shows")])
        journal.write([finding(5 * HOUR + it, event, 5 * HOUR) for it, event in enumerate(EVENTS)])
        if is_summarised:
            journal.summarise()
    with open_history(tmp_path) as past:
        assert spans(past, 99, 99) == spans(past, 4 * HOUR, 4.5 * HOUR) == []
        assert spans(past, 101, 101) == spans(past, HOUR, HOUR) == [("loss", 100, 3 * HOUR)]
        assert len(spans(past, -inf, inf)) == 2
        for since, until, shown in [
            (130, 130, ("warning", "seen at 102")),
            (170, 170, ("critical", "seen at 160")),
            (0, HOUR, ("critical", "seen at 160")),
            (0, 14 * DAY, ("critical", "seen at 160")),
        ]:
            first = past.findings(since, until)[0]
            assert (first.severity, first.evidence) == shown
        assert [it.start for it in past.findings(0, DAY, limit=1)] == [100]


def test_a_span_shows_a_finding_at_its_worst_and_not_as_it_fades(tmp_path):
    means = {100: 0.2, 110: 0.9, 170: 0.3}
    with opened(tmp_path) as journal:
        journal.write([finding(at, "ongoing", 99, measures={"s": it}) for at, it in means.items()])
        journal.write([finding(180, "end", 99, reason="the agent stopped, and it may go on")])
    with open_history(tmp_path) as past:
        assert [(it.as_of, it.may_go_on) for it in past.findings(0, 900)] == [(110, True)]


def test_the_worst_is_told_by_the_main_measure_also_of_an_incident_that_worsens_late(tmp_path):
    means = {100: 0.2, 160: 0.3, 400: 3.0, 460: 2.5, 520: 0.4}
    with opened(tmp_path) as journal:
        for at, mean in means.items():
            measures = {"mean_seconds": mean, "network_seconds": 0.03 + at / 1e6}
            journal.write([finding(at, "ongoing", 100, measures=measures)])
            journal.write([incident(at, "ongoing", 100, magnitude=mean)])
    with open_history(tmp_path) as past:
        assert [it.as_of for it in past.findings(0, 900)] == [400]
        assert [it.record.time for it in past.incidents(0, 900)] == [400]


def test_a_short_span_holds_only_its_own_findings_in_memory(tmp_path):
    with opened(tmp_path) as journal:
        for start in range(0, 4 * HOUR, HOUR):
            times = range(start, start + HOUR, 2)
            journal.write([finding(at + 9 * it, EVENTS[it], at) for at in times for it in (0, 1)])
        journal.summarise()
    with open_history(tmp_path) as past:
        tracemalloc.start()
        found = past.findings(2 * HOUR, 2 * HOUR + 100)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert [it.start for it in found] == [*range(2 * HOUR - 8, 2 * HOUR + 101, 2)]
    assert peak < 2e6


def test_a_wait_for_an_answer_is_no_measurement(tmp_path):
    hung = ResponseEntry("client", 5432, 30.0, "db", unanswered=True)
    with opened(tmp_path) as journal:
        journal.write(
            [LabelRecord(9, "kv", 9, "s", incident="unanswered"), ResponsesRecord(9, [hung])]
        )
    with open_history(tmp_path) as past:
        assert past.series("label", 0, 60).names == ("kv/unanswered",)
        assert past.series("responses", 0, 60).names == ("db:5432/unanswered",)


def test_a_finding_that_a_crash_left_open_ends_at_the_last_poll(tmp_path):
    live, crashed = tmp_path / "live", tmp_path / "crashed"
    with opened(live) as journal:
        journal.write([*load(range(500)), finding(102, "start", 100)])
        with open_history(live) as past:
            assert spans(past, 600, 600) == [("loss", 100, None)]
        with journal.borrow():
            shutil.copytree(live, crashed)
    with open_history(crashed) as past:
        assert spans(past, 0, 600) == [("loss", 100, 499)]
    with opened(crashed) as journal:
        journal.write(load(range(501, 2000)))
        journal.summarise()
        with open_history(crashed) as past:
            assert spans(past, 0, 600) == [("loss", 100, 499)]
            assert spans(past, 600, 600) == []


def test_the_present_has_data_only_while_an_agent_runs(tmp_path):
    def covers_now():
        with open_history(tmp_path) as past:
            return bool(past.coverage(now, now))

    now = time.time()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: now)
        with opened(tmp_path) as journal:
            journal.write(load([now - 6, now - 5]))
            assert covers_now()
        assert not covers_now()


def test_a_fleets_hosts_are_kept_apart(tmp_path):
    with opened(tmp_path / "fleet") as journal:
        for row in host_rows(range(2000), width=2):
            hosts = ["a", "b"] if row.time <= 130 else ["a"]
            journal.append([ForeignRow(host, row, pack_names(row.names)) for host in hosts])
        journal.write([ForeignRecord("b", finding(102, "start", 100))])
        journal.summarise()
    with open_history(tmp_path / "fleet") as past:
        assert (past.hosts(), past.hosts(1500)) == (["a", "b"], ["a"])
        assert [past.coverage(host=host) for host in "ab"] == [[(0, 1999)], [(0, 130)]]
        assert [(it.host, it.end) for it in past.findings(0, DAY)] == [("b", 130)]
        assert past.findings(0, DAY, host="a") == []
        assert past.series("host", 0, DAY, host="b").peak[:, 0].max() == 130


def test_flows_at_a_moment_are_those_with_a_fault_then(tmp_path):
    ended, other = flow(130), flow(110)
    ended.event, other.peer = "end", "192.0.2.9:80"
    with opened(tmp_path) as journal:
        journal.write([flow(100), other, ended])
    with open_history(tmp_path) as past:
        assert [len(past.flows_at(at)) for at in (99, 100, 120, 140, 400)] == [0, 1, 2, 1, 0]
        assert past.flows_at(120, limit=1) == [other]
        assert past.records("flow", 0, 200, limit=2) == [flow(100), other]
        assert past.records("network", 0, 200) == []


def test_a_journal_that_is_not_set_up_yet_is_empty(tmp_path):
    (tmp_path / "journal.sqlite").touch()
    with open_history(tmp_path) as past:
        assert past.extent() is None and past.series("host", 0, DAY).names == ()
        assert past.coverage() == past.findings(0, 1) == past.flows_at(0) == past.hosts() == []


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.dictionaries(st.sampled_from("abc"), st.floats(-1e9, 1e9) | st.just(np.nan))))
def test_totals_are_each_names_mean_low_and_peak(rows):
    totals = Totals()
    for row in rows:
        totals.add(tuple(row), np.array([[*row.values()]], float), 1)
    for name, column in totals.columns.items():
        values = [row[name] for row in rows if not np.isnan(row.get(name, np.nan))] or [np.nan]
        expected = np.mean(values), min(values), max(values)
        np.testing.assert_allclose(totals.result()[:, column], expected, atol=1e-3)
