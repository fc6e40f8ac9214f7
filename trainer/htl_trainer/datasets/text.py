"""The lines of a plain or gzipped text file."""

import gzip
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from htl_agent.core.errors import InputError

MAX_LINE_CHARS = 16 << 20
MAX_LINES = 100_000_000


@dataclass(frozen=True)
class TextFile:
    path: Path
    origin: str  # its name in messages: a pipe is read from a copy

    def lines(self) -> Iterator[str]:
        with self.path.open("rb") as raw:
            opener = gzip.open if raw.read(2) == b"\x1f\x8b" else open
        number = 0
        try:
            with opener(self.path, "rt", encoding="utf-8-sig", errors="backslashreplace") as file:
                while line := file.readline(MAX_LINE_CHARS):
                    number += 1
                    if "\0" in line:
                        raise self.error(
                            number,
                            "not UTF-8 text; save a spreadsheet as CSV UTF-8, "
                            "and convert a sar file with sadf -d",
                        )
                    if len(line) == MAX_LINE_CHARS:
                        raise self.error(number, f"longer than {MAX_LINE_CHARS >> 20} MB")
                    if number > MAX_LINES:
                        raise self.error(number, f"over the limit of {MAX_LINES:,} lines")
                    # Files joined with cat keep each part's byte-order mark.
                    yield line.removeprefix("\ufeff")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise self.error(number + 1, f"the gzip data is damaged: {error}") from error

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.origin}, line {line}: {cause}")
