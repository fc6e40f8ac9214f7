import json
import os
import pwd
import subprocess
import sys
from pathlib import Path

import pytest

from htl_agent.sources.namespaces.census import identity, other_namespaces, visible_namespaces
from htl_agent.sources.tcp.filter import SocketFilter, TcpSettings
from htl_agent.sources.tcp.netlink import SocketDumper
from htl_agent.sources.tcp.owners import Owners, workload_name
from htl_trainer.lab.path import NetworkPath
from htl_trainer.lab.traffic import Transfer
from tests.support.agent import RunningAgent
from tests.support.programs import BIN, run, wait_for


def test_a_sockets_user_cgroup_and_process(connections, tmp_path):
    ends = SocketFilter(TcpSettings(ports=(connections,))).apply(SocketDumper().dump()).ends[0]
    (tmp_path / "cgroup.controllers").touch()
    (tmp_path / "web.service").mkdir()
    ends["cgroup"] = (tmp_path / "web.service").stat().st_ino
    only_us = tmp_path / "proc"
    only_us.mkdir()
    (only_us / str(os.getpid())).symlink_to("/proc/self")
    owner = Owners(only_us, tmp_path).of(ends)
    assert owner.user == pwd.getpwuid(os.geteuid()).pw_name
    assert owner.cgroup == "/web.service"
    assert owner.process == f"{Path('/proc/self/comm').read_text().strip()} ({os.getpid()})"


@pytest.mark.parametrize(
    ("cgroup", "name"),
    [
        ("0::/system.slice/nginx.service\n", "nginx.service"),
        (f"0::/system.slice/docker-{'ab' * 32}.scope\n", "container abababababab"),
        (f"0::/kubepods/besteffort/pod1-2/{'cd' * 32}\n", "container cdcdcdcdcdcd"),
        ("0::/\n", None),
    ],
)
def test_a_cgroup_names_its_container_or_unit(cgroup, name):
    assert workload_name(cgroup) == name


def test_the_census_admits_when_processes_are_hidden(tmp_path):
    (tmp_path / "self").symlink_to("/proc/self")
    (tmp_path / "thread-self").symlink_to("/proc/thread-self")
    assert other_namespaces(tmp_path) is None


def contained(flows):
    """The host's own flows may have the same port."""
    return [flow for flow in flows if flow.get("container")]


@pytest.mark.root
@pytest.mark.needs("ip", "unshare")
def test_the_helper_shows_a_containers_flows_to_the_agent_and_to_diagnose(tmp_path):
    """The helper gets a process list of its own, so it enters only the namespace made here."""
    with NetworkPath("direct") as path, Transfer(path, app="paced") as transfer:
        with path.sender.entered():
            inside = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
            number = identity(Path("/proc/thread-self"))
        script = f"""
import os, subprocess
from htl_agent.sources.namespaces.helper import enter
subprocess.Popen(["sleep", "300"], preexec_fn=lambda: enter({inside}), close_fds=False)
os.execv("{BIN}/htl-agent", ["htl-agent", "namespaces", "--socket", "{tmp_path}/helper"])
"""
        command = ["unshare", "--pid", "--mount-proc", "--kill-child", sys.executable, "-c", script]
        config = f"poll_seconds = 0.3\n[tcp]\nports = [{transfer.port}]\n"
        config += f"namespaces_socket = '{tmp_path}/helper'"
        with subprocess.Popen(command, pass_fds=[inside]) as helper:
            try:
                wait_for((tmp_path / "helper").is_socket, "the helper")
                assert number in visible_namespaces()
                with RunningAgent(tmp_path / "agent", config) as agent:
                    flow = wait_for(
                        lambda: contained(agent.status()["flows"]), "the container's flow"
                    )[0]
                options = "--config", agent.config_path, "--seconds", 0, "--json"
                listed = run("htl-agent", "diagnose", *options).stdout.splitlines()
            finally:
                helper.kill()
                os.close(inside)
    assert flow["local"].endswith(f":{transfer.port}")
    (diagnosed,) = contained(map(json.loads, listed))
    assert (diagnosed["local"], diagnosed["container"]) == (flow["local"], flow["container"])
    assert (tmp_path / "helper").stat().st_mode & 0o007 == 0
