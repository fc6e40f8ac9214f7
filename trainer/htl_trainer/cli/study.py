"""`htl-trainer study`."""

from pathlib import Path

import click

from htl_agent.cli.output import console, json_option, plain, print_json, table
from htl_trainer.study.latency.plan import BASE_NETWORK
from htl_trainer.study.latency.study import study_latency
from htl_trainer.study.runner import Extent, write_outputs

REPEATS, QUICK_REPEATS, MAX_REPEATS = 5, 3, 100


@click.command()
@click.argument(
    "paper", type=click.Choice(["latency", "diagnosis"], case_sensitive=False), default="latency"
)
@click.option(
    "--data",
    required=True,
    type=click.Path(exists=True, path_type=Path),
    help="For latency a trace, or a folder of them: each has latency.csv and a CSV file for each "
    "server. For diagnosis a grid of captures.",
)
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="Where results and plots go. A stopped run resumes from it.",
)
@click.option(
    "--repeats",
    type=click.IntRange(2, MAX_REPEATS),
    help=f"Repeats of each latency trial.  [default: {REPEATS}, or {QUICK_REPEATS} with --quick]",
)
@click.option(
    "--quick",
    is_flag=True,
    help=f"Only {BASE_NETWORK}, with 25 and 100 labels; or only the forest and the tree.",
)
@click.option(
    "--full",
    is_flag=True,
    help="Every network with every number of labels; or a search on every network.",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    show_default=True,
    help="Seeds the sampling and the initial weights.",
)
@json_option
def study(
    paper: str,
    data: Path,
    out: Path,
    repeats: int | None,
    quick: bool,
    full: bool,
    seed: int,
    as_json: bool,
) -> None:
    """Repeat a paper's experiments, and judge its findings.

    `latency`, the default, is the paper on transferring latency models between feature sets.
    `diagnosis` is the one on diagnosing TCP flows on networks that a model has not seen.
    """
    if quick and full:
        raise click.UsageError("choose --quick or --full, not both")
    extent: Extent = "quick" if quick else "full" if full else "standard"
    if paper == "diagnosis":
        if repeats:
            raise click.UsageError("--repeats is for latency; here each network is a repeat")
        from htl_trainer.study.diagnosis.study import study_diagnosis  # it loads scikit-learn

        report = study_diagnosis(data, out, extent, seed)
    elif data.is_dir():
        repeats = repeats or (QUICK_REPEATS if quick else REPEATS)
        report = study_latency(data, out, extent, seed, repeats)
    else:
        raise click.UsageError(f"{data}: a trace is a folder; captures are for `study diagnosis`")
    files = write_outputs(out, report.records, report.figures)
    if as_json:
        for record in report.records:
            print_json(record)
        return
    for each in report.tables:
        for line in each.title.splitlines():
            console().print(plain(line), style="bold")
        console().print(table(each.headers, each.rows))
        click.echo()
    console().print(plain(f"In {out}: {', '.join(files)}"))
