"""Running the trials that a folder does not hold yet."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from threadpoolctl import threadpool_limits

from htl_agent.flows.features import feature_names
from htl_trainer.diagnosis.learners.catalogue import PAPER_LEARNERS
from htl_trainer.study.diagnosis.experiment import Experiment
from htl_trainer.study.diagnosis.grid import Grid
from htl_trainer.study.diagnosis.plan import Result, Trial
from htl_trainer.study.logbook import open_logbook


def run_trials(grid: Grid, trials: Sequence[Trial], seed: int, folder: Path) -> list[Result]:
    settings = {
        "study": "diagnosis",
        "seed": seed,
        "data": grid.digest(),
        "features": feature_names(),
        "learners": {name: learner.defaults for name, learner in PAPER_LEARNERS.items()},
    }
    with open_logbook(folder, settings, Result) as logbook:
        done = {result.trial for result in logbook.entries}
        if waiting := [trial for trial in trials if trial not in done]:
            experiment = Experiment(grid, seed)
            columns = (*Progress.get_default_columns(), MofNCompleteColumn())
            # The tables are so small that more threads only wait for each other.
            with Progress(*columns, console=Console(stderr=True)) as bar, threadpool_limits(1):
                task = bar.add_task(
                    "Training", total=len(trials), completed=len(trials) - len(waiting)
                )
                for trial in waiting:
                    logbook.add(experiment.run(trial))
                    bar.advance(task)
        results = {result.trial: result for result in logbook.entries}
    return [results[trial] for trial in trials]
