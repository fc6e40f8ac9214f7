"""`htl-trainer diagnosis`."""

import os
from dataclasses import asdict, replace
from pathlib import Path

import click
import msgspec

from htl_agent.cli.output import console, json_option, print_json, table
from htl_agent.errors import InputError
from htl_agent.models.diagnosis.classifier import Classifier
from htl_agent.models.file import write_model
from htl_trainer.datasets.captures import Capture, read_captures
from htl_trainer.diagnosis.examples import examples_of
from htl_trainer.diagnosis.fitting import Recipe, fit
from htl_trainer.diagnosis.scoring import (
    Score,
    answers_of,
    answers_on_unseen_networks,
    scores_by_source,
)


@click.command()
@click.argument("files", metavar="CAPTURES...", nargs=-1, required=True, type=Path)
@click.option("--out", type=Path, required=True, metavar="MODEL", help="The model to write.")
@click.option(
    "--test",
    "test_files",
    multiple=True,
    type=Path,
    metavar="CAPTURES",
    help="Score on these, in place of leaving networks out. May be repeated.",
)
@click.option("--folds", type=click.IntRange(2, 100), default=5, show_default=True)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
@json_option
def diagnosis(
    files: tuple[Path, ...],
    out: Path,
    test_files: tuple[Path, ...],
    folds: int,
    seed: int,
    as_json: bool,
) -> None:
    """Train a TCP diagnosis model on captures (files, or folders of them) and export it to ONNX."""
    _check_output(out, [*files, *test_files])
    captures, tested = _read(files), _read(test_files)
    examples = examples_of(captures)
    recipe = Recipe(seed=seed)
    model = fit(examples, recipe)
    click.echo(
        f"Trained on {len(examples.rows):,} windows of {len(captures):,} transfers", err=True
    )
    if tested:
        scores = scores_by_source(tested, answers_of(Classifier(model), tested))
    elif len({capture.network for capture in captures}) > 1:
        click.echo(f"Scoring on networks left out of training, in {folds} folds", err=True)
        answers = answers_on_unseen_networks(captures, examples, folds, recipe)
        scores = scores_by_source(captures, answers)
    else:
        click.echo("Not scored: there is one network, and no --test", err=True)
        scores = []
    manifest = msgspec.structs.replace(model.manifest, scores=_flat(scores))
    write_model(out, replace(model, manifest=manifest))
    for score in scores if as_json else ():
        print_json(score)
    if not as_json:
        _print_scores(scores)
        click.echo(f"Wrote {out} ({out.stat().st_size / 1000:,.0f} kB)")


def _check_output(out: Path, inputs: list[Path]) -> None:
    if out.is_dir() or not os.access(out.parent, os.W_OK):
        raise InputError(f"{out}: cannot write a model file there")
    if out.name.endswith((".jsonl", ".jsonl.gz")) or out.resolve() in map(Path.resolve, inputs):
        raise InputError(f"{out}: that would overwrite captures")


def _read(places: tuple[Path, ...]) -> list[Capture]:
    captures = []
    for place in places:
        paths = sorted(place.glob("*.jsonl*")) if place.is_dir() else [place]
        if not paths:
            raise InputError(f"{place}: holds no .jsonl or .jsonl.gz file")
        for path in paths:
            captures += read_captures(path)
    return captures


def _flat(scores: list[Score]) -> dict[str, float]:
    return {
        f"{score.source}.{name}": round(value, 4)
        for score in scores
        for name, value in asdict(score).items()
        if isinstance(value, float)
    }


def _print_scores(scores: list[Score]) -> None:
    headers = [
        "captures",
        "transfers",
        "macro F",
        "right",
        "healthy called faulty",
        "F, one snapshot",
    ]
    rows = [
        [
            score.source,
            score.transfers,
            f"{score.macro_f:.3f}",
            f"{score.accuracy:.1%}",
            "-" if score.false_alarms is None else f"{score.false_alarms:.1%}",
            f"{score.single_snapshot_f:.3f}",
        ]
        for score in scores
    ]
    if rows:
        console().print(table(headers, rows))
