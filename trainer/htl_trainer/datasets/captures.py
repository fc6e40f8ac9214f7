"""Labelled TCP transfers: gzipped JSON lines, each with a second-by-second `ss` recording."""

import gzip
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from htl_agent.errors import InputError
from htl_agent.rows import Floats
from htl_agent.sources.tcp.ss_fields import is_whole
from htl_agent.sources.tcp.ss_text import parse_sighting, sightings

MAX_CAPTURE_BYTES = 64 << 20

Label = Literal["normal", "jitter", "duplicate", "reorder", "loss", "corrupt"]


class _Line(msgspec.Struct):
    label: Label
    sender_ss: Annotated[list[str], msgspec.Meta(min_length=1)]
    mbit: float
    rtt_ms: float
    switch_s: Annotated[int, msgspec.Meta(ge=0)] = 0


@dataclass(frozen=True)
class Capture:
    source: str  # the file's name without its endings
    label: Label
    network: tuple[float, float]  # Mbit/s and milliseconds
    switch_s: int  # the label holds from this second on
    stats: Floats  # second, Stat; the first row is one second into the transfer


def read_captures(path: Path) -> list[Capture]:
    captures = []
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            for number, text in enumerate(iter(lambda: file.readline(MAX_CAPTURE_BYTES), ""), 1):
                if text.strip():
                    captures.append(_capture(text, path, f"{path}: line {number}"))
    except (gzip.BadGzipFile, zlib.error, EOFError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: damaged, or not JSON lines in UTF-8: {error}") from error
    if not captures:
        raise InputError(f"{path}: holds no captures")
    return captures


def _capture(text: str, path: Path, place: str) -> Capture:
    try:
        line = msgspec.json.decode(text, type=_Line)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{place}: {error}") from error
    stats = []
    for second, snapshot in enumerate(line.sender_ss, 1):
        origin = f"{place}: snapshot {second}"
        found = list(sightings(snapshot.splitlines(), origin))
        if len(found) != 1 or not is_whole(found[0].fields):
            raise InputError(f"{origin}: expected one established socket with its statistics")
        stats.append(parse_sighting(found[0], origin))
    source = path.name.partition(".")[0]
    return Capture(source, line.label, (line.mbit, line.rtt_ms), line.switch_s, np.array(stats))
