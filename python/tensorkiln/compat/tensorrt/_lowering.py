"""Writes a script's network, which it may change in any order, into a kiln_network.

With an implicit batch, ports and parsed tensors have a batch axis and the script's own layers
compute one sample. That axis is 1 if there are such layers, and Kiln's rebatching opens it.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import TYPE_CHECKING

from ..._errors import ArgumentError, KilnError, UnsupportedError
from ._enums import DataType, TensorFormat
from ._graph import ONNX_TYPES, Graph, Node
from ._layer import ILayer, ITensor, ParsedLayer
from ._values import Dims, identity_of, kiln_code

if TYPE_CHECKING:
    from ._definition import Definition


class Lowering:
    def __init__(self, network: Definition, is_final: bool = False) -> None:
        self.graph = g = Graph()
        self.is_implicit = network.has_implicit_batch_dimension
        self._network = network
        self._values: dict[ITensor, str] = {}
        self._done: dict[ILayer, None] = {}  # In order.
        self._parsed_layers = [x for x in network._layers if isinstance(x, ParsedLayer)]
        self._is_rewired = False
        if network._parse:
            network._parse(g)
        g.weight_titles = {identity_of(x): name for name, x in network._named_weights.items()}
        ports = network._inputs + (network._outputs if is_final else [])
        g.taken = {*network._parsed, *(port.name for port in ports), *g.weight_titles.values()}
        self._name_parsed_tensors(ports)
        self._declare_inputs()
        self._edit_parsed_layers()
        if is_final:
            self._finish()

    def shape_of(self, tensor: ITensor) -> Dims:
        shape = self.graph.shape(self.value_of(tensor))
        return Dims(shape[self._has_batch(tensor) :])

    def dtype_of(self, tensor: ITensor) -> DataType:
        return self.graph.dtype(self.value_of(tensor))

    def value_of(self, tensor: ITensor) -> str:
        if tensor not in self._values and tensor._layer:
            self._lower(tensor._layer)
        if tensor not in self._values:
            raise ArgumentError(f"'{tensor.name}' was removed from the network")
        return self._values[tensor]

    def forget(self, layer: ILayer) -> bool:
        """Drops a changed layer and all written after it. False if starting again is needed."""
        if isinstance(layer, ParsedLayer) or (self._is_rewired and layer in self._done):
            return False
        while layer in self._done:
            for tensor in self._done.popitem()[0]._outputs:
                del self._values[tensor]
        return True

    def _has_batch(self, tensor: ITensor) -> bool:
        return self.is_implicit and bool(tensor._source or not tensor._layer)

    def _operand(self, tensor: ITensor | None, with_batch: bool) -> str:
        if not tensor:
            return ""
        x = self.value_of(tensor)
        if not self.is_implicit or with_batch == self._has_batch(tensor):
            return x
        return self.graph.unsqueeze(x, 0) if with_batch else self.graph.squeeze(x, 0)

    def _is_as_parsed(self, port: ITensor) -> bool:
        return port.name == port._source and (
            not port._dtype or kiln_code(port._dtype) == self.graph.tensor(port._source).dtype
        )

    def _name_parsed_tensors(self, ports: list[ITensor]) -> None:
        """Each keeps its name, which the model's loops may read, unless a port now needs it."""
        self._unchanged = {port for port in ports if self._is_as_parsed(port)}
        claimed = {port.name for port in ports if port not in self._unchanged}
        for name, tensor in self._network._parsed.items():
            self._values[tensor] = self.graph.fresh(name) if name in claimed else name

    def _declare_inputs(self) -> None:
        g, network = self.graph, self._network
        is_all_parsed = len(self._parsed_layers) == network.num_layers
        batch = [-1 if is_all_parsed else 1] if self.is_implicit else []
        parsed_types = {x: g.tensor(x._source).dtype for x in network._inputs if x._source}
        changed = {x: g.dtype(x._source) for x in parsed_types if x not in self._unchanged}
        g.set_inputs(
            [
                (x.name, kiln_code(x._dtype) if x._dtype else parsed_types[x], [*batch, *x.shape])
                for x in network._inputs
            ]
        )
        for x in network._inputs:
            if x in changed:
                to = {"to": ONNX_TYPES[changed[x]]}
                g.place(Node(x.name, "Cast", [x.name], [self._values[x]], to))
            self._values.setdefault(x, x.name)

    def _edit_parsed_layers(self) -> None:
        parsed = self._network._parsed
        rewired = {}
        for index, layer in enumerate(self._parsed_layers):
            old = layer._node
            inputs, outputs = (
                [name and self._values[parsed[name]] for name in names]
                for names in (old.inputs, old.outputs)
            )
            node = Node(layer.name, old.op, inputs, outputs, {})
            if node != old:
                self.graph.edit(index, node)
            if layer._inputs != [parsed.get(name) for name in old.inputs]:
                rewired[index] = layer, node
        self._is_rewired = bool(rewired)
        for index, (layer, node) in rewired.items():
            inputs = [self._operand(tensor, True) for tensor in layer._inputs]
            self.graph.edit(index, node._replace(inputs=inputs))

    def _lower(self, last: ILayer) -> None:
        path, on_path = [last], {last}
        while path:
            needed = (x._layer for x in path[-1]._needs() if x and x not in self._values)
            producer = next(filter(None, needed), None)
            if producer in on_path:
                raise ArgumentError(f"layer '{path[-1].name}' depends on its own output")
            if producer:
                path.append(producer)
                on_path.add(producer)
            else:
                on_path.remove(path[-1])
                self._write(path.pop())

    def _write(self, layer: ILayer) -> None:
        g = self.graph
        g.layer_name = layer.name
        operands = [self._operand(tensor, False) for tensor in layer._needs()]
        try:
            results = layer._emit(g, operands)
            values = [results] if isinstance(results, str) else list(results)
            for value in values:
                g.tensor(value)
        except KilnError as error:
            reason = re.sub(rf"^(node '{re.escape(layer.name)}' \(\w+\): )+", "", str(error))
            shapes = " and ".join(str(Dims(g.shape(x))) for x in operands[: layer.num_inputs] if x)
            given = f", given {shapes}" if shapes else ""
            raise type(error)(f"layer '{layer.name}'{given}: {reason}") from None
        for tensor, value in zip(layer._outputs, values):
            self._values[tensor] = value
        self._done[layer] = None

    def _finish(self) -> None:
        g, network = self.graph, self._network
        self._check_ports()
        for layer in network._layers:
            for tensor in layer._outputs:
                self.value_of(tensor)
        for port in network._outputs:
            if port not in self._unchanged:
                g.layer_name = port._layer.name if port._layer else port.name
                x = self._operand(port, True)
                dtype = port._dtype or self._output_type(port)
                g.alias(g.cast(x, dtype) if dtype else x, port.name)
        g.set_outputs([port.name for port in network._outputs])

    @staticmethod
    def _output_type(port: ITensor) -> DataType | None:
        """Shapes and indices may be asked for in the other integer type."""
        layer = port._layer
        dtype = layer._output_types.get(layer._outputs.index(port)) if layer else None
        return dtype if dtype in (DataType.INT32, DataType.INT64) else None

    def _check_ports(self) -> None:
        ports = self._network._inputs + self._network._outputs
        if not self._network._outputs:
            raise ArgumentError(
                "the network has no output: check that parse() returned True, or call mark_output()"
            )
        for name, count in Counter(port.name for port in ports).items():
            if count > 1:
                raise ArgumentError(f"{count} inputs and outputs are named '{name}'")
        for port in ports:
            if not port.allowed_formats >> TensorFormat.LINEAR & 1:
                raise UnsupportedError(f"'{port.name}' must allow TensorFormat.LINEAR")
            if port._dtype == DataType.INT8 and port.dynamic_range:
                raise UnsupportedError(
                    f"'{port.name}' is a scaled INT8 binding; leave it FLOAT, or convert it with "
                    "add_quantize() or add_dequantize()"
                )
