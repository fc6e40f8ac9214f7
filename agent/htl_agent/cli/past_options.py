"""The options that `history` and `export` share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from htl_agent.cli.options import config_option, state_dir_option

_Command = TypeVar("_Command", bound=Callable[..., Any])

TIME_HELP = """TIME is a while ago (2h, 1h30m), a time of day (03:12, "yesterday 23:00"), a date
(2027-01-31, "2027-01-31 03:12", with Z or +01:00 unless it is local), or an epoch."""


def past_options(command: _Command) -> _Command:
    for option in (
        state_dir_option,
        config_option,
        click.option("--host", metavar="NAME", help="Only this host of a fleet."),
        click.option("--until", metavar="TIME", help="The end of a span.  [default: now]"),
        click.option("--since", metavar="TIME", help="The start of a span."),
    ):
        command = option(command)
    return command
