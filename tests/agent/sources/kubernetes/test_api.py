"""Names from the replies that a real API server gave."""

import subprocess
import sys
from contextlib import closing
from functools import partial
from itertools import groupby

import httpx2
import pytest
from lightkube.resources import core_v1, discovery_v1

from htl_agent.core.errors import InputError
from htl_agent.daemon.cluster import join_cluster
from htl_agent.daemon.config import load_config
from htl_agent.daemon.fleet import discoveries_of
from htl_agent.sources.cluster import KubernetesSettings, Phase, with_pod_named
from htl_agent.sources.fleet.discovery import PartlyDiscovered
from htl_agent.sources.kubernetes.pods import pod_of
from htl_agent.sources.kubernetes.services import Services
from tests.support import kubernetes
from tests.support.kubernetes import RECORDED
from tests.support.programs import wait_for

WEB_ADDRESS = RECORDED["services"]["list"]["items"][1]["spec"]["clusterIP"]
HUNG = RECORDED["pods"]["watch"][0]["object"]["metadata"]["name"]
FORBIDDEN = {"kind": "Status", "code": 403, "message": "pods is forbidden", "reason": "Forbidden"}


@pytest.fixture
def cluster(api):
    settings = KubernetesSettings(enabled=True, account_dir=api.account_dir)
    with closing(join_cluster(settings, "node1")) as cluster:
        wait_for(lambda: api.is_watched, "the watches")
        yield cluster


def workloads(cluster):
    return sorted(it.workload.partition("/")[2] for it in cluster.pods.values())


def test_pods_go_by_their_deployment_and_addresses_by_their_service(cluster):
    assert workloads(cluster) == ["cart", "front", "web", "web"]
    assert cluster.pods["10.244.0.5"].title == "pod cluster-dev/web-675fc85dcd-bw8gj"
    named = cluster.services.name_at
    assert named(WEB_ADDRESS, 80) == named("10.244.0.5", 8080) == "cluster-dev/svc/web"
    assert named(WEB_ADDRESS, None) == "cluster-dev/svc/web"  # a refused call may lack its port
    assert named("10.244.0.5", 9090) is named("10.244.0.4", 8080) is None
    assert cluster.services.fronts("10.244.0.5", 8080) == [(WEB_ADDRESS, 80)]


def test_a_process_or_cgroup_that_a_finding_names_gets_its_pod(api, cluster):
    pod = api.lists["pods"][0]
    short_id = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")[
        :12
    ]
    cgroup = f"/kubepods.slice/kubepods-pod{pod['metadata']['uid'].replace('-', '_')}.slice"
    title = "pod cluster-dev/cart-7c4ff7647d-9krj5"
    assert with_pod_named(f"java (7), container {short_id}, 2 GB", cluster) == (
        f"java (7), container app of {title}, 2 GB"
    )
    assert with_pod_named(cgroup, cluster) == title
    assert with_pod_named("nginx.service", cluster) == "nginx.service"


def test_it_only_lists_and_watches_and_asks_for_its_own_nodes_pods(api, cluster):
    assert {(path, query.get("fieldSelector")) for path, query in api.requests} == {
        ("/api/v1/pods", "spec.nodeName=node1"),
        ("/api/v1/services", None),
        ("/apis/discovery.k8s.io/v1/endpointslices", None),
    }
    assert len(api.requests) == 6


def test_a_rollout_and_a_scale_in_leave_one_pod_and_nothing_of_the_others(api, cluster):
    for kind, replies in RECORDED.items():
        for event in replies["watch"]:
            api.send(kind, event)
    left = "10.244.0.7"
    wait_for(lambda: left in cluster.pods and len(cluster.by_uid) == 3, "the last pod's end")
    wait_for(lambda: cluster.services.fronts(left, 8080), "the new endpoint")
    wait_for(lambda: not cluster.services.name_at("10.244.0.6", 8080), "the last endpoint's end")
    assert workloads(cluster) == ["cart", "front", "web"]
    assert not cluster.services.name_at("10.244.0.5", 8080)


