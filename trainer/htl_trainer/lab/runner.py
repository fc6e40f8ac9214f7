"""Recording many scenarios into one file, in parallel, and taking up where a run stopped.

Workers leave a file for each transfer in a spool folder beside the output. However the run ends,
these are merged into the output; if it is killed outright, the next run finds them.
"""

import contextlib
import fcntl
import gzip
import os
import re
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec

from htl_agent.core.errors import InputError
from htl_agent.core.files import write_atomically
from htl_trainer.datasets.captures import capture_lines, read_captures
from htl_trainer.lab.kernels import Launch, Worker, log_tail
from htl_trainer.lab.scenario import Scenario

STALL_S = 900
_POLL_S = 0.5


def run(
    scenarios: Sequence[Scenario],
    out: Path,
    launch: Launch,
    workers: int,
    report: Callable[[int], None],
) -> None:
    """Add to `out` the scenarios that it lacks. `report` is told how many it has so far."""
    with _spool(out) as spool:
        kept = {capture.id for capture in read_captures(out)} if out.exists() else set()
        wanted = {scenario.id for scenario in scenarios}
        done = kept | _spooled(spool)
        missing = [scenario for scenario in scenarios if scenario.id not in done]
        shares = [missing[first::workers] for first in range(min(workers, len(missing)))]
        try:
            _supervise(shares, spool, launch, lambda ids: report(len(wanted & (kept | ids))))
        finally:
            _merge(spool, out, kept)


@contextmanager
def _spool(out: Path) -> Iterator[Path]:
    spool = out.resolve().with_name(f"{out.name}.partial")
    spool.mkdir(exist_ok=True)
    lock = os.open(spool, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        os.close(lock)
        raise InputError(f"{out}: another run of the lab is writing it") from error
    try:
        yield spool
    finally:
        if not _spooled(spool):
            shutil.rmtree(spool)
        os.close(lock)


def _spooled(spool: Path) -> set[str]:
    return {file.stem for file in spool.glob("*.jsonl")}


def _supervise(
    shares: list[list[Scenario]], spool: Path, launch: Launch, report: Callable[[set[str]], None]
) -> None:
    with tempfile.TemporaryDirectory(prefix="htl-lab-") as folder, ExitStack() as stack:
        running = []
        for number, share in enumerate(shares):
            job = Path(folder, f"job{number}.json")
            job.write_bytes(msgspec.json.encode(share))
            worker = launch(job, spool)
            stack.callback(_stop, worker)
            running.append((worker, job, share))
        done, progressed = _spooled(spool), time.monotonic()
        report(done)
        while running:
            time.sleep(_POLL_S)
            ended = [entry for entry in running if entry[0].poll() is not None]
            if (now_done := _spooled(spool)) != done:
                done, progressed = now_done, time.monotonic()
                report(done)
            for worker, job, share in ended:
                running.remove((worker, job, share))
                if undone := [scenario.id for scenario in share if scenario.id not in done]:
                    raise InputError(f"transfer {undone[0]} failed: {log_tail(job)}")
            if time.monotonic() - progressed > STALL_S:
                raise InputError(f"no transfer has finished for {STALL_S} s")


def _stop(worker: Worker) -> None:
    if worker.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(worker.pid, signal.SIGKILL)
    worker.wait()


def _merge(spool: Path, out: Path, kept: set[str]) -> None:
    files = sorted(spool.glob("*.jsonl"), key=_natural_order)
    if new := [file.read_bytes() for file in files if file.stem not in kept]:
        old = [text.rstrip("\n") for _, text in capture_lines(out)] if kept else []
        content = "".join(f"{text}\n" for text in old).encode() + b"".join(new)
        write_atomically(out, gzip.compress(content, mtime=0))
    for file in files:
        file.unlink()


def _natural_order(file: Path) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", file.stem)]
