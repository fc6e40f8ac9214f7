"""A process that records a list of scenarios, on this kernel or as the guest's only program."""

import ctypes
import os
import sys
import traceback
from pathlib import Path

import msgspec

from htl_agent.core.errors import InputError
from htl_trainer.lab.recording import record
from htl_trainer.lab.scenario import Scenario

_POWER_OFF = 0x4321FEDC
_GUEST_SYSCTLS = {
    "net/ipv4/tcp_mem": "4000000 4000000 4000000",  # pages; payloads share one page of zeros
    "net/core/netdev_max_backlog": "1000000",
}
_libc = ctypes.CDLL(None, use_errno=True)


def work(job: Path, spool: Path) -> None:
    """Leave one file of captures in the spool for each scenario in the job."""
    for scenario in msgspec.json.decode(job.read_bytes(), type=list[Scenario]):
        draft = spool / f"{scenario.id}.draft"
        draft.write_bytes(msgspec.json.Encoder().encode_lines(record(scenario)))
        draft.replace(draft.with_suffix(".jsonl"))


def work_as_guest(job: Path, spool: Path) -> None:
    """The guest sees the host's files read-only, except for the spool."""
    try:
        if _libc.mount(b"none", bytes(spool), b"hostfs", 0, bytes(spool)):
            raise OSError(ctypes.get_errno(), "cannot mount the spool")
        for name, value in _GUEST_SYSCTLS.items():
            Path("/proc/sys", name).write_text(value)
        work(job, spool)
    except Exception:  # the guest would panic if its first process ended
        traceback.print_exc()
    os.sync()
    _libc.reboot(_POWER_OFF)


if __name__ == "__main__":
    in_guest = os.getpid() == 1 and sys.argv[1] == "guest"
    try:
        (work_as_guest if in_guest else work)(Path(sys.argv[2]), Path(sys.argv[3]))
    except InputError as error:
        sys.exit(str(error))
