import sys
from subprocess import CompletedProcess

import pytest

from htl_trainer.cli.main import main


@pytest.fixture
def trainer(capsys, monkeypatch, tmp_path):
    """Runs `htl-trainer` in this process, in an empty folder with its own default registry."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path / "state"))

    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["htl-trainer", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as stop:
            main()
        return CompletedProcess(sys.argv, stop.value.code, *capsys.readouterr())

    return run
