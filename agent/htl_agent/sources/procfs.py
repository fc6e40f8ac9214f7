"""Reading the files of a /proc tree, live or saved."""

import errno
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

Parsed = TypeVar("Parsed")

MAX_FILE_BYTES = 64 * 2**20
# The kernel hands most files over a page at a time, and zeroes a buffer of the size asked for
# on each read under /proc/sys, so larger reads only cost more.
_READ_BYTES = 4096
_SMALL_BYTES = 1024  # a first read stops short only before a line that overflows its page


class ProcFiles:
    """Keeps the kernel's files open, since opening one costs more than reading it."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._descriptors: dict[str, int] = {}
        self._parsed: dict[str, tuple[bytes, object]] = {}
        self._last_name = ""

    @property
    def last_path(self) -> Path:
        """The file that was asked for last, which is the one to name in an error."""
        return self._root / self._last_name

    def read(self, name: str) -> bytes:
        self._last_name = name
        descriptor = self._descriptors.get(name)
        if descriptor is None:
            return self._open_and_read(name)
        try:
            return _read_all(descriptor)
        except OSError:
            os.close(self._descriptors.pop(name))
            raise

    def parsed(self, name: str, parse: Callable[..., Parsed], *arguments: object) -> Parsed:
        """For a file that often stays as it is. The result is kept, so it must not be changed."""
        text, last = self.read(name), self._parsed.get(name)
        if last is None or last[0] != text:
            last = self._parsed[name] = text, parse(text, *arguments)
        return cast(Parsed, last[1])

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def _open_and_read(self, name: str) -> bytes:
        descriptor = os.open(self._root / name, os.O_RDONLY | os.O_NONBLOCK)
        try:
            content = _read_all(descriptor)
            # A file with a size is stored, not made on each read, and may be replaced.
            if content and os.fstat(descriptor).st_size == 0:
                self._descriptors[name] = descriptor
            return content
        finally:
            if name not in self._descriptors:
                os.close(descriptor)


def _read_all(descriptor: int) -> bytes:
    chunks = [first := os.pread(descriptor, _READ_BYTES, 0)]
    if (size := len(first)) < _SMALL_BYTES:
        return first
    while chunk := os.pread(descriptor, _READ_BYTES, size):
        chunks.append(chunk)
        size += len(chunk)
        if size > MAX_FILE_BYTES:
            raise OSError(errno.EFBIG, f"larger than {MAX_FILE_BYTES >> 20} MiB")
    return b"".join(chunks)
