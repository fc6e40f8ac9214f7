"""Building User-Mode Linux, a kernel that runs as a process, with netem and virtual time."""

import hashlib
import logging
import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

from htl_agent.core.errors import InputError
from htl_agent.core.files import write_atomically

log = logging.getLogger(__name__)

DEBIAN_SOURCE = Path("/usr/src/linux-source-6.12.tar.xz")
_PACKAGES = "linux-source-6.12 gcc libc6-dev make flex bison bc xz-utils"
_TOOLS = ("gcc", "make", "flex", "bison", "bc", "tar", "xz")

OPTIONS = """
    64BIT UML_TIME_TRAVEL_SUPPORT HOSTFS BINFMT_ELF BINFMT_SCRIPT PRINTK TTY STDERR_CONSOLE
    NULL_CHAN MULTIUSER FUTEX EPOLL TIMERFD EVENTFD SIGNALFD POSIX_TIMERS FILE_LOCKING SHMEM TMPFS
    PROC_FS PROC_SYSCTL SYSFS DEVTMPFS HIGH_RES_TIMERS NO_HZ_IDLE NAMESPACES NET_NS
    NET UNIX INET IPV6 INET_DIAG NETDEVICES NET_CORE VETH
    NET_SCHED NET_SCH_NETEM NET_SCH_TBF NET_SCH_FQ NET_SCH_FQ_CODEL NET_SCH_PRIO
    NET_CLS_MATCHALL NET_CLS_ACT NET_ACT_GACT GACT_PROB NET_ACT_POLICE
    TCP_CONG_ADVANCED TCP_CONG_CUBIC TCP_CONG_HTCP TCP_CONG_BBR
"""
_CONFIG = [f"CONFIG_{option}=y" for option in OPTIONS.split()]


def kernel_path() -> Path:
    """Where the guest is kept. Other options give another name, so a stale build is never used."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    digest = hashlib.sha256(" ".join(_CONFIG).encode()).hexdigest()[:12]
    return cache / "htl-trainer" / f"linux-{digest}"


def build_kernel(source: Path) -> Path:
    if platform.machine() != "x86_64":
        raise InputError("User-Mode Linux runs on x86-64 only; use a kernel that has netem")
    missing = [tool for tool in _TOOLS if not shutil.which(tool)]
    if not source.is_file():
        missing.insert(0, str(source))
    if missing:
        raise InputError(f"missing {', '.join(missing)}: run apt install {_PACKAGES}")
    target = kernel_path()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix="build-") as folder:
        tree = Path(folder)
        log.info("unpacking %s", source)
        _run(tree, "tar", "--strip-components=1", "-xf", str(source.resolve()))
        write_atomically(target, _compile(tree).read_bytes(), 0o755)
    return target


def _compile(tree: Path) -> Path:
    (tree / "lab.config").write_text("\n".join(_CONFIG) + "\n")
    _run(tree, "make", "ARCH=um", "KCONFIG_ALLCONFIG=lab.config", "allnoconfig")
    # Kconfig drops an option whose dependencies are unmet, and says nothing.
    if refused := set(_CONFIG) - set((tree / ".config").read_text().splitlines()):
        raise InputError(f"this kernel source does not offer {', '.join(sorted(refused))}")
    log.info("compiling, which takes some minutes")
    _run(tree, "make", "ARCH=um", f"-j{len(os.sched_getaffinity(0))}", "linux")
    return tree / "linux"


def _run(tree: Path, *command: str) -> None:
    done = subprocess.run(command, cwd=tree, capture_output=True, text=True, errors="replace")
    if done.returncode:
        log_tail = " / ".join(done.stderr.strip().splitlines()[-3:])
        raise InputError(f"`{' '.join(command)}` failed: {log_tail}")
