"""Which place is blamed, on small fleets whose findings are given."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from htl_agent.core.findings import SEVERITIES, Cause, Harm, Observation, Subject
from htl_agent.incidents.symptoms import Service
from tests.support.simulated_fleet import (
    SimulatedFleet,
    apps_of,
    shop,
    slow_down_apps,
    stall_database,
)

LOSSY = {"network": 0.05, "mean": 0.06}


def test_the_deepest_harmed_server_is_the_root_of_all_findings():
    stall_database(fleet := shop())
    assert fleet.run() == [("db", ":5432", "not_answering")]
    (incident,) = fleet.incidents
    assert incident.summary == "lb:443 is slow because PostgreSQL on db:5432 stopped answering"
    assert incident.ruled_out == "It is not the network."
    assert len(incident.findings) == 11
    assert incident.victims[0] == "lb:443"
    assert {it.host for it in incident.findings if it.at_root} == {"db", "app1", "app2", "app3"}


def test_one_hosts_own_port_is_called_by_its_name_in_the_config():
    fleet = SimulatedFleet()
    host = fleet["shop"].serve(8080).call("127.0.0.1", 8443, 8080, subject="payments:8443")
    host.harm_call("127.0.0.1", 8443, mean=0.3)
    host.harm_port(8080, mean=0.3)
    fleet.run(2)
    (incident,) = fleet.incidents
    assert incident.summary == "shop:8080 is slow because payments on shop:8443 slowed down"
    assert incident.ruled_out == "It is not the network."


def test_one_slow_member_is_told_from_its_pool():
    fleet = shop()
    slow_down_apps(fleet, [fleet["app2"]])
    assert fleet.run() == [("app2", ":8000", "slow_responses")]
    assert "It is the only harmed member in a pool of 3." in fleet.incidents[0].evidence
    slow_down_apps(fleet, apps_of(fleet))
    assert len(fleet.run()) == 3
    assert {it.page for it in fleet.incidents} == {"app2"}
    assert all("All 3 of its pool are harmed" in " ".join(it.evidence) for it in fleet.incidents)


def test_servers_of_one_port_that_share_no_caller_page_apart():
    fleet = shop()
    fleet["wiki"].serve(80).call(fleet["other-db"].serve(5432), 5432, 80)
    stall_database(fleet)
    fleet["other-db"].harm_port(5432, "not_answering", "critical")
    fleet.run()
    assert {it.page for it in fleet.incidents} == {"db", "other-db"}


def test_unlike_services_that_one_caller_reaches_on_one_port_page_apart():
    fleet = shop()
    for name, store, port in ("orders", "db", 5432), ("prices", "cache", 6379):
        fleet["app1"].call(fleet[name].serve(8080).call(fleet[store], port, 8080), 8080, 8000)
        fleet[name].harm_port(8080, "not_answering", "critical")
    fleet.run(2)
    assert {it.page for it in fleet.incidents} == {"orders", "prices"}


def test_an_app_that_has_stopped_calling_its_healthy_database_is_the_root():
    fleet = shop()
    app = fleet["app1"].call(fleet["db"], 5432, 8000, rate=0.0)
    slow_down_apps(fleet, [app], "critical", 3.0)
    assert fleet.run() == [("app1", ":8000", "slow_responses")]
    assert "It has almost stopped calling db:5432." in fleet.incidents[0].evidence


def test_a_slow_path_is_told_from_a_slow_server_by_the_times_at_both_ends():
    fleet = shop()
    fleet["app1"].harm_call(fleet["db"], 5432, mean=0.3)
    assert fleet.run() == [("db", ":5432 from app1", "slow_responses")]
    (incident,) = fleet.incidents
    assert (incident.root.kind, incident.ruled_out) == ("path", "It is not the server.")
    assert "Calls from app1 take 300 ms, while db:5432 answers in 10 ms." in incident.evidence


def test_many_lossy_edges_are_one_bad_link():
    fleet = shop()
    app = fleet["app2"]
    app.harm_call(fleet["db"], 5432, "loss", **LOSSY)
    app.harm_call(fleet["cache"], 6379, "loss", **LOSSY)
    fleet["lb"].harm_call(app, 8000, "loss", **LOSSY)
    for name, port in ("app2", 8000), ("db", 5432), ("cache", 6379):
        fleet[name].harm_port(port, "loss")
    fleet["lb"].harm_port(443, mean=0.05)
    assert fleet.run() == [("app2", "link", "loss")]
    assert len(fleet.incidents[0].findings) == 7


def test_two_bad_links_behind_a_balancer_are_not_the_balancers():
    fleet = shop(apps=8)
    for app in fleet["app2"], fleet["app5"]:
        app.harm_call(fleet["db"], 5432, "loss", **LOSSY)
        fleet["lb"].harm_call(app, 8000, "loss", **LOSSY)
    assert fleet.run() == [("app2", "link", "loss"), ("app5", "link", "loss")]


def test_time_outs_from_a_full_accept_queue_are_the_servers():
    fleet = shop()
    fleet["db"].harm_port(5432, "accept_queue_full", "critical")
    for app in apps_of(fleet):
        app.harm_call(fleet["db"], 5432, "connect_timeout", "critical")
    assert fleet.run() == [("db", ":5432", "accept_queue_full")]


def test_two_hosts_alone_cannot_tell_whose_link_it_is():
    fleet = SimulatedFleet()
    fleet["web"].call(fleet["db"].serve(5432), 5432).harm_call(fleet["db"], 5432, "loss", **LOSSY)
    fleet.run(2)
    (incident,) = fleet.incidents
    assert (incident.root.host, incident.alternative.host) == ("db", "web")


def test_a_root_that_has_fallen_silent_is_named_as_that():
    fleet = shop()
    fleet["db"].is_up = False
    assert fleet.run(30) == []  # no user is harmed by an agent's silence
    for app in apps_of(fleet):
        app.harm_call(fleet["db"], 5432, "unreachable", "critical")
    slow_down_apps(fleet, apps_of(fleet), "critical")
    assert fleet.run() == [("db", "link", "unreachable")]
    (incident,) = fleet.incidents
    assert incident.root.is_silent
    assert incident.summary == "lb:443 is slow because db fell silent"
    assert not incident.ruled_out


def test_a_peer_with_no_agent_is_a_leaf_and_one_incident_for_all_its_callers():
    fleet = shop()
    for app in apps_of(fleet):
        subject = "billing:443" if app.name == "app1" else "192.0.2.9:443"
        app.call("192.0.2.9", 443, 8000, subject=subject)
        app.harm_call("192.0.2.9", 443, "connect_refused", "critical")
    assert fleet.run() == [("billing", "billing:443", "connect_refused")]
    assert (
        "billing has no agent, so the fault may also lie behind it." in fleet.incidents[0].evidence
    )


def test_an_address_that_two_servers_have_is_nobodys():
    fleet = SimulatedFleet()
    for name in "one", "two":
        fleet[name].serve(80).address = "172.17.0.1"
    fleet["web"].call("172.17.0.1", 80).harm_call("172.17.0.1", 80, "not_answering")
    assert fleet.run(2) == [("172.17.0.1", "172.17.0.1:80", "not_answering")]


def test_a_refusal_whose_port_the_kernel_forgot_joins_the_others():
    fleet = shop()
    fleet["app1"].harm_call(fleet["cache"], 6379, "connect_refused", "critical")
    address = fleet["cache"].address
    fleet["lb"].find("connect_refused", address, peer=address)
    assert fleet.run() == [("cache", ":6379", "connect_refused")]


def test_one_hung_pod_behind_a_service_is_named():
    fleet, front = SimulatedFleet(), ("10.96.0.5", 80)
    for number in 1, 2:
        pod = {"addresses": [f"10.244.{number}.4"], "fronts": [front], "workload": "shop/web"}
        fleet[f"node{number}"].serve(8080, subject="shop/web:8080", **pod)
    fleet["node1"].call(*front, subject="shop/svc/web:80", workload="shop/client")
    fleet["node1"].harm_call(*front, "not_answering")
    fleet["node2"].find("not_answering", "shop/web:8080", port=8080, container="pod shop/web-x2")
    assert fleet.run(2) == [("node2", "shop/web:8080", "not_answering")]
    assert "pod shop/web-x2" in fleet.incidents[0].summary


def test_two_servers_that_wait_for_each_other_give_the_first_and_the_other():
    fleet = SimulatedFleet()
    one, two = fleet["one"].serve(80), fleet["two"].serve(81)
    one.call(two, 81, 80), two.call(one, 80, 81)
    two.harm_port(81, "not_answering")
    fleet.run(2)
    one.harm_port(80, "not_answering")
    one.harm_call(two, 81, "not_answering"), two.harm_call(one, 80, "not_answering")
    assert fleet.run() == [("two", ":81", "not_answering")]
    assert fleet.incidents[0].alternative.host == "one"


def test_a_member_far_slower_than_a_shared_fault_explains_is_a_second_root():
    fleet = shop()
    for app in apps_of(fleet):
        app.harm_call(fleet["cache"], 6379, "connect_refused", "critical")
    slow_down_apps(fleet, [fleet["app3"]])
    assert fleet.run() == [
        ("app3", ":8000", "slow_responses"),
        ("cache", ":6379", "connect_refused"),
    ]


def test_a_victim_of_two_faults_makes_only_the_worse_one_page():
    fleet = shop()
    slow_down_apps(fleet, [fleet["app1"]])
    slow_down_apps(fleet, [fleet["app2"]], "critical")
    fleet.run()
    assert {it.root.host: it.severity for it in fleet.incidents} == {
        "app1": "warning",
        "app2": "critical",
    }


def test_a_host_that_slows_several_of_its_ports_is_their_root():
    fleet = shop()
    db = fleet["db"].serve(6432)
    db.find("host_memory", "memory")
    assert fleet.run() == []
    db.harm_port(5432)
    assert fleet.run() == [("db", ":5432", "slow_responses")]
    assert fleet.incidents[0].changes[0].startswith("A title, since just as this began")
    db.harm_port(6432)
    assert fleet.run() == [("db", "memory", "host_memory")]


def test_a_frozen_app_is_not_explained_by_the_answers_that_it_leaves_unread():
    fleet = shop()
    fleet["app1"].harm_port(8000, "not_answering", "critical")
    fleet["app1"].harm_call(fleet["cache"], 6379, "not_reading", waits=False)
    fleet["cache"].harm_port(6379, "peer_not_reading")
    assert fleet.run() == [("app1", ":8000", "not_answering")]


def test_a_caller_that_has_run_out_of_ports_is_the_root_and_not_its_peer():
    fleet = shop()
    fleet["app1"].harm_port(8000, "answers_changed", "critical")
    fleet["app1"].harm_call(fleet["cache"], 6379, "ports_exhausted", "critical")
    assert [it[::2] for it in fleet.run()] == [("app1", "ports_exhausted")]


def test_answers_that_vanish_on_their_way_to_one_host_are_its_link():
    fleet = shop()
    fleet["app1"].harm_call(fleet["db"], 5432, "not_answering", "critical")
    fleet["lb"].harm_call(fleet["app1"], 8000, "not_answering", "critical")
    fleet["db"].harm_port(5432, "mtu_black_hole")
    fleet["app1"].harm_port(8000, "mtu_black_hole", "critical")
    assert fleet.run() == [("app1", "link", "mtu_black_hole")]


def test_one_name_for_several_servers_blames_the_one_that_hangs():
    fleet = SimulatedFleet()
    first, second = fleet["db1"].serve(5432), fleet["db2"].serve(5432)
    fleet["app"].call(first, 5432, subject="db:5432", networks=["10.0.0.0/24"])
    fleet["app"].harm_call(first, 5432, "not_answering")
    assert fleet.run(2) == [("db", "db:5432", "not_answering")]
    second.harm_port(5432, "not_answering")
    assert fleet.run() == [("db2", ":5432", "not_answering")]


def test_an_old_warning_of_a_peer_does_not_explain_a_new_outage():
    fleet = shop()
    app = fleet["app1"].call("203.0.113.9", 443, 8000)
    app.harm_call("203.0.113.9", 443, waits=False)
    fleet.run(600)
    fleet["lb"].harm_call(app, 8000, "connect_refused", "critical")
    assert ("app1", ":8000", "connect_refused") in fleet.run()


def test_loss_on_the_way_from_a_few_of_many_callers_is_one_incident():
    fleet = shop(apps=12)
    for app in apps_of(fleet)[:3]:
        app.harm_call(fleet["db"], 5432, "loss", "critical", **LOSSY)
    assert fleet.run() == [("db", ":5432", "loss")]


def test_fronts_that_share_one_dependency_of_several_page_apart():
    fleet = SimulatedFleet()
    for name, own in ("wiki", "192.0.2.1"), ("shop", "192.0.2.2"):
        fleet[name].serve(443).call("192.0.2.9", 6379, 443).call(own, 5432, 443)
        fleet[name].harm_port(443, "not_answering", "critical")
    fleet.run(2)
    assert {it.page for it in fleet.incidents} == {"wiki", "shop"}


def test_a_container_is_reached_by_its_published_port_and_not_by_its_bridge_address():
    fleet, name = SimulatedFleet(), "container/pg:5432"
    db = fleet["db"].serve(5432, subject=name, workload="container/pg", addresses=["172.17.0.2"])
    db.find("not_answering", name, port=5432, container="container pg")
    fleet["app"].call(db, 5432).harm_call(db, 5432, "not_answering")
    fleet["other"].call("172.17.0.2", 5432).harm_call("172.17.0.2", 5432, "connect_refused")
    assert [it[:2] for it in fleet.run(2)] == [("172.17.0.2", "172.17.0.2:5432"), ("db", name)]


def test_what_changed_at_the_root_is_told():
    fleet = shop()
    fleet.run(100)
    fleet["app3"].leave()
    new = fleet["app4"].serve(8000, opened_at=fleet.now)
    fleet["lb"].call(new, 8000, 443)
    fleet.run(40)
    new.harm_port(8000, rate=35.0)
    fleet.run()
    assert fleet.incidents[0].changes == [
        "app4:8000 began to listen anew 40 s before this was found.",
        "Its load rose from 10 to 35 requests a second.",
        "app4 joined 39 s before this was found.",
        "The agent on app3 was stopped 40 s before this was found.",
    ]


def _checkout(fleet):
    fleet.services["fleet", "checkout"] = Service(lambda host: host.startswith("app"), 8000)
    fleet["lb"].find("over_objective", "checkout", "critical")
    fleet.own_findings = [fleet["lb"].findings.popitem()[1]]
    cause = Cause("over_objective", "", "")
    seen = Observation(cause, Subject("checkout", kind="service"), Harm.most_work, "It is slow", "")
    fleet.run()
    return fleet.pipeline.with_roots([seen])[0]


def test_a_service_over_its_objective_names_the_dependency_at_fault():
    stall_database(fleet := shop(), severity="warning")
    seen = _checkout(fleet)
    assert seen.evidence == "It is slow. The root: PostgreSQL on db:5432 stopped answering"
    (incident,) = fleet.incidents
    assert incident.summary.startswith("checkout is slow because PostgreSQL")
    assert incident.severity == "critical"


def test_it_names_a_host_that_has_been_slow_from_its_start():
    fleet = shop()
    fleet["app2"].serve(8000, mean=0.04, usual=0.04)
    assert "app2:8000" in _checkout(fleet).evidence
    assert fleet.run() == [("app2", ":8000", "over_objective")]


def test_a_service_that_nothing_explains_is_its_own_root():
    assert _checkout(fleet := shop()).evidence == "It is slow"
    assert fleet.run() == [("fleet", "checkout", "over_objective")]


_CAUSES = "slow_responses not_answering loss unreachable connect_refused not_reading reset"
_HOSTS = st.integers(0, 4)
_FINDINGS = st.tuples(
    st.integers(0, 30), st.sampled_from(_CAUSES.split()), st.sampled_from(SEVERITIES[:2])
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.tuples(_HOSTS, _HOSTS), max_size=10), st.lists(_FINDINGS, max_size=10))
def test_on_any_map_each_finding_is_in_an_incident_that_is_at_least_as_severe(edges, findings):
    fleet = SimulatedFleet()
    hosts = [fleet[f"h{it}"].serve(80 + it % 2) for it in range(5)]
    edges = [(hosts[a], hosts[b], 80 + b % 2) for a, b in edges if a != b]
    for caller, callee, port in edges:
        caller.call(callee, port, next(iter(caller.ports)))
    for place, cause, severity in findings:
        if place < len(edges):
            edges[place][0].harm_call(*edges[place][1:], cause, severity, mean=0.5)
        else:
            host = hosts[place % 5]
            host.harm_port(next(iter(host.ports)), cause, severity, mean=0.5)
    fleet.run(2)
    for host in hosts:
        for finding in host.findings.values():
            key = host.name, finding.cause, finding.subject
            severities = [
                SEVERITIES.index(it.severity)
                for it in fleet.incidents
                if key in {(m.host, m.cause, m.subject) for m in it.findings}
            ]
            assert min(severities, default=3) <= finding.rank, key


def test_a_victim_of_an_earlier_fault_neither_dates_a_later_one_nor_is_slow_because_of_it():
    fleet = SimulatedFleet()
    db, payments = fleet["db"].serve(5432), fleet["payments"].serve(8443)
    app = fleet["app"].serve(80).call(db, 5432, 80).call(payments, 8443, 80)
    db.harm_port(5432, mean=0.3), app.harm_call(db, 5432, mean=0.3), app.harm_port(80, mean=0.3)
    fleet.run(20)
    refused_at = fleet.now
    payments.serve(8443, closed_at=refused_at, rate=0.06)
    app.harm_call(payments, 8443, "connect_refused", "critical")
    fleet.run()
    later, earlier = fleet.incidents
    assert (earlier.start, later.start) == (refused_at - 20, refused_at)
    assert earlier.summary.startswith("app:80 is slow because PostgreSQL")
    assert later.summary.startswith("Calls from app:80 fail because payments:8443 began to refuse")
    (node,) = (it for it in fleet.map.nodes if it.name == "payments:8443")
    assert (node.mean, node.rate) == (None, 0)


def test_a_port_that_answers_and_has_its_slow_peer_is_no_victim_of_anothers_hung_one():
    fleet, db, cache = SimulatedFleet(), "192.0.2.1", "192.0.2.2"
    host = fleet["web"].serve(8080).serve(8081).call(db, 5432, 8080).call(cache, 6379, 8080)
    host.calls[cache, 6379].callers.append(1)  # one owner has both ports
    host.harm_call(db, 5432, mean=0.3), host.harm_port(8080, "slow_responses", "critical", mean=0.3)
    host.harm_call(cache, 6379, "not_answering", "critical", mean=20.0, rate=0.1, unanswered=True)
    host.harm_port(8081, "not_answering", "critical", mean=20.0, rate=0.1, unanswered=True)
    fleet.run(2)
    assert {(it.root.host, it.severity, *it.victims) for it in fleet.incidents} == {
        (db, "critical", "web:8080"),
        (cache, "critical", "web:8081"),
    }


def test_a_stuck_port_is_no_victim_of_refusals_that_another_program_gets():
    fleet, payments = SimulatedFleet(), "192.0.2.1"
    host = fleet["web"].serve(8080).serve(8081).call(payments, 8443, 8080)
    host.harm_call(payments, 8443, "connect_refused", mean=None, rate=0.0)
    host.calls[payments, 8443].waiters.append(1)
    host.harm_port(8081, "accept_queue_full", mean=90.0, unanswered=True)
    assert [it[:2] for it in fleet.run(2)] == [(payments, f"{payments}:8443"), ("web", ":8081")]


QUEUED = {"cause": "congested", "severity": "critical", "mean": 0.3, "network": 0.3}


@pytest.mark.parametrize("has_agent", [False, True])
@pytest.mark.parametrize(("harmed", "well"), [(1, 0), (2, 8)])
def test_the_paths_to_the_ports_of_one_address_are_one_incident(has_agent, harmed, well):
    fleet = SimulatedFleet()
    store = fleet["store"].serve(5432).serve(6379) if has_agent else "192.0.2.2"
    webs = [fleet[f"web{it}"].serve(80).serve(81) for it in range(harmed + well)]
    for web in webs:
        web.call(store, 5432, 80).call(store, 6379, 81)
    for port, served in (6379, 81), (5432, 80):
        for web in webs[:harmed]:
            web.harm_call(store, port, **QUEUED), web.harm_port(served, mean=0.3)
        fleet.run(60)
    (incident,) = fleet.incidents
    assert len(incident.findings) == 4 * harmed
    assert "It harms the calls to ports 5432 and 6379." in incident.evidence
    assert len({(it.incident, it.root) for it in fleet.records if hasattr(it, "root")}) == 1
    at_fault = {it.callee.rpartition(":")[2] for it in fleet.map.edges if it.role == "root"}
    assert at_fault == {"5432", "6379"}


def test_a_bad_path_to_an_address_hides_no_other_fault_there_or_elsewhere():
    fleet, store, other = SimulatedFleet(), "192.0.2.2", "192.0.2.3"
    web = fleet["web"].call(store, 5432).call(store, 6379).call(other, 5432)
    for number in range(10, 16):
        web.call(f"192.0.2.{number}", 443)
    web.harm_call(store, 5432, **QUEUED), web.harm_call(other, 5432, **QUEUED)
    web.harm_call(store, 6379, "not_answering", network=0.3)
    assert [it[1] for it in fleet.run(2)] == [f"{store}:5432", f"{store}:6379", f"{other}:5432"]


def test_loss_that_only_a_server_sees_on_two_of_its_ports_is_one_incident():
    fleet = SimulatedFleet()
    web = fleet["web"].serve(80).serve(443)
    web.harm_port(80, "loss"), web.harm_port(443, "loss", "critical")
    assert fleet.run(2) == [("web", ":443", "loss")]


@pytest.mark.parametrize(
    ("cause", "details", "local_rate", "is_victim"),
    [
        ("not_reading", {"also_seen": ["peer_not_reading"]}, None, False),
        ("peer_not_reading", {"peer": "127.0.0.1"}, None, False),
        ("slow_responses", {}, 10.0, False),
        ("slow_responses", {}, 1.0, True),  # only a probe is local
        ("peer_not_reading", {}, None, True),
    ],
)
def test_a_link_harms_no_port_whose_clients_are_on_its_host(cause, details, local_rate, is_victim):
    fleet = SimulatedFleet()
    web = fleet["web"].serve(80).call("192.0.2.2", 5432, 80)
    web.harm_call("192.0.2.2", 5432, **QUEUED), web.harm_port(80, "congested")
    if local_rate:
        web.serve(9900).call("127.0.0.1", 9900, subject=":9900", rate=local_rate)
    web.find(cause, ":9900", port=9900, **details)
    assert [it[1] for it in fleet.run(2)] == [":9900"] * (not is_victim) + ["link"]
    assert ("web:9900" in fleet.incidents[0].victims) == is_victim


def test_a_local_port_that_calls_over_a_bad_link_is_its_victim():
    fleet = SimulatedFleet()
    web = fleet["web"].serve(80).serve(8000).call("127.0.0.1", 8000, 80, subject=":8000")
    web.call("192.0.2.2", 5432, 8000).harm_call("192.0.2.2", 5432, waits=False, **QUEUED)
    web.harm_port(80, "congested"), web.harm_port(8000, "not_answering")
    assert fleet.run(2) == [("web", "link", "congested")]
