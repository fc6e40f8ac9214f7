"""`htl-agent sample`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
from rich.table import Table

from htl_agent.cli.options import chosen_config, config_option
from htl_agent.cli.output import console, json_option, plain, print_json, table
from htl_agent.core.errors import InputError
from htl_agent.sources.host import Step, compare_trees, watch_host

_LIVE_SECONDS = 1.0
_PAGE_WIDTH = 100
# Any device, and three of softnet's columns, may have an underscore in the name.
_INSTANCE_AND_COLUMN = re.compile(r"^(?:(.+?)_)?(rx_rps/s|flw_lim/s|blg_len|[^_]+)$")


@click.command()
@click.option(
    "--procfs",
    "trees",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="A saved copy of /proc. Give two, the older first, to read them in place of this host.",
)
@config_option
@json_option
def sample(trees: tuple[Path, ...], as_json: bool) -> None:
    """Print one row of host counters, under sar's names, measured over one second."""
    if len(trees) not in (0, 2):
        raise click.UsageError("rates take two trees: --procfs OLD --procfs NEW")
    settings = chosen_config().host
    step = compare_trees(settings, *trees) if trees else watch_host(settings, _LIVE_SECONDS)
    features = step.row.present()
    if not features:
        cause = next(iter(step.failures.values()), "host.disable leaves none that this host has")
        raise InputError(f"no counter could be read: {cause}")
    for collector, reason in step.failures.items():
        click.echo(f"htl-agent: the {collector} collector failed: {plain(reason)}", err=True)
    if as_json:
        print_json({"features": features})
    else:
        _print_report(step, features)


def _print_report(step: Step, features: dict[str, float]) -> None:
    screen = console()
    width = min(screen.width, _PAGE_WIDTH)
    screen.print(f"Host counters over {step.seconds:.2f} s. A dash is a missing value.")
    for collector, names in step.groups.items():
        if features.keys().isdisjoint(names):
            continue
        cells: dict[str, dict[str, str]] = {}
        for name in names:
            instance, column = _INSTANCE_AND_COLUMN.findall(name)[0]
            cells.setdefault(instance, {})[column] = _number(features.get(name))
        host_wide = cells.pop("", None)
        for rows in ({"host": host_wide} if host_wide else {}, cells):
            for grid in _tables(collector, rows, width) if rows else ():
                screen.print()
                screen.print(grid)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}".removesuffix(".00")


def _tables(title: str, rows: dict[str, dict[str, str]], width: int) -> Iterator[Table]:
    """As many tables as it takes for the columns to fit the width."""
    gap = 3
    room = width - max(map(len, [title, *rows]))
    columns: list[str] = []
    used = 0
    for column in next(iter(rows.values())):
        needed = gap + max(len(column), *(len(row[column]) for row in rows.values()))
        if columns and used + needed > room:
            yield _table(title, rows, columns)
            columns, used = [], 0
        columns.append(column)
        used += needed
    yield _table(title, rows, columns)


def _table(title: str, rows: dict[str, dict[str, str]], columns: Sequence[str]) -> Table:
    lines = ([name, *(row[column] for column in columns)] for name, row in rows.items())
    grid = table([title, *columns], lines)
    for column in grid.columns[1:]:
        column.justify = "right"
    return grid
