"""`htl-trainer train` and `htl-trainer transfer`."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import Progress

from htl_agent.cli.output import json_option, print_json
from htl_agent.models.file import ModelFile, write_model
from htl_agent.models.registry import Registry
from htl_trainer.cli.data_options import (
    feature_options,
    label_files,
    label_source_options,
    stacked,
    tell,
)
from htl_trainer.cli.data_summary import summary_facts, summary_json
from htl_trainer.cli.model_options import FoundModel, find_model, registry_option
from htl_trainer.cli.outputs import check_output, files_read, report_options, report_path
from htl_trainer.datasets.dataset import Dataset
from htl_trainer.datasets.load import Inputs, load_dataset
from htl_trainer.datasets.prometheus.server import LabelQuery
from htl_trainer.latency.types import MIN_LABELS, STRATEGIES, Options, Outcome, Strategy
from htl_trainer.networks.architectures import ARCHITECTURES
from htl_trainer.reports.summary import Listing, ModelSummary, figure
from htl_trainer.reports.terminal import print_summary


@dataclass(frozen=True, kw_only=True)
class _Request:
    """The options that both commands take."""

    inputs: Inputs
    labels: Path | LabelQuery
    target: str | None
    unit: str | None
    out: Path | None
    dry_run: bool
    ignore: tuple[str, ...]
    strategy: Strategy
    network: str | None
    top: int | None
    seed: int
    report: Path | None
    no_report: bool
    as_json: bool


def _training_options(strategies: Sequence[str]) -> Callable[[Any], Any]:
    return stacked(
        feature_options,
        label_source_options,
        click.option(
            "--target",
            metavar="COLUMN",
            help="The column or metric to predict. With --label-query, just a name for it.",
        ),
        click.option(
            "--unit",
            metavar="s|ms|us|TEXT",
            callback=lambda _, __, unit: (unit or "").strip() or None,
            help="The target's unit. The agent exports a time in seconds, anything else as it is.",
        ),
        click.option(
            "--out",
            metavar="MODEL",
            type=click.Path(path_type=Path),
            help="Where to write the model.",
        ),
        click.option(
            "--dry-run", is_flag=True, help="Show how the data was read, and train nothing."
        ),
        click.option(
            "--ignore",
            multiple=True,
            metavar="PATTERN",
            help="A column that is no feature, by name or shell pattern. May be repeated.",
        ),
        click.option(
            "--strategy",
            type=click.Choice(strategies),
            default="auto",
            show_default=True,
            help="auto blends the candidates that win in validation. The others are one network.",
        ),
        click.option(
            "--network",
            type=click.Choice(list(ARCHITECTURES)),
            help="The network's architecture.  [default: the source's, or shallow-4]",
        ),
        click.option(
            "--top",
            type=click.IntRange(min=1),
            metavar="N",
            help="Use only the N features that correlate most with the target.",
        ),
        click.option(
            "--seed",
            type=click.IntRange(0, 2**31 - 1),
            default=0,
            show_default=True,
            metavar="N",
            help="The same seed and data give the same model.",
        ),
        report_options("MODEL.html"),
        json_option,
    )


def _overrides(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    mapping: dict[str, str] = {}
    for pair in pairs:
        new, equals, old = (part.strip() for part in pair.partition("="))
        if not new or not equals:
            raise click.BadParameter(f"{pair!r} is not NEW=OLD")
        if mapping.setdefault(new, old) != old:
            raise click.BadParameter(f"{new!r} is mapped to both {mapping[new]!r} and {old!r}")
    return mapping


@click.command()
@_training_options(("auto", "scratch"))
def train(**options: Any) -> None:
    """Train a model that predicts a measured value from host counters.

    \b
    htl-trainer train --features kv1=kv1.csv --features kv2=kv2.csv \\
        --labels latency.csv --target read --unit ms --out reads.htl

    \b
    htl-trainer train --prometheus http://localhost:9090 --instance web1:9100 --since 14d \\
        --label-query 'histogram_quantile(0.95, sum by (le) (rate(web_seconds_bucket[1m])))' \\
        --unit s --out web.htl
    """
    _learn(_Request(**options), {}, {})


@click.command()
@click.option(
    "--from",
    "references",
    multiple=True,
    required=True,
    metavar="MODEL",
    help="The source: a file, or NAME[@VERSION] in the registry. Of several, the best is used.",
)
@_training_options(STRATEGIES)
@click.option(
    "--map",
    "mapping",
    multiple=True,
    metavar="NEW=OLD",
    callback=_overrides,
    help="Which host, device or feature inherits from which. NEW= inherits nothing.",
)
@registry_option
def transfer(
    references: tuple[str, ...], mapping: dict[str, str], registry: Registry, **options: Any
) -> None:
    """Carry a model over to other hosts, devices or counters, from a few dozen labels.

    \b
    htl-trainer transfer --from reads.htl --features kv2=kv2.csv --features kv3=kv3.csv \\
        --labels new.csv --target read --unit ms --out reads2.htl

    Give --unit again: the new labels may be in another unit than the source's.
    """
    sources = {each: find_model(each, registry, attachments=True) for each in references}
    _learn(_Request(**options), sources, mapping)


def _learn(request: _Request, sources: dict[str, FoundModel], mapping: dict[str, str]) -> None:
    if request.target is None and isinstance(request.labels, Path):
        raise click.UsageError("Missing option '--target'.")
    if request.dry_run:
        _show_dry_run(_load(request), as_json=request.as_json)
        return
    if (out := request.out) is None:
        raise click.UsageError("Missing option '--out'.")
    taken = files_read(request.inputs, *label_files(request.labels))
    taken += [source.path for source in sources.values()]
    check_output(out, "model", taken)
    beside = out.with_name(f"{out.name}.html")
    report = report_path(request.report, request.no_report, beside, [*taken, out])
    dataset = _load(request)
    tell(f"{name:<8}  {fact}" for name, fact in summary_facts(dataset).items())
    tell(dataset.notes)
    outcome = _fit(request, dataset, [source.file for source in sources.values()], mapping)
    write_model(out, outcome.model)
    _present(request, out, dataset, outcome, list(sources), report)


def _show_dry_run(dataset: Dataset, *, as_json: bool) -> None:
    if as_json:
        print_json(summary_json(dataset))
    else:
        print_summary(summary_facts(dataset), [])
        sys.stdout.flush()
        tell(dataset.notes)


def _load(request: _Request) -> Dataset:
    dataset = load_dataset(
        request.inputs,
        request.labels,
        request.target or "latency",
        request.unit,
        ignore=request.ignore,
        min_labels=MIN_LABELS,
    )
    if dataset.unit:
        return dataset
    note = (
        "no --unit was given, so the agent will export htl_predicted_value, "
        "not htl_predicted_latency_seconds"
    )
    return replace(dataset, notes=(*dataset.notes, note))


def _fit(
    request: _Request, dataset: Dataset, sources: list[ModelFile], mapping: dict[str, str]
) -> Outcome:
    # Imported late, so that bad input is refused before the learners' libraries load.
    from htl_trainer.latency import api

    with _progress_bar() as progress:
        options = Options(
            strategy=request.strategy,
            network=request.network,
            seed=request.seed,
            mapping=mapping,
            top=request.top,
            progress=progress,
        )
        if sources:
            return api.transfer(sources, dataset, options)
        return api.train(dataset, options)


@contextmanager
def _progress_bar() -> Iterator[Callable[[str, float], None]]:
    bar = Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    with bar:
        task = bar.add_task("starting", total=1)
        yield lambda step, share: bar.update(task, description=step, completed=share)


def _present(
    request: _Request,
    out: Path,
    dataset: Dataset,
    outcome: Outcome,
    sources: list[str],
    report: Path | None,
) -> None:
    summary = ModelSummary(outcome.model, str(out))
    facts = {"Model": str(out), **summary.facts()}
    listings = summary.listings()
    picked = None if outcome.source is None else sources[outcome.source]
    errors = dict(zip(sources, outcome.source_errors, strict=True))
    if picked:
        facts["Source"] = picked
    if len(sources) > 1:
        rows: list[tuple[str, ...]] = [
            (name, figure(error), "picked" if name == picked else "")
            for name, error in errors.items()
        ]
        listings.insert(0, Listing("Sources", ("Model", "Trial NMAE", ""), rows))
    if report:
        from htl_trainer.reports.latency import write_report  # matplotlib is slow to load

        write_report(
            report,
            dataset,
            outcome.validation,
            title=f"{'Transfer' if sources else 'Training'} of {out.name}",
            introduction="Each prediction here comes from candidates fitted without that row.",
            facts=facts,
            listings=listings,
            candidates=summary.candidates,
            importance=outcome.importance,
            verdict=summary.verdict(),
            curve=summary.curve,
        )
        facts["Report"] = str(report)
    if request.as_json:
        written = {"model": str(out), "report": report and str(report)}
        about = {"source": picked, "sources": errors, "importance": outcome.importance}
        print_json({**written, **summary.as_json(), **about, "notes": dataset.notes})
    else:
        print_summary(facts, listings, verdict=summary.verdict())
