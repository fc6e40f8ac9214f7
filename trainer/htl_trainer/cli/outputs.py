"""Checking, before any long work, that results can be written and will destroy nothing."""

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import click

from htl_agent.core.errors import InputError
from htl_agent.models.registry import INDEX
from htl_agent.sinks.journal import journal_path
from htl_trainer.cli.data_options import C, stacked
from htl_trainer.datasets.load import Inputs


def report_options(default: str) -> Callable[[C], C]:
    return stacked(
        click.option(
            "--report",
            metavar="FILE",
            type=click.Path(path_type=Path),
            help=f"Where to write the HTML report.  [default: {default}]",
        ),
        click.option("--no-report", is_flag=True, help="Write no report."),
    )


def check_output(path: Path, what: str, taken: Iterable[Path]) -> None:
    """`taken` are the files that the command reads, and its other output."""
    for other in taken:
        both_exist = path.exists() and other.exists()
        if path.resolve() == other.resolve() or (both_exist and path.samefile(other)):
            raise InputError(f"{path}: the {what} would overwrite {other}; choose another name")
    # The rename that publishes a result would replace a device such as /dev/null.
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: cannot write the {what}: it is not an ordinary file")
    if path.exists() and path.suffix == ".htl" and path.with_name(INDEX).exists():
        raise InputError(f"{path}: is a version in a registry; use `models promote` to add one")
    try:
        tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.").close()
    except OSError as error:
        raise InputError(f"{path}: cannot write the {what}: {error.strerror}") from error


def report_path(
    chosen: Path | None, declined: bool, default: Path, taken: list[Path]
) -> Path | None:
    if declined:
        if chosen:
            raise click.UsageError("--report and --no-report exclude each other")
        return None
    try:
        check_output(chosen or default, "report", taken)
    except InputError as error:
        raise InputError(f"{error} (see --report and --no-report)") from error
    return chosen or default


def files_read(inputs: Inputs, *labels: Path) -> list[Path]:
    paths = [*labels, *(file.path for file in inputs.features)]
    return [journal_path(path) if path.is_dir() else path for path in paths]
