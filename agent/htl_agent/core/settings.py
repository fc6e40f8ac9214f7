"""What all config shares. Each section lives beside the code that it steers."""

import os
from collections.abc import Callable
from pathlib import Path

import msgspec

from htl_agent.core.errors import InputError
from htl_agent.core.files import read_small

_PIPE_SECONDS = 5  # as in --config <(command)


class Section(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """A TOML table. Raise ValueError in `__post_init__`, naming the key, to refuse a value."""


def read_settings(path: Path) -> str:
    try:
        return read_small(path, pipe_seconds=_PIPE_SECONDS).decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text, at byte {error.start}") from error


def paths_beside(settings_file: Path) -> Callable[[type, object], Path]:
    """A msgspec hook that makes each path relative to the file that names it."""

    def to_path(kind: type, value: object) -> Path:
        if kind is not Path or not isinstance(value, str) or not value or "\0" in value:
            raise ValueError("Expected a path in quotes")
        return settings_file.absolute().parent / os.path.expanduser(value)  # noqa: PTH111

    return to_path
