import socket
from contextlib import closing

import pytest

from htl_agent.core.records import CallsRecord
from htl_agent.daemon.agent import Agent
from htl_agent.daemon.config import load_config
from htl_agent.incidents.pipeline import IncidentPipeline
from tests.support.simulated_fleet import (
    SimulatedFleet,
    apps_of,
    shop,
    slow_down_apps,
    stall_database,
)


def named(fleet):
    names = {it.id: it.name for it in fleet.map.nodes}
    edges = {(names[it.caller], names[it.callee]): it for it in fleet.map.edges}
    return {it.name: it for it in fleet.map.nodes}, edges


def test_both_ends_of_a_call_are_joined_under_the_agents_names():
    fleet = shop()
    fleet["app1"].call(fleet["db"], 5432, 8000, mean=0.012).call("192.0.2.9", 443, 8000)
    fleet.run(10)
    nodes, edges = named(fleet)
    edge = edges["app1:8000", "db:5432"]
    assert (edge.rate, edge.mean, edge.server_mean, edge.network) == (10, 0.012, 0.01, 0.0002)
    assert nodes["192.0.2.9:443"].kind == "leaf"
    assert {name for name, it in nodes.items() if it.unknown} == {"192.0.2.9:443", "lb:443"}


def test_a_large_pool_is_one_node_with_its_bad_member_apart():
    fleet = shop(apps=500)
    slow_down_apps(fleet, [fleet["app77"]])
    fleet.run()
    nodes, edges = named(fleet)
    assert {name: (it.members, it.role) for name, it in nodes.items()} == {
        "lb:443": (1, "victim"),
        "app*:8000": (499, None),
        "app77:8000": (1, "root"),
        "db:5432": (1, None),
        "cache:6379": (1, None),
    }
    assert edges["lb:443", "app*:8000"].rate == 4990
    assert [it.host for it in fleet.map.hosts if it.role == "root"] == ["app77"]


def test_the_way_from_the_root_to_its_victims_is_marked():
    stall_database(fleet := shop(apps=1))
    fleet.run()
    assert {ends for ends, it in named(fleet)[1].items() if it.role} == {
        ("lb:443", "app1:8000"),
        ("app1:8000", "db:5432"),
    }


def test_a_host_that_said_goodbye_leaves_the_map_once_nothing_calls_it():
    fleet = shop()
    fleet["app3"].leave()
    del fleet["lb"].calls[fleet["app3"].address, 8000]
    fleet.run(25)
    assert "app3:8000" not in named(fleet)[0]
    assert "app3" not in {it.host for it in fleet.map.hosts}


@pytest.mark.parametrize(("watches", "hosts"), [("true", ["fleet"]), ("false", [])])
def test_a_fleets_agent_is_among_the_hosts_only_if_it_watches_its_own(tmp_path, watches, hosts):
    (tmp_path / "agents.json").write_text("[]")
    (path := tmp_path / "agent.toml").write_text(
        f'hostname = "fleet"\nfleet.agent_files = ["agents.json"]\n'
        f"host.findings = false\ntcp.enabled = {watches}"
    )
    config = load_config(path, listen="127.0.0.1:0", state_dir=tmp_path)
    with socket.create_server(("127.0.0.1", 0)), closing(Agent(config)) as agent:
        assert [it.host for it in agent.status.incidents.map.hosts] == hosts


def test_a_lone_host_draws_its_map_only_while_it_has_an_incident():
    host, pipeline = SimulatedFleet()["db"].serve(5432), IncidentPipeline("db")

    def poll(now):
        calls = CallsRecord(now, [host.address], [*host.ports.values()], [])
        records = pipeline.poll(calls, [*host.findings.values()], None, {}, now)
        return [type(it).__name__ for it in records], pipeline.status.map is not None

    assert poll(10) == ([], False)
    host.harm_port(5432)
    assert poll(20) == (["IncidentRecord", "MapRecord"], True)
    host.recover()
    assert poll(30) == (["IncidentRecord"], False)


def test_each_caller_that_sees_the_fault_is_hurt_and_keeps_a_marked_arrow():
    """The page leaves out an unmarked arrow that carries nothing."""
    fleet = shop()
    for app in apps_of(fleet):
        refused = {"rate": 0.0, "mean": None, "usual": None, "waits": False}
        app.harm_call(fleet["cache"], 6379, "connect_refused", "critical", **refused)
    fleet["app1"].harm_port(8000, "answers_changed", "critical")
    fleet["app1"].calls[fleet["cache"].address, 6379].waiters.append(0)
    fleet.run(60)
    (incident,) = fleet.incidents
    assert incident.summary.startswith("app1:8000 is failing because Redis")
    assert incident.victims == ["app1:8000", "app2:8000", "app3:8000"]
    marked = {ends for ends, it in named(fleet)[1].items() if it.role}
    assert marked == {(it, "cache:6379") for it in incident.victims}
    fleet["app2"].harm_port(8000, "accept_queue_full", "critical")
    assert len(fleet.run()) == 2  # a fault of its own is not taken for the trail of this one
    assert named(fleet)[1]["app2:8000", "cache:6379"].role == "victim"
