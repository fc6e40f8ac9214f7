"""`compare` on three copies of a real service that run side by side for three minutes.

Each queues its requests for four workers. One copy is the baseline, one holds every answer for a
fifth longer, and one is unchanged but busier, so that its plain median is higher too.
"""

import asyncio
import json
import math
import random
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.results import show
from htl_trainer.testbed.load import arrivals
from htl_trainer.testbed.programs import TRAINER

SECONDS, WORKERS, WORK_SECONDS = 180, 4, 0.05
# The slowdown, and the lowest and highest requests a second. The workers can serve 80.
COPIES = {"baseline": (1.0, 10, 60), "slowed": (1.2, 10, 60), "busier": (1.0, 35, 70)}


async def serve(slowdown):
    workers = asyncio.Semaphore(WORKERS)

    async def answer(reader, writer):
        await reader.readline()
        began = time.monotonic()
        async with workers:
            await asyncio.sleep(WORK_SECONDS * random.uniform(0.5, 1.5))
        await asyncio.sleep((slowdown - 1) * (time.monotonic() - began))
        writer.close()

    return await asyncio.start_server(answer, "127.0.0.1", 0)


async def run_copy(path, slowdown, lowest, highest):
    """Writes a row a second, and returns the median latency."""
    start, took = time.monotonic(), defaultdict(list)

    def level(seconds):
        return (lowest + (highest - lowest) * (1 + math.sin(seconds / 7)) / 2) / highest

    async def request(address):
        began = time.monotonic()
        reader, writer = await asyncio.open_connection(*address)
        writer.write(b"GET\n")
        await reader.read()
        took[int(began - start)].append(1000 * (time.monotonic() - began))
        writer.close()

    async with await serve(slowdown) as server, asyncio.TaskGroup() as requests:
        for moment in arrivals(level, highest, 0, random.Random(path.name)):
            if moment > SECONDS:
                break
            await asyncio.sleep(start + moment - time.monotonic())
            requests.create_task(request(server.sockets[0].getsockname()))
    rows = [(second, len(each), statistics.fmean(each)) for second, each in sorted(took.items())]
    path.write_text("row,requests/s,latency\n" + "".join(f"{a},{b},{c}\n" for a, b, c in rows))
    return statistics.median(row[2] for row in rows)


async def run_copies(folder):
    runs = (run_copy(folder / f"{name}.csv", *copy) for name, copy in COPIES.items())
    return dict(zip(COPIES, await asyncio.gather(*runs), strict=True))


def trainer(folder, line):
    command = [*TRAINER, *line.split(), "--json", "--no-report"]
    return json.loads(subprocess.check_output(command, cwd=folder))


def score(folder, medians):
    for name in COPIES:
        files = f"--features {name}.csv --labels {name}.csv"
        trainer(folder, f"train {files} --target latency --unit ms --out {name}.htl")
    for name in "slowed", "busier":
        truth, found = COPIES[name][0], trainer(folder, f"compare baseline.htl {name}.htl")
        print(
            f"{name}: {found['verdict']}, ratio {found['ratio']:.3f} ({found['lower']:.3f} to "
            f"{found['upper']:.3f}); plain medians give {medians[name] / medians['baseline']:.3f}"
        )
        inside = found["lower"] <= truth <= found["upper"]
        right = (found["verdict"] == "slower") == (truth > 1)
        show(f"{name}: the truth, {truth}, is inside the interval", inside, at_least=1, form="{:d}")
        show(f"{name}: called slower only if it is", right, at_least=1, form="{:d}")


def main():
    with tempfile.TemporaryDirectory() as name:
        score(Path(name), asyncio.run(run_copies(Path(name))))


if __name__ == "__main__":
    main()
