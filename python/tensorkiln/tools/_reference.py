"""What `kiln verify` asks of the framework that it compares with."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = Mapping[str, Array]


class Reference(Protocol):
    name: str
    suffix: str
    """Of the model files that extract() writes."""

    def tensor_name(self, names: Sequence[str]) -> str:
        """The model's own name for a port that answers to `names` in Kiln."""

    def input_dtype(self, tensor: str) -> Any: ...

    def outputs_of(self, node: str) -> list[str]:
        """Nothing for a node that the model does not have at its top level."""

    def run(self, feeds: Tensors, fetches: Collection[str]) -> dict[str, Array]:
        """Raises ModelError if it fails, as it does for a tensor inside a loop."""

    def extract(self, nodes: Collection[str], output: str, feeds: Tensors, path: Path) -> Tensors:
        """Writes a model in which these nodes compute `output`, and gives its inputs."""
