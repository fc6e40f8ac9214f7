"""An incident over time: one name from its onset to its end, whatever the reader goes through."""

import pytest

from htl_agent.core.records import IncidentRecord
from tests.support.simulated_fleet import apps_of, shop, slow_down_apps, stall_database

DATABASE = [("db", ":5432", "not_answering")]


def events(fleet):
    return [(it.event, it.root.host) for it in fleet.records if isinstance(it, IncidentRecord)]


def test_the_root_moves_deeper_as_findings_arrive_and_the_incident_stays():
    fleet = shop()
    fleet["lb"].harm_port(443)
    fleet.run(3)
    stall_database(fleet)
    assert fleet.run() == DATABASE
    assert events(fleet) == [("start", "lb"), ("ongoing", "db")]
    assert len({it.incident for it in fleet.records if isinstance(it, IncidentRecord)}) == 1


def test_a_root_that_gets_much_worse_is_recorded_before_its_reminder_is_due():
    fleet = shop()
    fleet["db"].harm_port(5432)
    for mean in 0.3, 0.33, 3.0:
        fleet["db"].find("slow_responses", ":5432", port=5432, measures={"mean_seconds": mean})
        fleet.run(15)
    assert [it.magnitude for it in fleet.records if isinstance(it, IncidentRecord)] == [0.3, 3.0]


def test_victims_that_recover_after_their_root_open_nothing():
    stall_database(fleet := shop())
    fleet.run(60)
    fleet["db"].recover()
    for app in apps_of(fleet):
        app.recover()
        app.harm_port(8000, severity="critical")
    assert fleet.run(25) == DATABASE
    for host in fleet.hosts.values():
        host.recover()
    assert fleet.run() == []
    assert {host for _, host in events(fleet)} == {"db"}
    assert fleet.records[-2].reason == "its findings have ended"


def test_a_victim_that_stays_harmed_becomes_a_root():
    stall_database(fleet := shop())
    fleet.run(60)
    for host in fleet.hosts.values():
        host.recover()
    slow_down_apps(fleet, [fleet["app1"]], "critical")
    assert fleet.run(45) == [("app1", ":8000", "slow_responses")]


def test_a_second_fault_opens_at_once_beside_a_settled_one():
    stall_database(fleet := shop())
    fleet.run(60)
    fleet["app1"].harm_call(fleet["cache"], 6379, "connect_refused", "critical")
    assert fleet.run() == [("cache", ":6379", "connect_refused"), *DATABASE]


def test_a_cause_that_has_paged_stays_while_it_still_shows():
    stall_database(fleet := shop(), "slow_responses")
    fleet.run(50)
    fleet["app1"].harm_call(fleet["db"], 5432, "not_answering", "critical")
    assert fleet.run() == [("db", ":5432", "slow_responses")]


def test_a_cause_that_changes_later_is_told_and_pages_no_second_time():
    fleet = shop()
    fleet["db"].harm_port(5432, "not_answering", "critical")
    fleet.run(50)
    fleet["db"].recover()
    fleet["db"].harm_port(5432, "accept_queue_full", "critical")
    assert fleet.run() == [("db", ":5432", "accept_queue_full")]
    assert fleet.incidents[0].page_cause == "not_answering"


def read_the_backlog(fleet):
    """Gives the roots that were open at any time meanwhile, and so could have paged."""
    fleet.is_connected = True
    return {root for _ in range(70) for root in fleet.run(1, backlog_pace=20)}


def recover(fleet, seconds):
    for host in fleet.hosts.values():
        host.recover()
    fleet.run(seconds)


def test_outages_that_came_and_went_while_the_reader_was_cut_off_are_recorded_and_page_nobody():
    fleet = shop()
    fleet.is_connected = False
    fleet.run(100)
    began = fleet.now
    stall_database(fleet)
    fleet.run(200)
    recover(fleet, 200)
    slow_down_apps(fleet, [fleet["app2"]])
    fleet.run(60)
    recover(fleet, 60)
    assert read_the_backlog(fleet) == set()
    records = [it for it in fleet.records if getattr(it, "event", "ongoing") != "ongoing"]
    assert [(it.event, it.root.host, round(it.time - began, -1)) for it in records] == [
        *(("start", "db", 0), ("end", "db", 200)),
        *(("start", "app2", 400), ("end", "app2", 460)),
    ]
    assert len(records[0].findings) == 11
    during = [it for it in fleet.records if hasattr(it, "nodes") and it.time < began + 100][-1]
    assert [it.name for it in during.nodes if it.role == "root"] == ["db:5432"]


@pytest.mark.parametrize("is_open", ["before", "after"])
def test_an_outage_of_which_a_part_was_seen_is_recorded_once(is_open):
    fleet = shop()
    fleet.is_connected = is_open == "before"
    fleet["db"].harm_port(5432, "not_answering", "critical", mean=5.0)
    fleet.run(30)
    fleet.is_connected = False
    fleet.run(30)
    root = dict(fleet["db"].findings)
    stall_database(fleet)
    fleet["db"].findings = root
    fleet.run(100)
    recover(fleet, 0)
    fleet["db"].findings = root if is_open == "after" else {}
    fleet.run(100)
    read_the_backlog(fleet)
    assert len({it.incident for it in fleet.records if hasattr(it, "incident")}) == 1


def test_one_that_is_open_stays_open_while_the_reader_is_cut_off():
    stall_database(fleet := shop())
    fleet.run(10)
    fleet.is_connected = False
    assert fleet.run(600) == DATABASE
    assert not fleet.incidents[0].root.is_silent


def test_a_finding_whose_end_was_lost_with_its_agent_runs_out():
    fleet = shop()
    fleet["db"].harm_port(5432, "not_answering")
    assert fleet.run(100) == DATABASE
    fleet["db"].findings.clear(), fleet["db"]._told.clear()
    assert fleet.run(90) == []


def test_after_a_restart_the_same_root_is_named_and_no_victim_first():
    stall_database(fleet := shop())
    fleet.run(10)
    fleet.restart()
    fleet.records.clear()
    fleet["db"].is_up = fleet["app1"].is_up = False
    assert fleet.run(3) == []
    fleet["db"].is_up = fleet["app1"].is_up = True
    assert fleet.run() == DATABASE
    assert events(fleet) == [("start", "db")]


def test_a_host_that_stays_down_keeps_its_name_through_hours_and_a_restart():
    fleet = shop(apps=2)
    fleet["db"].is_up = False
    for app in apps_of(fleet):
        app.harm_call(fleet["db"], 5432, "unreachable", "critical")
    fleet.run(3700)
    fleet.restart()
    assert fleet.run(20) == [("db", "link", "unreachable")]
    assert fleet.incidents[0].root.is_silent
    assert {host for _, host in events(fleet)} == {"db"}


def test_a_critical_member_does_not_page_in_the_name_of_one_with_a_warning():
    fleet = shop()
    slow_down_apps(fleet, [fleet["app1"], fleet["app2"]])
    fleet.run(60)
    slow_down_apps(fleet, [fleet["app2"]], "critical")
    fleet.run()
    assert [(it.severity, it.page) for it in fleet.incidents] == [
        ("critical", "app2"),
        ("warning", "app1"),
    ]
