"""`htl-agent`."""

import os

import click

from htl_agent import __version__
from htl_agent.cli.group import LazyGroup, run
from htl_agent.cli.options import agent_options, chosen_config
from htl_agent.core.logs import start_log
from htl_agent.core.signals import Signals

COMMANDS = {
    "check": ("htl_agent.cli.check:check", "Check the config, collectors, models and sinks."),
    "sample": ("htl_agent.cli.sample:sample", "Print one row of host counters."),
    "diagnose": ("htl_agent.cli.diagnose:diagnose", "Judge live flows, or saved `ss -ti` text."),
    "top": ("htl_agent.cli.top:top", "Watch a running agent."),
    "link": ("htl_agent.cli.link:link", "Print a link to the page that shows everything."),
    "history": ("htl_agent.cli.history:history", "Show what was wrong at a past time."),
    "export": ("htl_agent.cli.export:export", "Print the journal's records as CSV or JSON."),
    "namespaces": ("htl_agent.cli.namespaces:namespaces", "Open containers' sockets to the agent."),
}


@click.group(cls=LazyGroup, lazy=COMMANDS, invoke_without_command=True)
@agent_options
@click.version_option(__version__)
@click.pass_context
def agent(context: click.Context) -> None:
    """Say why this host's TCP flows are slow, and what latency its clients see.

    Without a command, run the daemon. SIGHUP reloads its config; SIGTERM stops it.
    """
    if context.invoked_subcommand:
        return
    signals = Signals()  # before the slow imports, during which a SIGHUP would be fatal
    start_log()
    from htl_agent.daemon import loop

    loop.run(chosen_config, signals)


def main() -> None:
    # numpy would start a thread for each CPU, and the agent has no use for any.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    run(agent, "htl-agent")
