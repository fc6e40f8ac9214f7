"""`htl-trainer study diagnosis`."""

from pathlib import Path

import click
import msgspec

from htl_agent.cli.output import console, plain, print_json, table
from htl_agent.core.files import write_atomically
from htl_trainer.diagnosis.files import read_places
from htl_trainer.study.diagnosis.findings import judge
from htl_trainer.study.diagnosis.grid import Grid
from htl_trainer.study.diagnosis.plan import Extent, Setup, plan
from htl_trainer.study.diagnosis.plots import draw_all
from htl_trainer.study.diagnosis.run import run_trials
from htl_trainer.study.diagnosis.summary import Outcomes
from htl_trainer.study.intervals import CONFIDENCE


def study_diagnosis(data: Path, summary: Path, extent: Extent, seed: int, as_json: bool) -> None:
    out, grid = summary.parent, Grid(read_places([data]), data)
    if not grid.has_netstat:
        click.echo("Leaving netstat out: these captures lack the sending host's counters", err=True)
    outcomes = Outcomes(run_trials(grid, plan(grid, extent), seed, out))
    scores, findings = outcomes.scores(), judge(outcomes)
    records = [*scores, *findings]
    write_atomically(summary, msgspec.json.Encoder().encode_lines(records))
    plots = draw_all(grid, outcomes, out)
    if as_json:
        for record in records:
            print_json(record)
        return
    for scope, title in ("own", "the own network, five-fold"), ("others", "the other networks"):
        rows = [
            (
                *_describe(it.setup),
                it.networks,
                f"{it.macro_f:.3f}",
                f"{it.lowest:.2f}",
                it.paper or "",
            )
            for it in scores
            if it.setup.scope == scope
        ]
        click.echo(f"\nMacro F on {title}\n")
        headers = ["Features", "Learner", "With", "Networks", "F", "Lowest", "Paper"]
        console().print(table(headers, rows))
    click.echo(f"\nFindings, with {CONFIDENCE:.0%} intervals; a positive difference supports one\n")
    judged = [(it.claim, it.paper, it.difference, it.verdict) for it in findings]
    console().print(table(["Finding", "Paper", "Difference", "Verdict"], judged))
    console().print(plain(f"In {out}: " + ", ".join(it.name for it in [summary, *plots])))


def _describe(setup: Setup) -> tuple[str, str, str]:
    notes = {
        "selection": setup.selected,
        "search": setup.tuned,
        f"{setup.classes} classes": setup.classes != 6,
        f"{setup.cca} only": setup.cca,
        f"{setup.samples} a label": setup.samples,
        f"{setup.second} s": setup.second,
    }
    return setup.features, setup.learner, ", ".join(note for note, on in notes.items() if on)
