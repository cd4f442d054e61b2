"""An engine as a function of a table's rows."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._arrays import DTYPE_CODES, numpy_dtype
from ._engine import Engine, Port, load
from ._errors import ArgumentError, KilnError
from ._merging import Arrays, Merger


class Predictor:
    """Runs an engine on batches of rows, as Ray Data's `map_batches` gives them.

    dataset.map_batches(Predictor, fn_constructor_args=["net.engine"], batch_size=32)
    """

    def __init__(
        self, engine: Engine | str | os.PathLike[str], device: str = "auto", threads: int = 1
    ) -> None:
        """`device` and `threads` are load()'s, for a path. An Engine has its own."""
        if not isinstance(engine, Engine):
            engine = load(engine, device, threads)
        elif (device, threads) != ("auto", 1):
            raise ArgumentError("an Engine has its device and threads already: give its path")
        check_takes_rows(engine)
        self._merger, self._batched = Merger(engine), batched_outputs(engine)

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Replaces the columns that are named as the inputs by one for each output."""
        engine = self._merger.engine
        names = [port.name for port in engine.inputs]
        check_columns(names, list(batch))
        columns = {name: values for name, values in batch.items() if name not in names}
        if taken := [port.name for port in engine.outputs if port.name in columns]:
            raise ArgumentError(f"the column '{taken[0]}' has the name of an output: rename it")
        rows = zip(*(batch[name] for name in names))
        results = []
        for result in self._merger.run([inputs_of_row(engine.inputs, row) for row in rows]):
            if isinstance(result, KilnError):
                raise result
            results.append(row_of_outputs(result, self._batched))
        for port in engine.outputs:
            columns[port.name] = _column([each[port.name] for each in results])
        return columns


def check_takes_rows(engine: Engine) -> None:
    if not engine.inputs:
        raise ArgumentError("the engine has no input to give rows to")
    for port in engine.inputs:
        if port.shape[:1] not in ((), (None,), (1,)):
            raise ArgumentError(
                f"input {port} cannot take one row along its first axis: "
                "build with a --shape that opens the batch, such as 1..32"
            )


def check_columns(inputs: Sequence[str], columns: Sequence[str]) -> None:
    if missing := [name for name in inputs if name not in columns]:
        raise ArgumentError(
            f"no column is named as the input '{missing[0]}'; the columns are {', '.join(columns)}"
        )


def inputs_of_row(ports: Sequence[Port], values: Sequence[Any]) -> Arrays:
    """A batch of one. A value may have that axis already, or be flat if the sizes are fixed."""
    inputs = {}
    for port, value in zip(ports, values):
        array = exactly_as(port, value)
        sizes = [size or 0 for size in port.shape[1:]]
        if array.ndim == 1 and len(sizes) > 1 and 0 < array.size == math.prod(sizes):
            array = array.reshape(sizes)
        if array.ndim == len(port.shape) - 1:
            array = array[None]
        if array.ndim != len(port.shape) or array.shape[:1] not in ((), (1,)):
            raise ArgumentError(f"the shape {list(array.shape)} is not one row of input {port}")
        inputs[port.name] = array
    return inputs


def exactly_as(port: Port, value: Any) -> NDArray[Any]:
    """Numbers in the input's type. Floats may be rounded; no other value may change."""
    try:
        array = np.asarray(value)
        if array.dtype == object and array.ndim:
            array = np.array([exactly_as(port, part) for part in array])
    except ValueError:
        array = np.asarray(None)
    dtype = numpy_dtype(DTYPE_CODES[port.dtype])
    if array.dtype == dtype:
        return array
    if array.dtype.kind not in "biuf":
        raise ArgumentError(f"input '{port.name}' needs numbers, in lists of equal length")
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(dtype)
    if dtype.kind in "biu" and (lost := array[converted != array]).size:
        raise ArgumentError(f"input '{port.name}' is {dtype}, which cannot hold {lost[0]}")
    return converted


def batched_outputs(engine: Engine) -> set[str]:
    """Those whose first axis is the batch, unlike a list of detections."""

    def first_size(port: Mapping[str, Any]) -> str:
        return str(re.split(r"[][,(]", port["type"] + "[")[1])

    details = engine.inspect()
    batches = {"1", "broadcast", *(first_size(port) for port in details["inputs"] if port["shape"])}
    return {port["name"] for port in details["outputs"] if first_size(port) in batches}


def row_of_outputs(outputs: Arrays, batched: set[str]) -> Arrays:
    """Drops the batch axis from the outputs for one row."""
    for name in batched:
        if len(outputs[name]) != 1:
            raise ArgumentError(
                f"output '{name}' has {len(outputs[name])} rows for one row of input: "
                "give the model a fixed batch of 1"
            )
    return {name: array[0, ...] if name in batched else array for name, array in outputs.items()}


def _column(rows: list[NDArray[Any]]) -> NDArray[Any]:
    if len({row.shape for row in rows}) == 1:
        return np.stack(rows)
    return np.fromiter(rows, object, len(rows))
