"""Making and changing NodeDefs."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any

import numpy as np
import tensorflow as tf

NodeDef = Any


def create_node(
    name: str, op: str | None = None, trt_plugin: bool = False, **attrs: Any
) -> NodeDef:
    """`op` defaults to the name. `inputs` takes nodes or names, and `shape` gives a shape."""
    return update_node(tf.compat.v1.NodeDef(), name, op or name, trt_plugin, **attrs)


def create_plugin_node(name: str, op: str | None = None, **attrs: Any) -> NodeDef:
    """As create_node(), with the suffixes by which UFF tells the types of a plugin's fields."""
    return create_node(name, op, True, **attrs)


def update_node(
    node: NodeDef,
    name: str | None = None,
    op: str | None = None,
    trt_plugin: bool = False,
    **attrs: Any,
) -> NodeDef:
    """Lists are appended to. The node's consumers do not follow a new name."""
    node.name, node.op = name or node.name, op or node.op
    for key, value in attrs.items():
        if isinstance(value, tf.DType):
            node.attr[key].type = value.as_datatype_enum
        elif isinstance(value, np.ndarray):
            node.attr[key].tensor.CopyFrom(tf.make_tensor_proto(value))
        elif key == "inputs":
            node.input.extend(getattr(source, "name", source) for source in value)
        elif key == "shape":
            for size in value:
                node.attr[key].shape.dim.add(size=-1 if size is None else size)
        else:
            _set_plain(node, key, value, trt_plugin)
    return node


def _set_plain(node: NodeDef, key: str, value: Any, has_suffix: bool) -> None:
    def attr(kind: str) -> Any:
        return node.attr[f"{key}_u_{kind}" if has_suffix else key]

    is_list = isinstance(value, (list, tuple))
    if isinstance(value, (str, bytes)):
        attr("str").s = value.encode() if isinstance(value, str) else value
    elif isinstance(value, Integral):
        attr("int").i = int(value)
    elif isinstance(value, Real):
        attr("float").f = value
    elif is_list and all(isinstance(item, Integral) for item in value):
        attr("ilist").list.i.extend(map(int, value))
    elif is_list and all(isinstance(item, Real) for item in value):
        attr("flist").list.f.extend(value)
    else:
        raise TypeError(f"node '{node.name}' cannot have the attribute {key}={value!r}")
