"""The steps of a conversion."""

from __future__ import annotations

import difflib
import importlib
import os
import runpy
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tensorflow as tf

from ... import _native
from ..._errors import ArgumentError
from ...tools._command import write_whole
from .. import graphsurgeon
from ..graphsurgeon._graph import producer_of
from ._convert import Converter, is_later_output
from ._format import as_text


def from_tensorflow(
    graphdef: Any,
    output_nodes: Iterable[str] = (),
    preprocessor: str | None = None,
    *,
    output_filename: str | None = None,
    input_node: Iterable[str] = (),
    text: bool = False,
    list_nodes: bool = False,
    write_preprocessed: bool = False,
    return_graph_info: bool = False,
    quiet: bool = False,
    debug_mode: bool = False,
    **others: Any,
) -> Any:
    """Gives the UFF file's bytes. The GraphDef stays as it is.

    Args:
        output_nodes: Names, or numbers as `list_nodes` prints them. By default, all last nodes.
        preprocessor: A Python file whose preprocess(graph) edits a graphsurgeon.DynamicGraph.
        output_filename: Where to write the bytes too.
        input_node: Each "name,new_name,dtype,size,..." replaces a node by an input.
        text: Also writes a .pbtxt file, without the weights.
        list_nodes: Only prints the nodes, after preprocessing.
        write_preprocessed: Also writes the graph after preprocessing.
        return_graph_info: Gives the bytes, the input nodes and the output nodes.
    """
    for name in [*others, *["debug_mode"] * debug_mode]:
        _native.warn(f"{name} has no effect")
    graph = graphsurgeon.DynamicGraph()
    graph.extend(graphsurgeon.StaticGraph(graphdef))
    graph.remove(graph.find_nodes_by_op("Assert"), remove_exclusive_dependencies=True)
    if preprocessor:
        _preprocess(graph, os.fspath(preprocessor))
    for replacement in input_node:
        _replace_input(graph, replacement)
    graph.read(graph.as_graph_def())
    if list_nodes:
        for number, node in enumerate(graph, 1):
            print(f'{number} {node.op}: "{node.name}"')
        return None

    names = [output_nodes] if isinstance(output_nodes, str) else output_nodes
    outputs = [_find(graph, name) for name in names] or graph.graph_outputs
    if not outputs:
        raise ArgumentError("the graph has no outputs; is it a frozen GraphDef?")
    converter = Converter(graph)
    converter.convert([node.name for node in outputs])
    model = converter.model.SerializeToString(deterministic=True)
    if output_filename:
        path = Path(output_filename)
        write_whole(path, model)
        if text:
            write_whole(path.with_suffix(".pbtxt"), as_text(converter.model).encode())
        if write_preprocessed:
            graph.write(str(path.with_name(f"{path.stem}_preprocessed.pb")))
        if not quiet:
            print(
                f"No. nodes: {len(converter.model.graphs[0].nodes)}\nUFF Output written to {path}"
            )
    elif text or write_preprocessed:
        _native.warn("text and write_preprocessed have no effect without output_filename")
    return (model, graph.graph_inputs, outputs) if return_graph_info else model


def from_tensorflow_frozen_model(
    frozen_file: str,
    output_nodes: Iterable[str] = (),
    preprocessor: str | None = None,
    **options: Any,
) -> Any:
    """As from_tensorflow(), from a file."""
    return from_tensorflow(frozen_file, output_nodes, preprocessor, **options)


def _preprocess(graph: graphsurgeon.DynamicGraph, path: str) -> None:
    """The config imports NVIDIA's modules by their own names, and may import its neighbours."""
    names = "graphsurgeon", "uff", "tensorrt"
    saved = {name: sys.modules[name] for name in names if name in sys.modules}
    sys.modules.update({x: importlib.import_module(f"tensorkiln.compat.{x}") for x in names})
    search_path = list(sys.path)
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    try:
        config = runpy.run_path(path)
        if "preprocess" not in config:
            raise ArgumentError(f"'{path}' does not define preprocess(dynamic_graph)")
        config["preprocess"](graph)
    finally:
        sys.path[:] = search_path
        for name in names:
            del sys.modules[name]
        sys.modules.update(saved)


def _find(graph: graphsurgeon.DynamicGraph, name: str) -> Any:
    if is_later_output(str(name)):
        raise ArgumentError(f"'{name}' is an output that UFF cannot name; give its node")
    name, nodes = producer_of(str(name)), {node.name: node for node in graph}
    if name in nodes:
        return nodes[name]
    if name.removeprefix("-").isdecimal() and 0 < abs(int(name)) <= len(graph):
        return graph[int(name) - (int(name) > 0)]
    nearest = difflib.get_close_matches(name, nodes, n=1)
    hint = f"did you mean '{nearest[0]}'?" if nearest else "--list-nodes prints them"
    raise ArgumentError(f"the graph has no node '{name}'; {hint}")


def _replace_input(graph: graphsurgeon.DynamicGraph, replacement: str) -> None:
    try:
        name, new_name, dtype, *sizes = replacement.split(",")
        attrs = {"dtype": tf.as_dtype(dtype), "shape": [int(size) for size in sizes]}
    except (TypeError, ValueError):
        raise ArgumentError(f"'{replacement}' is not NAME,NEW_NAME,DTYPE,SIZE,...") from None
    old = _find(graph, name)
    new = graphsurgeon.create_node(new_name or old.name, "Placeholder", **attrs)
    for node in graph:
        node.input[:] = [
            "^" * x.startswith("^") + new.name if producer_of(x) == old.name else x
            for x in node.input
        ]
    old.CopyFrom(new)
