"""`htl-agent diagnose` on ten snapshots of 20,000 real sockets, 1,000 of them sending."""

import resource
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.agent_cost import sockets
from benchmarks.results import show
from tests.support.programs import BIN


def record(path):
    with sockets(20_000, 1000), path.open("w") as saved:
        for _ in range(10):
            subprocess.run("date +%s.%N; ss -tin", shell=True, stdout=saved, check=True)
            time.sleep(1)


def seconds(path, *options):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [BIN / "htl-agent", "diagnose", path, *options]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(path := Path(folder, "saved.txt"))
        for options in (), ("--json",), ("--findings",):
            what = f"diagnose {' '.join(options)} on {path.stat().st_size / 1e6:.0f} MB, CPU"
            show(what, seconds(path, *options), at_most=4, form="{:.1f} s")