def test_a_pod_that_hangs_is_told_from_one_that_starts():
    pods = (core_v1.Pod.from_dict(it["object"]) for it in RECORDED["pods"]["watch"])
    phases = (pod_of(it).phase for it in pods if it.metadata.name == HUNG)
    assert [it.name for it, _ in groupby(phases)] == [
        *("starting", "ready", "unready", "ready", "leaving")
    ]


@pytest.mark.parametrize(
    ("state", "last", "phase"),
    [
        (
            {"waiting": {"reason": "CrashLoopBackOff"}},
            {"exitCode": 1, "reason": "Error"},
            "unready",
        ),
        ({"terminated": {"exitCode": 1, "reason": "Error"}}, None, "unready"),
        (None, {"exitCode": 137, "reason": "OOMKilled"}, "unready"),
        (None, {"exitCode": 0, "reason": "Completed"}, "unready"),  # as after a failed probe
        (None, {"exitCode": 255, "reason": "Unknown"}, "starting"),  # the node has rebooted
        (None, None, "starting"),
    ],
)
def test_a_pod_that_crashes_is_not_excused_as_starting(state, last, phase):
    it = kubernetes.pod("web", "web-1", "10.244.0.2", is_ready=False)
    container = it["status"]["containerStatuses"][0]
    container |= {"state": state or container["state"], "lastState": {"terminated": last}}
    assert pod_of(core_v1.Pod.from_dict(it)).phase.name == phase


def test_an_unready_pod_is_spare_only_while_its_service_has_a_ready_one():
    services, key = Services(), ("cluster-dev", "web")
    services.put_service(key, core_v1.Service.from_dict(kubernetes.service("web", "10.96.0.9")))
    for is_other_ready in True, False:
        it = kubernetes.endpoints("web", ["10.244.0.2", "10.244.0.3"])
        it["endpoints"][0]["conditions"] = {"ready": False}
        it["endpoints"][1]["conditions"] = {"ready": is_other_ready}
        services.put_slice(key, discovery_v1.EndpointSlice.from_dict(it))
        assert services.is_spare("10.244.0.2") is is_other_ready


@pytest.mark.parametrize(
    ("kind", "owner", "name", "workload"),
    [
        ("StatefulSet", "db", "db-0", "db"),
        ("DaemonSet", "log-shipper", "log-shipper-x2x4z", "log-shipper"),
        ("Job", "backup-29871234", "backup-29871234-abcde", "backup"),
        ("Job", "migrate-42", "migrate-42-abcde", "migrate-42"),
        ("ReplicaSet", "by-hand", "by-hand-abcde", "by-hand"),
        ("Node", "node1", "etcd-node1", "etcd"),
        (None, None, "debug", "debug"),
    ],
)
def test_each_kind_of_workload_has_a_name_that_lasts(kind, owner, name, workload):
    it = kubernetes.pod("web", name, "10.244.0.2")
    references = it["metadata"]["ownerReferences"]
    references[:] = [references[0] | {"kind": kind, "name": owner}] if kind else []
    assert pod_of(core_v1.Pod.from_dict(it)).workload == f"cluster-dev/{workload}"


def test_an_address_belongs_to_the_new_pod_and_not_to_the_one_that_had_it(api, cluster):
    old = api.lists["pods"][0]
    new = kubernetes.pod("next", "next-1", address := old["status"]["podIP"])
    old["metadata"]["deletionTimestamp"] = old["metadata"]["creationTimestamp"]
    api.send("pods", {"type": "ADDED", "object": new})
    api.send("pods", {"type": "MODIFIED", "object": old})
    wait_for(lambda: cluster.by_uid[old["metadata"]["uid"]].phase is Phase.leaving, "the deletion")
    wait_for(lambda: cluster.pods[address].name == "next-1", "the new pod")


