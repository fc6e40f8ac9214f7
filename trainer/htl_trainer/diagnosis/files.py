"""Captures from the files and folders that a user names."""

from collections.abc import Iterable
from pathlib import Path

from htl_agent.core.errors import InputError
from htl_trainer.datasets.captures import Capture, read_captures


def read_places(places: Iterable[Path]) -> list[Capture]:
    captures = []
    for place in places:
        found = (path for path in place.glob("*.jsonl*") if path.is_file())
        paths = sorted(found) if place.is_dir() else [place]
        if not paths:
            raise InputError(f"{place}: holds no .jsonl or .jsonl.gz file")
        for path in paths:
            captures += read_captures(path)
    return captures
