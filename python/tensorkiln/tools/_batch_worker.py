"""One process of `kiln batch`: from spans of the input to a table of results."""

from __future__ import annotations

import math
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .._engine import Engine, Port
from .._errors import DeviceError, EngineFileError, KilnError
from .._merging import Arrays, Merger
from .._predictor import batched_outputs, row_of_outputs
from . import _row_sources
from ._pictures import Preparer
from ._ray import Workers
from ._row_sources import Row


@dataclass(frozen=True)
class Job:
    engine: str
    workers: Workers
    batch_size: int
    recipe: tuple[str | None, int | None] | None
    """For pictures, what choose_recipe() gives."""
    carried: Any
    """For Parquet, the schema of the columns that are no inputs."""


def result_schema(engine: Engine, carried: Any) -> Any:
    fields = [("path", pa.string())]
    if carried is not None:
        fields += [("row", pa.int64())]
    fields += [("error", pa.string())]
    batched = batched_outputs(engine)
    for port in engine.outputs:
        kind = pa.from_numpy_dtype(_stored_dtype(port))
        for _ in range(len(port.shape) - (port.name in batched)):
            kind = pa.large_list(kind)
        fields += [(port.name, kind)]
    fields += [(column.name, column.type) for column in carried or []]
    unique: dict[str, Any] = {}
    for name, kind in fields:
        while name in unique:
            name += "_"
        unique[name] = kind
    return pa.schema(unique)


class BatchWorker:
    """Has no side effects, so that Ray may run a piece again when a worker dies."""

    def __init__(self, job: Job) -> None:
        job.workers.load_plugins()
        self._job, self._engine = job, job.workers.open(job.engine)
        self._merger = Merger(self._engine)
        self._preparer = Preparer(self._engine.inspect(), *job.recipe) if job.recipe else None
        self._schema = result_schema(self._engine, job.carried)
        self._batched = batched_outputs(self._engine)

    def __call__(self, batch: Mapping[str, Any]) -> Any:
        ports, size = self._engine.inputs, self._job.batch_size
        spans = [span for piece in batch["piece"].to_pylist() for span in pickle.loads(piece)]
        if self._job.carried is None:
            rows = (_row_sources.read_file(span, ports, self._preparer) for span in spans)
        else:
            rows = (row for span in spans for row in _row_sources.read_parquet(span, ports))
        return pa.concat_tables(map(self._run, iter(lambda: list(islice(rows, size)), [])))

    def _run(self, rows: list[Row]) -> Any:
        answers = iter(self._merger.run([r.inputs for r in rows if isinstance(r.inputs, dict)]))
        results = [
            self._as_row(next(answers) if isinstance(r.inputs, dict) else r.inputs) for r in rows
        ]
        carried = self._job.carried
        arrays: list[Any] = [[_text(row.name) for row in rows]]
        if carried is not None:
            arrays.append([row.number for row in rows])
        arrays.append([_text(r) if isinstance(r, KilnError) else None for r in results])
        for port in self._engine.outputs:
            kind = self._schema.types[len(arrays)]
            cells = [
                pa.nulls(1, kind) if isinstance(r, KilnError) else _nested(port, r[port.name])
                for r in results
            ]
            arrays.append(pa.concat_arrays(cells))
        for index, column in enumerate(carried or []):
            absent = pa.nulls(1, column.type)
            cells = [absent if r.carried is None else r.carried[index].chunk(0) for r in rows]
            arrays.append(pa.concat_arrays(cells))
        return pa.Table.from_arrays(arrays, schema=self._schema)

    def _as_row(self, result: Arrays | KilnError) -> Arrays | KilnError:
        if isinstance(result, (DeviceError, EngineFileError)):  # No row is at fault.
            raise result
        try:
            return row_of_outputs(result, self._batched) if isinstance(result, dict) else result
        except KilnError as error:
            return error


def _stored_dtype(port: Port) -> np.dtype[Any]:
    """Few readers of Parquet know 16-bit floats."""
    return np.dtype("float32" if port.dtype.endswith("float16") else port.dtype)


def _nested(port: Port, array: NDArray[Any]) -> Any:
    """A column of one row."""
    column = pa.array(array.astype(_stored_dtype(port), copy=False).ravel())
    for axis in reversed(range(array.ndim)):
        offsets = np.arange(math.prod(array.shape[:axis]) + 1) * array.shape[axis]
        column = pa.LargeListArray.from_arrays(offsets, column)
    return column


def _text(value: object) -> str:
    """A file's name need not be UTF-8, which Parquet's strings are."""
    return str(value).encode(errors="surrogateescape").decode(errors="backslashreplace")
