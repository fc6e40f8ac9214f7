"""Replacing a file so that a crash leaves the old one or the new one, and noticing that."""

import os
import tempfile
from pathlib import Path

from htl_agent.core.errors import InputError

Stamp = tuple[int, int, int] | None


def write_atomically(path: Path, content: bytes, mode: int = 0o644) -> None:
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def stamp(path: Path) -> Stamp:
    """Something that changes whenever the file does. None if it is not there."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def read_secret(path: Path, key: str) -> str:
    """`key` is the config's name for the file."""
    try:
        secret = path.read_text(encoding="utf-8-sig").rstrip("\n")
    except OSError as error:
        raise InputError(f"{key} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{key} {path}: not UTF-8 text") from None
    if not secret:
        raise InputError(f"{key} {path}: empty")
    return secret
