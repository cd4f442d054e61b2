"""A torch module with the description of its inputs, and its export to ONNX."""

import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

Filler = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
DEFAULT_SIZES = {"batch": 1, "sequence": 128, "height": 256, "width": 256}


def pictures(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Noise at several scales, so that samples differ after pooling as photographs do."""
    *leading, height, width = shape
    total = np.zeros(shape, np.float32)
    for cell in (1, 8, 32, max(height, width)):
        coarse = rng.standard_normal((*leading, -(-height // cell), -(-width // cell)), np.float32)
        total += coarse.repeat(cell, -2).repeat(cell, -1)[..., :height, :width]
    return total / 2


@dataclass(frozen=True)
class Input:
    """A string in `shape` names a size that the export leaves open."""

    name: str
    shape: tuple[int | str, ...]
    fill: Filler = pictures


def make_feed(
    inputs: Sequence[Input], seed: int, sizes: Mapping[str, int]
) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed)
    known = {**DEFAULT_SIZES, **sizes}
    return {
        spec.name: spec.fill(rng, tuple(known[d] if isinstance(d, str) else d for d in spec.shape))
        for spec in inputs
    }


@dataclass
class Model:
    module: torch.nn.Module
    inputs: Sequence[Input]
    outputs: Sequence[str]
    sizes: Mapping[str, int] = field(default_factory=dict)  # Defaults for the open sizes.

    def feed(self, seed: int = 0, **sizes: int) -> dict[str, np.ndarray]:
        return make_feed(self.inputs, seed, {**self.sizes, **sizes})

    def tensors(self, seed: int = 0, **sizes: int) -> tuple[torch.Tensor, ...]:
        return tuple(torch.from_numpy(array) for array in self.feed(seed, **sizes).values())

    def export(self, path: Path, dynamo: bool = False) -> None:
        """Writes `path` last, so that a file that exists is whole."""
        axes = {
            spec.name: {axis: d for axis, d in enumerate(spec.shape) if isinstance(d, str)}
            for spec in self.inputs
        }
        with (
            tempfile.TemporaryDirectory(dir=path.parent) as folder,
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            torch.onnx.export(
                self.module.eval(),
                self.tensors(batch=2 if dynamo else 1),  # torch.export fixes a size of 1.
                Path(folder) / path.name,
                input_names=list(axes),
                output_names=list(self.outputs),
                dynamo=dynamo,
                opset_version=None if dynamo else 17,
                dynamic_axes=None if dynamo else axes,
                dynamic_shapes=tuple(axes.values()) if dynamo else None,
                verbose=False,
            )
            for file in sorted(Path(folder).iterdir(), key=lambda file: file.name == path.name):
                file.replace(path.parent / file.name)
