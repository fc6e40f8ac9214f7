"""The service's life under real systemd, from install to removal: `make test-systemd`.

The steps share one container, and each builds on those before it.
"""

import math
import re
import socket
import time

import pytest

from htl_agent.sources.host.settings import COLLECTORS
from tests.ops.container import booted
from tests.support.agent import metric
from tests.support.programs import wait_for

pytestmark = [
    pytest.mark.root,
    pytest.mark.needs("debootstrap", "systemd-nspawn"),
    pytest.mark.timeout(1200),
]

INSTALL = "/mnt/shared/checkout/systemd/install"
CONFIG = "/etc/htl-agent/agent.toml"
AGENT, WATCHER, HELPER = "htl-agent", "htl-watcher", "htl-agent-namespaces"
SERVICE = """
[[services]]
name = "web"
labels = { push = true, unit = "ms" }

[watch]
first_labels = 45
settle_seconds = 5
"""
CONVERTS_AND_FAILS = """
def run(*_):
    import sqlite3
    sqlite3.connect("/var/lib/htl-agent/journal.sqlite").execute("PRAGMA user_version = 99")
    raise SystemExit("a broken release")
"""
TENANT = """
import socket, time
server = socket.create_server(("127.0.0.1", 7001))
client, (peer, _) = socket.create_connection(("127.0.0.1", 7001)), server.accept()
while True:
    client.send(bytes(1000)), peer.recv(1000), time.sleep(0.02)
"""


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    with booted(tmp_path_factory.mktemp("boot")) as container:
        yield container
        print(container.log())


def scraped(box, name, **labels):
    return metric(box.get("/metrics"), name, **labels)


def capabilities(box, unit):
    status = box.path(f"/proc/{box.show(unit, 'MainPID')}/status").read_text()
    assert "Seccomp:\t2" in status
    return int(re.search(r"CapBnd:\t(\w+)", status)[1], 16)


def releases(box):
    return [path.name for path in box.path("/opt/htl-agent").glob("release-*")]


def test_one_command_installs_and_starts_the_agent(box):
    box.run(INSTALL)
    assert box.show(AGENT, "ActiveState") == "active"
    assert box.show(AGENT, "UnitFileState") == "enabled"
    assert box.show(WATCHER, "LoadState") == box.show(HELPER, "LoadState") == "not-found"
    assert capabilities(box, AGENT) == 0


def test_a_scrape_shows_every_collector_up_in_the_sandbox(box):
    for collector in *COLLECTORS, "tcp":
        assert scraped(box, "htl_collector_success", collector=collector) == 1, collector
    wait_for(lambda: scraped(box, "htl_journal_records_total"), "a record in the journal")
    assert "an agent is already serving" in box.run("htl-agent check").stdout


def test_a_reload_refuses_a_bad_config_and_takes_a_good_one(box):
    process = box.show(AGENT, "MainPID")
    for config, taken in ("pol_seconds = 1", 0), ("host.disable = ['softnet']", 1):
        box.path(CONFIG).write_text(config)
        box.run("systemctl reload htl-agent")
        wait_for(lambda it=taken: scraped(box, "htl_config_last_reload_successful") == it, config)
    wait_for(lambda: scraped(box, "htl_collector_success", collector="softnet") is None, "a change")
    assert box.show(AGENT, "MainPID") == process


def test_the_watchdog_restarts_a_hung_agent(box):
    assert box.show(AGENT, "NRestarts") == "0"
    box.run("systemctl kill --signal STOP htl-agent")
    wait_for(lambda: box.show(AGENT, "NRestarts") == "1", "a restart", 120)
    wait_for(lambda: box.show(AGENT, "ActiveState") == "active", "a start")
    assert "Watchdog timeout" in box.log(AGENT)
    assert scraped(box, "htl_collector_success", collector="tcp") == 1


def test_an_upgrade_adds_the_watcher_and_the_helper(box):
    before, config = releases(box), box.path(CONFIG).read_text()
    box.run(f"{INSTALL} --watcher --namespaces")
    assert len(releases(box)) == 1
    assert releases(box) != before
    assert box.path(CONFIG).read_text() == config
    assert capabilities(box, AGENT) == capabilities(box, WATCHER) == 0
    assert capabilities(box, HELPER) == 1 << 21 | 1 << 19  # CAP_SYS_ADMIN and CAP_SYS_PTRACE


def test_the_helper_shows_the_flows_of_another_namespace_by_its_unit(box):
    box.path("/opt/tenant.py").write_text(TENANT)
    box.run("systemd-run --unit tenant -p PrivateNetwork=yes -p User=nobody python3 /opt/tenant.py")
    wait_for(lambda: re.search(r":7001.*tenant\.service", box.get("/status")), "the tenant's flow")
    box.run("systemctl stop tenant")


