"""Every name that release 0.1.0 documents still exists."""

import inspect
import json

import click
import pytest

from htl_agent.cli.main import agent
from htl_agent.core.records import wire_schema
from htl_agent.daemon.config import config_keys
from htl_agent.sinks.journal import HostBlock, Label, read_host_rows, read_labels
from htl_agent.web.metrics import METRICS
from htl_trainer.cli.main import trainer


@pytest.fixture(scope="module")
def promised(release):
    return json.loads((release / "interface.json").read_text())


def options_of(path):
    program, *names = path.split()
    command = {"htl-agent": agent, "htl-trainer": trainer}[program]
    for name in names:
        command = command.get_command(click.Context(command), name)
        assert command, f"{path} is gone"
    for option in command.params:
        yield from option.opts + option.secondary_opts
        yield from (f"{option.opts[0]}={it}" for it in getattr(option.type, "choices", ()))


def test_commands_options_and_choices(promised):
    for path, options in promised["commands"].items():
        assert set(options) - set(options_of(path)) == set(), path


def test_config_keys(promised):
    assert set(promised["config"]) - set(config_keys()) == set()


def test_metrics_with_their_labels(promised):
    exported = {metric.name: set(metric.labels) for metric in METRICS.values()}
    for name, labels in promised["metrics"].items():
        assert exported[name] == set(labels), name


def test_record_fields(promised):
    fields = {
        it["properties"].get("kind", {"enum": [name]})["enum"][0]: set(it["properties"])
        for name, it in wire_schema()["$defs"].items()
    }
    for kind, names in promised["records"].items():
        assert set(names) - fields[kind] == set(), kind


def test_python_names():
    for reader in read_host_rows, read_labels:
        assert list(inspect.signature(reader).parameters)[:3] == ["path", "since", "until"]
    assert HostBlock._fields == ("host", "names", "times", "values")
    assert Label._fields == ("host", "service", "time", "value", "measure")
