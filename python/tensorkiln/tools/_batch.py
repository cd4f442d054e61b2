"""Run an engine on a folder of pictures or .npy files, or on Parquet, and write one Parquet file.

Rows keep their order. One that cannot be read or run has its cause in the column `error`.

Examples:
  kiln batch resnet50.engine photos -o scores.parquet --preprocess imagenet
  kiln batch bert.engine tokens.parquet -o vectors.parquet --address head:6379
"""

from __future__ import annotations

import argparse
import logging
import os
import pickle
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from .._engine import Engine
from .._errors import ArgumentError
from .._predictor import check_takes_rows
from . import _ray, _row_sources
from ._batch_worker import BatchWorker, Job, result_schema
from ._command import FAILURE, Parser, positive, replacing, say
from ._pictures import Preparer, only_input
from ._recipes import add_recipe_flag, choose_recipe
from ._row_sources import Span

# A piece is what Ray schedules, and runs again after a crash.
_BATCHES_IN_PIECE = 4
# Tries of a piece are not limited: they are used up while a lost node still counts as alive.
_RESTARTS_OF_WORKER = 10
_ROW_GROUP_BYTES = 64 << 20
_ERRORS_SHOWN = 20


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = Parser("batch", __doc__)
    add = parser.add_argument
    add("engine", metavar="ENGINE")
    add("input", metavar="INPUT", type=Path, help="a folder, or one file")
    add("-o", dest="output", metavar="OUTPUT", type=Path, required=True, help="a Parquet file")
    add_recipe_flag(parser)
    add("--batch-size", type=positive, default=16, metavar="N", help="default: %(default)s")
    _ray.add_ray_flags(parser, "worker", "default: as many as there are cores or GPUs for")
    options = parser.parse(arguments)
    if options.output.is_dir() or options.output.resolve() == options.input.resolve():
        raise ArgumentError(f"-o: '{options.output}' is a folder or the input; name a new file")
    return options


def _plan(options: argparse.Namespace, engine: Engine) -> tuple[list[list[Span]], Any, Any]:
    """The pieces of work, and a Job's `recipe` and `carried`."""
    check_takes_rows(engine)
    kind, spans = _row_sources.find_files(options.input, options.output)
    if options.preprocess and kind != _row_sources.PICTURES:
        raise ArgumentError(f"--preprocess is for pictures, and '{options.input}' holds {kind}")
    size = options.batch_size * _BATCHES_IN_PIECE
    if kind == _row_sources.PARQUET:
        spans, carried = _row_sources.split_parquet(spans, engine.inputs, size)
        return [[span] for span in spans], None, carried
    details, recipe = engine.inspect(), None
    only_input(details)
    if kind == _row_sources.PICTURES:
        recipe = choose_recipe(details, options.preprocess)
        Preparer(details, *recipe)  # Finds a wrong recipe before Ray starts.
    return [spans[i : i + size] for i in range(0, len(spans), size)], recipe, None


def _results(job: Job, pieces: list[list[Span]]) -> Iterator[Any]:
    import ray.data

    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    context.issue_detectors_config.detectors = []  # They query the dashboard.
    logging.disable(logging.ERROR)
    items = [{"piece": pickle.dumps(piece)} for piece in pieces]
    results = ray.data.from_items(items, override_num_blocks=len(items)).map_batches(
        BatchWorker,
        fn_constructor_args=[job],
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=job.workers.count),
        num_cpus=job.workers.threads,
        num_gpus=job.workers.gpus,
        max_restarts=_RESTARTS_OF_WORKER,
        max_task_retries=-1,
    )
    yield from results.iter_batches(batch_size=None, batch_format="pyarrow")


class _Progress:
    def __init__(self, total: int) -> None:
        self.total, self.done, self.failed = total, 0, 0
        self._shown_at = 0.0

    def add(self, table: Any) -> None:
        places = table.select(range(table.schema.names.index("error") + 1))
        for row in places.filter(table["error"].is_valid()).to_pylist():
            self.failed += 1
            number = "" if row.get("row") is None else f", row {row['row']}"
            if self.failed <= _ERRORS_SHOWN:
                say(f"error: {row['path']}{number}: {row['error']}")
        self.done += len(table)
        if time.monotonic() > self._shown_at + (1 if sys.stderr.isatty() else 10):
            self._shown_at = time.monotonic()
            say(f"{self.done} of {self.total} rows ({self.done / self.total:.0%})")


def _write(tables: Iterable[Any], path: Path, schema: Any, progress: _Progress) -> None:
    with open(path, "wb") as file, pq.ParquetWriter(file, schema) as writer:
        held, size = [], 0
        for table in tables:
            progress.add(table)
            held.append(table.cast(schema))
            size += table.nbytes
            if size >= _ROW_GROUP_BYTES or progress.done == progress.total:
                writer.write_table(pa.concat_tables(held))
                held, size = [], 0


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    (engine,) = _ray.open_engines([options.engine], options)
    pieces, recipe, carried = _plan(options, engine)
    schema = result_schema(engine, carried)
    progress = _Progress(sum(len(span.rows) for piece in pieces for span in piece))
    with replacing(options.output) as temporary, _ray.connected(options):
        workers = _ray.plan_workers(options, [engine], most=len(pieces))
        engine.close()
        job = Job(os.path.abspath(options.engine), workers, options.batch_size, recipe, carried)
        _write(_results(job, pieces) if pieces else [], temporary, schema, progress)
    failures = f"; {progress.failed} failed, see the column 'error'" if progress.failed else ""
    say(f"wrote {progress.done} rows to '{options.output}'{failures}")
    return FAILURE if progress.failed else 0
