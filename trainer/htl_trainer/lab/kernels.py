"""Starting a worker on this machine's kernel, or in the guest."""

import os
import re
import shlex
import socket
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from htl_agent.core.errors import InputError
from htl_trainer.lab import qdiscs
from htl_trainer.lab.guest_kernel import kernel_path
from htl_trainer.lab.path import NetworkPath

Worker = subprocess.Popen[bytes]
Launch = Callable[[Path, Path], Worker]  # given a job file and the spool

_WORKER = (sys.executable, "-P", "-m", "htl_trainer.lab.worker")
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "PATH": _PATH}
_BOOT = "mem=2G rootfstype=hostfs rootflags=/ ro quiet con=null con0=null,fd:1 time-travel=inf-cpu"


def has_netem() -> bool:
    """Whether this user can run every scenario on this kernel."""
    try:
        with NetworkPath("direct", "ipv6") as path, path.sender.socket() as trial:
            qdiscs.emulate(path.sender, "eth0", qdiscs.Netem(delay_us=1))
            for cca in b"htcp", b"bbr":
                trial.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, cca)
    except (InputError, OSError):
        return False
    return True


def launch_here(job: Path, spool: Path) -> Worker:
    return _start([*_WORKER, "here", str(job), str(spool)], job, os.environ | _ENVIRONMENT)


def launch_guest(job: Path, spool: Path) -> Worker:
    init = job.with_suffix(".sh")
    exports = shlex.join(f"{name}={value}" for name, value in _ENVIRONMENT.items())
    command = shlex.join([*_WORKER, "guest", str(job), str(spool)])
    init.write_text(f"#!/bin/sh\nexport {exports}\nmount -n -t proc none /proc\nexec {command}\n")
    init.chmod(0o700)
    boot = [str(kernel_path()), *_BOOT.split(), f"init={init}", f"uml_dir={job.parent}"]
    return _start(boot, job, {"TMPDIR": "/dev/shm", "HOME": str(job.parent)})


def log_tail(job: Path) -> str:
    log = job.with_suffix(".log").read_text(errors="replace")
    lines = re.split("Kernel panic|reboot: ", log)[0].splitlines()
    return " / ".join([line.strip() for line in lines if line.strip()][-3:])


def _start(command: list[str], job: Path, environment: dict[str, str]) -> Worker:
    # setpriv ends the worker with us, even after kill -9. A session of its own keeps the guest's
    # parting signal, which goes to its whole process group, away from us.
    with job.with_suffix(".log").open("wb") as log:
        return subprocess.Popen(
            ["setpriv", "--pdeathsig", "TERM", *command],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=environment,
            start_new_session=True,
        )
