"""Debian 12 with real systemd, booted by systemd-nspawn. Whatever it writes is lost with it.

It has no network, so `systemd/install` borrows this environment's libraries, read-only.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

from htl_agent.sources.namespaces.helper import enter
from tests.ops.packages import CACHE, ROOT, built
from tests.support.agent import metric
from tests.support.programs import wait_for

AGENT, WATCHER, HELPER = "htl-agent", "htl-watcher", "htl-agent-namespaces"
CONFIG = "/etc/htl-agent/agent.toml"
INSTALL = "/mnt/shared/checkout/systemd/install"
DEB = "/mnt/packages/htl-agent_*.deb"
_PACKAGES = "systemd,systemd-sysv,dbus,python3-venv,rpm,ca-certificates"
_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/usr/sbin", "LANG": "C.UTF-8"}
_OFFLINE = "[global]\nno-index = true\nfind-links = /mnt/shared/wheels\n"
_TENANT = """
import random, socket, time
server = socket.create_server(("127.0.0.1", 7001))
client, (peer, _) = socket.create_connection(("127.0.0.1", 7001)), server.accept()
while True:
    client.send(bytes(100)), peer.recv(100), time.sleep(0.02)
    peer.send(bytes(1000)), client.recv(1000), time.sleep(random.expovariate(10))
"""


def _debian():
    tree = CACHE / "systemd-bookworm"
    if not tree.exists():
        draft = CACHE / "systemd-bookworm.partial"
        draft.mkdir(parents=True, exist_ok=True)
        command = ["debootstrap", "--variant=minbase", f"--include={_PACKAGES}", "bookworm", draft]
        subprocess.run(command, check=True)
        draft.rename(tree)
    return tree


@contextmanager
def _child_cgroups():
    """Its systemd takes over the cgroup that it starts in, in each hierarchy that it uses."""
    own = dict(re.findall(r"(?m)^\d+:(.*?):/(.*)", Path("/proc/self/cgroup").read_text()))
    hierarchies = {"name=systemd": "systemd", "": "unified"} if "name=systemd" in own else {"": ""}
    groups = [
        Path("/sys/fs/cgroup", mount, own[name], f"htl-boot-{os.getpid()}")
        for name, mount in hierarchies.items()
    ]
    try:
        for group in groups:
            group.mkdir()
        yield groups
    finally:
        for group in groups:
            for folder, _, _ in os.walk(group, topdown=False):
                Path(folder).rmdir()


def _share(folder):
    for name in "agent", "trainer", "systemd":
        shutil.copytree(ROOT / name, folder / "checkout" / name)
    for name in "pyproject.toml", "constraints.txt", "README.md", ".gitignore":
        shutil.copy(ROOT / name, folder / "checkout")
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder / "wheels"]
    subprocess.run([*download, "hatchling"], check=True)


class Container:
    def __init__(self, init, checkout):
        self.checkout = checkout  # its /mnt/shared/checkout, from outside
        self._init = init

    def path(self, inside):
        return Path(f"/proc/{self._init}/root{inside}")

    def run(self, script, check=True):
        command = [shutil.which("nsenter"), f"--target={self._init}", "--all", "sh", "-c", script]
        done = subprocess.run(command, capture_output=True, text=True, env=_ENVIRONMENT)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def show(self, unit, name):
        return self.run(f"systemctl show --value --property {name} {unit}").stdout.strip()

    def states(self, *units):
        return {self.show(unit, "ActiveState") for unit in units}

    def capabilities(self, unit):
        status = self.path(f"/proc/{self.show(unit, 'MainPID')}/status").read_text()
        assert "Seccomp:\t2" in status
        return int(re.search(r"CapBnd:\t(\w+)", status)[1], 16)

    def metric(self, name, **labels):
        return metric(self.get("/metrics"), name, **labels)

    def start_tenant(self, unit, options=""):
        """A server on port 7001, and its client."""
        self.path("/opt/tenant.py").write_text(_TENANT)
        self.run(f"systemd-run --unit {unit} -p User=nobody {options} python3 /opt/tenant.py")

    def has_timed_the_tenant(self):
        responses = json.loads(self.get("/status"))["responses"]
        return any(it["subject"] == ":7001" and it["mean"] for it in responses)

    def log(self, unit="htl-*"):
        return self.run(f"journalctl --no-pager --unit '{unit}'", check=False).stdout

    def in_its_network(self, function, *arguments):
        with Path(f"/proc/{self._init}/ns/net").open() as network, ThreadPoolExecutor(1) as thread:
            thread.submit(enter, network.fileno()).result()
            return thread.submit(function, *arguments).result()

    def get(self, path, port=19847):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with self.in_its_network(direct.open, f"http://127.0.0.1:{port}{path}") as response:
            return response.read().decode()


def _init_of(nspawn, log):
    assert nspawn.poll() is None, log.read_text()
    for child in Path(f"/proc/{nspawn.pid}/task/{nspawn.pid}/children").read_text().split():
        if Path(f"/proc/{child}/root/run/systemd/private").exists():
            return int(child)
    return None


@contextmanager
def booted(folder):
    assert sys.version_info[:2] == (3, 11), "Debian 12 can borrow only Python 3.11's libraries"
    tree, shared, log = _debian(), folder / "shared", folder / "console.log"
    _share(shared)
    nspawn = [
        *("systemd-nspawn", "--boot", f"--directory={tree}", "--volatile=overlay"),
        *("--private-network", "--register=no", "--keep-unit", "--link-journal=no"),
        *("--console=pipe", f"--bind-ro={shared}:/mnt/shared"),
        f"--bind-ro={built()}:/mnt/packages",
        f"--bind-ro={Path(find_spec('numpy').origin).parents[1]}:/mnt/libraries",
    ]
    with ExitStack() as stack:
        groups = stack.enter_context(_child_cgroups())
        join = "".join(f"echo $$ > '{group}/cgroup.procs' && " for group in groups)
        script = f'{join}mount -t tmpfs tmpfs /run && exec "$@"'
        console = stack.enter_context(log.open("w"))
        command = ["unshare", "--mount", "sh", "-c", script, "sh", *nspawn]
        process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=console, stderr=console)
        )
        stack.callback(process.send_signal, signal.SIGTERM)  # an orderly shutdown
        init = wait_for(lambda: _init_of(process, log), "systemd", 120)
        container = Container(init, shared / "checkout")
        container.run("systemctl is-system-running --wait", check=False)
        container.path("/etc/pip.conf").write_text(_OFFLINE)
        borrow = "import sys\nsys.path.append('/mnt/libraries')\n"
        container.path("/etc/python3.11/sitecustomize.py").write_text(borrow)
        yield container
