"""Reading a plain or compressed file as bytes, lines or blocks of lines."""

import bz2
import gzip
import lzma
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import TextIOWrapper
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from htl_agent.core.errors import InputError

MAX_LINE_CHARS = 16 << 20
MAX_LINES = 100_000_000
MAX_BYTES = 16 << 30

_DECOMPRESSORS: dict[bytes, tuple[str, Any]] = {
    b"\x1f\x8b": ("gzip", gzip.open),
    b"\xfd7zXZ": ("xz", lzma.open),
    b"BZh91AY": ("bzip2", bz2.open),
}
_CHUNK_BYTES = 1 << 20
_ESTIMATE_BYTES = 32 << 20
_FIRST_BLOCK_CHARS = 1 << 16
_MAX_QUOTED_LINES = 1000


class Block(NamedTuple):
    first_line: int
    lines: int
    data: bytes  # UTF-8, with plain line feeds


@dataclass(frozen=True)
class TextFile:
    path: Path
    origin: str  # its name in messages: a pipe is read from a copy
    line_word: str = "line"  # a converted file's lines are rows of the original

    @contextmanager
    def _open(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The decompressed stream, and the file under it."""
        with self.path.open("rb") as raw:
            start = raw.peek(8)
            known = (each for magic, each in _DECOMPRESSORS.items() if start.startswith(magic))
            name, decompress = next(known, ("", None))
            if decompress is None:
                yield raw, raw
                return
            try:
                with decompress(raw) as stream:
                    yield stream, raw
            except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
                raise InputError(f"{self.origin}: the {name} data is damaged: {error}") from error

    def head(self, size: int) -> bytes:
        with self._open() as (stream, _):
            return stream.read(size)

    def chunks(self) -> Iterator[bytes]:
        with self._open() as (stream, _):
            while chunk := stream.read(_CHUNK_BYTES):
                yield chunk

    def measure(self, max_lines: int, max_bytes: int = MAX_BYTES) -> tuple[int, int]:
        """The line and byte counts, exact only as far as it takes to compare them with limits.

        Both are extrapolated from the file's start, unless that puts one close to its limit.
        """
        lines = size = 0
        with self._open() as (stream, raw):
            while lines <= max_lines and size <= max_bytes and (chunk := stream.read(_CHUNK_BYTES)):
                lines += _count_lines(chunk)
                size += len(chunk)
                if size == _ESTIMATE_BYTES:
                    scale = self.path.stat().st_size / raw.tell()
                    if not 0.8 < scale * max(lines / max_lines, size / max_bytes) < 1.25:
                        return int(lines * scale), int(size * scale)
        return lines, size

    def check_size(self, max_lines: int = MAX_LINES, max_bytes: int = MAX_BYTES) -> None:
        check_text_size(self.origin, *self.measure(max_lines, max_bytes), max_lines, max_bytes)

    def lines(self) -> Iterator[str]:
        with self._open() as (stream, _), _decoded(stream) as file:
            number = 0
            while line := file.readline(MAX_LINE_CHARS):
                number += 1
                yield self._checked(number, line, len(line))

    def blocks(self, skip: int, chars: int) -> Iterator[Block]:
        """Runs of whole CSV rows after `skip` lines."""
        with self._open() as (stream, _), _decoded(stream) as file:
            for _line in range(skip):
                file.readline(MAX_LINE_CHARS)
            number, size = skip + 1, _FIRST_BLOCK_CHARS
            while text := file.read(size):
                rest = [file.readline(MAX_LINE_CHARS)]
                quotes = (text.count('"') if '"' in text else 0) + rest[0].count('"')
                while quotes % 2 and rest[-1] and len(rest) < _MAX_QUOTED_LINES:
                    rest.append(file.readline(_FIRST_BLOCK_CHARS))  # a line break inside quotes
                    quotes += rest[-1].count('"')
                text += "".join(rest)
                data = self._checked(number, text, len(rest[0])).encode()
                lines = _count_lines(data) + (not data.endswith(b"\n"))
                yield Block(number, lines, data)
                number, size = number + lines, chars

    def _checked(self, number: int, text: str, last_line_chars: int) -> str:
        if "\0" in text:
            number += text.count("\n", 0, text.index("\0"))
            raise self.error(number, "not UTF-8 text; save a spreadsheet as CSV UTF-8")
        if last_line_chars == MAX_LINE_CHARS:
            number += text.count("\n", 0, -1)
            raise self.error(number, f"longer than {MAX_LINE_CHARS >> 20} MB")
        check_text_size(self.origin, number, 0)
        return text.replace("\ufeff", "")  # files joined with cat keep each byte-order mark

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.origin}, {self.line_word} {line}: {cause}")


def _count_lines(data: bytes) -> int:
    """Several times faster than bytes.count."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def _decoded(stream: IO[bytes]) -> TextIOWrapper:
    return TextIOWrapper(stream, encoding="utf-8-sig", errors="backslashreplace")


def check_text_size(
    origin: str, lines: int, size: int, max_lines: int = MAX_LINES, max_bytes: int = MAX_BYTES
) -> None:
    if lines > max_lines or size > max_bytes:
        limit = f"{max_lines:,} lines" if lines > max_lines else f"{max_bytes >> 20:,} MB"
        raise InputError(f"{origin}: over the limit of {limit}; use a part of it")


@contextmanager
def temporary_copy(origin: str, chunks: Iterator[bytes]) -> Iterator[TextFile]:
    """A stream as a file, because the readers go over their input more than once."""
    with tempfile.NamedTemporaryFile() as copy:
        lines = size = 0
        for chunk in chunks:
            lines += _count_lines(chunk)
            size += copy.write(chunk)
            check_text_size(origin, lines, size)
        copy.flush()
        yield TextFile(Path(copy.name), origin)


def read_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(_CHUNK_BYTES), b"")
