"""From a GraphDef's nodes to UFF's."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Callable, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from ... import _native
from ..._errors import ModelError
from ..graphsurgeon._graph import producer_of
from ..graphsurgeon._nodes import NodeDef
from ..tensorrt._plugins import get_plugin_registry
from ._format import DATA_TYPES, UNNAMED_TYPE, MetaGraph

_SPATIAL = 2, 2**31 - 1
# For each stored axis, its place in the canonical order.
_ORDERS = {
    "NC+": [0, 1, *_SPATIAL],
    "N+C": [0, *_SPATIAL, 1],
    "+CK": [*_SPATIAL, 1, 0],
    "+KC": [*_SPATIAL, 0, 1],
    "NC": [0, 1],
    "KC": [0, 1],
    "CN": [1, 0],
    "CK": [1, 0],
}
_BINARY = {"Add": "add", "AddV2": "add", "Sub": "sub", "Mul": "mul", "RealDiv": "div", "Div": "div"}
_BINARY |= {"Minimum": "min", "Maximum": "max", "Pow": "pow"}
_UNARY = "Neg Exp Log Abs Sqrt Rsqrt Square Sin Cos Tan Sinh Cosh Asin Acos Atan Asinh Acosh Atanh"
_ACTIVATIONS = "Relu Relu6 Sigmoid Tanh Elu Selu Softsign Softplus"
_FUNCTIONS = {
    **{op: ("Binary", function) for op, function in _BINARY.items()},
    **{op: ("Unary", op.lower()) for op in f"{_UNARY} Ceil Floor".split()},
    **{op: ("Activation", op.lower()) for op in _ACTIVATIONS.split()},
}
_IDENTITIES = "Identity", "StopGradient", "PlaceholderWithDefault"


class Node(NamedTuple):
    operation: str
    inputs: Sequence[str]
    fields: dict[str, Any]


class _Inexpressible(Exception):
    """UFF's own operator cannot say what this node does, so it becomes a custom node."""


def _value_of(attr: Any) -> Any:
    """None for what UFF cannot hold."""
    kind = attr.WhichOneof("value")
    if kind == "type":
        return tf.as_dtype(attr.type)
    if kind == "shape":
        return [dim.size for dim in attr.shape.dim]
    if kind == "tensor":
        return tf.make_ndarray(attr.tensor).ravel().tolist()
    if kind == "list":
        return [*attr.list.i, *attr.list.f] or None
    if kind == "s":
        return attr.s.decode("utf-8", "replace")
    return getattr(attr, kind) if kind in ("i", "f", "b") else None


def _attr(node: NodeDef, name: str, absent: Any = None) -> Any:
    given = (_value_of(node.attr[key]) for key in (name, f"{name}_u_int") if key in node.attr)
    return next((value for value in given if value is not None), absent)


def _is_planar(node: NodeDef) -> bool:
    return bool(_attr(node, "data_format") == "NCHW")


def _layout(node: NodeDef) -> str:
    return "NC+" if _is_planar(node) else "N+C"


def _spatial(node: NodeDef, name: str) -> list[int]:
    sizes = _attr(node, name, [1] * 4)
    if sizes[0] != 1 or sizes[1 if _is_planar(node) else 3] != 1:
        raise _Inexpressible
    return list(sizes[2:] if _is_planar(node) else sizes[1:3])


def is_later_output(edge: str) -> bool:
    """UFF's inputs and outputs are bare names of nodes."""
    return edge.partition(":")[2] not in ("", "0")


