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

from htl_agent.cli.finding_table import STYLES, finding_lines
from htl_agent.cli.flow_table import LABEL_WIDTH, flow_lines, summary
from htl_agent.cli.incident_table import incident_lines
from htl_agent.cli.options import chosen_config, config_option, listen_option
from htl_agent.cli.output import console, json_option, plain, print_json, table
from htl_agent.core.errors import InputError
from htl_agent.core.findings import Finding
from htl_agent.core.records import IncidentRecord
from htl_agent.core.wording import duration, percent, plural
from htl_agent.flows.diagnosis.evidence import Explained
from htl_agent.web.client import AgentClient

_TONES = STYLES | {"good": "bold green", "unknown": "bold"}
_RESPONSES_SHOWN = 10
_INCIDENTS_SHOWN = 5


@click.command()
@config_option
@listen_option
@click.option("--user", help="Log in as this user of the web config. Asks for the password.")
@click.option("--once", is_flag=True, help="Print one screen and exit, as when piped.")
@json_option
def top(user: str | None, once: bool, as_json: bool) -> None:
    """Watch a running agent: its incidents, findings, latencies and flows. q quits."""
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
    """In the order of the status page."""
    clock = time.strftime("%T", time.localtime(status["time"]))
    yield _styled(f"htl-agent {status['version']} on {status['host']} at {clock}", "bold")
    yield _styled(status["headline"]["text"], _TONES[status["headline"]["tone"]])
    yield from (_styled(problem, "red") for problem in status["problems"])
    incidents = msgspec.convert(status.get("incidents", []), list[IncidentRecord])
    for incident in incidents[:_INCIDENTS_SHOWN]:
        yield _hanging(incident_lines(incident))
        yield Text()
    if others := incidents[_INCIDENTS_SHOWN:]:
        yield plain(f"... and {plural(len(others), 'more incident')}; --json lists them all")
    if findings := msgspec.convert(status["findings"], list[Finding]):
        yield _hanging(finding_lines(findings))
    yield Text()
    if responses := status["responses"]:
        yield _response_table(responses, {it.subject for it in findings})
        yield Text()
    yield from map(plain, map(_service, status["services"]))
    down = {it["name"] for it in status["services"] if _is_down(it)}
    yield from (plain(_prediction(it)) for it in status["predictions"] if it["model"] not in down)
    yield from _flows(status)
    if not status["problems"]:
        kafka = f", {status['kafka']['sent']:,} sent to Kafka" if status["kafka"] else ""
        written = plural(status["journal"]["written"], "record")
        work = f"{len(status['collectors'])} collectors, {written}"
        yield _styled(f"The agent is healthy: {work}{kafka}", "dim")
    yield from (_styled(note, "dim") for note in status["notes"])
    if not status["sees_everything"]:
        yield _styled("Run as root to see processes and containers.", "dim")


def _flows(status: dict[str, Any]) -> Iterator[RenderableType]:
    if status["counts"] is None:
        yield plain("Flows are not being collected.")
        return
    yield _styled(summary(status["counts"]), "bold")
    # A path that is `normal` would read as "all is well" beside a finding on its port or peer.
    listed = [it for it in status["flows"] if it["diagnosis"] != "normal" or not it.get("finding")]
    flows = msgspec.convert(listed, list[Explained])
    yield _hanging(flow_lines(it for it in flows if it.diagnosis != "unknown"))


def _response_table(responses: list[dict[str, Any]], troubled: set[str]) -> Table:
    def shown(seconds: float | None) -> str:
        return "-" if seconds is None else duration(seconds)

    responses = sorted(
        responses, key=lambda it: (it["subject"] not in troubled, -(it["rate"] or 0))
    )
    rows = (
        (
            f"{'serves' if it['side'] == 'server' else 'calls'} {it['subject']}",
            "no answer for " * it.get("unanswered", False) + shown(it["mean"]),
            *(shown(it[name]) for name in ("usual", "p95", "network")),
            "-" if it["rate"] is None else f"{it['rate']:,.1f}/s",
        )
        for it in responses[:_RESPONSES_SHOWN]
    )
    return table(["response time", "mean", "usual", "p95", "network", "requests"], rows)


def _hanging(lines: Iterable[Text]) -> Table:
    """What wraps stays clear of the column of diagnoses."""
    grid = Table.grid()
    grid.add_column(width=LABEL_WIDTH)
    grid.add_column(overflow="fold")
    for line in lines:
        grid.add_row(*line.divide([LABEL_WIDTH]))
    return grid


def _is_down(service: dict[str, Any]) -> bool:
    return bool((outage := service.get("outage")) and outage["is_total"])


def _service(service: dict[str, Any]) -> str:
    parts = []
    if _is_down(service):
        parts.append("no answer")
    elif (labels := service["labels"]) and labels["value"] is not None:
        how = "no answer after" if labels.get("timed_out") else "measured"
        parts.append(f"{how} {labels['value']:.4g} {labels['unit']}")
    if objective := service["objective"]:
        parts.append(f"objective {duration(objective)}")
    if capacity := service["capacity"]:
        is_hurt = _is_down(service) or service.get("measured_breach")
        parts.append(f"room left {percent(0 if is_hurt else max(capacity['headroom'], 0))}")
        parts.append(capacity.get("summary"))
    if needed := service.get("hosts_needed"):
        parts.append(f"hosts needed: {needed['count']}")
    parts.append(f"hosts reporting: {service['hosts_reporting']}")
    if watcher := service["watcher"]:
        parts.append(f"watcher: {watcher.get('summary') or watcher['phase']}")
    return f"{service['name']}: {', '.join(filter(None, parts))}"


def _prediction(record: dict[str, Any]) -> str:
    if record["withheld"]:
        return f"{record['model']}: no prediction: {record['withheld'].replace('_', ' ')}"
    drivers = ", ".join(
        f"{it.get('resource', it['feature'])} {it['effect']:+.2g}" for it in record["drivers"][:3]
    )
    if record["degraded"]:
        served = "" if record["model_version"] else ", so this is the recent median"
        drivers = f"degraded ({record['degraded'].replace('_', ' ')}){served}  {drivers}"
    forecasts = "".join(
        f", {it['value']:.4g} in {it['ahead'] / 60:g} min" for it in record["forecasts"]
    )
    target = f" {record['target']}" * (record["target"] != record["model"])
    return (
        f"{record['model']}: predicted{target} {record['prediction']:.4g} {record['unit'] or ''}"
        f" ({record['lower']:.4g} to {record['upper']:.4g}){forecasts}  {drivers}"
    )


def _styled(words: str, style: str) -> Text:
    text = plain(words)
    text.stylize(style)
    return text
