"""Calls whose address or port is changed on the way."""

import pytest

from tests.support.simulated_fleet import SimulatedFleet

VIP = "192.0.2.9"


def container(host, name, port, rate):
    subject, workload = f"container/{name}:{port}", f"container/{name}"
    host.serve(port, subject=subject, workload=workload, rate=rate, usual_rate=rate)
    return subject


def test_a_port_that_docker_publishes_under_another_number_is_one_place():
    fleet = SimulatedFleet()
    db, app = fleet["db"], fleet["app"].serve(80)
    name, _ = container(db, "pg", 5432, 11.0), container(db, "redis", 6379, 300.0)
    app.call(db, 15432, 80)
    fleet.run(2)
    names = {it.id: it.name for it in fleet.map.nodes}
    assert [names[it.callee] for it in fleet.map.edges] == [f"{name} on db"]
    db.find("not_answering", name, port=5432, container="container pg")
    app.harm_call(db, 15432, "not_answering")
    app.harm_port(80, "not_answering")
    assert fleet.run() == [("db", name, "not_answering")]


def test_of_two_like_containers_it_is_the_one_that_is_harmed():
    fleet = SimulatedFleet()
    db = fleet["db"]
    name, _ = container(db, "pg", 5432, 10.0), container(db, "mysql", 3306, 10.0)
    fleet["app"].call(db, 15432)
    fleet.run(2)
    assert "db:15432" in {it.name for it in fleet.map.nodes}
    db.find("not_answering", name, port=5432, container="container pg")
    fleet["app"].harm_call(db, 15432, "not_answering")
    assert fleet.run() == [("db", name, "not_answering")]


def behind_nat(**figures):
    fleet = SimulatedFleet()
    fleet["lb"].serve(443).call(fleet["app"].serve(80).call(VIP, 5432, 80), 80, 443)
    fleet["db"].serve(5432, **figures)
    fleet.run(2)
    return fleet


def stall_callers(fleet):
    fleet["app"].harm_call(VIP, 5432, "not_answering", "critical")
    fleet["app"].harm_port(80, "not_answering", "critical")
    fleet["lb"].harm_call(fleet["app"], 80, "not_answering", "critical")
    fleet["lb"].harm_port(443, "not_answering", "critical")


@pytest.mark.parametrize("first", ["db", "app"])
def test_an_outage_behind_nat_is_one_incident_from_its_start_to_its_end(first):
    fleet = behind_nat()
    steps = [lambda: fleet["db"].harm_port(5432, "not_answering", "critical")]
    steps.insert(first == "db", lambda: stall_callers(fleet))
    for step in steps:
        step()
        fleet.run(5)
    assert fleet.run(60) == [("db", ":5432", "not_answering")]
    assert "matched by rates and times" in " ".join(fleet.incidents[0].evidence)
    for host in sorted(fleet.hosts, key=lambda it: it != first):
        fleet[host].recover()
        fleet.run(8)
    assert len({it.incident for it in fleet.records if hasattr(it, "incident")}) == 1
    assert fleet.run() == []


@pytest.mark.parametrize(
    ("figures", "cause", "seconds"),
    [
        ({"usual_rate": 40.0}, "not_answering", 0),
        ({"usual": 0.2}, "not_answering", 0),
        ({}, "loss", 0),
        ({}, "not_answering", 60),
    ],
    ids=["another rate", "another time", "another harm", "another start"],
)
def test_an_unrelated_server_stays_apart(figures, cause, seconds):
    fleet = behind_nat(**figures)
    fleet["db"].harm_port(5432, cause, "critical")
    fleet.run(seconds)
    stall_callers(fleet)
    assert [it[0] for it in fleet.run()] == [VIP, "db"]


def test_neither_a_victim_nor_one_of_two_like_servers_is_taken_for_the_peer():
    fleet = behind_nat()
    stall_callers(fleet)
    assert [it[0] for it in fleet.run()] == [VIP]
    fleet["db"].harm_port(5432, "not_answering")
    fleet["other"].serve(3306).harm_port(3306, "not_answering")
    assert [it[0] for it in fleet.run()] == [VIP, "db", "other"]


@pytest.mark.parametrize("harmed", [["web2"], ["web1", "web2", "web3"]])
def test_the_members_behind_a_balancer_with_no_agent_page_once(harmed):
    fleet = SimulatedFleet()
    fleet["shop"].call(VIP, 80, rate=30.0, usual_rate=30.0)
    for name in "web1", "web2", "web3":
        fleet[name].serve(8080)
    fleet.run(2)
    fleet["shop"].harm_call(VIP, 80, "slow_responses", "critical")
    for name in harmed:
        fleet[name].harm_port(8080, "slow_responses", "critical")
    assert [it[0] for it in fleet.run()] == harmed
    assert len({it.page for it in fleet.incidents}) == 1
