"""The converted GraphDef: an engine node for each segment, and what TensorFlow still needs."""

from __future__ import annotations

import os
from typing import Any

import tensorflow as tf

from ... import Engine
from ._engine import port_name
from ._graph import Node, Tensor, reach, split_name
from ._op import OP, OPENER
from ._segments import Partition, Segment


def _types(tensors: list[Tensor]) -> list[int]:
    return [tensor.spec.dtype.base_dtype.as_datatype_enum for tensor in tensors]


def _set_list(node: Any, attr: str, kind: str, values: list[Any]) -> None:
    node.attr[attr].list.SetInParent()
    getattr(node.attr[attr].list, kind).extend(values)


class Rewriter:
    def __init__(self, partition: Partition, engine: Engine | None, engine_id: str) -> None:
        self.partition, self.engine_id = partition, engine_id
        self.holder = partition.graph.unused_name("KilnEngineFile")
        self._opener = partition.graph.unused_name(OPENER)
        self._taken = {port.name for port in engine.inputs} if engine else set()
        self._shapes = {port.name: port.shape for port in engine.outputs} if engine else {}
        self._renamed = {
            tensor: f"{segment.name}:{position}"
            for segment in partition.segments
            for position, tensor in enumerate(segment.outputs)
        }

    def inputs_of(self, segment: Segment) -> dict[str, Tensor]:
        """By port. An engine has none for a tensor that only a dropped assertion read."""
        ports = {port_name(segment, tensor): tensor for tensor in segment.inputs}
        return {name: tensor for name, tensor in ports.items() if name in self._taken}

    def shape_of(self, output: Tensor) -> Any:
        return tf.TensorShape(self._shapes[output.name]).merge_with(output.spec.shape)

    def name_of(self, tensor: Tensor) -> str:
        return self._renamed.get(tensor) or tensor.name.removesuffix(":0")

    def graph_def(self, engine: bytes | str) -> Any:
        """`engine` is the file's bytes, or its path."""
        graph, segment_of = self.partition.graph, self.partition.segment_of
        roots = [node for node in graph.nodes if node in self.partition.reasons] + graph.outputs
        kept = reach(
            (node for node in roots if node not in segment_of),
            lambda node: (source for source in node.sources if source not in segment_of),
        )
        result = graph.new_graph_def(node.proto for node in kept)
        for node in graph.nodes:
            if node in kept:
                self._add_copy(result, node)
        if self.partition.segments:
            self._add_opener(result, engine)
        for segment in self.partition.segments:
            self._add_engine_node(result, segment)
        for node in graph.outputs:
            if node in segment_of:
                self._add_stand_in(result, node)
        _drop_lost_colocations(result)
        return result

    def _controls(self, sources: list[Node]) -> list[str]:
        owners = (self.partition.segment_of.get(node, node) for node in sources)
        return list(dict.fromkeys(f"^{owner.name}" for owner in owners))

    def _add_copy(self, result: Any, node: Node) -> None:
        result.node.append(node.proto)
        result.node[-1].input[:] = [*map(self.name_of, node.inputs), *self._controls(node.controls)]

    def _add_opener(self, result: Any, engine: bytes | str) -> None:
        dtype = tf.string if isinstance(engine, str) else tf.uint8
        holder = result.node.add(name=self.holder, op="Const")
        value = holder.attr["value"].tensor
        holder.attr["dtype"].type = value.dtype = dtype.as_datatype_enum
        if isinstance(engine, str):
            value.tensor_shape.SetInParent()
            value.string_val.append(os.fsencode(engine))
        else:
            value.tensor_shape.dim.add(size=len(engine))
            value.tensor_content = engine
        opener = result.node.add(name=self._opener, op=OPENER, input=[self.holder])
        opener.attr["T"].type, opener.attr["engine_id"].s = value.dtype, self.engine_id.encode()

    def _add_engine_node(self, result: Any, segment: Segment) -> None:
        partition, inputs = self.partition, self.inputs_of(segment)
        after = [source for node in segment.nodes for source in node.controls]
        after += [
            tensor.node for tensor in segment.inputs if port_name(segment, tensor) not in inputs
        ]
        after = [
            n
            for n in after
            if n not in partition.constants and partition.segment_of.get(n) is not segment
        ]
        names = [*map(self.name_of, inputs.values()), f"^{self._opener}", *self._controls(after)]
        node = result.node.add(name=segment.name, op=OP, input=names)
        node.attr["engine_id"].s = self.engine_id.encode()
        _set_list(node, "InT", "type", _types(list(inputs.values())))
        _set_list(node, "OutT", "type", _types(segment.outputs))
        _set_list(node, "input_names", "s", [name.encode() for name in inputs])
        _set_list(node, "output_names", "s", [t.name.encode() for t in segment.outputs])
        _set_list(
            node, "_output_shapes", "shape", [self.shape_of(t).as_proto() for t in segment.outputs]
        )

    def _add_stand_in(self, result: Any, output: Node) -> None:
        """An output keeps its name when its work goes into a segment."""
        tensors = self.partition.graph.results_of(output)
        node = result.node.add(name=output.name, input=map(self.name_of, tensors))
        if not tensors:
            node.op = "NoOp"
            node.input.extend(self._controls([output]))
        elif len(tensors) == 1:
            node.op, node.attr["T"].type = "Identity", _types(tensors)[0]
        else:
            node.op = "IdentityN"
            _set_list(node, "T", "type", _types(tensors))


def _drop_lost_colocations(graph_def: Any) -> None:
    names = {f"loc:@{node.name}".encode() for node in graph_def.node}
    for node in graph_def.node:
        if "_class" in node.attr and not names.issuperset(node.attr["_class"].list.s):
            del node.attr["_class"]


def run_before_outputs(graph_def: Any, added: Any, outputs: list[Node]) -> None:
    """Adds a node that runs before the outputs that need an engine, unless it needs them."""
    graph_def.node.append(added)
    by_name = {node.name: node for node in graph_def.node}

    def ancestors(name: str) -> dict[str, None]:
        return reach([name], lambda at: (split_name(source)[0] for source in by_name[at].input))

    before = ancestors(added.name)
    for output in outputs:
        if output.name not in before and any(by_name[n].op == OP for n in ancestors(output.name)):
            by_name[output.name].input.append(f"^{added.name}")
