"""The paper's five networks: ReLU hidden layers of one width, then one linear output."""

from itertools import pairwise

ARCHITECTURES: dict[str, tuple[int, ...]] = {
    "shallow-4": (256,) * 3,
    "deep-wide-6": (256,) * 5,
    "deep-wide-10": (256,) * 9,
    "deep-narrow-6": (182,) * 5,
    "deep-narrow-10": (128,) * 9,
}


def layer_shapes(architecture: str, inputs: int) -> list[tuple[int, int]]:
    """(inputs, outputs) of each dense layer."""
    return list(pairwise((inputs, *ARCHITECTURES[architecture], 1)))
