"""One graph's conversion, behind all of TF-TRT's entry points."""

from __future__ import annotations

import hashlib
import logging
import os
import shutil
import tempfile
import textwrap
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ... import ArgumentError, Engine, _native
from . import _report
from ._engine import Sample, Settings, build_engine, partition_and_build
from ._graph import Graph, inline_calls
from ._rewrite import Rewriter, run_before_outputs
from ._support import find_refusals
from ._units import free_constants

# Protobuf's limit, less room for the MetaGraphDef that TensorFlow puts around a graph.
LARGEST_GRAPH = 2**31 - 2**24

_RANGE_OPS = ("FakeQuant", "QuantizeAndDequantize")

_logger = logging.getLogger("tensorkiln")


def read_settings(
    precision_mode: str | bytes,
    max_batch_size: int,
    max_workspace_size_bytes: int,
    minimum_segment_size: int,
) -> Settings:
    precision = tf.compat.as_str(precision_mode).lower()
    if precision not in ("fp32", "fp16", "int8"):
        raise ArgumentError(
            f"precision_mode must be 'FP32', 'FP16' or 'INT8', not {precision_mode!r}"
        )
    counts = {
        "max_batch_size": (max_batch_size, 1),
        "max_workspace_size_bytes": (max_workspace_size_bytes, 0),
        "minimum_segment_size": (minimum_segment_size, 0),
    }
    for name, (count, least) in counts.items():
        if not isinstance(count, Integral) or count < least:
            raise ArgumentError(f"{name} must be an integer from {least} up, not {count!r}")
    return Settings(
        precision, int(max_batch_size), int(max_workspace_size_bytes), int(minimum_segment_size)
    )


def warn_of_idle(**is_set: object) -> None:
    """For the options that steer TF-TRT's cache of engines and its Grappler passes."""
    for name in filter(is_set.get, is_set):
        _native.warn(f"{name} has no effect: Kiln builds one engine, at conversion, for all shapes")


def names_of(nodes: Iterable[Any] | str | None) -> list[str]:
    listed = [nodes] if isinstance(nodes, str) else nodes or ()
    return [tf.compat.as_str(getattr(node, "name", node)) for node in listed]


class Conversion:
    """Builds an engine when it is made. With `calibrates`, that one is FP32 until rebuild()."""

    def __init__(
        self,
        graph_def: Any,
        outputs: Sequence[str],
        denied: Sequence[str],
        settings: Settings,
        calibrates: bool,
    ) -> None:
        self.settings, self.awaits_calibration = settings, calibrates
        self.samples: list[Sample] = []
        self._calibration: list[Sample] = []
        self.folder = Path(tempfile.mkdtemp(prefix="kiln-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        self._recorders: list[Any] = []

        fetched = [*outputs, *denied]
        graph = Graph(inline_calls(graph_def, fetched), fetched)
        free_constants(graph)
        has_ranges = any(node.op.startswith(_RANGE_OPS) for node in graph.nodes)
        if settings.precision == "int8" and not calibrates and not has_ranges:
            raise ArgumentError(
                "INT8 needs use_calibration=True, or FakeQuant or QuantizeAndDequantize nodes "
                "that give the tensors' ranges"
            )
        first = replace(settings, precision="fp32") if calibrates else settings
        self.partition, engine = partition_and_build(graph, find_refusals(graph, denied), first)
        self._adopt(engine)
        if lines := _report.left_behind(self.partition):
            _logger.warning("These stay in TensorFlow:\n  %s", "\n  ".join(lines))

    def graph_def(self, engine_dir: str | os.PathLike[str] | None) -> Any:
        """Holds the engine if it fits, and otherwise the path of a copy in `engine_dir`."""
        light = self.graph_def_by_path()
        if not self.engine_file:
            return light
        size = self.engine_file.stat().st_size + sum(node.ByteSize() for node in light.node)
        if size + light.library.ByteSize() <= LARGEST_GRAPH:
            return self.rewriter.graph_def(self.engine_file.read_bytes())
        path = Path(engine_dir or ".") / self.engine_file.name
        path.parent.mkdir(parents=True, exist_ok=True)
        os.replace(shutil.copyfile(self.engine_file, path.with_suffix(".partial")), path)
        _native.warn(
            f"the engine is too large for a GraphDef, and is in '{path}': keep it with the graph"
        )
        return self.rewriter.graph_def(str(path))

    def graph_def_by_path(self) -> Any:
        """Valid for as long as this object lives."""
        return self.rewriter.graph_def(str(self.engine_file))

    def recording_graph_def(self) -> tuple[Any, str]:
        """As graph_def_by_path(), but each run adds to `samples`. Also its recorder's token."""
        inputs = map(self.rewriter.inputs_of, self.partition.segments)
        ports = {name: tensor for segment in inputs for name, tensor in segment.items()}
        with tf.Graph().as_default() as scratch:
            arrays = [tf.compat.v1.placeholder(t.spec.dtype.base_dtype) for t in ports.values()]
            record = partial(_record, self.samples, list(ports))
            name = self.partition.graph.unused_name("KilnRecorder")
            recorder = tf.numpy_function(record, arrays, tf.bool, name=name).op.node_def
        self._recorders.append(scratch)  # The graph keeps the function registered.
        recorder.input[:] = map(self.rewriter.name_of, ports.values())
        graph_def = self.graph_def_by_path()
        run_before_outputs(graph_def, recorder, self.partition.graph.outputs)
        return graph_def, recorder.attr["token"].s.decode()

    def rebuild(self) -> None:
        """Builds again at the precision asked for, for the sizes of the samples.

        Only those of the first call calibrate: later ones are often random.
        """
        if not self.samples:
            raise ArgumentError("the graph has not run on any sample: run it on some inputs first")
        if self.awaits_calibration:
            self._calibration = list(self.samples)
        if segments := self.partition.segments:
            samples = self.samples, self._calibration
            self._adopt(build_engine(self.partition, segments, self.settings, *samples))
        self.awaits_calibration = False

    def print_summary(
        self, line_length: int, detailed: bool, print_fn: Callable[[str], object] | None
    ) -> None:
        for line in _report.summary(self.rewriter, self.device, detailed):
            for part in textwrap.wrap(line, line_length, subsequent_indent=" " * 8):
                (print_fn or print)(part)

    def _adopt(self, engine: Engine | None) -> None:
        self.engine_file: Path | None = None
        self.device = engine.device if engine else "cpu"
        digest = hashlib.sha256()
        if engine:
            path = self.folder / "new"
            engine.save(path)
            with path.open("rb") as file:
                for block in iter(partial(file.read, 1 << 24), b""):
                    digest.update(block)
            self.engine_file = path.rename(self.folder / f"kiln-{digest.hexdigest()[:16]}.engine")
        self.rewriter = Rewriter(self.partition, engine, digest.hexdigest())


def _record(samples: list[Sample], names: Sequence[str], *arrays: Any) -> bool:
    samples.append({name: np.array(array) for name, array in zip(names, arrays)})
    return True


class Converter:
    """What the converters of TensorFlow 1 and 2 share."""

    _conversion: Conversion | None = None

    def summary(
        self,
        line_length: int = 160,
        detailed: bool = True,
        print_fn: Callable[[str], object] | None = None,
    ) -> None:
        """Prints the segments, and what stays in TensorFlow and why."""
        self._converted().print_summary(line_length, detailed, print_fn)

    def _converted(self) -> Conversion:
        if not self._conversion:
            raise RuntimeError("call convert() first")
        return self._conversion
