"""`htl-agent link`."""

from http import HTTPStatus

import click
import msgspec

from htl_agent.cli.options import chosen_config, config_option, listen_option
from htl_agent.core.errors import InputError
from htl_agent.web.client import AgentClient
from htl_agent.web.tokens import KEPT_HOURS, new_token


@click.command(
    help=f"""Print a link to the status page that also shows processes and containers.

    It works on this host and through `ssh -L`, for {KEPT_HOURS} hours or until the agent restarts.
    """
)
@config_option
@listen_option
def link() -> None:
    config, token = chosen_config(), new_token(is_kept=True)
    client = AgentClient(config.address, config.web_config_file, token=token)
    status, body = client.get("/status")
    if status == HTTPStatus.UNAUTHORIZED:  # whoever logs in sees everything
        click.echo(client.url)
    elif status != HTTPStatus.OK:
        raise InputError(f"{client.address}: {body.decode(errors='replace').strip()}")
    elif not msgspec.json.decode(body)["sees_everything"]:
        raise InputError("only root and the agent's user and group get a link: try sudo")
    else:
        click.echo(f"{client.url}#token={token}")
