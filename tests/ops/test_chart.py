"""The chart as Helm renders it. tests/cluster runs it."""

import base64
import json
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from htl_agent import __version__
from htl_agent.daemon.config import load_config
from htl_agent.web.access import Access

pytestmark = pytest.mark.needs("helm")

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/htl-agent"
NODE, FLEET = ("DaemonSet", "htl-agent"), ("Deployment", "htl-agent-fleet")
EVERYTHING = {
    "node": {"config": {"journal": {"max_megabytes": 1_000_000}, "host": {"per_cpu": False}}},
    "fleet": {
        "persistence": {"enabled": True},
        "config": {"peers": {"db.main": "10.0.3.0/24"}, "poll_seconds": 0.5},
    },
    "services": [
        {"name": "web", "workload": "shop/web", "labels": {"port": 8080}, "objective": "100 ms"},
        {
            "name": "api",
            "hosts": ["node*"],
            "labels": {"prometheus": "http://prometheus", "query": 'a{b=~"1.0,\\\\d"}\n< 2 # é'},
        },
    ],
    "watcher": {"enabled": True},
    "kafka": {"brokers": ["kafka:9092"]},
    "filesSecret": "files",
    "podMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
}


def helm(*arguments, values):
    command = ["helm", *arguments, CHART, "--namespace", "watch", "--values", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render(*options, **values):
    done = helm("template", "htl", *options, values=values)
    assert done.returncode == 0, done.stderr
    resources = filter(None, yaml.load_all(done.stdout, yaml.CSafeLoader))
    return {(it["kind"], it["metadata"]["name"]): it for it in resources}


@pytest.fixture(scope="module")
def default():
    return render()


@pytest.fixture(scope="module")
def everything():
    return render(**EVERYTHING)


def pod(resources, name):
    return resources[name]["spec"]["template"]["spec"]


def containers(resources, name):
    return {it["name"]: it for it in pod(resources, name)["containers"]}


def config(resources, name, folder):
    (folder / name).write_text(resources["ConfigMap", "htl-agent"]["data"][name])
    return load_config(folder / name)


def test_it_passes_lint_and_has_the_agents_version():
    done = helm("lint", "--strict", values=EVERYTHING)
    assert done.returncode == 0, done.stdout
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


def test_only_the_helper_has_any_capability_and_it_holds_no_secret(everything):
    running = containers(everything, NODE)
    helper = running.pop("helper")
    assert helper["securityContext"]["capabilities"]["add"] == ["SYS_ADMIN", "SYS_PTRACE"]
    assert [it["name"] for it in helper["volumeMounts"]] == ["helper"]
    for container in *running.values(), *containers(everything, FLEET).values():
        assert container["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
        written = {it["name"] for it in container["volumeMounts"] if not it.get("readOnly")}
        assert written == {"state", "tmp"}
    user = pod(everything, NODE)["securityContext"]["runAsUser"]
    assert f"\nUSER {user}:{user}\n" in (ROOT / "deploy/docker/Dockerfile").read_text()


def test_one_value_takes_the_helper_and_host_pid_away(default):
    assert pod(default, NODE)["hostPID"]
    without = render(helper={"enabled": False}, existingSecret="mine")
    assert list(containers(without, NODE)) == ["agent"]
    assert not pod(without, NODE)["hostPID"]
    assert "Secret" not in {kind for kind, _ in without}


def test_the_agents_may_only_list_and_watch_what_they_name(default):
    granted = {
        (kind, resource, *rule["verbs"])
        for (kind, _), role in default.items()
        for rule in role.get("rules", [])
        for resource in rule["resources"]
    }
    assert granted == {
        ("ClusterRole", "pods", "list", "watch"),
        ("ClusterRole", "services", "list", "watch"),
        ("ClusterRole", "endpointslices", "list", "watch"),
        ("Role", "pods", "list", "watch"),
    }


def test_the_fleet_selects_the_nodes_pods_and_needs_no_kafka(default, tmp_path):
    node, fleet = (config(default, it, tmp_path) for it in ("node.toml", "fleet.toml"))
    selector = dict(it.split("=") for it in fleet.kubernetes.agents.split(","))
    assert selector == default[NODE]["spec"]["template"]["metadata"]["labels"]
    assert not node.kafka.brokers + fleet.kafka.brokers
    assert node.kubernetes.enabled
    assert not fleet.tcp.enabled  # its node's agent watches its pod, and once is enough


def test_the_fleets_password_and_trust_fit_the_nodes_web_config(default, tmp_path):
    for name, content in default["Secret", "htl-agent"]["data"].items():
        (tmp_path / name).write_bytes(base64.b64decode(content))
    access, fleet = Access(tmp_path / "web.yml"), config(default, "fleet.toml", tmp_path).fleet
    login = f"{fleet.username}:{(tmp_path / fleet.password_file.name).read_text()}"
    assert access.accepts(f"Basic {base64.b64encode(login.encode()).decode()}")

    trust = ssl.create_default_context(cafile=tmp_path / fleet.ca_file.name)
    trust.verify_flags |= ssl.VERIFY_X509_STRICT
    server, client = socket.socketpair()
    with ThreadPoolExecutor(1) as thread:
        accepted = thread.submit(access.tls.wrap_socket, server, server_side=True)
        with trust.wrap_socket(client, server_hostname=fleet.server_name), accepted.result():
            pass
    web = next(it for it in pod(default, NODE)["volumes"] if it["name"] == "web")
    assert "password" not in {it["key"] for it in web["secret"]["items"]}


def test_values_reach_the_config_as_they_were_written(everything, tmp_path):
    node, fleet = (config(everything, it, tmp_path) for it in ("node.toml", "fleet.toml"))
    assert (node.journal.max_megabytes, node.host.per_cpu) == (1_000_000, False)
    assert node.host.root == Path("/host")
    assert node.kubernetes.workloads == ("shop/web",)
    assert node.kafka.brokers == fleet.kafka.brokers == ("kafka:9092",)
    assert (fleet.poll_seconds, list(fleet.peers)) == (0.5, ["db.main"])
    assert fleet.services[1].labels.query == EVERYTHING["services"][1]["labels"]["query"]


def test_a_tag_of_digits_stays_as_written_and_a_null_leaves_its_key_out(tmp_path):
    resources = render(
        image={"tag": 20270102},
        watcher={"enabled": True, "image": {"tag": 20270103}},
        fleet={"config": {"poll_seconds": None, "journal": {"max_megabytes": None}}},
        services=[{"name": "web", "workload": "shop/web", "objective": None}],
    )
    images = [it["image"] for it in containers(resources, FLEET).values()]
    assert images == ["htl-agent:20270102", "htl-agent:20270103"]
    assert config(resources, "fleet.toml", tmp_path).services[0].objective is None


def test_a_fleet_that_reads_kafka_gets_no_role(tmp_path):
    resources = render(kafka={"brokers": ["kafka:9092"]}, fleet={"throughKafka": True})
    fleet = config(resources, "fleet.toml", tmp_path)
    assert fleet.fleet is not None
    assert not fleet.kubernetes.agents
    assert "Role" not in {kind for kind, _ in resources}


def test_the_rules_are_the_shipped_ones_and_the_job_has_their_name(everything):
    shipped = yaml.load((ROOT / "deploy/prometheus/alerts.yml").read_text(), yaml.CSafeLoader)
    assert everything["PrometheusRule", "htl-agent"]["spec"] == shipped
    monitor = everything["PodMonitor", "htl-agent"]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    for workload in NODE, FLEET:
        labels = everything[workload]["spec"]["template"]["metadata"]["labels"]
        assert monitor["spec"]["selector"]["matchLabels"].items() <= labels.items()
        assert labels[monitor["spec"]["jobLabel"]] == "htl-agent"


@pytest.mark.parametrize(
    ("values", "word"),
    [({"helper": {"enable": False}}, "enable"), ({"fleet": {"throughKafka": True}}, "brokers")],
)
def test_a_wrong_value_is_refused_by_name(values, word):
    done = helm("template", "htl", values=values)
    assert done.returncode == 1
    assert word in done.stderr


KINDS = {
    "api/v1": "ConfigMap Node PersistentVolumeClaim Pod Secret Service ServiceAccount",
    "apis/apps/v1": "DaemonSet Deployment",
    "apis/rbac.authorization.k8s.io/v1": "ClusterRole ClusterRoleBinding Role RoleBinding",
    "apis/storage.k8s.io/v1": "StorageClass",
}
IS_DEFAULT = {"storageclass.kubernetes.io/is-default-class": "true"}
FLEETS = {"app.kubernetes.io/instance": "htl", "app.kubernetes.io/component": "fleet"}
NODES = [
    {"kind": "Node", "metadata": {"name": "control"}, "spec": {"taints": [{"key": "control"}]}},
    *({"kind": "Node", "metadata": {"name": name}, "spec": {}} for name in ("node1", "node2")),
]
CLASS = {"kind": "StorageClass", "metadata": {"name": "slow"}}
DEFAULT_CLASS = {"kind": "StorageClass", "metadata": {"name": "fast", "annotations": IS_DEFAULT}}
RUNNING = [
    {"kind": "Deployment", "metadata": {"name": FLEET[1]}},
    {"kind": "Pod", "metadata": {"name": "a", "labels": FLEETS}, "spec": {"nodeName": "node2"}},
    {"kind": "Pod", "metadata": {"name": "b"}, "spec": {"nodeName": "node1"}},
]
CLAIM = {"kind": "PersistentVolumeClaim", "metadata": {"name": FLEET[1]}}


def api_replies(objects):
    """By path, what Helm's `lookup` asks an API server."""
    replies = {"/version": {"major": "1", "minor": "34", "gitVersion": "v1.34.0"}}
    replies |= {"/api": {"versions": ["v1"]}, "/apis": {"groups": []}}
    for prefix, kinds in KINDS.items():
        version, resources = prefix.partition("/")[2], []
        if group := version.rpartition("/")[0]:
            versions = [{"groupVersion": version, "version": "v1"}]
            replies["/apis"]["groups"].append({"name": group, "versions": versions})
        for kind in kinds.split():
            plural = kind.lower() + ("es" if kind.endswith("s") else "s")
            is_local = kind not in ("Node", "StorageClass")
            resources.append({"name": plural, "kind": kind, "namespaced": is_local})
            path = f"/{prefix}{'/namespaces/watch' * is_local}/{plural}"
            items = [it | {"apiVersion": version} for it in objects if it["kind"] == kind]
            replies[path] = {"kind": f"{kind}List", "apiVersion": version, "items": items}
            replies |= {f"{path}/{it['metadata']['name']}": it for it in items}
        replies[f"/{prefix}"] = {"groupVersion": version, "resources": resources}
    return replies


@pytest.mark.parametrize(
    ("objects", "persistence", "home"),
    [
        ([CLASS, DEFAULT_CLASS], {}, None),
        ([CLASS], {}, "node1"),
        ([CLASS], {"storageClassName": "slow"}, None),
        ([DEFAULT_CLASS], {"enabled": False}, "node1"),
        ([DEFAULT_CLASS, *RUNNING], {}, "node2"),
        ([CLAIM, *RUNNING], {}, None),
    ],
)
def test_the_fleets_state_is_on_a_volume_or_else_its_pod_returns_to_it(objects, persistence, home):
    replies = api_replies([*NODES, *objects])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            reply = replies.get(self.path.partition("?")[0])
            self.send_response_only(200 if reply else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode() if reply else b"")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as api:
        threading.Thread(target=api.serve_forever, args=[0.01], daemon=True).start()
        server = f"--kube-apiserver=http://127.0.0.1:{api.server_port}", "--kubeconfig=/dev/null"
        try:
            options = "--dry-run=server", "--disable-openapi-validation", "--is-upgrade", *server
            resources = render(*options, fleet={"persistence": persistence})
        finally:
            api.shutdown()
    spec = pod(resources, FLEET)
    assert (("PersistentVolumeClaim", FLEET[1]) in resources) == (home is None)
    assert ("persistentVolumeClaim" in spec["volumes"][-1]) == (home is None)
    assert ("affinity" not in spec) if home is None else f"['{home}']" in str(spec["affinity"])
