"""Running either study: its trials that a folder does not hold yet, then its output files."""

import io
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Protocol, TypeVar

import msgspec
from matplotlib.figure import Figure
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from threadpoolctl import threadpool_limits

from htl_agent.core.files import write_atomically
from htl_trainer.study.trial_log import open_trial_log

SUMMARY_FILE = "summary.jsonl"

Extent = Literal["quick", "standard", "full"]  # each includes the one before it


class _HasTrial(Protocol):
    @property
    def trial(self) -> Hashable: ...


Trial = TypeVar("Trial", bound=Hashable)
Result = TypeVar("Result", bound=_HasTrial)


def run_trials(
    folder: Path,
    settings: Mapping[str, object],
    trials: Sequence[Trial],
    result_type: type[Result],
    prepare: Callable[[], Callable[[Trial], Result]],
) -> list[Result]:
    """Each trial's result. `settings` are whatever decides the results, apart from the trial.

    `prepare` returns the function that runs a trial. It is called only if one is left to run.
    """
    with open_trial_log(folder, settings, result_type) as log:
        done = {result.trial for result in log.entries}
        if waiting := [trial for trial in trials if trial not in done]:
            columns = (*Progress.get_default_columns(), MofNCompleteColumn())
            with Progress(*columns, console=Console(stderr=True)) as progress:
                finished = len(trials) - len(waiting)
                task = progress.add_task("Training", total=len(trials), completed=finished)
                run = prepare()
                with threadpool_limits(1):  # on tables this small, more threads are slower
                    for trial in waiting:
                        log.add(run(trial))
                        progress.advance(task)
        results = {result.trial: result for result in log.entries}
    return [results[trial] for trial in trials]


def write_outputs(
    folder: Path, records: Sequence[msgspec.Struct], figures: Mapping[str, Figure]
) -> list[str]:
    """Returns the files' names."""
    write_atomically(folder / SUMMARY_FILE, msgspec.json.Encoder().encode_lines(records))
    for name, figure in figures.items():
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=80)
        write_atomically(folder / f"{name}.png", image.getvalue())
    return [SUMMARY_FILE, *(f"{name}.png" for name in figures)]
