"""Running several callers' inputs as one batch, so that each gets what it would have got alone."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._engine import Engine
from ._errors import KilnError

Arrays = dict[str, NDArray[Any]]

# Kernels differ with the batch size. This admits their rounding in FP16.
_TOLERANCE = 1e-2


class Merger:
    """For one thread at a time."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._can_merge = bool(engine.inputs) and all(
            port.shape[:1] == (None,) for port in engine.inputs + engine.outputs
        )
        self._is_checked = False

    def kind(self, inputs: Arrays) -> Hashable | None:
        """Equal for inputs that may share a batch. None for those that must run alone."""
        counts = {array.shape[:1] for array in inputs.values()}
        if not self._can_merge or len(counts) != 1 or counts & {(), (0,)}:
            return None
        return frozenset((name, array.dtype, array.shape[1:]) for name, array in inputs.items())

    def run(self, requests: Sequence[Arrays]) -> list[Arrays | KilnError]:
        """The outputs of each request, or the error that it causes."""
        groups: dict[Hashable, list[int]] = {}
        for index, inputs in enumerate(requests):
            groups.setdefault(self.kind(inputs) or index, []).append(index)
        results: dict[int, Arrays | KilnError] = {}
        for indices in groups.values():
            results.update(zip(indices, self._run_group([requests[i] for i in indices])))
        return [results[index] for index in range(len(requests))]

    def _run_group(self, group: list[Arrays]) -> Sequence[Arrays | KilnError]:
        merged = self._run_merged(group) if len(group) > 1 and self._can_merge else None
        if merged and self._is_checked:
            return merged
        alone = [self._run_alone(inputs) for inputs in group]
        if merged:
            # An open first axis need not be a batch: it may be time, or be summed over.
            if not all(map(_agree, merged, alone)):
                self._stop_merging()
            self._is_checked = not all(_agree(group[0], other) for other in group[1:])
        return alone

    def _run_merged(self, group: list[Arrays]) -> list[Arrays] | None:
        ends = np.cumsum([row_count(inputs) for inputs in group])
        outputs = self._run_alone({n: np.concatenate([g[n] for g in group]) for n in group[0]})
        if isinstance(outputs, KilnError):
            return None
        if any(len(array) != ends[-1] for array in outputs.values()):
            self._stop_merging()
            return None
        parts = [np.split(array, ends[:-1]) for array in outputs.values()]
        return [dict(zip(outputs, arrays)) for arrays in zip(*parts)]

    def _run_alone(self, inputs: Arrays) -> Arrays | KilnError:
        try:
            return self.engine.run(inputs)
        except KilnError as error:
            return error

    def _stop_merging(self) -> None:
        self._can_merge = False
        _native.warn("this model's rows depend on each other, so its inputs will not be batched")


def row_count(inputs: Arrays) -> int:
    return next((len(array) for array in inputs.values() if array.ndim), 1)


def _agree(got: Arrays, want: Arrays | KilnError) -> bool:
    return not isinstance(want, KilnError) and all(_is_close(got[n], want[n]) for n in want)


def _is_close(got: NDArray[Any], want: NDArray[Any]) -> bool:
    if got.shape != want.shape or want.dtype.kind in "biu":
        return np.array_equal(got, want)
    got, want = got.astype(np.float64), want.astype(np.float64)
    margin = _TOLERANCE * np.abs(want[np.isfinite(want)]).max(initial=0)
    return np.allclose(got, want, rtol=0, atol=margin, equal_nan=True)
