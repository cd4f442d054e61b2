"""A kiln_network, and shorthands for writing ONNX's operators into it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ... import _arrays, _native
from ..._arrays import Arguments
from ..._errors import ArgumentError
from ..._native import ffi, lib
from ._enums import DataType, WeightsRole
from ._values import FLOATS, Dims, Shape, Weights, data_type, identity_of, kiln_code, nptype, volume

# Starts the names of constants that are not the script's weights, which a refit does not list.
OWN_CONSTANT = "(constant) "

ONNX_TYPES = {
    DataType.FLOAT: 1,
    DataType.UINT8: 2,
    DataType.INT8: 3,
    DataType.INT32: 6,
    DataType.INT64: 7,
    DataType.BOOL: 9,
    DataType.HALF: 10,
    DataType.BF16: 16,
}


class Node(NamedTuple):
    name: str
    op: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: dict[str, Any]


class Body(NamedTuple):
    """An attribute of an If or a Loop. It may read the tensors around it."""

    inputs: Sequence[str]
    nodes: Sequence[Node]
    outputs: Sequence[str]


def _texts(strings: Any) -> list[str]:
    return [_native.text(strings.at[index]) for index in range(strings.count)]


class _LayerArguments(Arguments):
    def layer(self, node: Node) -> Any:
        names = self.texts(node.inputs), self.texts(node.outputs)
        return ffi.new("kiln_layer *", (self.text(node.name), self.text(node.op), *names))

    def attribute(self, name: str, value: Any) -> tuple[Any, ...]:
        if isinstance(value, Body):
            body = self.keep(Network())
            body.set_inputs([(name, lib.KILN_DTYPE_NONE, ()) for name in value.inputs])
            for node in value.nodes:
                body.add(node)
            body.set_outputs(value.outputs)
            return self.text(name), lib.KILN_ATTRIBUTE_NETWORK, body.handle, 1
        if isinstance(value, str):
            text = self.text(value)
            return self.text(name), lib.KILN_ATTRIBUTE_TEXT, text, len(text) - 1
        numbers = np.asarray(value)
        if numbers.dtype.kind == "U":
            return self.text(name), lib.KILN_ATTRIBUTE_TEXTS, *self.texts(value)
        if numbers.dtype.kind == "f" and numbers.size:
            kind = lib.KILN_ATTRIBUTE_FLOATS if numbers.ndim else lib.KILN_ATTRIBUTE_FLOAT
            values = ffi.new("float[]", numbers.ravel().tolist())
        else:
            kind = lib.KILN_ATTRIBUTE_INTS if numbers.ndim else lib.KILN_ATTRIBUTE_INT
            values = ffi.new("int64_t[]", numbers.ravel().tolist())
        return self.text(name), kind, self.keep(values), numbers.size


class Network:
    """The functions of kiln/network.h."""

    def __init__(self, create: Any = lib.kiln_network_create) -> None:
        out = ffi.new("kiln_network **")
        _native.check(create(out))
        self.handle = ffi.gc(out[0], lib.kiln_network_destroy)

    def parse(self, model: bytes, path: str | None) -> None:
        where = _native.c_path(path) if path else ffi.NULL
        _native.check(lib.kiln_network_parse(self.handle, where, model, len(model)))

    def set_inputs(self, inputs: Sequence[tuple[str, int, Sequence[int]]]) -> None:
        c = Arguments()
        fields = [(c.text(name), ffi.NULL, *c.sizes(shape), code) for name, code, shape in inputs]
        tensors = ffi.new("kiln_tensor[]", fields)
        _native.check(lib.kiln_network_set_inputs(self.handle, tensors, len(fields)))

    def set_outputs(self, names: Sequence[str]) -> None:
        c = Arguments()
        _native.check(lib.kiln_network_set_outputs(self.handle, c.texts(names)))

    def set_weights(self, name: str, array: NDArray[Any]) -> None:
        c = Arguments()
        tensor = ffi.new("kiln_tensor *", c.array(name, array))
        _native.check(lib.kiln_network_set_weights(self.handle, tensor))

    def add_metadata(self, key: str, value: str) -> None:
        c = Arguments()
        _native.check(lib.kiln_network_add_metadata(self.handle, c.text(key), c.text(value)))

    def add(self, node: Node) -> None:
        c = _LayerArguments()
        fields = [c.attribute(*item) for item in node.attributes.items()]
        attributes = ffi.new("kiln_attribute[]", fields)
        _native.check(
            lib.kiln_network_add_layer(self.handle, c.layer(node), attributes, len(fields))
        )

    def edit(self, index: int, node: Node) -> None:
        c = _LayerArguments()
        _native.check(lib.kiln_network_edit_layer(self.handle, index, c.layer(node)))

    def layers(self) -> list[Node]:
        """Without their attributes."""
        nodes: list[Node] = []
        while layer := lib.kiln_network_layer(self.handle, len(nodes)):
            name, op = _native.text(layer.name), _native.text(layer.op)
            nodes.append(Node(name, op, _texts(layer.inputs), _texts(layer.outputs), {}))
        return nodes

    def input_names(self) -> list[str]:
        return _texts(lib.kiln_network_inputs(self.handle))

    def output_names(self) -> list[str]:
        return _texts(lib.kiln_network_outputs(self.handle))

    def weight_names(self) -> list[str]:
        return _texts(lib.kiln_network_weights(self.handle))

    def tensor(self, name: str) -> Any:
        """A kiln_tensor that is valid until the next call."""
        c, out = Arguments(), ffi.new("kiln_tensor *")
        _native.check(lib.kiln_network_tensor(self.handle, c.text(name), out))
        return out

    def shape(self, name: str) -> Shape:
        return _arrays.shape_of(self.tensor(name))

    def rank(self, name: str) -> int:
        return int(self.tensor(name).rank)

    def dtype(self, name: str) -> DataType:
        return data_type(self.tensor(name).dtype)

    def value(self, name: str) -> NDArray[Any] | None:
        """None unless the tensor is a constant."""
        tensor = self.tensor(name)
        return _arrays.copy_to_numpy(tensor) if tensor.data else None


class Graph(Network):
    """Values are the names of tensors, and "" is an absent one."""

    def __init__(self) -> None:
        super().__init__()
        self.layer_name = ""  # Given to new nodes.
        self.nodes: list[Node] = []
        self.taken: set[str] = set()
        self.weight_titles: dict[Hashable, str] = {}  # From set_weights_name().
        self.roles: list[tuple[str, int, str]] = []  # Layer, WeightsRole and weights.
        self.constructs: dict[object, Sequence[str]] = {}  # The results of loops and conditionals.
        self.turns: dict[object, str] = {}  # By iterator, what stands for its loop's counter.
        self._titled: set[str] = set()

    def fresh(self, wish: str) -> str:
        name = f"{wish} #{len(self.taken)}" if wish in self.taken else wish
        self.taken.add(name)
        return name

    def ops(self, op: str, count: int, /, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [self.fresh(f"{self.layer_name}/{op}") for _ in range(count)]
        self.place(Node(self.layer_name, op, inputs, outputs, attributes))
        return outputs

    def op(self, op: str, /, *inputs: str, **attributes: Any) -> str:
        return self.ops(op, 1, *inputs, **attributes)[0]

    def alias(self, x: str, name: str) -> str:
        self.place(Node(self.layer_name, "Identity", [x], [name], {}))
        return name

    def place(self, node: Node) -> None:
        self.add(node)
        self.nodes.append(node)

    def constant(self, value: Any, dtype: DataType = DataType.INT64) -> str:
        name = self.fresh(OWN_CONSTANT + self.layer_name)
        self.set_weights(name, np.asarray(value, nptype(dtype)))
        return name

    def like(self, value: float, x: str) -> str:
        return self.constant(value, self.dtype(x))

    def weights(self, weights: Weights, role: WeightsRole, shape: Sequence[int]) -> str:
        """The script's weights, which a refit can replace. One size of `shape` may be -1."""
        try:
            array = weights.numpy().reshape(shape)
        except ValueError:
            raise ArgumentError(
                f"its {role.name.lower()} has {weights.size} weights, which do not make the shape "
                f"{Dims(shape)}"
            ) from None
        title = self.weight_titles.get(identity_of(weights))
        name = title or self.fresh(f"{self.layer_name} {role.name}")
        self.roles.append((self.layer_name, role.value, name))
        if name in self._titled:
            return self.reshape(name, array.shape)
        self._titled.add(name)
        self.set_weights(name, array)
        return name

    def cast(self, x: str, dtype: DataType) -> str:
        if not x or self.tensor(x).dtype == kiln_code(dtype):
            return x
        return self.op("Cast", x, to=ONNX_TYPES[dtype])

    def cast_like(self, x: str, model: str) -> str:
        return self.cast(x, self.dtype(model))

    def int64(self, x: str) -> str:
        return self.cast(x, DataType.INT64)

    def unify(self, *operands: str) -> list[str]:
        """Versions differ on whether shapes are int32 or int64, and types were once only hints."""
        types = {self.dtype(x) for x in operands}
        if len(types) > 1 and types <= set(FLOATS):
            return [self.cast(x, DataType.FLOAT) for x in operands]
        if types == {DataType.INT32, DataType.INT64}:
            return [self.int64(x) for x in operands]
        return list(operands)

    def vector(self, given: str, listed: Iterable[int]) -> str:
        """A layer's input if it has that one, else its attribute."""
        return self.int64(given) if given else self.constant(list(listed))

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        """0 copies a size."""
        return self.op("Reshape", x, self.constant(list(shape)))

    def scalar(self, x: str) -> str:
        return self.reshape(x, ())

    def transpose(self, x: str, *order: int) -> str:
        return self.op("Transpose", x, perm=order)

    def unsqueeze(self, x: str, *axes: int) -> str:
        return self.op("Unsqueeze", x, self.constant(axes)) if axes else x

    def squeeze(self, x: str, *axes: int) -> str:
        return self.op("Squeeze", x, self.constant(axes)) if axes else x

    def element(self, x: str, index: int, axis: int = 0) -> str:
        return self.op("Gather", x, self.constant(index), axis=axis)

    def size(self, x: str, axis: int) -> str:
        return self.element(self.op("Shape", x), axis)

    def iota(self, count: str) -> str:
        return self.op("Range", self.constant(0), count, self.constant(1))

    def along(self, vector: str, axis: int, rank: int) -> str:
        """Shaped to broadcast along `axis` of a tensor of that rank."""
        return self.unsqueeze(vector, *range(1, rank - axis))

    def axes(self, mask: int, x: str) -> list[int]:
        rank = self.rank(x)
        if not 0 < mask < 1 << rank:
            raise ArgumentError(f"its axes, {mask:#b}, must be a mask of the input's {rank} axes")
        return [axis for axis in range(rank) if mask >> axis & 1]

    def axis(self, mask: int, x: str) -> int:
        axis, *others = self.axes(mask, x)
        if others:
            raise ArgumentError(f"its axes, {mask:#b}, must have one bit set: write 1 << axis")
        return axis

    def channel_axis(self, x: str) -> int:
        """The axis that layers take by default."""
        return max(self.rank(x) - 3, 0)

    def sizes_in(self, vector: str) -> Dims:
        """What is known of a shape tensor's elements."""
        for node in self.nodes:
            if vector in node.outputs and node.op in ("Cast", "Identity"):
                return self.sizes_in(node.inputs[0])
            if vector in node.outputs and node.op == "Shape":
                return Dims(self.shape(node.inputs[0]))
        value = self.value(vector)
        return Dims([-1] * volume(self.shape(vector)) if value is None else value.ravel())
