"""`htl-agent`."""

import click

from htl_agent import __version__
from htl_agent.cli.group import LazyGroup, run

COMMANDS = {
    "sample": ("htl_agent.cli.sample:sample", "Print one row of host counters."),
}


@click.group(cls=LazyGroup, lazy=COMMANDS)
@click.version_option(__version__)
def agent() -> None:
    """Watch this host's counters and TCP flows."""


def main() -> None:
    run(agent, "htl-agent")
