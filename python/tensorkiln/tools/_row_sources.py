"""Where `kiln batch` finds its rows: pictures, .npy files or Parquet."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .._engine import Port
from .._errors import ArgumentError, FileError, KilnError
from .._merging import Arrays
from .._predictor import check_columns, inputs_of_row
from ._command import say
from ._pictures import Preparer, is_picture_name, open_picture

PICTURES, ARRAYS, PARQUET = "pictures", ".npy files", "Parquet files"


@dataclass(frozen=True)
class Span:
    """A file, or some rows of one Parquet row group."""

    path: str
    name: str
    """The path within the input folder."""
    rows: range = range(1)
    group: int = 0
    group_start: int = 0
    error: str | None = None


@dataclass
class Row:
    name: str
    number: int | None
    inputs: Arrays | KilnError
    carried: Any = field(default=None, repr=False)
    """A table of one row, with the Parquet columns that are no inputs."""


def find_files(source: Path, output: Path) -> tuple[str, list[Span]]:
    """What kind of files `source` holds, and those files, sorted."""
    source.stat()
    root, paths = (source, sorted(_walk(source))) if source.is_dir() else (source.parent, [source])
    found: dict[str | None, list[Span]] = {}
    for path in paths:
        if os.path.abspath(path) != os.path.abspath(output):
            span = Span(os.path.abspath(path), str(path.relative_to(root)))
            found.setdefault(_kind_of(path), []).append(span)
    others = found.pop(None, [])
    if len(found) != 1:
        held = " and ".join(map(str, found)) or "none of them"
        raise ArgumentError(f"give {PICTURES}, {ARRAYS} or {PARQUET}: '{source}' holds {held}")
    kind, files = found.popitem()
    if others:
        say(f"notice: leaving out {len(others)} files that are no {kind}, as '{others[0].name}'")
    return str(kind), files


def split_parquet(files: list[Span], ports: Sequence[Port], most: int) -> tuple[list[Span], Any]:
    """Spans of at most `most` rows, and the schema of the columns to carry over."""
    spans: list[Span] = []
    names, carried = [port.name for port in ports], None
    for file in files:
        try:
            with pq.ParquetFile(file.path) as parquet:
                schema, layout = parquet.schema_arrow, parquet.metadata
            check_columns(names, schema.names)
            others = pa.schema([c.with_nullable(True) for c in schema if c.name not in names])
            carried = others if carried is None else carried
            if not others.equals(carried):
                raise ArgumentError("its other columns differ from those of the first file")
        except (OSError, pa.ArrowException, ArgumentError) as error:
            spans.append(Span(file.path, file.name, error=f"cannot read '{file.path}': {error}"))
            continue
        start = 0
        for group in range(layout.num_row_groups):
            rows = range(start, start + layout.row_group(group).num_rows)
            for first in range(0, len(rows), most):
                spans.append(Span(file.path, file.name, rows[first : first + most], group, start))
            start = rows.stop
    if carried is None:
        raise FileError("\n".join(str(span.error) for span in spans))
    return spans, carried


def read_file(span: Span, ports: Sequence[Port], preparer: Preparer | None) -> Row:
    try:
        value = preparer.prepare(open_picture(span.path)) if preparer else _read_array(span.path)
        return Row(span.name, None, inputs_of_row(ports, [value]))
    except KilnError as error:
        return Row(span.name, None, error)


def read_parquet(span: Span, ports: Sequence[Port]) -> Iterator[Row]:
    if span.error:
        yield Row(span.name, None, FileError(span.error))
        return
    try:
        group = _row_group(span.path, span.group)
    except (OSError, pa.ArrowException) as error:
        for number in span.rows:
            yield Row(span.name, number, FileError(f"cannot read '{span.path}': {error}"))
        return
    names = [port.name for port in ports]
    for number in span.rows:
        row = group.slice(number - span.group_start, 1)
        inputs: Arrays | KilnError
        try:
            inputs = inputs_of_row(ports, [_cell(row[name].chunk(0), name) for name in names])
        except KilnError as error:
            inputs = error
        yield Row(span.name, number, inputs, row.drop_columns(names))


def _walk(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _walk(path)
        else:
            yield path


def _kind_of(path: Path) -> str | None:
    if is_picture_name(path):
        return PICTURES
    return {".npy": ARRAYS, ".parquet": PARQUET, ".pq": PARQUET}.get(path.suffix.lower())


def _read_array(path: str) -> Any:
    try:
        with open(path, "rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except Exception as error:  # A damaged header raises whatever Python's parser does.
        raise FileError(f"cannot read '{path}': {error}") from None


@lru_cache(1)
def _row_group(path: str, group: int) -> Any:
    with pq.ParquetFile(path) as parquet:
        return parquet.read_row_group(group, use_threads=False)


def _cell(column: Any, name: str) -> Any:
    """The value in a column of one row."""
    if isinstance(column, pa.ExtensionArray) and not column.null_count:  # Tensors.
        return getattr(column, "to_numpy_ndarray", column.to_numpy)()[0]
    shape: list[int] = []
    while not column.null_count and hasattr(column, "value_lengths"):
        lengths = column.value_lengths().unique().to_pylist()
        if len(lengths) > 1:
            raise ArgumentError(f"column '{name}' holds lists of unequal length")
        shape += lengths or [0]
        column = column.flatten()
    if column.null_count:
        raise ArgumentError(f"column '{name}' holds a null")
    return column.to_numpy(zero_copy_only=False).reshape(shape)
