"""Reading small files within limits, replacing them atomically, and noticing a change."""

import errno
import io
import os
import select
import stat
import tempfile
import time
from pathlib import Path

from htl_agent.core.errors import InputError

MAX_SMALL_FILE_BYTES = 1 << 20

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


def open_regular(path: Path) -> io.FileIO:
    """Raises OSError for a device or a pipe, which could be endless or block for ever."""
    file = _open_without_waiting(path)
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError(errno.EINVAL, "not a regular file", str(path))
    return file


def read_small(path: Path, limit: int = MAX_SMALL_FILE_BYTES, pipe_seconds: float = 0) -> bytes:
    """Raises OSError past `limit` bytes. With `pipe_seconds`, a pipe that ends by then will do."""
    deadline, content = time.monotonic() + pipe_seconds, bytearray()
    with _open_without_waiting(path) if pipe_seconds else open_regular(path) as file:
        readable = select.poll()
        readable.register(file, select.POLLIN)
        while len(content) <= limit:
            if not readable.poll(1000 * max(deadline - time.monotonic(), 0)):
                raise OSError(errno.ETIME, f"it did not end within {pipe_seconds:g} s", str(path))
            if (part := file.read(1 << 16)) == b"":
                return bytes(content)
            content += part or b""
    raise OSError(errno.EFBIG, f"it may be {limit >> 20} MB at most", str(path))


def _open_without_waiting(path: Path) -> io.FileIO:
    return io.FileIO(path, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def check_small_file(path: Path | None, key: str) -> None:
    """For a file that OpenSSL will read, which has no limits and does not say which file failed."""
    try:
        if path:
            read_small(path, 4 * MAX_SMALL_FILE_BYTES)  # a bundle of all public CAs takes 0.25 MB
    except OSError as error:
        raise InputError(f"{key} {path}: {error.strerror}") from None


def read_secret(path: Path, key: str) -> str:
    """`key` is the config's name for the file."""
    try:
        secret = read_small(path).decode("utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise InputError(f"{key} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{key} {path}: not UTF-8 text") from None
    if not secret:
        raise InputError(f"{key} {path}: empty")
    return secret
