"""`htl-trainer`."""

import click

from htl_agent import __version__
from htl_agent.cli.group import LazyGroup, refuse, run

COMMANDS = {
    "train": ("htl_trainer.cli.train:train", "Train a latency model from counters and labels."),
    "transfer": ("htl_trainer.cli.train:transfer", "Carry a model over to a new feature set."),
    "predict": ("htl_trainer.cli.predict:predict", "Score files of counters with a model."),
    "evaluate": ("htl_trainer.cli.evaluate:evaluate", "Measure a model against labels."),
    "forecast": ("htl_trainer.cli.forecast:forecast", "Forecast latency along recorded rows."),
    "capacity": ("htl_trainer.cli.capacity:capacity", "Find the load that reaches an objective."),
    "compare": ("htl_trainer.cli.compare:compare", "Compare two models' latency at equal load."),
    "models": ("htl_trainer.cli.models:models", "List, show, promote and roll back models."),
    "watch": ("htl_trainer.cli.watch:watch", "Keep each service's model right as it changes."),
    "trigger": ("htl_trainer.cli.trigger:trigger", "Ask the watcher for a transfer now."),
    "demo": ("htl_trainer.cli.demo:demo", "Scale and migrate a real service; the model follows."),
    "study": ("htl_trainer.cli.study:study", "Repeat either paper's experiments."),
    "diagnosis": ("htl_trainer.cli.diagnosis:diagnosis", "Train a TCP diagnosis model."),
    "lab": ("htl_trainer.cli.lab:lab", "Record labelled TCP transfers."),
}


@click.group(cls=LazyGroup, lazy=COMMANDS)
@click.version_option(__version__)
def trainer() -> None:
    """Train, transfer and manage the models that htl-agent serves."""


def main() -> None:
    try:
        run(trainer, "htl-trainer")
    except ModuleNotFoundError as error:
        refuse("htl-trainer", f"{error.name} is missing: in a clone, run pip install '.[trainer]'")
