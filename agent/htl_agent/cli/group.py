"""What both programs share: commands that load on use, and one-line errors with exit 2."""

import importlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import click

from htl_agent.core.errors import InputError


class LazyGroup(click.Group):
    """Imports a command only to run it, so that no command pays for another's libraries.

    `lazy` maps a name to ("module:attribute", summary).
    """

    def __init__(self, *args: Any, lazy: Mapping[str, tuple[str, str]], **kwargs: Any) -> None:
        kwargs.setdefault("context_settings", {"help_option_names": ["-h", "--help"]})
        super().__init__(*args, **kwargs)
        self._lazy = lazy

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._lazy)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._lazy:
            return None
        module, attribute = self._lazy[cmd_name][0].split(":")
        command: click.Command = getattr(importlib.import_module(module), attribute)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # which click would turn into 1, the status of a failed check
            _leave_quietly()

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in self._lazy.items()])


def run(group: click.Group, program: str) -> NoReturn:
    _open_closed_streams()
    try:
        status = group.main(prog_name=program, standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        refuse(program, error.format_message())
    except InputError as error:
        refuse(program, str(error))
    except click.Abort:
        sys.exit(130)
    except BrokenPipeError:
        _leave_quietly()
    except OSError as error:
        try:
            sys.stdout.flush()
        except OSError:
            _discard_output()
        refuse(program, f"{error.filename}: {error.strerror}" if error.filename else str(error))
    sys.exit(status if isinstance(status, int) else 0)


def _open_closed_streams() -> None:
    """After `<&-` or `>&-`, the next file to be opened would otherwise become that stream."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            stream = Path(os.devnull).open(mode)  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)


def _leave_quietly() -> NoReturn:
    """The reader has left, as `head` does."""
    _discard_output()
    sys.exit(141)


def _discard_output() -> None:
    """Keeps the interpreter's last flush from failing again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def refuse(program: str, message: str) -> NoReturn:
    one_line = "".join(char if char.isprintable() else " " for char in message)
    click.echo(f"{program}: {one_line}", err=True)
    sys.exit(2)
