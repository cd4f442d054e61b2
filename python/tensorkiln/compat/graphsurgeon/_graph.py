"""Graphs. Their searches give the graph's own nodes, which callers edit in place."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Union

import tensorflow as tf
from google.protobuf.message import DecodeError

from ... import _native
from ..._errors import ModelError
from ...tools._command import write_whole
from ._nodes import NodeDef

Names = Union[str, Collection[str]]


def producer_of(edge: str) -> str:
    """The node's name in an input such as "^node" or "node:1"."""
    return edge.removeprefix("^").partition(":")[0]


def _listed(items: Any) -> list[Any]:
    return [items] if isinstance(items, (str, tf.compat.v1.NodeDef)) else list(items)


def _matches(patterns: Names, text: str) -> bool:
    return any(text == pattern or re.fullmatch(pattern, text) for pattern in _listed(patterns))


class StaticGraph:
    """From a frozen graph's path, a GraphDef (which is shared), a tf.Graph or another graph."""

    def __init__(self, graphdef: Any = None) -> None:
        self.read(tf.compat.v1.GraphDef() if graphdef is None else graphdef)

    def read(self, input: Any) -> None:
        if isinstance(input, (str, os.PathLike)):
            try:
                input = tf.compat.v1.GraphDef.FromString(Path(input).read_bytes())
            except DecodeError:
                raise ModelError(
                    f"'{input}' is no binary, frozen GraphDef; `kiln build` takes TensorFlow's "
                    "other files, and needs no conversion"
                ) from None
        self._graph = input.as_graph_def() if hasattr(input, "as_graph_def") else input
        self._refresh()

    def write(self, filename: str) -> None:
        write_whole(Path(filename), self._graph.SerializeToString())

    def write_tensorboard(self, logdir: str) -> None:
        with tf.Graph().as_default():
            tf.compat.v1.summary.FileWriter(logdir, graph_def=self._graph).close()

    def as_graph_def(self) -> Any:
        return self._graph

    def __len__(self) -> int:
        return len(self._graph.node)

    def __iter__(self) -> Iterator[NodeDef]:
        return iter(list(self._graph.node))

    def __getitem__(self, index: int) -> NodeDef:
        return self._graph.node[index]

    def find_nodes_by_op(self, op: Names) -> list[NodeDef]:
        return [node for node in self if node.op in _listed(op)]

    def find_nodes_by_name(self, name: Names) -> list[NodeDef]:
        """By the last part of their names. Each of `name` is that text or a regular expression."""
        return [node for node in self if _matches(name, node.name.rpartition("/")[2])]

    def find_nodes_by_path(self, path: Names) -> list[NodeDef]:
        return [node for node in self if _matches(path, node.name)]

    def find_node_inputs(self, node: NodeDef) -> list[NodeDef]:
        names = map(producer_of, node.input)
        return [self.node_map[name] for name in names if name in self.node_map]

    def find_node_inputs_by_name(self, node: NodeDef, name: Names) -> list[NodeDef]:
        inputs = self.find_node_inputs(node)
        return [source for source in inputs if _matches(name, source.name.rpartition("/")[2])]

    def find_node_inputs_by_op(self, node: NodeDef, op: Names) -> list[NodeDef]:
        return [source for source in self.find_node_inputs(node) if source.op in _listed(op)]

    def find_node_chains_by_op(self, chain: Iterable[str]) -> list[list[NodeDef]]:
        """Nodes that feed each other and have these operators, the producer first."""
        *earlier, last = chain
        chains = [[node] for node in self.find_nodes_by_op(last)]
        for op in reversed(earlier):
            chains = [[x, *c] for c in chains for x in self.find_node_inputs_by_op(c[0], op)]
        return chains

    def _refresh(self) -> None:
        self.node_map = {node.name: node for node in self}
        self.node_outputs: dict[str, list[NodeDef]] = {}
        for node in self:
            for edge in node.input:
                self.node_outputs.setdefault(producer_of(edge), []).append(node)
        self.graph_inputs = self.find_nodes_by_op(["Placeholder", "FIFOQueue", "FIFOQueueV2"])
        self.graph_outputs = [x for x in self if x.input and x.name not in self.node_outputs]


class DynamicGraph(StaticGraph):
    """Configs count on how NVIDIA's treats an input such as "node:1", so that is kept."""

    def append(self, node: NodeDef) -> None:
        self.extend([node])

    def extend(self, node_list: Iterable[NodeDef]) -> None:
        """Adds copies. It does not bring graph_outputs and the like up to date."""
        self._graph.node.extend(node_list)

    def remove(self, nodes: Any, remove_exclusive_dependencies: bool = False) -> None:
        gone = {node.name for node in _listed(nodes)}
        self._refresh()
        work = [self.node_map[name] for name in gone if name in self.node_map]
        while work and remove_exclusive_dependencies:
            for source in self.find_node_inputs(work.pop()):
                is_unused = all(user.name in gone for user in self.node_outputs[source.name])
                if is_unused and source.name not in gone:
                    gone.add(source.name)
                    work.append(source)
        for node in self:
            node.input[:] = [edge for edge in node.input if edge.removeprefix("^") not in gone]
        self._delete(gone)

    def forward_inputs(self, nodes: Any) -> None:
        """Deletes the nodes, and gives their consumers all their inputs instead."""
        forwarded = {
            node.name: list(node.input)
            for node in _listed(nodes)
            if not any(edge.startswith("^") for edge in node.input)
        }

        def sources(edge: str) -> list[str]:
            name = edge.removeprefix("^")
            if name not in forwarded:
                return [edge]
            found = [source for inner in forwarded[name] for source in sources(inner)]
            return found if name == edge else [f"^{producer_of(source)}" for source in found]

        for node in self:
            node.input[:] = [source for edge in node.input for source in sources(edge)]
        self._delete(forwarded)

    def collapse_namespaces(
        self,
        namespace_map: Mapping[str, NodeDef],
        exclude_nodes: Iterable[NodeDef] = (),
        unique_inputs: bool = True,
    ) -> None:
        """Replaces each namespace by a node, whose inputs come in the order of their first use."""
        kept = {node.name for node in exclude_nodes}

        def namespace_of(edge: str) -> str | None:
            name = edge.removeprefix("^")
            while name and name not in namespace_map:
                name = name.rpartition("/")[0]
            return name if name and producer_of(edge) not in kept else None

        def renamed(edge: str) -> str:
            namespace = namespace_of(edge)
            return str(namespace_map[namespace].name) if namespace else edge

        inside = {node.name: key for node in self if (key := namespace_of(node.name))}
        for node in self:
            edges = list(node.input)
            if node.name in inside:
                whole = namespace_map[inside[node.name]]
                for edge in map(renamed, edges):
                    if edge != whole.name and not (unique_inputs and edge in whole.input):
                        whole.input.append(edge)
                continue
            del node.input[:]
            for edge in edges:
                if not namespace_of(edge) or renamed(edge) not in node.input:
                    node.input.append(renamed(edge))
        if unmatched := [key for key in namespace_map if key not in inside.values()]:
            _native.warn(
                f"these namespaces match nothing in the graph: {', '.join(unmatched)}. Names "
                "differ between exports; `kiln build` takes the frozen graph with no config"
            )
        self._delete(inside)
        self.extend({node.name: node for node in namespace_map.values()}.values())
        self._refresh()

    def _delete(self, names: Collection[str]) -> None:
        for index in reversed(range(len(self))):
            if self[index].name in names:
                del self._graph.node[index]
        self._refresh()
