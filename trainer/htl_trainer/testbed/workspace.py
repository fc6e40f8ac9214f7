"""A private folder and child processes, none of which outlives this process, even on kill -9."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from htl_agent.core.files import write_atomically

T = TypeVar("T")

_STOP_SECONDS = 10
_POLL_SECONDS = 0.2
# Waits for EOF on a pipe that this process and all its children hold open.
_CLEANUP_SCRIPT = 'trap "" HUP INT TERM; read _; rm -rf -- "$0" || { sleep 2; rm -rf -- "$0"; }'


class DemoFailed(Exception):
    """A part stopped, or something that should have happened did not."""


class Workspace:
    def __init__(self, keep: Path | None = None) -> None:
        if keep:
            keep.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = keep.absolute() if keep else Path(tempfile.mkdtemp(prefix="htl-demo-"))
        self.scratch = self.folder / "tmp"
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        watched, self._keepalive_pipe = os.pipe()
        self._cleaner = subprocess.Popen(
            ["sh", "-c", _CLEANUP_SCRIPT, self.scratch if keep else self.folder],
            stdin=watched,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )
        os.close(watched)
        self.scratch.mkdir()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes.values():
            _kill(process)
        os.close(self._keepalive_pipe)
        self._cleaner.wait()

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        write_atomically(path, text.encode(), 0o600)
        return path

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def printed(self, name: str, kind: type[T]) -> list[T]:
        """The whole JSON lines on a process's standard output so far."""
        lines = (self.folder / f"{name}.out").read_bytes().rpartition(b"\n")[0]
        return msgspec.json.Decoder(kind).decode_lines(lines)

    def start(
        self, name: str, command: Sequence[str | Path], *, realtime: bool = False
    ) -> subprocess.Popen[bytes]:
        """Call it from the main thread: the kernel kills the child when this thread ends.

        `realtime` is for the few light processes on a request's path. Where it is permitted, it
        keeps waits for a CPU out of the latency that the demo measures.
        """
        with (
            (self.folder / f"{name}.log").open("w") as log,
            (self.folder / f"{name}.out").open("w") as output,
        ):
            self.processes[name] = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=log,
                cwd=self.folder,
                env={**os.environ, "TMPDIR": str(self.scratch)},
                pass_fds=[self._keepalive_pipe],
                start_new_session=True,  # Ctrl-C is for this process, which then stops the rest
            )
        if realtime:
            with suppress(OSError):
                os.sched_setscheduler(self.processes[name].pid, os.SCHED_RR, os.sched_param(1))
        return self.processes[name]

    def send(self, name: str, line: bytes) -> None:
        stdin = self.processes[name].stdin
        assert stdin
        with suppress(BrokenPipeError):  # the next wait says why it ended
            stdin.write(line)

    def stop(self, *names: str) -> None:
        for name in names:
            self.processes[name].terminate()
        for name in names:
            with suppress(subprocess.TimeoutExpired):
                self.processes[name].wait(_STOP_SECONDS)
            _kill(self.processes.pop(name))

    def wait_for(self, condition: Callable[[], T | None], what: str, seconds: float = 120) -> T:
        """Until `condition` gives something true. Every process must live meanwhile."""
        deadline = time.monotonic() + seconds
        while not (outcome := condition()):
            for name, process in self.processes.items():
                if process.poll() is not None:
                    last = self.log(name).strip().rpartition("\n")[2] or "it logged nothing"
                    raise DemoFailed(f"{name} ended with status {process.returncode}: {last}")
            if time.monotonic() > deadline:
                raise DemoFailed(f"waited {seconds:.0f} s for {what}")
            time.sleep(_POLL_SECONDS)
        return outcome


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    if process.stdin:
        process.stdin.close()
