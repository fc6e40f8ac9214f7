"""Whose a socket is: its user and cgroup from sock_diag, and its process if that is readable."""

import math
import os
import pwd
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
import numpy as np

_CONTAINER = re.compile(r"[0-9a-f]{64}")
_UNIT = re.compile(r"[^/\n]+\.(?:service|scope)(?=/|$)", re.MULTILINE)
_INTERPRETER = re.compile(r"(python|pypy|node|nodejs|ruby|perl|php|java|bun|deno|bash|sh)[\d.]*")
_SCRIPT = re.compile(r".+\.(py|pyz|[cm]?js|ts|rb|pl|php|jar|sh)")
_FRESH_SECONDS = 15
_SEARCH_SECONDS = 0.25  # a host may have a million descriptors

_Found = TypeVar("_Found")


class Owner(msgspec.Struct):
    user: str
    cgroup: str | None
    process: str | None
    script: str | None = None  # what the process runs, if it is an interpreter


def workload_name(cgroups: str) -> str | None:
    """The container's short id or else the unit, from a cgroup path or a /proc/PID/cgroup."""
    if containers := _CONTAINER.findall(cgroups):
        return f"container {containers[-1][:12]}"
    units: list[str] = _UNIT.findall(cgroups)
    return units[-1] if units else None


def script_name(arguments: list[str]) -> str | None:
    """Of an interpreter's arguments, the file or module that it runs. The rest may hold secrets.

    >>> script_name(["-u", "/srv/shop.py", "--key=x"]), script_name(["-m", "http.server", "80"])
    ('shop.py', 'http.server')
    >>> script_name(["-c", "import a.py"]), script_name(["/usr/bin/gunicorn", "app.py"])
    (None, 'gunicorn')
    """
    for place, (before, argument) in enumerate(pairwise(["", *arguments])):
        if argument in ("-c", "-e", "--eval"):
            break
        if not argument.startswith("-") and (
            not place or before == "-m" or _SCRIPT.fullmatch(argument)
        ):
            return argument.rpartition("/")[2][:64] or None
    return None


class Owners:
    """The searches are slow, so they run only when someone looks, and their results are kept."""

    def __init__(self, proc: Path = Path("/proc"), cgroupfs: Path = Path("/sys/fs/cgroup")) -> None:
        self._proc = proc
        self._cgroups = _Kept(lambda: _cgroup_paths(cgroupfs))
        self._processes = _Kept(lambda: _socket_holders(proc))

    def of(self, ends: np.void) -> Owner:
        process = self.process(int(ends["inode"]))
        cgroup = self.cgroup(int(ends["cgroup"]))
        return Owner(_user(int(ends["uid"])), cgroup, process, process and self._script(process))

    def _script(self, process: str) -> str | None:
        name, _, pid = process.removesuffix(")").rpartition(" (")
        with suppress(OSError):
            if _INTERPRETER.fullmatch(name):
                line = (self._proc / pid / "cmdline").read_text(errors="backslashreplace")
                return script_name(line.split("\0")[1:])
        return None

    def cgroup(self, number: int) -> str | None:
        return self._cgroups.get(number)

    def process(self, inode: int) -> str | None:
        return next(iter(self.holders(inode)), None)

    def holders(self, inode: int) -> list[str]:
        """Every process that has the socket open, as a server's workers have its listener."""
        return self._processes.get(inode) or []

    def described(self, ends: np.void) -> str | None:
        """Its process, with its state if that is unusual; or else its unit, container or user."""
        owner = self.of(ends)
        workload = workload_name(owner.cgroup or "")
        if not owner.process:
            return workload or (f"a process of {owner.user}" if ends["inode"] else None)
        import psutil  # only once a finding needs it

        notes = [owner.script, f"user {owner.user}", workload]
        with suppress(psutil.Error):
            state = psutil.Process(int(owner.process.rpartition("(")[2][:-1])).status()
            notes.append(
                None if state in (psutil.STATUS_RUNNING, psutil.STATUS_SLEEPING) else state
            )
        return ", ".join(filter(None, [owner.process, *notes]))


class _Kept(Generic[_Found]):
    def __init__(self, search: Callable[[], dict[int, _Found]]) -> None:
        self._search = search
        self._found: dict[int, _Found] = {}
        self._stale_at = -np.inf
        self._lock = threading.Lock()

    def get(self, key: int) -> _Found | None:
        with self._lock:
            if key and key not in self._found and time.monotonic() >= self._stale_at:
                self._found = self._search()
                self._stale_at = time.monotonic() + _FRESH_SECONDS
            return self._found.get(key)


@lru_cache(maxsize=1024)
def _user(uid: int) -> str:
    try:
        return _text(pwd.getpwuid(uid).pw_name)
    except KeyError:
        return str(uid)


def _text(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _cgroup_paths(root: Path) -> dict[int, str]:
    if (root / "unified/cgroup.controllers").exists():  # version 2 beside version 1
        root /= "unified"
    elif not (root / "cgroup.controllers").exists():
        return {}
    paths = {}
    for folder, _, _ in os.walk(root):
        with suppress(OSError):
            paths[Path(folder).stat().st_ino] = _text(folder.removeprefix(str(root)) or "/")
    return paths


def own_inodes(pid: str = "self") -> set[int]:
    """Of a process's sockets."""
    return set(_inodes_of(Path("/proc", pid), math.inf))


def _socket_holders(proc: Path) -> dict[int, list[str]]:
    holders: dict[int, list[str]] = {}
    deadline = time.thread_time() + _SEARCH_SECONDS
    for process in proc.glob("[0-9]*"):
        with suppress(OSError):
            name = (process / "comm").read_text(errors="backslashreplace").removesuffix("\n")
            label = f"{name} ({process.name})"
            for inode in _inodes_of(process, deadline):
                holders.setdefault(inode, []).append(label)
        if time.thread_time() > deadline:
            break
    return holders


def _inodes_of(process: Path, deadline: float) -> Iterator[int]:
    with suppress(OSError), os.scandir(process / "fd") as descriptors:
        for descriptor in descriptors:
            if time.thread_time() > deadline:
                return
            with suppress(OSError):
                if (target := os.readlink(descriptor.path)).startswith("socket:["):  # noqa: PTH115
                    yield int(target[8:-1])
