"""Pods are judged one by one, and named and shown by their workload."""

from types import SimpleNamespace

import pytest

from htl_agent.core.findings import Subject
from htl_agent.flows.measure.workloads import is_in_transit, with_names
from htl_agent.flows.owners import Whereabouts
from htl_agent.sources.cluster import Phase, Pod
from htl_agent.sources.namespaces.names import Guest, Names
from tests.support.simulated_requests import PEER, Service, World

WEB = "shop/web:8080"


class Node(World):
    """A conversation's `uid` is its namespace here."""

    def __init__(self, peers=None):
        self.names, self.has_ready_sibling = Names(), True
        services = SimpleNamespace(
            name_at=lambda address, _: "shop/svc/db" if address == PEER else None,
            is_spare=lambda _: self.has_ready_sibling,
        )
        self.names.cluster = SimpleNamespace(pods={}, services=services)
        super().__init__(peers)

    def pod(self, number, workload="web", phase=Phase.ready):
        pod = Pod(
            "shop", f"{workload}-{number}", f"shop/{workload}", "", phase, (f"10.0.0.{number}",)
        )
        guest = Guest(pod.title, pod.workload, pod.addresses, pod)
        self.names.guests = self.names.guests | {number: guest}
        self.names.cluster.pods[pod.addresses[0]] = pod

    def serve(self, number, workload="web", seconds=0.02, phase=Phase.ready, state="answering"):
        self.pod(number, workload, phase)
        service = Service(self, seconds)
        service.state = state
        self.start(service, 8080, 4, ["server"], uid=number)
        return service

    def stop(self, number):
        self._events = sorted(it for it in self._events if it[1][4][1] != number)
        self._open = {key: it for key, it in self._open.items() if it[0].ends["uid"] != number}
        self.pod(number, phase=Phase.leaving)

    def _read(self, connection, now):
        for end in connection[:2]:
            end.ends["namespace"] = end.ends["uid"]
        return super()._read(connection, now)

    def _poll(self):
        examine = self.engine.examine

        def with_names(samples, *rest):
            samples[-1].names = self.names
            examined = examine(samples, *rest)
            owners = Whereabouts(SimpleNamespace(in_background=lambda _: None))
            examined.observations = owners.added_to(examined, self.now)
            return examined

        self.engine.examine = with_names
        super()._poll()
        del self.engine.examine

    def shown(self):
        return {(it.subject, it.workload): it for it in self.pipeline.status.endpoints}


@pytest.fixture
def node():
    return Node()


def test_two_apps_on_one_port_are_two_subjects_and_two_pods_are_one(node):
    node.serve(1), node.serve(2), node.serve(3, "cart", seconds=0.1)
    node.run(35)
    web, cart = node.shown()[WEB, "shop/web"], node.shown()["shop/cart:8080", "shop/cart"]
    assert len(node.shown()) == 2
    assert (web.rate, web.mean, web.peer) == (pytest.approx(36, 0.15), pytest.approx(0.02, 0.3), "")
    assert (cart.rate, cart.mean) == (pytest.approx(13, 0.2), pytest.approx(0.1, 0.3))


def test_one_hung_pod_is_named_and_is_a_warning_once_its_service_does_without_it(node):
    _, second = node.serve(1), node.serve(2)
    node.run(35)
    second.state = "stopped"
    node.run(20)
    (finding,) = node.findings
    assert (finding.subject, finding.severity) == (WEB, "critical")
    assert finding.container == "pod shop/web-2"
    assert "In pod shop/web-2." in finding.evidence
    assert "`kubectl -n shop logs web-2`" in finding.next_step
    assert not node.shown()[WEB, "shop/web"].unanswered

    node.pod(2, phase=Phase.unready)
    node.has_ready_sibling = False
    node.run(10)
    assert node.severities() == {WEB: "critical"}
    node.has_ready_sibling = True
    node.run(10)
    assert node.severities() == {WEB: "warning"}

    second.state = "answering"
    node.pod(2)
    for _ in range(40):
        node.run(1)
        assert node.severities().get(WEB) != "critical"
    assert not node.findings


@pytest.mark.parametrize(
    ("phase", "is_named"),
    [(Phase.starting, False), (Phase.leaving, False), (Phase.ready, True), (Phase.unready, True)],
)
def test_a_pod_may_leave_requests_unread_only_while_it_starts_or_ends(node, phase, is_named):
    node.serve(1, phase=phase, state="stopped")
    node.run(25)
    assert node.opened == ({("not_answering", WEB)} if is_named else set())


def test_a_rollout_keeps_the_series_and_a_slow_release_does_not_become_usual(node):
    node.serve(1)
    node.run(35)
    before = node.shown()[WEB, "shop/web"].histogram.counts[-1]
    node.serve(2, seconds=0.3)
    node.stop(1)
    node.run(25)
    assert node.shown().keys() == {(WEB, "shop/web")}
    assert node.shown()[WEB, "shop/web"].histogram.counts[-1] > before
    assert [(it.cause, it.container) for it in node.findings] == [
        ("slow_responses", "pod shop/web-2")
    ]


def test_pods_that_read_the_agents_are_neither_shown_nor_judged(node):
    node.meter.own_port = 19847
    node.pod(1, "fleet")
    node.start(agents := Service(node, 0.005, timeout=3), 19847, 4, ["client"], uid=1)
    node.run(35)
    agents.state = "hung"
    node.run(20)
    assert not (node.shown() or node.opened)


def test_the_probes_of_a_pod_that_has_gone_keep_its_name_and_their_excuse(node):
    namespaces = SimpleNamespace(channels={}, hurry=lambda: None)
    node.pod(1)
    node.names.update(namespaces, 0)
    node.names.cluster.pods = {}
    probe = Subject("10.0.0.1:8080", 8080, "10.0.0.1", "peer")
    for time, name in (1, WEB), (700, probe.name):
        namespaces.channels = {}
        node.names.update(namespaces, time)
        assert with_names(probe, 0, node.names).name == name
        assert is_in_transit(probe, 0, node.names) is (name == WEB)


@pytest.mark.parametrize(("peers", "name"), [(None, "shop/svc/db"), ({"main": PEER}, "main")])
def test_a_peer_is_its_service_even_for_a_pod_that_cannot_start_without_it(peers, name):
    node = Node(peers)
    node.pod(1, phase=Phase.starting), node.pod(2, "cart")
    broken = Service(node, 0.005, timeout=3)
    for number, database in (1, broken), (2, Service(node, 0.005)):
        node.start(database, 5432, 4, ["client"], uid=number)
    node.run(35)
    assert node.shown().keys() == {(f"{name}:5432", it) for it in ("shop/web", "shop/cart")}
    broken.state = "hung"
    node.run(20)
    (finding,) = node.findings
    assert (finding.subject, finding.peer) == (f"{name}:5432", PEER)
    assert "Seen from pod shop/web-1" in finding.evidence


@pytest.mark.parametrize("warms_up", [True, False])
def test_a_new_pod_may_be_five_times_slower_for_its_first_minutes_only(node, warms_up):
    node.serve(1)
    node.run(35)
    new = node.serve(2, seconds=0.1)
    node.stop(1)
    node.run(120)
    new.seconds = 0.02 if warms_up else 0.1
    assert not node.opened
    node.run(110)
    assert node.opened == (set() if warms_up else {("slow_responses", WEB)})
