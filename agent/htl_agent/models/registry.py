"""Named models with numbered versions, lineage, and the decisions that were made.

STATE_DIR/models/NAME/ holds a file for each version and one index. A version's file is in place
before the index names it, and the index is replaced by a rename, so readers need no lock and a
writer may die at any point.
"""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from math import isfinite
from pathlib import Path
from typing import Literal

import msgspec

from htl_agent.core.errors import InputError
from htl_agent.core.formats import read_stored
from htl_agent.models.file import ModelFile, Task, read_model
from htl_agent.models.registry_folder import MODELS, LockedFolder, locked_folder

FORMAT = 1
INDEX = "index.json"
DIAGNOSIS = "diagnosis"  # the one name that holds no latency model; see DiagnosisRegistry
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")

Action = Literal["add", "promote", "reject", "rollback"]


class Version(msgspec.Struct, frozen=True, kw_only=True):
    number: int
    id: str
    parent: str | None  # the id of the model that it was transferred from
    added: float
    method: str
    target: str
    unit: str | None
    inputs: int
    rows: int
    scores: dict[str, float]


class Decision(msgspec.Struct, frozen=True):
    time: float
    action: Action
    version: int  # after a rollback, the version that serves again
    reason: str


class Index(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    serving: int | None = None
    previous: list[int] = []  # what rollbacks return to, the next one last
    versions: list[Version] = []
    history: list[Decision] = []

    def state(self, number: int) -> str:
        if number == self.serving:
            return "serving"
        if number in self.previous:
            return "previous"
        last = next((d.action for d in reversed(self.history) if d.version == number), "add")
        return {"add": "candidate", "reject": "rejected"}.get(last, "rolled back")

    def lineage(self, number: int) -> list[Version]:
        """The version's ancestors in this registry, its parent first."""
        by_id = {version.id: version for version in self.versions}
        parent = next((each.parent for each in self.versions if each.number == number), None)
        ancestors = []
        while parent in by_id:
            ancestors.append(by_id.pop(parent))
            parent = ancestors[-1].parent
        return ancestors


def is_model_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


class Registry(ABC):
    """Each pipeline has a subclass, which knows its kind of model."""

    task: Task

    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir

    def names(self) -> list[str]:
        root = self.state_dir / MODELS
        try:
            found = [entry.name for entry in root.iterdir() if is_model_name(entry.name)]
        except FileNotFoundError:
            return []
        except OSError as error:
            raise InputError(f"{root}: cannot read the registry: {error.strerror}") from error
        return sorted(name for name in found if _may_hold_index(root / name))

    def index_path(self, name: str) -> Path:
        if not is_model_name(name):
            raise InputError(
                f"{name!r} cannot name a model: use up to 64 letters, digits, '_', '-' and '.', "
                "starting with a letter or digit"
            )
        return self.state_dir / MODELS / name / INDEX

    def model_path(self, name: str, number: int) -> Path:
        return self.index_path(name).with_name(_file_name(number))

    def index(self, name: str) -> Index:
        index = _read_index(self.index_path(name))
        if index is None:
            known = ", ".join(self.names()) or "none"
            raise InputError(f"{self.state_dir}: no model is named {name!r}; there are: {known}")
        return index

    def versions(self, index: Index) -> list[Version]:
        return index.versions

    @abstractmethod
    def check(self, model: ModelFile, origin: str) -> None:
        """Refuse a model that the agent could not serve."""

    def load(self, name: str, number: int | None = None, *, attachments: bool = False) -> ModelFile:
        """A version, by default the serving one, checked against the digest in the index."""
        return self._load(name, self.index(name), number, attachments=attachments)

    def add(self, name: str, model: ModelFile, reason: str, *, promote: bool = False) -> int:
        """Store a model and return its number. A model that is already there keeps its own."""
        if (name == DIAGNOSIS) != (model.manifest.task == "diagnosis"):
            raise InputError(f"{name}: a {model.manifest.task} model cannot go by this name")
        self.check(model, name)
        with self._editing(name) as (index, folder):
            number = next((v.number for v in index.versions if v.id == model.id), None)
            if number is None:
                # Counting files too keeps the versions of an index that was lost.
                stored = [int(p.stem) for p in folder.path.glob("*.htl") if p.stem.isdecimal()]
                number = max([0, *stored, *(v.number for v in index.versions)]) + 1
                index.versions.append(describe(number, model, time.time()))
                index.history.append(Decision(time.time(), "add", number, reason))
                folder.put_model(_file_name(number), model)
            elif self.damage(name, index, number):
                folder.put_model(_file_name(number), model)
            if promote:
                _promote(index, number, reason)
        return number

    def promote(self, name: str, number: int, reason: str) -> None:
        self.index(name)
        with self._editing(name) as (index, _):
            if damage := self.damage(name, index, number):
                raise damage
            _promote(index, number, reason)

    def reject(self, name: str, number: int, reason: str) -> None:
        """Record that a candidate will not serve."""
        self._version(name, self.index(name), number)
        with self._editing(name) as (index, _):
            if number == index.serving:
                raise InputError(f"{name}: version {number} is serving; roll it back instead")
            index.previous = [earlier for earlier in index.previous if earlier != number]
            index.history.append(Decision(time.time(), "reject", number, reason))

    def rollback(self, name: str, reason: str) -> int:
        """Serve the last intact version that served before this one, and return its number."""
        self.index(name)
        with self._editing(name) as (index, _):
            damage = None
            while index.previous:
                number = index.previous.pop()
                if not (damage := self.damage(name, index, number)):
                    index.serving = number
                    index.history.append(Decision(time.time(), "rollback", number, reason))
                    return number
            cause = damage or "no earlier version has served"
            raise InputError(f"{name}: nothing to roll back to: {cause}")

    def remove(self, name: str, numbers: Collection[int]) -> None:
        """Delete versions with their history, except the one that serves. Safe to repeat."""
        with self._editing(name) as (index, _):
            gone = set(numbers) - {index.serving}
            index.versions = [it for it in index.versions if it.number not in gone]
            index.history = [it for it in index.history if it.version not in gone]
            index.previous = [number for number in index.previous if number not in gone]
        with locked_folder(self.state_dir, name) as folder:
            for number in gone:
                (folder.path / _file_name(number)).unlink(missing_ok=True)

    def _first_index(self) -> Index:
        return Index()

    @contextmanager
    def _editing(self, name: str) -> Iterator[tuple[Index, LockedFolder]]:
        path = self.index_path(name)
        with locked_folder(self.state_dir, name) as folder:
            index = _read_index(path) or self._first_index()
            yield index, folder
            folder.put_bytes(INDEX, msgspec.json.format(msgspec.json.encode(index)) + b"\n")

    def _version(self, name: str, index: Index, number: int | None) -> Version:
        wanted = index.serving if number is None else number
        versions = self.versions(index)
        for version in versions:
            if version.number == wanted:
                return version
        known = ", ".join(str(version.number) for version in versions[-10:])
        lacking = "serving version" if wanted is None else f"version {wanted}"
        raise InputError(f"{name}: there is no {lacking}; the latest are {known}")

    def _load(self, name: str, index: Index, number: int | None, *, attachments: bool) -> ModelFile:
        version = self._version(name, index, number)
        path = self.model_path(name, version.number)
        model = read_model(path, self.task, attachments=attachments)
        if model.id != version.id:
            raise InputError(f"{path}: damaged: it is not the model that was stored here")
        return model

    def damage(self, name: str, index: Index, number: int) -> InputError | None:
        """Why a stored version could not serve, or None if it is intact."""
        try:
            self.check(self._load(name, index, number, attachments=True), f"{name}@{number}")
        except InputError as error:
            return error
        return None


def _file_name(number: int) -> str:
    return f"{number}.htl"


def _may_hold_index(folder: Path) -> bool:
    try:
        return (folder / INDEX).exists()
    except PermissionError:
        return True  # so that reading it reports the cause


def _read_index(path: Path) -> Index | None:
    return read_stored(path, Index, FORMAT, "the index is damaged")


def describe(number: int, model: ModelFile, added: float) -> Version:
    manifest = model.manifest
    return Version(
        number=number,
        id=model.id,
        parent=manifest.parent,
        added=added,
        method=manifest.method,
        target=manifest.target,
        unit=manifest.unit,
        inputs=len(manifest.inputs),
        rows=manifest.rows,
        # JSON has no NaN, and an index that cannot be read back would take every version with it.
        scores={name: score for name, score in manifest.scores.items() if isfinite(score)},
    )


def _promote(index: Index, number: int, reason: str) -> None:
    if index.serving == number:
        return
    if index.serving is not None:
        index.previous.append(index.serving)
    index.previous = [earlier for earlier in index.previous if earlier != number]
    index.serving = number
    index.history.append(Decision(time.time(), "promote", number, reason))