class Converter:
    """Writes the nodes that the outputs need."""

    def __init__(self, nodes: Iterable[NodeDef]) -> None:
        self._source = {node.name: node for node in nodes}
        self._made: dict[str, Node] = {}  # Nodes that TensorFlow's graph does not have.
        self._custom_ops: set[str] = set()
        self.model = MetaGraph(version=1, descriptor_core_version=1)
        self.model.descriptors.add(id="tensorflow_extension", version=1)
        self._graph = self.model.graphs.add(id="main")

    def convert(self, outputs: Sequence[str]) -> None:
        work, seen = list(reversed(outputs)), set()
        while work:
            name = work.pop()
            if name not in seen:
                seen.add(name)
                node = self._made.get(name) or self._convert(self._source[name])
                self._write(name, node)
                work += node.inputs
        for index, name in enumerate(outputs):
            self._write(f"MarkOutput_{index}", Node("MarkOutput", [name], {}))
        if self._custom_ops:
            self.model.descriptors.add(id="custom", version=1)
        known = {"Cast", *(creator.name for creator in get_plugin_registry().plugin_creator_list)}
        if missing := sorted(self._custom_ops - known):
            _native.warn(
                f"UFF has no {', '.join(missing)}, so parsing the file may need plugins for them; "
                "`kiln build` takes the TensorFlow graph itself"
            )

    def _write(self, name: str, node: Node) -> None:
        written = self._graph.nodes.add(id=name, operation=node.operation, inputs=node.inputs)
        for key, value in node.fields.items():
            data = written.fields[key]
            if key == "inputs_orders":
                data.ref = "_".join(["orders", *value])
                orders = [{"orders": {-1: {"val": _ORDERS[order]}}} for order in value]
                self.model.referenced_data[data.ref].CopyFrom(
                    type(data)(dim_orders_list={"val": orders})
                )
            elif isinstance(value, bytes):
                data.ref = f"weights_{name}"
                self.model.referenced_data[data.ref].blob = value
            elif isinstance(value, tf.DType):
                data.dtype = DATA_TYPES.get(value.name, UNNAMED_TYPE)
            elif isinstance(value, list):
                numbers = data.d_list if float in map(type, value) else data.i_list
                numbers.SetInParent()
                numbers.val.extend(value)
            else:
                setattr(data, {bool: "b", int: "i", float: "d", str: "s"}[type(value)], value)

    def _inputs(self, node: NodeDef) -> list[str]:
        """Past any Identity, and without control inputs."""
        names = []
        for edge in (edge for edge in node.input if not edge.startswith("^")):
            for _ in self._source:
                if producer_of(edge) not in self._source:
                    raise ModelError(
                        f"node '{node.name}' reads '{edge}', which is not in the graph"
                    )
                source = self._source[producer_of(edge)]
                if source.op not in _IDENTITIES or not source.input:
                    break
                edge = source.input[0]
            if is_later_output(edge) and not source.op.startswith("GridAnchor"):
                raise ModelError(f"node '{node.name}' reads '{edge}', which UFF cannot name")
            names.append(source.name)
        return names

    def _array(self, name: str) -> NDArray[Any]:
        if self._source[name].op != "Const":
            raise _Inexpressible
        return np.asarray(tf.make_ndarray(self._source[name].attr["value"].tensor))

    def _make(self, name: str, node: Node) -> str:
        self._made[name] = node
        return name

    def _convert(self, node: NodeDef) -> Node:
        is_source = node.op == "Placeholder" or node.op.startswith("GridAnchor")
        inputs = [] if is_source else self._inputs(node)
        if node.op in _FUNCTIONS:
            operation, function = _FUNCTIONS[node.op]
            return Node(operation, inputs, {"func": function})
        try:
            if node.op in _RULES:
                return _RULES[node.op](self, node, inputs)
        except _Inexpressible:
            pass
        except IndexError:
            raise ModelError(f"node '{node.name}' ({node.op}) lacks an input") from None
        self._custom_ops.add(node.op)
        fields = {key: value for key in node.attr if (value := _attr(node, key)) is not None}
        return Node(f"_{node.op}", inputs, fields)

    def _input(self, node: NodeDef, x: list[str]) -> Node:
        fields = {"dtype": _attr(node, "dtype", tf.float32), "shape": _attr(node, "shape", [])}
        return Node("Input", [], fields)

    def _const(self, node: NodeDef, x: list[str]) -> Node:
        return _constant(self._array(node.name))

    def _window(self, node: NodeDef, x: str) -> tuple[str, dict[str, Any]]:
        fields: dict[str, Any] = {"strides": _spatial(node, "strides")}
        if _attr(node, "padding") == "SAME":
            fields["implicit_padding"] = "same"
        if pads := _attr(node, "explicit_paddings"):
            if node.op not in ("Conv2D", "DepthwiseConv2dNative"):
                raise _Inexpressible
            x = self._padded(node, x, np.reshape(pads, (-1, 2)))
        return x, fields

    def _padded(self, node: NodeDef, x: str, pads: NDArray[Any]) -> str:
        amounts = self._make(f"{node.name}/pads", _constant(pads.astype(np.int32)))
        return self._make(f"{node.name}/padded", Node("Pad", [x, amounts], {}))

    def _conv(self, node: NodeDef, x: list[str]) -> Node:
        source, fields = self._window(node, x[0])
        fields |= {"inputs_orders": (_layout(node), "+CK"), "dilation": _spatial(node, "dilations")}
        channels = self._array(x[1]).shape[2] if node.op == "DepthwiseConv2dNative" else 1
        return Node("Conv", [source, x[1]], {**fields, "number_groups": channels})

    def _dilated_conv(self, node: NodeDef, x: list[str]) -> Node:
        """SpaceToBatchND, a convolution and BatchToSpaceND."""
        middle = self._source[x[0]]
        if middle.op not in ("Conv2D", "DepthwiseConv2dNative"):
            raise _Inexpressible
        spread, kernel = self._inputs(middle)
        if self._source[spread].op != "SpaceToBatchND" or _attr(middle, "padding") != "VALID":
            raise _Inexpressible
        source, block, pads = self._inputs(self._source[spread])
        is_dense = _spatial(middle, "strides") == _spatial(middle, "dilations") == [1, 1]
        if (
            not is_dense
            or _is_planar(middle)
            or list(self._array(block)) != list(self._array(x[1]))
        ):
            raise _Inexpressible
        net = np.pad(self._array(pads) - self._array(x[2]), [(1, 1), (0, 0)])
        conv = self._conv(middle, [self._padded(node, source, net), kernel])
        return conv._replace(fields={**conv.fields, "dilation": self._array(block).tolist()})

    def _conv_transpose(self, node: NodeDef, x: list[str]) -> Node:
        if _spatial(node, "dilations") != [1, 1]:
            raise _Inexpressible
        fields = {**self._window(node, x[2])[1], "inputs_orders": (_layout(node), "+KC")}
        return Node("ConvTranspose", x[::-1], fields)

    def _pool(self, node: NodeDef, x: list[str]) -> Node:
        fields = {"func": node.op[:3].lower(), "kernel": _spatial(node, "ksize")}
        fields |= {**self._window(node, x[0])[1], "inputs_orders": (_layout(node),)}
        return Node("Pool", x, fields)

    def _matmul(self, node: NodeDef, x: list[str]) -> Node:
        left = "CN" if _attr(node, "transpose_a") else "NC"
        right = "KC" if _attr(node, "transpose_b") else "CK"
        return Node("FullyConnected", x, {"inputs_orders": (left, right)})

    def _bias_add(self, node: NodeDef, x: list[str]) -> Node:
        if _is_planar(node):
            bias = self._array(x[1]).reshape(-1, *[1] * (self._rank(x[0]) - 2))
            x[1] = self._make(f"{node.name}/bias", _constant(bias))
        return Node("Binary", x, {"func": "add"})

    def _rank(self, name: str) -> int:
        """4 unless a node on the way to this one says otherwise. TensorFlow cannot be asked, since
        it does not know a config's nodes."""
        node, added = self._source[name], 0
        for _ in self._source:
            inputs = [] if node.op == "Placeholder" else self._inputs(node)
            if node.op == "MatMul":
                return 2 + added
            if node.op in ("Reshape", "Transpose"):
                sizes = self._source[inputs[1]]
                if sizes.op == "Const":
                    return self._array(sizes.name).size + added
                return (len(self._inputs(sizes)) if sizes.op == "Pack" else 4) + added
            if not inputs or ("data_format" in node.attr and node.op != "BiasAdd"):
                break
            added += (node.op == "ExpandDims") - len(_attr(node, "squeeze_dims", ()))
            node = self._source[
                next((x for x in inputs if self._source[x].op != "Const"), inputs[0])
            ]
        return (len(_attr(node, "shape", ())) or 4) + added

    def _batch_norm(self, node: NodeDef, x: list[str]) -> Node:
        if _attr(node, "is_training", True):
            raise _Inexpressible
        fields = {"epsilon": _attr(node, "epsilon", 1e-4), "inputs_orders": (_layout(node),)}
        return Node("BatchNorm", x, fields)

    def _lrn(self, node: NodeDef, x: list[str]) -> Node:
        fields = {"window_size": _attr(node, "depth_radius", 5), "k": _attr(node, "bias", 1.0)}
        fields |= {"alpha": _attr(node, "alpha", 1.0), "beta": _attr(node, "beta", 0.5)}
        return Node("LRN", x, {**fields, "inputs_orders": ("NC+",)})

    def _reshape(self, node: NodeDef, x: list[str]) -> Node:
        """TensorFlow 1 flattens around a softmax of more than two axes."""
        softmax, shape = self._source[x[0]], self._source[x[1]]
        if softmax.op == "Softmax" and shape.op == "Shape":
            flat = self._source[self._inputs(softmax)[0]]
            if flat.op == "Reshape" and self._inputs(flat)[:1] == self._inputs(shape):
                sizes = self._source[self._inputs(flat)[1]]
                if sizes.op == "ConcatV2" and self._source[self._inputs(sizes)[1]].op == "Slice":
                    return Node("Softmax", self._inputs(shape), {"axis": 0})
        return Node("Reshape", x, {})

    def _concat(self, node: NodeDef, x: list[str]) -> Node:
        """One that a config made has its axis as an attribute."""
        axis = _attr(node, "axis")
        return Node("Concat", x, {"axis": int(self._array(x.pop())) if axis is None else axis})

    def _strided_slice(self, node: NodeDef, x: list[str]) -> Node:
        if _attr(node, "ellipsis_mask") or _attr(node, "new_axis_mask"):
            raise _Inexpressible
        masks = "begin_mask", "end_mask", "shrink_axis_mask"
        return Node("StridedSlice", x, {mask: _attr(node, mask, 0) for mask in masks})

    def _reduce(self, node: NodeDef, x: list[str]) -> Node:
        fields = {"func": node.op.lower(), "axes": self._array(x[1]).ravel().tolist()}
        return Node("Reduce", x[:1], {**fields, "keepdims": _attr(node, "keep_dims", False)})

    def _with_axis(self, node: NodeDef, x: list[str]) -> Node:
        if _attr(node, "batch_dims"):
            raise _Inexpressible
        return Node(node.op, x[:-1], {"axis": self._array(x[-1]).item()})

    def _transpose(self, node: NodeDef, x: list[str]) -> Node:
        return Node("Transpose", x[:1], {"permutation": self._array(x[1]).tolist()})