def test_the_names_stay_while_the_api_refuses_and_catch_up_afterwards(api, cluster):
    api.refusal = FORBIDDEN
    api.end_watches()
    wait_for(lambda: "pods is forbidden" in (cluster.error or ""), "the error")
    assert workloads(cluster) == ["cart", "front", "web", "web"]
    assert cluster.services.name_at(WEB_ADDRESS, 80)
    del api.lists["pods"][:2]
    api.lists["pods"] += [kubernetes.pod("many", f"m{it}", f"10.245.0.{it}") for it in range(201)]
    api.rotate_token("second")
    api.refusal = None
    wait_for(lambda: not cluster.error and api.is_watched, "the API")
    assert workloads(cluster) == ["many"] * 201 + ["web"] * 2


@pytest.mark.parametrize(
    "event",
    [{"type": "ERROR", "object": {"kind": "Status", "code": 410}}, {"type": "ADDED", "object": 7}],
)
def test_a_watch_that_is_too_old_or_broken_is_made_up_by_a_list(api, cluster, event):
    del api.lists["pods"][0]
    api.send("pods", event)
    wait_for(lambda: workloads(cluster) == ["front", "web", "web"], "a new list")


def test_refused_watches_do_not_use_up_the_clients_connections(api, monkeypatch):
    small = partial(httpx2.HTTPTransport, limits=httpx2.Limits(max_connections=4))
    monkeypatch.setattr(httpx2, "HTTPTransport", small)
    api.watches_to_refuse = 8
    settings = KubernetesSettings(enabled=True, account_dir=api.account_dir)
    with closing(join_cluster(settings, "node1")) as cluster:
        wait_for(lambda: api.is_watched and not cluster.error, "the watches")


@pytest.mark.parametrize(
    ("ports", "name"),
    [([{"port": 8125, "protocol": "UDP"}], None), (None, "cluster-dev/svc/stats")],
)
def test_a_service_with_only_udp_names_no_call_and_one_without_ports_names_all(ports, name):
    services, it = Services(), kubernetes.endpoints("stats", ["10.0.0.7"]) | {"ports": ports}
    services.put_slice(("cluster-dev", "stats"), discovery_v1.EndpointSlice.from_dict(it))
    assert {services.name_at("10.0.0.7", port) for port in (5432, 8125, None)} == {name}


def test_the_fleets_agent_finds_the_running_agents_of_its_namespace(api, tmp_path):
    first, second = api.lists["pods"] = api.lists["pods"][:2]
    first["spec"]["containers"][0]["ports"] = [{"containerPort": 9000}]
    second["status"]["phase"] = "Pending"
    (path := tmp_path / "agent.toml").write_text(
        f'fleet.server_name = "htl"\nkubernetes.account_dir = "{api.account_dir}"\n'
        'kubernetes.agents = "app=htl,role=node"'
    )
    found = discoveries_of(load_config(path))[-1]
    assert found() == ["https://10.244.0.3:9000"]
    path, query = api.requests[0]
    assert (path, query["labelSelector"]) == (
        "/api/v1/namespaces/cluster-dev/pods",
        "app=htl,role=node",
    )
    wait_for(lambda: api.watches["pods"], "the watch")
    second["status"]["phase"] = "Running"
    api.send("pods", {"type": "MODIFIED", "object": second})
    wait_for(lambda: "https://10.244.0.4:19847" in found(), "the second agent")
    api.refusal = FORBIDDEN
    api.end_watches()
    with pytest.raises(PartlyDiscovered, match=r"(?i)forbidden") as raised:
        wait_for(lambda: not found(), "the error")
    assert len(raised.value.urls) == 2


def test_outside_a_pod_the_error_says_so(api, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="no service account in"):
        join_cluster(KubernetesSettings(enabled=True, account_dir=tmp_path), "node1")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST")
    with pytest.raises(InputError, match="KUBERNETES_SERVICE_HOST is not set"):
        join_cluster(KubernetesSettings(enabled=True, account_dir=api.account_dir), "node1")


def test_a_host_outside_kubernetes_imports_none_of_it(tmp_path):
    script = f"""
import pathlib, sys
from htl_agent.daemon.agent import Agent
from htl_agent.daemon.config import Config
Agent(Config(listen="127.0.0.1:0", state_dir=pathlib.Path("{tmp_path}"))).close()
print([it for it in sys.modules if "kube" in it or "httpx" in it])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
