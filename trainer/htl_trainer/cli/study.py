"""`htl-trainer study`."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import click
import msgspec

from htl_agent.cli.output import console, json_option, plain, print_json, table
from htl_agent.core.files import write_atomically
from htl_trainer.study.intervals import CONFIDENCE
from htl_trainer.study.latency.findings import Finding, judge
from htl_trainer.study.latency.plan import BASE_NETWORK, STRATEGIES, Extent, Result, plan
from htl_trainer.study.latency.plots import draw_all
from htl_trainer.study.latency.run import run_trials
from htl_trainer.study.latency.summary import summarise
from htl_trainer.study.latency.traces import read_scenarios

REPEATS, QUICK_REPEATS, MAX_REPEATS = 5, 3, 100
SUMMARY_FILE = "summary.jsonl"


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
    help="Where results and plots go. A stopped run goes on from what is there.",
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
    help="Decides every draw and weight.",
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
        from htl_trainer.cli.study_diagnosis import study_diagnosis  # it loads scikit-learn

        study_diagnosis(data, out / SUMMARY_FILE, extent, seed, as_json)
        return
    if not data.is_dir():
        raise click.UsageError(f"{data}: a trace is a folder; captures are for `study diagnosis`")
    scenarios = read_scenarios(data)
    repeats = repeats or (QUICK_REPEATS if quick else REPEATS)
    trials = plan([scenario.trace for scenario in scenarios], repeats, extent)
    results = run_trials(scenarios, trials, seed, out)
    conditions, findings = summarise(results), judge(results)
    records = [*conditions, *findings]
    write_atomically(out / SUMMARY_FILE, msgspec.json.Encoder().encode_lines(records))
    plots = draw_all(scenarios, conditions, out)
    if as_json:
        for record in records:
            print_json(record)
        return
    for scenario in scenarios:
        click.echo()
        console().print(
            plain(f"{scenario.trace}: {scenario.source_task} to {scenario.target_task}"),
            style="bold",
        )
        _print_errors([result for result in results if result.trial.trace == scenario.trace])
        _print_findings([finding for finding in findings if finding.trace == scenario.trace])
    names = ", ".join([SUMMARY_FILE, *(path.name for path in plots)])
    console().print(plain(f"In {out}: {names}"))


def _print_errors(results: Sequence[Result]) -> None:
    groups: dict[tuple[str, int], list[Result]] = {}
    for result in results:
        if result.trial.network == BASE_NETWORK:
            groups.setdefault((result.trial.scaling, result.trial.labels), []).append(result)
    rows = []
    for key, group in groups.items():
        errors = [
            fmean(result.nmae for result in group if result.trial.strategy == strategy)
            for strategy in STRATEGIES
        ]
        median = fmean(result.median_nmae for result in group)
        rows.append([*key, *(f"{error:.4f}" for error in (*errors, median))])
    click.echo(f"\nNMAE of {BASE_NETWORK}, mean over the feature changes\n")
    console().print(table(["Target", "N", *STRATEGIES, "median"], rows))


def _print_findings(findings: Sequence[Finding]) -> None:
    rows = [(found.scaling, found.claim, found.difference, found.verdict) for found in findings]
    click.echo(f"\nFindings, with {CONFIDENCE:.0%} intervals; a positive difference supports one\n")
    console().print(table(["Target", "Finding", "Difference", "Verdict"], rows))
    click.echo()