def _constant(array: NDArray[Any]) -> Node:
    fields = {"dtype": tf.as_dtype(array.dtype), "shape": list(array.shape)}
    return Node(
        "Const", [], {**fields, "values": b"" if array.dtype == object else array.tobytes()}
    )


_Rule = Callable[[Converter, NodeDef, list[str]], Node]


def _copied(operation: str, **fields: tuple[str, Any]) -> _Rule:
    """Each field is an attribute's name and its default."""
    return lambda _, node, x: Node(operation, x, {k: _attr(node, *v) for k, v in fields.items()})


_RULES: dict[str, _Rule] = {
    **dict.fromkeys(["ArgMax", "ArgMin", "ExpandDims", "GatherV2"], Converter._with_axis),
    **dict.fromkeys(["AvgPool", "MaxPool"], Converter._pool),
    **dict.fromkeys(["Conv2D", "DepthwiseConv2dNative"], Converter._conv),
    **{f"FusedBatchNorm{version}": Converter._batch_norm for version in ("", "V2", "V3")},
    **dict.fromkeys(["Max", "Mean", "Min", "Prod", "Sum"], Converter._reduce),
    **dict.fromkeys(_IDENTITIES, _copied("Identity")),
    **{op: _copied(op) for op in ("Gather", "Pad", "Shape", "Softmax")},
    "BatchToSpaceND": Converter._dilated_conv,
    "BiasAdd": Converter._bias_add,
    "ConcatV2": Converter._concat,
    "Const": Converter._const,
    "Conv2DBackpropInput": Converter._conv_transpose,
    "LRN": Converter._lrn,
    "LeakyRelu": _copied("LeakyRelu", alpha=("alpha", 0.2)),
    "MatMul": Converter._matmul,
    "Pack": _copied("Stack", axis=("axis", 0)),
    "Placeholder": Converter._input,
    "Reshape": Converter._reshape,
    "Squeeze": _copied("Squeeze", axes=("squeeze_dims", [])),
    "StridedSlice": Converter._strided_slice,
    "Transpose": Converter._transpose,
}
