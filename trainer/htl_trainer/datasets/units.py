"""Units written inside cells, as Grafana formats them: `720 ms`, `3.2 MiB`, `1.2K req/s`."""

import re
from functools import lru_cache
from typing import NamedTuple

from htl_agent.core.units import to_seconds

_LONG_TIMES = {"h": 3600, "hour": 3600, "day": 86_400, "week": 604_800, "year": 31_536_000}
_DURATION_LETTERS = {"": "s", "m": "min", "d": "day", "w": "week", "y": "year"}
_DATA = re.compile(r"(?:([kKMGTP])(i)?)?(B|b|bit)(/s|ps)?")
_COUNT = re.compile(
    r"(?:(Mil|Bil|Tri|[kKMGT])(i)?)? ?"
    r"(?:(?:req|ops?|io|c|p|rd|wr|msg|evt|rows?)/s|rps|qps|pps|iops|fps|\u00b0C)?"
)
_POWERS = {None: 0, "k": 1, "K": 1, "M": 2, "G": 3, "T": 4, "P": 5, "Mil": 2, "Bil": 3, "Tri": 4}


class Unit(NamedTuple):
    factor: float  # converts to `base`
    base: str  # `s`, `B` or `B/s`; empty for a plain count or rate


PLAIN = Unit(1.0, "")


@lru_cache(maxsize=1024)
def parse_unit(text: str) -> Unit | None:
    """None for a word that is no known unit.

    >>> parse_unit("ms"), parse_unit("Kib/s"), parse_unit("x")
    (Unit(factor=0.001, base='s'), Unit(factor=128.0, base='B/s'), None)
    """
    if seconds := to_seconds(1, text) or _LONG_TIMES.get(text.removesuffix("s")):
        return Unit(seconds, "s")
    if not (found := _DATA.fullmatch(text) or _COUNT.fullmatch(text)):
        return None
    factor = float((1024 if found[2] else 1000) ** _POWERS[found[1]])
    if found.re is _COUNT:
        return Unit(factor, "")
    return Unit(factor if found[3] == "B" else factor / 8, "B/s" if found[4] else "B")


def parse_duration(text: str) -> float | None:
    """Seconds, from a duration as Prometheus writes it, or from a bare number of seconds.

    >>> parse_duration("1h30m"), parse_duration("500ms"), parse_duration("2"), parse_duration("x")
    (5400.0, 0.5, 2.0, None)
    """
    parts = re.findall(r"(\d*\.?\d+)\s*([^\d.]*)", text.strip()[:40])
    if not parts or not text.strip().startswith(parts[0][0]):
        return None
    seconds = 0.0
    for number, word in parts:
        unit = parse_unit(_DURATION_LETTERS.get(word.strip(), word.strip()))
        if unit is None or unit.base != "s":
            return None
        seconds += float(number) * unit.factor
    return seconds
