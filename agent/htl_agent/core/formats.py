"""Reading stored JSON that carries a format number."""

from pathlib import Path
from typing import TypeVar

import msgspec

from htl_agent.core.errors import InputError
from htl_agent.core.files import read_small

MAX_STORED_BYTES = 64 << 20

_Stored = TypeVar("_Stored")


class OtherFormat(InputError):
    """Another release wrote the file, so it must be left as it is."""


class _Versioned(msgspec.Struct):
    format: int


def decode_stored(path: Path, text: bytes, kind: type[_Stored], known: int) -> _Stored:
    """The number is checked first, since another format's fields need not fit `kind`."""
    if (found := msgspec.json.decode(text, type=_Versioned).format) != known:
        raise OtherFormat(f"{path}: it has format {found}; this release reads format {known}")
    return msgspec.json.decode(text, type=kind)


def read_stored(
    path: Path, kind: type[_Stored], known: int, damaged: str = "damaged"
) -> _Stored | None:
    """None if the file is not there."""
    try:
        return decode_stored(path, read_small(path, MAX_STORED_BYTES), kind, known)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{path}: {damaged}: {error}") from error
