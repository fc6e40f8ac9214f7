"""Writing into one model's folder: one writer at a time, and as the state directory's owner."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from htl_agent.core.errors import InputError
from htl_agent.core.files import write_atomically
from htl_agent.models.file import ModelFile, write_model

MODELS = "models"
LOCK_WAIT_SECONDS = 60.0
_PRIVATE_FILE = 0o600
_PRIVATE_FOLDER = 0o700
_DRAFT = ".draft"

Owner = tuple[int, int]


@dataclass(frozen=True)
class LockedFolder:
    _descriptor: int
    _owner: Owner | None  # set when root writes for another user

    @property
    def path(self) -> Path:
        """Stays this folder, even if its owner swaps it for a link while root is writing."""
        return Path(f"/proc/self/fd/{self._descriptor}")

    def put_bytes(self, name: str, content: bytes) -> None:
        write_atomically(self.path / _DRAFT, content, _PRIVATE_FILE)
        self._publish(name)

    def put_model(self, name: str, model: ModelFile) -> None:
        write_model(self.path / _DRAFT, model)
        self._publish(name)

    def _publish(self, name: str) -> None:
        if self._owner:
            os.chown(self.path / _DRAFT, *self._owner, follow_symlinks=False)
        (self.path / _DRAFT).replace(self.path / name)
        os.fsync(self._descriptor)


@contextmanager
def locked_folder(state_dir: Path, name: str) -> Iterator[LockedFolder]:
    """Create STATE_DIR/models/NAME and hold its lock, which the kernel frees if we die."""
    shown = state_dir / MODELS / name
    try:
        with ExitStack() as stack:
            state_dir.mkdir(_PRIVATE_FOLDER, parents=True, exist_ok=True)
            folder = os.open(state_dir, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, folder)
            status = os.fstat(folder)
            for_another = os.geteuid() == 0 and status.st_uid != 0
            owner = (status.st_uid, status.st_gid) if for_another else None
            for part in (MODELS, name):
                folder = _enter(folder, part, owner)
                stack.callback(os.close, folder)
            _lock(folder, shown)
            locked = LockedFolder(folder, owner)
            for leftover in locked.path.glob(f".*{_DRAFT[1:]}*"):
                leftover.unlink()
            try:
                yield locked
            except InputError as error:
                raise InputError(str(error).replace(str(locked.path), str(shown))) from error
    except OSError as error:
        raise InputError(f"{shown}: cannot write to the registry: {error.strerror}") from error


def _enter(parent: int, name: str, owner: Owner | None) -> int:
    with suppress(FileExistsError):
        os.mkdir(name, _PRIVATE_FOLDER, dir_fd=parent)
        os.fsync(parent)
    # Root follows no link that a less privileged user could have left.
    flags = os.O_RDONLY | os.O_DIRECTORY | (os.O_NOFOLLOW if owner else 0)
    folder = os.open(name, flags, dir_fd=parent)
    if owner:
        os.fchown(folder, *owner)
    return folder


def _lock(folder: int, shown: Path) -> None:
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise InputError(f"{shown}: another writer holds the lock; try again") from None
            time.sleep(0.02)
