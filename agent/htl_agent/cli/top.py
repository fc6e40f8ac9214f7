"""`htl-agent top`."""

import http.client
import sys
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

import click
import msgspec
from rich.console import Group
from rich.live import Live
from rich.text import Text

from htl_agent.address import Address
from htl_agent.cli.flow_table import flow_lines, summary
from htl_agent.cli.options import chosen_config, config_option, listen_option
from htl_agent.cli.output import console, json_option, plain, print_json
from htl_agent.errors import InputError
from htl_agent.models.diagnosis.evidence import Explained


@click.command()
@config_option
@listen_option
@click.option("--once", is_flag=True, help="Print one screen and exit, as when piped.")
@json_option
def top(once: bool, as_json: bool) -> None:
    """Watch a running agent: its predictions, its troubled flows and its health."""
    address = chosen_config().address.reachable()
    status = _fetch(address)
    if as_json:
        print_json(status)
    elif once or not sys.stdout.isatty():
        console().print(Group(*_screen(status)))
    else:
        live = Live(console=console(), screen=True, auto_refresh=False)
        with suppress(KeyboardInterrupt), live:
            while True:
                try:
                    live.update(Group(*_screen(_fetch(address))), refresh=True)
                except InputError as error:  # it may be restarting
                    live.update(plain(error), refresh=True)
                time.sleep(1)


def _fetch(address: Address) -> dict[str, Any]:
    try:
        with closing(http.client.HTTPConnection(*address, timeout=5)) as connection:
            connection.request("GET", "/status")
            response = connection.getresponse()
            body = response.read()
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"no agent answers at {address}: {cause}; see --listen") from error
    if response.status == http.HTTPStatus.FORBIDDEN:
        raise InputError(f"the agent at {address} lists its connections over loopback only")
    with suppress(msgspec.DecodeError):
        if "peer_networks" in (status := msgspec.json.decode(body, type=dict[str, Any])):
            return status
    raise InputError(f"what answers at {address} is not an htl-agent")


def _screen(status: dict[str, Any]) -> Iterator[Text]:
    clock = time.strftime("%T", time.localtime(status["time"]))
    yield _styled(f"htl-agent {status['version']} on {status['host']} at {clock}", "bold")
    problems = list(_problems(status))
    yield from (_styled(problem, "red") for problem in problems)
    if not problems:
        kafka = f", {status['kafka']['sent']:,} sent to Kafka" if status["kafka"] else ""
        written = status["journal"]["written"]
        yield plain(f"Healthy: {len(status['collectors'])} collectors, {written:,} records{kafka}")
    yield from map(plain, map(_prediction, status["predictions"]))
    yield from map(plain, map(_service, status["services"]))
    yield Text()
    if status["counts"] is None:
        yield plain("Flows are not being collected.")
        return
    yield _styled(summary(status["counts"]), "bold")
    for peers in status["peer_networks"]:
        counts = ", ".join(f"{count} {name}" for name, count in peers["flows"].items() if count)
        yield plain(f"  {peers['network']}: {counts}")
    yield Text()
    yield from flow_lines(msgspec.convert(status["flows"], list[Explained]))
    if not status["flows"]:
        yield _styled("No flow is sending.", "dim")


def _problems(status: dict[str, Any]) -> Iterator[str]:
    for name, health in status["collectors"].items():
        if health["error"]:
            yield f"The {name} collector is down: {health['error']}"
    for model in status["models"]:
        if model["error"]:
            yield f"Model {model['name']}: {model['error']}"
    if status["config_error"]:
        yield f"The last reload was refused: {status['config_error']}"
    if not status["journal"]["writable"]:
        yield f"The journal cannot be written: {status['journal']['last_error']}"
    if (kafka := status["kafka"]) and not kafka["connected"]:
        yield f"Kafka is {kafka['backlog']:,} records behind: {kafka['last_error'] or 'connecting'}"
    if (fleet := status["fleet"]) and not fleet["connected"]:
        yield f"The fleet's rows are not arriving: {fleet['error'] or 'connecting'}"
    if fleet and not fleet["journal"]["writable"]:
        yield f"The fleet's journal cannot be written: {fleet['journal']['last_error']}"
    for service in status["services"]:
        name = service["name"]
        if service["labels"] and service["labels"]["error"]:
            yield f"No label for {name}: {service['labels']['error']}"
        if silent := service["hosts_silent"]:
            yield f"Silent hosts of {name}: {', '.join(silent[:10])}{' ...' * (len(silent) > 10)}"
        if service["slower_than_hosts_explain"]:
            ratio = service["unexplained_ratio"]
            yield f"Clients of {name} are {ratio:.1f} times as slow as its hosts explain"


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
