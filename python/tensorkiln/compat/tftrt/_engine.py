"""One engine for all segments, so that each weight is stored once. A node runs its own part."""

from __future__ import annotations

import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tensorflow as tf

from ... import ArgumentError, Engine, ModelError, UnsupportedError, build
from ._graph import Graph, Node, Tensor, add_placeholder, reach
from ._segments import Partition, Segment
from ._support import shape_of

Sample = Mapping[str, Any]  # By the engine's input names.

# After this many failures, the other nodes with the same operator and attributes are not tried.
_MOST_FAILURES_ALIKE = 3


@dataclass(frozen=True)
class Settings:
    precision: str
    max_batch_size: int
    workspace: int
    least_size: int


def port_name(segment: Segment, tensor: Tensor) -> str:
    return f"{segment.name}/{tensor.node.name}/{tensor.position}"


def _parts(partition: Partition, segments: Sequence[Segment]) -> Iterator[Any]:
    """GraphDefs whose concatenation is the engine's model, which may pass protobuf's 2 GB."""
    members = [node for segment in segments for node in segment.nodes]
    constants = reach(
        (t.node for node in members for t in node.inputs if t.node in partition.constants),
        lambda node: (tensor.node for tensor in node.inputs),
    )
    yield partition.graph.new_graph_def(node.proto for node in (*members, *constants))
    for node in constants:
        part = tf.compat.v1.GraphDef(node=[node.proto])
        part.node[0].input[:] = [tensor.name for tensor in node.inputs]
        yield part
    for segment in segments:
        part = tf.compat.v1.GraphDef()
        ports = {tensor: port_name(segment, tensor) for tensor in segment.inputs}
        for tensor, name in ports.items():
            add_placeholder(part, name, tensor.spec.dtype, shape_of(tensor))
        for node in segment.nodes:
            part.node.append(node.proto)
            part.node[-1].input[:] = [
                ports.get(tensor) or tensor.name for tensor in node.inputs
            ] + [
                f"^{source.name}"
                for source in node.controls
                if partition.segment_of.get(source) is segment
            ]
        yield part


def _sizes_to_tune_for(
    segments: Sequence[Segment], settings: Settings, samples: Sequence[Sample]
) -> dict[str, Any]:
    """Those of the samples, else batches up to the largest. Other sizes run as well."""
    hints: dict[str, Any] = {}
    for segment in segments:
        for tensor in segment.inputs:
            name, shape = port_name(segment, tensor), shape_of(tensor) or []
            seen = [sample[name].shape for sample in samples if sample[name].size]
            if seen and None in shape:
                hints[name] = [
                    known or (min(sizes), max(sizes)) for known, *sizes in zip(shape, *seen)
                ]
            elif shape and shape[0] is None and 0 not in shape:
                hints[name] = [(1, settings.max_batch_size), *shape[1:]]
    return hints


def build_engine(
    partition: Partition,
    segments: Sequence[Segment],
    settings: Settings,
    samples: Sequence[Sample] = (),
    calibration: Sequence[Sample] = (),
) -> Engine:
    """`samples` give the sizes to tune for."""
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "segments.pb"
        with model.open("wb") as file:
            file.writelines(part.SerializeToString() for part in _parts(partition, segments))
        return build(
            model,
            settings.precision,
            outputs=[tensor.name for segment in segments for tensor in segment.outputs],
            shapes=_sizes_to_tune_for(segments, settings, samples),
            workspace=settings.workspace,
            calibration=calibration or None,
        )


def _blame(partition: Partition, error: Exception) -> dict[Node, str]:
    """The last node that the error names, or the one whose function holds it."""
    by_name = partition.graph.by_name
    for match in reversed(list(re.finditer(r"node '([^']+)'(?: \(\w+\))?:? ", str(error)))):
        name = match[1]
        while name and name not in by_name:
            name = name.rpartition("/")[0]
        if name and by_name[name] not in partition.reasons:
            return {by_name[name]: f"Kiln refuses it: {str(error)[match.end() :]}"}
    return {}


def _blame_segments(partition: Partition, settings: Settings) -> dict[Node, str]:
    refusals: dict[Node, str] = {}
    for segment in partition.segments:
        try:
            build_engine(partition, [segment], settings)
        except (ModelError, UnsupportedError) as error:
            cause = str(error).rpartition("segments.pb: ")[2]
            refusals |= dict.fromkeys(segment.nodes, f"Kiln refuses its segment: {cause}")
    return refusals


def _kind_of(node: Node) -> tuple[str, ...]:
    attrs = sorted(key for key in node.proto.attr if not key.startswith("_"))
    return (node.op, *(f"{key}={node.proto.attr[key]}" for key in attrs))


def partition_and_build(
    graph: Graph, refusals: dict[Node, str], settings: Settings
) -> tuple[Partition, Engine | None]:
    """Leaves to TensorFlow what a build refuses, until one succeeds or no segment is left."""
    failures: Counter[tuple[str, ...]] = Counter()
    while True:
        partition = Partition(graph, refusals, settings.least_size)
        if not partition.segments:
            return partition, None
        try:
            return partition, build_engine(partition, partition.segments, settings)
        except (ArgumentError, ModelError, UnsupportedError) as error:
            blamed = _blame(partition, error)
            for node, reason in list(blamed.items()):
                kind = _kind_of(node) if node.op != "Const" else ()
                failures[kind] += 1
                if kind and failures[kind] == _MOST_FAILURES_ALIKE:
                    alike = (n for n in graph.nodes if n.op == node.op and _kind_of(n) == kind)
                    blamed |= dict.fromkeys(alike, reason)
            blamed = blamed or _blame_segments(partition, settings)
            if not blamed:
                raise
            refusals = blamed | refusals
