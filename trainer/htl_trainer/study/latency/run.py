"""Running the trials that a folder does not hold yet."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from htl_trainer.networks.recipe import PAPER_RECIPE
from htl_trainer.study.latency.plan import Result, Trial
from htl_trainer.study.latency.scenario import Scenario
from htl_trainer.study.logbook import open_logbook


def run_trials(
    scenarios: Sequence[Scenario], trials: Sequence[Trial], seed: int, folder: Path
) -> list[Result]:
    settings = {
        "study": "latency",
        "seed": seed,
        "data": {scenario.trace: scenario.digest() for scenario in scenarios},
        "recipe": PAPER_RECIPE,
    }
    with open_logbook(folder, settings, Result) as logbook:
        done = {result.trial for result in logbook.entries}
        if waiting := [trial for trial in trials if trial not in done]:
            columns = (*Progress.get_default_columns(), MofNCompleteColumn())
            with Progress(*columns, console=Console(stderr=True)) as progress:
                finished = len(trials) - len(waiting)
                task = progress.add_task("Training", total=len(trials), completed=finished)
                # A finished study is reported again without TensorFlow.
                from htl_trainer.study.latency.experiment import Experiment

                experiment = Experiment(scenarios, seed)
                for trial in waiting:
                    logbook.add(experiment.run(trial))
                    progress.advance(task)
        results = {result.trial: result for result in logbook.entries}
    return [results[trial] for trial in trials]
