"""Counting network namespaces without any privilege."""

import os
from contextlib import suppress
from pathlib import Path

_FIRST_PID_NAMESPACE = 0xEFFFFFFC  # PROC_PID_INIT_INO


def identity(process: Path) -> int:
    """Another user's /proc/PID/ns is closed, but each namespace's files have their own inodes."""
    return (process / "net/dev").stat().st_ino


def other_namespaces(proc: Path = Path("/proc")) -> dict[int, Path] | None:
    """The oldest process in each but ours. None where some processes are hidden from this one."""
    try:
        own = identity(proc / "thread-self")
        identity(proc / "1")
        if (proc / "self/ns/pid").stat().st_ino != _FIRST_PID_NAMESPACE:
            return None
    except OSError:
        return None
    found = visible_namespaces(proc)
    found.pop(own, None)
    return found


def visible_namespaces(proc: Path = Path("/proc")) -> dict[int, Path]:
    found: dict[int, Path] = {}
    with os.scandir(proc) as entries:
        pids = sorted(int(entry.name) for entry in entries if entry.name.isdigit())
    for pid in pids:
        with suppress(OSError):  # it has exited
            found.setdefault(identity(proc / str(pid)), proc / str(pid))
    return found
