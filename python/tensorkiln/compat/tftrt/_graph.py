"""A GraphDef with its edges indexed and its tensors' types inferred."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import tensorflow as tf

from ..._errors import ArgumentError, ModelError

# Shape inference reads the values of smaller constants. The others it only copies.
_MOST_ELEMENTS_READ = 1024
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


class Tensor(NamedTuple):
    node: Node
    position: int

    @property
    def name(self) -> str:
        return f"{self.node.name}:{self.position}"

    @property
    def spec(self) -> Any:
        """Has a `dtype` and a `shape`."""
        return self.node.operation.outputs[self.position]


@dataclass(eq=False, repr=False)
class Node:
    name: str
    op: str
    proto: Any
    operation: Any = None
    inputs: list[Tensor] = field(default_factory=list)
    controls: list[Node] = field(default_factory=list)
    readers: list[Node] = field(default_factory=list)  # One for each data edge.

    @property
    def sources(self) -> list[Node]:
        return [tensor.node for tensor in self.inputs] + self.controls


def split_name(name: str) -> tuple[str, int | None]:
    """The node and the output that a tensor's or an input's name stands for."""
    node, _, position = name.lstrip("^").partition(":")
    return node, int(position) if position.isdigit() else None


def reach(starts: Iterable[Any], neighbours: Callable[[Any], Iterable[Any]]) -> dict[Any, None]:
    """`starts` and all that they lead to, as an ordered set."""
    found = dict.fromkeys(starts)
    work = list(found)
    while work:
        for item in neighbours(work.pop()):
            if item not in found:
                found[item] = None
                work.append(item)
    return found


def sinks_of(graph_def: Any) -> list[str]:
    read = {split_name(name)[0] for node in graph_def.node for name in node.input}
    return [node.name for node in graph_def.node if node.name not in read]


def add_placeholder(graph_def: Any, name: str, dtype: Any, shape: Any) -> Any:
    node = graph_def.node.add(name=name, op="Placeholder")
    node.attr["dtype"].type = tf.as_dtype(dtype).base_dtype.as_datatype_enum
    node.attr["shape"].shape.CopyFrom(tf.TensorShape(shape).as_proto())
    return node


def inline_calls(graph_def: Any, outputs: Iterable[str]) -> Any:
    """The graph with its plain calls inlined, so that a segment may end inside one."""
    if not any(node.op in _CALLS for node in graph_def.node):
        return graph_def
    from tensorflow.python.framework.convert_to_constants import disable_lower_using_switch_merge
    from tensorflow.python.grappler import tf_optimizer

    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=disable_lower_using_switch_merge(graph_def))
    # Grappler keeps the nodes of this collection under their names.
    inputs = [node.name for node in graph_def.node if node.op.startswith("Placeholder")]
    meta_graph.collection_def["train_op"].node_list.value.extend([*outputs, *inputs])
    config = tf.compat.v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.min_graph_nodes = -1
    options.optimizers.append("function")
    options.function_optimization = options.AGGRESSIVE
    return tf_optimizer.OptimizeGraph(config, meta_graph)


class Graph:
    """The nodes that the outputs need, and all placeholders: a caller may feed any of those."""

    def __init__(self, graph_def: Any, outputs: Iterable[str]) -> None:
        self.graph_def = graph_def
        self.functions = {f.signature.name: f for f in graph_def.library.function}
        self.by_name = {n.name: Node(n.name, n.op, n) for n in graph_def.node}
        self._asked = [Tensor(self.find(name), split_name(name)[1] or 0) for name in outputs]
        self.outputs = list(dict.fromkeys(tensor.node for tensor in self._asked))
        self.placeholders = [n for n in self.by_name.values() if n.op.startswith("Placeholder")]
        needed = reach(self.outputs + self.placeholders, self._connect)
        self.nodes = [node for node in self.by_name.values() if node in needed]
        self._infer_types()

    def find(self, name: str) -> Node:
        node = self.by_name.get(split_name(name)[0])
        if node is None:
            ends = ", ".join(map(repr, sinks_of(self.graph_def)[:8]))
            raise ArgumentError(f"the graph has no node '{name}'; it ends in {ends}")
        return node

    def results_of(self, output: Node) -> list[Tensor]:
        """The tensors that a caller may fetch from an output node."""
        count = len(output.operation.outputs)
        if output.op.startswith(("Merge", "FusedBatchNorm")):  # Their later ones are by-products.
            count = 1 + max(tensor.position for tensor in self._asked if tensor.node is output)
        return [Tensor(output, position) for position in range(count)]

    def unused_name(self, stem: str) -> str:
        while any(name.startswith(stem) for name in self.by_name):
            stem += "X"
        return stem

    def called(self, protos: Iterable[Any]) -> list[Any]:
        """The functions that these NodeDefs call, directly or not."""
        if not self.functions:
            return []
        names = reach(self._callees(protos), lambda n: self._callees(self.functions[n].node_def))
        return [self.functions[name] for name in names]

    def new_graph_def(self, protos: Iterable[Any]) -> Any:
        """A graph with no nodes yet, and the functions for these."""
        library = {"function": self.called(protos)}
        return tf.compat.v1.GraphDef(versions=self.graph_def.versions, library=library)

    def _callees(self, protos: Iterable[Any]) -> Iterator[str]:
        for proto in protos:
            names = [proto.op]
            for value in proto.attr.values():
                names += [value.func.name, *(function.name for function in value.list.func)]
            yield from (name for name in names if name in self.functions)

    def _connect(self, node: Node) -> list[Node]:
        for name in node.proto.input:
            source_name, position = split_name(name)
            source = self.by_name.get(source_name)
            if source is None:
                raise ModelError(f"node '{node.name}' reads '{name}', which is not in the graph")
            if name.startswith("^"):
                node.controls.append(source)
            else:
                node.inputs.append(Tensor(source, position or 0))
                source.readers.append(node)
        return node.sources

    def _infer_types(self) -> None:
        outline = self.new_graph_def(node.proto for node in self.nodes)
        for node in self.nodes:
            value = node.proto.attr["value"].tensor if node.op == "Const" else None
            shape = [dim.size for dim in value.tensor_shape.dim] if value is not None else []
            if value is not None and math.prod(shape) > _MOST_ELEMENTS_READ:
                add_placeholder(outline, node.name, value.dtype, shape).input[:] = node.proto.input
            else:
                outline.node.append(node.proto)
                outline.node[-1].attr.pop("_class", None)
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(outline, name="")
        for node in self.nodes:
            node.operation = graph.get_operation_by_name(node.name)
