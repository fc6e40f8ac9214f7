"""The model file: a zip of a manifest, an ONNX graph and what the trainer keeps beside them."""

import hashlib
import io
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from htl_agent.core.errors import InputError
from htl_agent.core.files import open_regular, write_atomically
from htl_agent.core.formats import decode_stored

FORMAT = 1
MAX_MEMBER_BYTES = 512 << 20
_MANIFEST = "manifest.json"
_GRAPH = "model.onnx"

Task = Literal["diagnosis", "latency"]


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    task: Task
    inputs: tuple[str, ...]
    target: str
    unit: str | None = None
    parent: str | None = None  # the id of the model that this one was transferred from
    method: str
    rows: int
    scores: dict[str, float] = {}
    details: dict[str, Any] = {}  # the task's own fields


@dataclass(frozen=True)
class ModelFile:
    manifest: Manifest
    onnx: bytes
    attachments: Mapping[str, bytes] = field(default_factory=dict)

    @property
    def id(self) -> str:
        """A digest of all that decides the model's answers."""
        manifest = msgspec.json.encode(self.manifest, order="sorted")
        return hashlib.sha256(manifest + self.onnx).hexdigest()[:12]


def write_model(path: Path, model: ModelFile) -> None:
    """Publish a model by an atomic rename. Equal models give equal bytes."""
    manifest = msgspec.json.format(msgspec.json.encode(model.manifest))
    members = {_MANIFEST: manifest, _GRAPH: model.onnx, **model.attachments}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    try:
        write_atomically(path, packed.getvalue(), 0o600)  # it keeps rows of the user's data
    except OSError as error:
        raise InputError(f"{path}: cannot write the model: {error.strerror}") from error


def read_model(path: Path, task: Task | None = None, *, attachments: bool = False) -> ModelFile:
    """Load and check a model. Attachments can be large, and scoring needs none."""
    try:
        with open_regular(path) as file, zipfile.ZipFile(file) as archive:
            if any(member.file_size > MAX_MEMBER_BYTES for member in archive.infolist()):
                raise InputError(f"{path}: a part is over {MAX_MEMBER_BYTES >> 20} MB")
            manifest = decode_stored(path, archive.read(_MANIFEST), Manifest, FORMAT)
            extra = set(archive.namelist()) - {_MANIFEST, _GRAPH} if attachments else set()
            kept = {name: archive.read(name) for name in sorted(extra)}
            model = ModelFile(manifest, archive.read(_GRAPH), kept)
    except OSError as error:
        raise InputError(f"{path}: cannot read the model: {error.strerror or error}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError) as error:
        raise InputError(f"{path}: damaged, or not a model file: {error}") from error
    if task is not None and manifest.task != task:
        raise InputError(f"{path}: this is a {manifest.task} model, not a {task} model")
    return model
