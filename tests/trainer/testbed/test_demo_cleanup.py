"""However the demo ends, nothing of it stays."""

import os
import signal
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.programs import BIN, assert_refused, free_port, run, wait_for

pytestmark = pytest.mark.needs("redis-server")


def running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.root
@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
@pytest.mark.slow
def test_a_signal_leaves_no_process_interface_mount_or_file(tmp_path, number, status):
    interfaces, mounts = socket.if_nameindex(), Path("/proc/self/mounts").read_text()
    with subprocess.Popen(
        [BIN / "htl-trainer", "demo", "--short"],
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as demo:
        try:
            wait_for(lambda: [*tmp_path.glob("htl-demo-*/kv2/*")], "the agents", 200)
            children = psutil.Process(demo.pid).children(recursive=True)
            assert sum("redis-server" in child.name() for child in children) == 2
            assert socket.if_nameindex() == interfaces
            assert Path("/proc/self/mounts").read_text().count("sysfs") == mounts.count("sysfs")
        finally:
            os.killpg(demo.pid, number)
        assert "Traceback" not in demo.communicate()[1]
    assert demo.returncode == status
    wait_for(lambda: not any(map(running, children)), "its children to end")
    assert not [*tmp_path.iterdir()]


def test_a_missing_server_is_named(tmp_path):
    result = run("htl-trainer", "demo", cwd=tmp_path, env={**os.environ, "PATH": str(tmp_path)})
    assert_refused(result, "redis-server or valkey-server", "apt-get install")


def test_a_folder_with_files_is_not_used(tmp_path):
    (tmp_path / "scorer.toml").write_text("mine")
    assert_refused(run("htl-trainer", "demo", "--keep", tmp_path, cwd=tmp_path), "new or empty")
    assert (tmp_path / "scorer.toml").read_text() == "mine"


@pytest.mark.root
@pytest.mark.slow
def test_a_broker_that_does_not_answer_is_named(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    assert_refused(run("htl-trainer", "demo", "--kafka", address, cwd=tmp_path), address)
    assert not [*tmp_path.iterdir()]
