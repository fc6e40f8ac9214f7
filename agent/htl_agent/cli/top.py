"""`htl-agent top`."""

import os
import select
import sys
import termios
import time
import tty
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any

import click
import msgspec
from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from htl_agent.cli.flow_table import LABEL_WIDTH, flow_lines, summary
from htl_agent.cli.options import chosen_config, config_option, listen_option
from htl_agent.cli.output import console, json_option, plain, print_json
from htl_agent.core.errors import InputError
from htl_agent.flows.evidence import Explained
from htl_agent.web.client import AgentClient


@click.command()
@config_option
@listen_option
@click.option("--user", help="Log in as this user of the web config. Asks for the password.")
@click.option("--once", is_flag=True, help="Print one screen and exit, as when piped.")
@json_option
def top(user: str | None, once: bool, as_json: bool) -> None:
    """Watch a running agent: its predictions, its troubled flows and its health. q quits."""
    config = chosen_config()
    login = user and f"{user}:{click.prompt('Password', hide_input=True, err=True)}"
    client = AgentClient(config.address, config.web_config_file, login)
    status = _fetch(client)
    if as_json:
        print_json(status)
    elif once or not (sys.stdout.isatty() and sys.stdin.isatty()):
        console().print(Group(*_screen(status)))
    else:
        live = Live(console=console(), screen=True, auto_refresh=False)
        with suppress(KeyboardInterrupt), _single_keys(), live:
            while True:
                try:
                    live.update(Group(*_screen(_fetch(client))), refresh=True)
                except InputError as error:  # it may be restarting
                    live.update(plain(error), refresh=True)
                if _is_told_to_quit(within_seconds=1):
                    return


@contextmanager
def _single_keys() -> Iterator[None]:
    before = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)


def _is_told_to_quit(within_seconds: float) -> bool:
    if not select.select([sys.stdin], [], [], within_seconds)[0]:
        return False
    keys = os.read(sys.stdin.fileno(), 1024)
    return not keys or b"q" in keys.lower()


def _fetch(client: AgentClient) -> dict[str, Any]:
    status, body = client.get("/status")
    if status != HTTPStatus.OK:
        hint = " See --user." if status == HTTPStatus.UNAUTHORIZED else ""
        raise InputError(f"{client.address}: {body.decode(errors='replace').strip()}{hint}")
    return msgspec.json.decode(body, type=dict[str, Any])


def _screen(status: dict[str, Any]) -> Iterator[RenderableType]:
    clock = time.strftime("%T", time.localtime(status["time"]))
    yield _styled(f"htl-agent {status['version']} on {status['host']} at {clock}", "bold")
    problems = status["problems"]
    yield from (_styled(problem, "red") for problem in problems)
    if not problems:
        kafka = f", {status['kafka']['sent']:,} sent to Kafka" if status["kafka"] else ""
        written = status["journal"]["written"]
        yield plain(f"Healthy: {len(status['collectors'])} collectors, {written:,} records{kafka}")
    yield from (_styled(note, "yellow") for note in status["notes"])
    yield from map(plain, map(_prediction, status["predictions"]))
    yield from map(plain, map(_service, status["services"]))
    yield Text()
    if status["counts"] is None:
        yield plain("Flows are not being collected.")
        return
    yield _styled(summary(status["counts"]), "bold")
    for fault in status["network_faults"]:
        yield _styled(f"{fault['diagnosis']:<10}{fault['network']}: {fault['evidence']}", "red")
    yield Text()
    yield _hanging(flow_lines(msgspec.convert(status["flows"], list[Explained])))
    if not status["flows"]:
        yield _styled("No flow is sending.", "dim")


def _hanging(lines: Iterable[Text]) -> Table:
    """What wraps stays clear of the column of diagnoses."""
    grid = Table.grid()
    grid.add_column(width=LABEL_WIDTH)
    grid.add_column(overflow="fold")
    for line in lines:
        grid.add_row(*line.divide([LABEL_WIDTH]))
    return grid


def _service(service: dict[str, Any]) -> str:
    parts = [f"hosts reporting: {service['hosts_reporting']}"]
    if (labels := service["labels"]) and labels["value"] is not None:
        parts.append(f"measured {labels['value']:.4g} {labels['unit']}")
    if watcher := service["watcher"]:
        parts.append(f"watcher: {watcher['phase']}")
    return f"{service['name']}: {', '.join(parts)}"


def _prediction(record: dict[str, Any]) -> str:
    if record["withheld"]:
        return f"{record['model']}: no prediction: {record['withheld'].replace('_', ' ')}"
    drivers = ", ".join(f"{it['feature']} {it['effect']:+.2g}" for it in record["drivers"][:3])
    if record["degraded"]:
        served = "" if record["model_version"] else ", so this is the recent median"
        drivers = f"degraded ({record['degraded'].replace('_', ' ')}){served}  {drivers}"
    return (
        f"{record['model']}: {record['target']} {record['prediction']:.4g} {record['unit'] or ''}"
        f" ({record['lower']:.4g} to {record['upper']:.4g})  {drivers}"
    )


def _styled(words: str, style: str) -> Text:
    text = plain(words)
    text.stylize(style)
    return text
