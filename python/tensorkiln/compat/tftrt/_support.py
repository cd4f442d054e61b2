"""Which nodes an engine can hold, as far as a look at each one tells."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from itertools import count, takewhile

import tensorflow as tf

from ... import _native
from ._graph import Graph, Node, Tensor

INPUT = "it is an input"

_OPERATORS = frozenset(
    map(_native.text, takewhile(bool, map(_native.lib.kiln_tensorflow_operator, count())))
)
_NUMBERS = frozenset(
    ("float16", "bfloat16", "float32", "float64", "bool")
    + tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
)
_LISTS = ("resource", "variant")
# `kiln build` freezes or drops these. Here TensorFlow is at hand to run them.
_STATE = ("Variable", "VarHandleOp", "ReadVariableOp", "Assign", "Resource", "Ref")
_EFFECTS = ("Print", "CheckNumerics")
# Operators that would fail on a first input of any other rank.
_RANKS = {"MatMul": 2, "Conv3D": 5} | dict.fromkeys(
    ("Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool", "ResizeBilinear"), 4
)


def holds_numbers(tensor: Tensor) -> bool:
    return tensor.spec.dtype.base_dtype.name in _NUMBERS


def shape_of(tensor: Tensor) -> list[int | None] | None:
    """None if neither the tensor nor a node that reads it tells the rank."""
    if tensor.spec.shape.rank is not None:
        return list(tensor.spec.shape.as_list())
    for reader in tensor.node.readers:
        if reader.op == "Switch" and reader.inputs[1] == tensor:
            return []
        if reader.op == "Identity" and tensor.spec.dtype == tf.bool:
            if any(r.op == "Switch" and r.inputs[1].node is reader for r in reader.readers):
                return []
        elif reader.op in _RANKS and reader.inputs[0] == tensor:
            return [None] * _RANKS[reader.op]
    return None


def objection_to_input(tensor: Tensor) -> str | None:
    """Why TensorFlow cannot hand this tensor to an engine, if it cannot."""
    if not holds_numbers(tensor):
        return f"it reads a tensor of type {tensor.spec.dtype.name} from TensorFlow"
    return "the rank of its input is unknown" if shape_of(tensor) is None else None


def _objection_to_op(op: str, denied_ops: Iterable[str]) -> str | None:
    if op.startswith("Placeholder"):
        return INPUT
    if op in denied_ops:
        return f"TF_TRT_OP_DENYLIST names {op}"
    if op not in _OPERATORS:
        return f"Kiln has no {op}"
    if op.startswith(_STATE):
        return "it uses a variable that is not frozen"
    return f"{op} has an effect that an engine would drop" if op.startswith(_EFFECTS) else None


def _objections(graph: Graph, node: Node, denied_ops: Iterable[str]) -> Iterator[str | None]:
    inner = [proto for function in graph.called([node.proto]) for proto in function.node_def]
    for proto in (node.proto, *inner):
        if proto.op not in graph.functions:
            yield _objection_to_op(proto.op, denied_ops)
    is_message = node.op == "Const" and all(reader.op == "Assert" for reader in node.readers)
    for output in node.operation.outputs:
        name = output.dtype.base_dtype.name
        if name not in _NUMBERS and name not in _LISTS and not is_message:
            yield f"it gives a tensor of type {name}"


def find_refusals(graph: Graph, denied: Iterable[str]) -> dict[Node, str]:
    """The nodes that must stay in TensorFlow, each with the reason."""
    denied_ops = [op.strip() for op in os.environ.get("TF_TRT_OP_DENYLIST", "").split(",")]
    refusals = {graph.find(name): "the deny list names it" for name in denied}
    for node in graph.nodes:
        if reason := next(filter(None, _objections(graph, node, denied_ops)), None):
            refusals[node] = reason
    return refusals
