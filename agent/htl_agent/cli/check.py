"""`htl-agent check`."""

import itertools

import click

from htl_agent.cli.options import agent_options, chosen_config
from htl_agent.cli.output import console, json_option, plain, print_json
from htl_agent.daemon.checks import Check, run_checks

_STYLES = {"ok": "green", "note": "yellow", "fail": "bold red"}


@click.command()
@agent_options
@json_option
def check(as_json: bool) -> int:
    """Check the config, the collectors, the models and the sinks, and say what to mend.

    Exits with 1 if a check fails, and with 2 if the config is refused.
    """
    config = chosen_config()
    failed = False
    for result in itertools.chain([Check("config", "ok", "valid")], run_checks(config)):
        failed |= result.status == "fail"
        if as_json:
            print_json(result)
        else:
            line = plain(f"{result.status:<5} {result.check:<16} {result.detail}")
            line.stylize(_STYLES[result.status], 0, 5)
            console().print(line, soft_wrap=True)
    return int(failed)
