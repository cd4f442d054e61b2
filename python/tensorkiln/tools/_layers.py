"""Finding the first of an engine's layers whose result departs from the reference's."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import ModelError
from ._reference import Array, Reference, Tensors

MOST_PERMUTED_AXES = 5


def read_result(path: Path) -> Array:
    """NumPy has no bfloat16, so `kiln run` saves that as raw bytes: the top half of a float32."""
    array: Array = np.load(path)
    if array.dtype.kind != "V":
        return array
    return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def relative_error(got: Array, want: Array) -> float:
    """By norm. Infinite unless the NaNs and infinities are the same ones."""
    got, want = got.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(want)
    if not np.isfinite(got[finite]).all() or not np.array_equal(got[~finite], want[~finite], True):
        return math.inf
    error = float(np.linalg.norm(got[finite] - want[finite]))
    return error and error / (float(np.linalg.norm(want[finite])) or 1)


def _layouts(want: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """`want` in each order of its axes that a layer of this shape may hold it in."""
    yield want.reshape(shape)
    if want.ndim > 2:
        yield np.moveaxis(want, 1, -1).reshape(shape)
    squeezed, sizes = want.squeeze(), tuple(size for size in shape if size != 1)
    if squeezed.ndim <= MOST_PERMUTED_AXES:
        for order in itertools.islice(itertools.permutations(range(squeezed.ndim)), 1, None):
            if squeezed.transpose(order).shape == sizes:
                yield squeezed.transpose(order).reshape(shape)


@dataclass(frozen=True)
class Comparison:
    """A layer's result, beside the nearest of its source nodes' results."""

    layer: int
    tensor: str
    error: float
    got: Path
    want: Array


class Layers:
    """The folder that `kiln run --save-layers` wrote. Numbers are `kiln inspect`'s."""

    def __init__(self, folder: Path) -> None:
        saved = json.loads((folder / "layers.json").read_text("utf-8"))
        self.nodes: list[dict[str, Any]] = saved["engine"]["nodes"]
        self.outputs: list[dict[str, Any]] = saved["engine"]["outputs"]
        self.files: dict[int, list[Path]] = {}
        for result in saved["results"]:
            self.files.setdefault(result["node"], []).append(folder / result["file"])

    def feeders(self, layer: int) -> set[int]:
        node = self.nodes[layer]
        origins = itertools.chain(node["inputs"], *node.get("region_results", ()))
        return {origin["node"] for origin in origins if origin and "node" in origin}

    def ancestors(self, starts: Iterable[int], stops: Iterable[int] = ()) -> set[int]:
        """`starts` and the layers that lead to them other than through `stops`."""
        barred, found = set(stops), set()
        work = [layer for layer in starts if layer not in barred]
        while work:
            layer = work.pop()
            if layer not in found:
                found.add(layer)
                work.extend(self.feeders(layer) - barred)
        return found

    def first_non_finite(self) -> int | None:
        for layer, files in sorted(self.files.items()):
            if any(not np.isfinite(read_result(file)).all() for file in files):
                return layer
        return None

    def compare(self, reference: Reference, feeds: Tensors) -> dict[int, Comparison]:
        """Leaves out the layers that have no counterpart: those inside a loop or a branch, those
        that compute a part of a source node or several side by side, and INT8's codes."""
        candidates = {
            layer: [name for source in node["sources"] for name in reference.outputs_of(source)]
            for layer, node in enumerate(self.nodes)
            if layer in self.files and "inside" not in node
        }
        wanted = _fetch_all(reference, feeds, sorted(set().union(*candidates.values())))
        found = {}
        for layer, names in candidates.items():
            got = read_result(self.files[layer][0])
            comparisons = [
                Comparison(layer, name, relative_error(got, want), self.files[layer][0], want)
                for name in reversed(names)
                if name in wanted and wanted[name].size == got.size
                if got.dtype.kind == "f" or wanted[name].dtype.kind != "f"
                for want in _layouts(wanted[name], got.shape)
            ]
            if comparisons:
                found[layer] = min(comparisons, key=lambda comparison: comparison.error)
        return found

    def first_departure(
        self, comparisons: dict[int, Comparison], wrong_outputs: Iterable[int], tolerance: float
    ) -> Comparison | None:
        """A layer that leads to one that agrees is cleared: it only holds other values, as the
        middle of an expanded operator does. So is one whose source node a later layer ends."""
        agreeing = [layer for layer, found in comparisons.items() if found.error <= tolerance]
        origins = [self.outputs[index]["from"] for index in wrong_outputs]
        suspects = self.ancestors((o["node"] for o in origins if "node" in o), agreeing)
        suspects = (suspects - self.ancestors(agreeing)) & comparisons.keys()
        last_by_tensor = {comparisons[layer].tensor: layer for layer in sorted(suspects)}
        return comparisons[min(last_by_tensor.values())] if suspects else None


def _fetch_all(reference: Reference, feeds: Tensors, names: list[str]) -> dict[str, Array]:
    """One tensor that cannot be fetched fails a whole run, so this halves them until it is out."""
    try:
        return reference.run(feeds, names) if names else {}
    except ModelError:
        if len(names) == 1:
            return {}
    half = len(names) // 2
    return _fetch_all(reference, feeds, names[:half]) | _fetch_all(reference, feeds, names[half:])