def test_the_watcher_promotes_a_model_that_the_confined_agent_loads(box):
    box.path(CONFIG).write_text(SERVICE)
    box.run("systemctl reload htl-agent")
    pushed = box.path("/var/lib/htl-agent/labels/web.sock")
    wait_for(pushed.exists, "the socket for labels")

    def serve_for_a_second():
        """Latency that follows the packets on the container's loopback."""
        packets = round(600 + 500 * math.sin(time.time() / 3))
        for _ in range(10):
            for _ in range(packets // 10):
                traffic.sendto(b"x", traffic.getsockname())
            time.sleep(0.1)
        labels.sendto(f"{1 + packets / 100} {time.time()}\n".encode(), str(pushed))
        return scraped(box, "htl_model_version", model="web")

    with (
        box.in_its_network(socket.socket, socket.AF_INET, socket.SOCK_DGRAM) as traffic,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as labels,
    ):
        traffic.bind(("127.0.0.1", 0))
        wait_for(serve_for_a_second, "a promotion", 600)
    wait_for(lambda: scraped(box, "htl_model_degraded", model="web") == 0, "a sound prediction")
    assert scraped(box, "htl_predicted_latency_seconds", model="web") > 0
    assert scraped(box, "htl_watcher_decisions_total", decision="promoted") == 1
    assert scraped(box, "htl_watcher_decisions_total", decision="failed") == 0
    assert box.show(WATCHER, "NRestarts") == "0"


def test_tensorflow_trains_in_the_watchers_sandbox(box):
    """A first model from few labels may not need it."""
    fit = "import keras, numpy; model = keras.Sequential([keras.layers.Dense(8)]); "
    fit += "model.compile(loss='mse'); model.fit(numpy.ones((64, 8)), numpy.ones((64, 8)))"
    unit = box.path(f"/usr/local/lib/systemd/system/{WATCHER}.service").read_text()
    sandbox = unit[unit.index("User=") : unit.index("[Install]")]
    start = f'ExecStart=/opt/htl-agent/current/bin/python -c "{fit}"'
    trial = f"[Service]\nType=oneshot\n{start}\n{sandbox}"
    box.path("/run/systemd/system/htl-fit.service").write_text(trial)
    box.run("systemctl start htl-fit")


def test_commands_of_root_leave_the_state_private_and_the_services_own(box):
    assert "web" in box.run("htl-trainer models list").stdout
    box.run("htl-trainer trigger web")
    assert box.run("find /var/lib/htl-agent ! -user htl -o -perm /077").stdout == ""


def test_an_upgrade_that_refuses_the_config_does_not_touch_the_running_agent(box):
    before = releases(box), box.show(AGENT, "InvocationID")
    box.path(CONFIG).write_text("pol_seconds = 1")
    failed = box.run(INSTALL, check=False)
    box.path(CONFIG).write_text(SERVICE)
    assert failed.returncode == 1
    assert "did you mean poll_seconds" in failed.stderr
    assert (releases(box), box.show(AGENT, "InvocationID")) == before


def test_an_upgrade_that_cannot_start_goes_back_to_the_old_release(box):
    before = releases(box)
    with (box.checkout / "agent/htl_agent/daemon/loop.py").open("a") as source:
        source.write(CONVERTS_AND_FAILS)
    failed = box.run(INSTALL, check=False)
    assert failed.returncode == 1
    assert "a broken release" in failed.stderr
    assert "the previous release is running" in failed.stderr
    assert releases(box) == before
    assert {box.show(unit, "ActiveState") for unit in (AGENT, WATCHER, HELPER)} == {"active"}
    wait_for(lambda: scraped(box, "htl_model_version", model="web"), "the model")
    assert len(box.run("htl-agent export label").stdout.splitlines()) > 30
    assert box.run("find /var/lib/htl-agent ! -user htl -o -perm /077").stdout == ""


def test_removal_keeps_only_config_and_state(box):
    box.run(f"{INSTALL} --remove")
    assert {box.show(unit, "ActiveState") for unit in (AGENT, WATCHER, HELPER)} == {"inactive"}
    assert box.run("find /opt /usr/local /etc/systemd -name 'htl*'").stdout == ""
    assert box.path(CONFIG).read_text() == SERVICE
    assert box.path("/var/lib/htl-agent/journal.sqlite").exists()
    assert any(box.path("/var/lib/htl-agent/models/web").glob("*.htl"))
    box.run(f"{INSTALL} --remove")
