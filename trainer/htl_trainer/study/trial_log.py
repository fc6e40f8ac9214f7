"""A study's finished trials on disk, so that an interrupted run can resume."""

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

import msgspec

from htl_agent.core.errors import InputError

FORMAT = 1
FILE_NAME = "trials.jsonl"

Entry = TypeVar("Entry")


class _Header(msgspec.Struct):
    format: int
    settings: dict[str, object] = {}


class TrialLog(Generic[Entry]):
    """JSON lines: the settings that decide the results, then one line for each trial."""

    def __init__(self, file: BinaryIO, entries: list[Entry]) -> None:
        self._file = file
        self.entries = entries

    def add(self, entry: Entry) -> None:
        _append(self._file, entry)
        self.entries.append(entry)


@contextmanager
def open_trial_log(
    folder: Path, settings: Mapping[str, object], kind: type[Entry]
) -> Iterator[TrialLog[Entry]]:
    """Start or resume. Results of other settings are refused and left as they are."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / FILE_NAME
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{folder}: another study is running here") from None
        file.seek(0)
        *lines, torn = file.read().split(b"\n")
        header = _Header(FORMAT, msgspec.json.decode(msgspec.json.encode(settings)))
        if lines or not msgspec.json.encode(header).startswith(torn):
            _require_same(path, _decode(path, 1, lines[0] if lines else torn, _Header), header)
        entries = [_decode(path, number, line, kind) for number, line in enumerate(lines[1:], 2)]
        file.truncate(file.tell() - len(torn))  # a crash can cut the last line short
        file.seek(0, os.SEEK_END)
        if not lines:
            _append(file, header)
        yield TrialLog(file, entries)


def _append(file: BinaryIO, record: object) -> None:
    file.write(msgspec.json.encode(record) + b"\n")
    file.flush()


def _decode(path: Path, number: int, line: bytes, kind: type[Entry]) -> Entry:
    try:
        return msgspec.json.decode(line, type=kind)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}, line {number}: damaged, or not a study's: {error}") from error


def _require_same(path: Path, found: _Header, wanted: _Header) -> None:
    if found.format != FORMAT:
        raise InputError(f"{path}: study format {found.format}; this release reads format {FORMAT}")
    names = found.settings | wanted.settings
    if changed := [name for name in names if found.settings.get(name) != wanted.settings.get(name)]:
        raise InputError(
            f"{path}: holds results for other settings ({', '.join(changed)}); "
            "repeat those, or choose another --out"
        )
