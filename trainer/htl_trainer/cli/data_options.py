"""The options that say which files to read, and how."""

import functools
import math
import os
import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Any, TypeVar, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import click

from htl_agent.cli.output import plain
from htl_agent.core.feature_names import split_host
from htl_agent.core.units import to_seconds
from htl_trainer.datasets.load import FeatureFile, Inputs
from htl_trainer.datasets.table import DateOrder, DecimalMark, Spelling

Command = Callable[..., Any]
C = TypeVar("C", bound=Command)

_UTC_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])(\d\d?)(?::?(\d\d))?", re.IGNORECASE)


def _feature_files(
    _: click.Context, __: click.Parameter, given: tuple[str, ...]
) -> list[FeatureFile]:
    files = []
    for text in given:
        host, equals, path = text.partition("=")
        # `day=1/x.csv` may be a path, and `data/day=1.csv` is one.
        if not equals or "/" in host or Path(text).exists():
            files.append(FeatureFile(Path(text)))
        elif not path or split_host(f"{host}:tps")[0] != host or host != host.strip():
            raise click.BadParameter(f"{text!r} is not HOST=FILE, with no colon in HOST")
        else:
            # The shell leaves ~ alone after `=`.
            files.append(FeatureFile(Path(os.path.expanduser(path)), host))  # noqa: PTH111
    return files


def _zone(_: click.Context, __: click.Parameter, name: str) -> tzinfo:
    try:
        if offset := _UTC_OFFSET.fullmatch(name):
            sign, hours, minutes = offset.groups("00")
            return datetime.strptime(f"{sign}{hours:0>2}{minutes}", "%z").tzinfo or UTC
        return UTC if name.upper() in ("UTC", "GMT", "Z") else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise click.BadParameter(f"{name!r} is not a zone like Europe/Paris or +02:00") from None


def _seconds(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d*\.?\d+)\s*(\D*)", text.strip())
    seconds = found and to_seconds(float(found[1]), found[2] or "s")
    if seconds is None or not math.isfinite(seconds):
        raise click.BadParameter(f"{text!r} is not a time like 2, 0.5s or 500ms")
    return seconds


def stacked(*options: Callable[[Any], Any]) -> Callable[[C], C]:
    """Several options as one decorator, in the order of the help."""

    def decorate(command: C) -> C:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


_feature_options = stacked(
    click.option(
        "--features",
        multiple=True,
        required=True,
        metavar="[HOST=]FILE",
        callback=_feature_files,
        help="CSV (plain or .gz), sadf -d output or the agent's journal. Repeat for each file.",
    ),
    click.option(
        "--tolerance",
        metavar="SECONDS",
        callback=_seconds,
        help="How far apart two times may be and still join.  [default: half the interval]",
    ),
    click.option(
        "--timezone",
        default="UTC",
        show_default=True,
        metavar="ZONE",
        callback=_zone,
        help="The zone of times that name none.",
    ),
    click.option(
        "--date-order",
        type=click.Choice(get_args(DateOrder), case_sensitive=False),
        help="How to read dates like 01/02/2024.",
    ),
    click.option(
        "--decimal",
        type=click.Choice(get_args(DecimalMark), case_sensitive=False),
        help="The decimal mark, where a file's numbers leave it open.",
    ),
)


def feature_options(command: Command) -> Command:
    """Hands the command one `inputs` argument."""

    @functools.wraps(command)
    def with_inputs(
        features: list[FeatureFile],
        tolerance: float | None,
        timezone: tzinfo,
        date_order: DateOrder | None,
        decimal: DecimalMark | None,
        **others: Any,
    ) -> Any:
        inputs = Inputs(features, Spelling(timezone, date_order, decimal), tolerance)
        return command(inputs=inputs, **others)

    return _feature_options(with_inputs)


labels_option = click.option(
    "--labels",
    required=True,
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Measured values with their times. It may be a features file too.",
)


def tell(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(plain(note).plain, err=True)
