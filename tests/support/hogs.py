"""Processes that use up one of the host's resources, and cgroups to confine them."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

BUSY = "while True: pass"
_ROOT = Path("/sys/fs/cgroup")


@contextmanager
def hog(code, cgroup=None, *args):
    with subprocess.Popen([sys.executable, "-c", code, *map(str, args)]) as process:
        try:
            if cgroup:
                (cgroup / "cgroup.procs").write_text(str(process.pid))
            yield process
        finally:
            process.kill()


@contextmanager
def limited_cgroup(controller, limit):
    """A child of this process's own, with a share of a CPU or so many bytes of memory."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = next((path for _, names, path in lines if controller in names.split(",")), None)
    value = round(limit * 100_000) if controller == "cpu" else limit
    if own:  # version 1
        parent = _ROOT / controller / own.lstrip("/")
        file = {"cpu": "cpu.cfs_quota_us", "memory": "memory.limit_in_bytes"}[controller]
    else:  # in version 2 a cgroup with processes has no limited children, so it is a sibling
        parent, file = _ROOT / Path(lines[-1][2].lstrip("/")).parent, f"{controller}.max"
    folder = parent / f"htl-test-{os.getpid()}"
    try:
        folder.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    try:
        if not (folder / file).exists():
            pytest.skip(f"the {controller} controller is not delegated")
        (folder / file).write_text(str(value))
        yield folder
    finally:
        folder.rmdir()
