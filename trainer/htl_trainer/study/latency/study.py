"""The latency study, from a folder of traces to its report."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

from htl_trainer.networks.recipe import PAPER_RECIPE
from htl_trainer.study.latency.findings import judge
from htl_trainer.study.latency.plan import BASE_NETWORK, STRATEGIES, Result, Trial, plan
from htl_trainer.study.latency.plots import draw_all
from htl_trainer.study.latency.scenario import Scenario
from htl_trainer.study.latency.summary import summarise
from htl_trainer.study.latency.traces import read_scenarios
from htl_trainer.study.report import FINDINGS_TITLE, Report, Table
from htl_trainer.study.runner import Extent, run_trials


def study_latency(data: Path, out: Path, extent: Extent, seed: int, repeats: int) -> Report:
    def prepare() -> Callable[[Trial], Result]:
        from htl_trainer.study.latency.experiment import Experiment  # it loads TensorFlow

        return Experiment(scenarios, seed).run

    scenarios = read_scenarios(data)
    digests = {scenario.trace: scenario.digest() for scenario in scenarios}
    settings = {"study": "latency", "seed": seed, "data": digests, "recipe": PAPER_RECIPE}
    results = run_trials(out, settings, plan(list(digests), repeats, extent), Result, prepare)
    conditions, findings = summarise(results), judge(results)
    tables = []
    for scenario in scenarios:
        own = [it for it in findings if it.trace == scenario.trace]
        rows = [(it.scaling, it.claim, it.difference, it.verdict) for it in own]
        headers = ["Target", "Finding", "Difference", "Verdict"]
        tables += [_errors(scenario, results), Table(FINDINGS_TITLE, headers, rows)]
    return Report([*conditions, *findings], tables, draw_all(scenarios, conditions))


def _errors(scenario: Scenario, results: Sequence[Result]) -> Table:
    groups: dict[tuple[str, int], list[Result]] = {}
    for result in results:
        if (result.trial.trace, result.trial.network) == (scenario.trace, BASE_NETWORK):
            groups.setdefault((result.trial.scaling, result.trial.labels), []).append(result)
    rows = []
    for key, group in groups.items():
        errors = [
            fmean(result.nmae for result in group if result.trial.strategy == strategy)
            for strategy in STRATEGIES
        ]
        median = fmean(result.median_nmae for result in group)
        rows.append([*key, *(f"{error:.4f}" for error in (*errors, median))])
    title = (
        f"{scenario.trace}: {scenario.source_task} to {scenario.target_task}\n"
        f"NMAE of {BASE_NETWORK}, mean over the feature changes"
    )
    return Table(title, ["Target", "N", *STRATEGIES, "median"], rows)
