"""What both programs share: commands that load on use, and one-line errors with exit 2."""

import importlib
import os
import sys
from collections.abc import Mapping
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

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in self._lazy.items()])


def run(group: click.Group, program: str) -> NoReturn:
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
        # The reader left, as `head` does. Keep the interpreter's last flush quiet too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        refuse(program, f"{error.filename}: {error.strerror}" if error.filename else str(error))
    sys.exit(status if isinstance(status, int) else 0)


def refuse(program: str, message: str) -> NoReturn:
    one_line = "".join(char if char.isprintable() else " " for char in message)
    click.echo(f"{program}: {one_line}", err=True)
    sys.exit(2)
