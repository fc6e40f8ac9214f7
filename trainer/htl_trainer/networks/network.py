"""A network as a plain value, which is scored and stored without TensorFlow."""

import io
import zipfile
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from htl_agent.core.errors import InputError
from htl_trainer.networks.architectures import ARCHITECTURES, layer_shapes
from htl_trainer.networks.scaling import Floats, InputScaling, TargetScaling

FORMAT = 1
_BATCH = 4096


@dataclass(frozen=True, eq=False)
class Network:
    architecture: str
    inputs: tuple[str, ...]
    input_scaling: InputScaling
    target_scaling: TargetScaling
    kernels: tuple[Floats, ...]  # (inputs, outputs) for each layer, as Keras keeps them
    biases: tuple[Floats, ...]

    def __post_init__(self) -> None:
        shapes = layer_shapes(self.architecture, len(self.inputs))
        scaling = (self.input_scaling.centre, self.input_scaling.gain)
        if (
            [kernel.shape for kernel in self.kernels] != shapes
            or [bias.shape for bias in self.biases] != [shape[1:] for shape in shapes]
            or any(part.shape != (len(self.inputs),) for part in scaling)
        ):
            raise ValueError(f"not a {self.architecture} with {len(self.inputs)} inputs")

    def predict(self, rows: NDArray[np.floating]) -> NDArray[np.float64]:
        """One value a row, in the target's unit. Columns are in the order of `inputs`."""
        outputs = np.empty(len(rows), np.float32)
        for first in range(0, len(rows), _BATCH):
            signal = self.input_scaling.apply(rows[first : first + _BATCH])
            for kernel, bias in zip(self.kernels[:-1], self.biases[:-1], strict=True):
                signal = np.maximum(signal @ kernel + bias, 0)
            outputs[first : first + _BATCH] = (signal @ self.kernels[-1] + self.biases[-1])[:, 0]
        return self.target_scaling.undo(outputs)

    def to_bytes(self) -> bytes:
        """An .npz file. Equal networks give equal bytes."""
        packed = io.BytesIO()
        np.savez(
            packed,
            *self.kernels,
            *self.biases,
            format=FORMAT,
            architecture=self.architecture,
            inputs=np.array(self.inputs, str),
            centre=self.input_scaling.centre,
            gain=self.input_scaling.gain,
            target=[self.target_scaling.centre, self.target_scaling.spread],
        )
        return packed.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes, origin: str = "model") -> "Network":
        try:
            with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as stored:
                if (version := int(stored["format"])) != FORMAT:
                    raise InputError(
                        f"{origin}: network format {version}; this release reads format {FORMAT}"
                    )
                architecture = str(stored["architecture"])
                layers = len(ARCHITECTURES[architecture]) + 1
                weights = tuple(stored[f"arr_{number}"] for number in range(2 * layers))
                return cls(
                    architecture,
                    tuple(stored["inputs"].tolist()),
                    InputScaling(stored["centre"], stored["gain"]),
                    TargetScaling(*stored["target"].tolist()),
                    weights[:layers],
                    weights[layers:],
                )
        except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{origin}: its network is damaged: {error}") from error
