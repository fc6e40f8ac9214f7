"""`htl-trainer lab`."""

import gzip
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import msgspec
from rich.console import Console
from rich.progress import track

from htl_agent.errors import InputError
from htl_trainer.lab.namespace import Namespace
from htl_trainer.lab.scenarios import draw, record


@click.command()
@click.option("--out", type=Path, required=True, help="The new file of captures (.jsonl.gz).")
@click.option("--transfers", type=click.IntRange(1, 100_000), default=480, show_default=True)
@click.option("--parallel", type=click.IntRange(1, 64), default=8, show_default=True)
@click.option("--seed", type=int, default=1, show_default=True)
def lab(out: Path, transfers: int, parallel: int, seed: int) -> None:
    """Record TCP transfers over veth, healthy and with random loss, for `diagnosis`.

    Needs root, iproute2 and nftables. It touches none of the host's own interfaces.
    """
    if out.exists():
        raise InputError(f"{out}: already exists")
    with Namespace() as trial:  # fail before anything is written
        trial.run("nft list ruleset")
    scenarios = [draw(seed, index) for index in range(transfers)]
    with gzip.open(out, "xb") as file, ThreadPoolExecutor(parallel) as pool:
        captures = pool.map(record, scenarios)
        for capture in track(captures, "Recording", transfers, console=Console(stderr=True)):
            file.write(msgspec.json.encode(capture) + b"\n")
