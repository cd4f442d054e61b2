"""A network's tensors and layers, and what a parser adds to them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Callable

from ..._errors import ArgumentError, UnsupportedError
from ._enums import DataType, LayerType, NetworkDefinitionCreationFlag
from ._graph import Network
from ._layer import ILayer, ITensor, ParsedLayer
from ._logger import Inert, Reporter, logs_failure
from ._lowering import Lowering
from ._values import Dims, Weights, identity_of

if TYPE_CHECKING:
    from ._builder import Builder


class Definition(Reporter):
    """INetworkDefinition without the methods that add layers."""

    error_recorder = Inert(None)

    def __init__(self, builder: Builder, flags: int) -> None:
        super().__init__(builder.logger)
        self.builder, self.flags = builder, int(flags)
        self.name = "Unnamed Network 0"
        self._inputs: list[ITensor] = []
        self._outputs: list[ITensor] = []
        self._layers: list[ILayer] = []
        self._named_weights: dict[str, Weights] = {}
        self._parse: Callable[[Network], None] | None = None
        self._parsed: dict[str, ITensor] = {}
        self._is_uff = False
        self._lowering: Lowering | None = None

    @property
    def num_inputs(self) -> int:
        return len(self._inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    @property
    def num_layers(self) -> int:
        return len(self._layers)

    @property
    def has_implicit_batch_dimension(self) -> bool:
        """No flags meant an implicit batch until version 10. Such a script sets max_batch_size."""
        if self._parse:
            return self._is_uff
        is_explicit = self.flags or any(-1 in (x._shape or ()) for x in self._inputs)
        return not is_explicit and self.builder._max_batch_size is not None

    def get_flag(self, flag: NetworkDefinitionCreationFlag) -> bool:
        return bool(self.flags >> flag & 1)

    def get_input(self, index: int) -> ITensor | None:
        return self._inputs[index] if 0 <= index < self.num_inputs else None

    def get_output(self, index: int) -> ITensor | None:
        return self._outputs[index] if 0 <= index < self.num_outputs else None

    def get_layer(self, index: int) -> ILayer | None:
        return self._layers[index] if 0 <= index < self.num_layers else None

    def __len__(self) -> int:
        return self.num_layers

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int) -> ILayer:
        return self._layers[index]

    def __iter__(self) -> Iterator[ILayer]:
        return iter(list(self._layers))

    @logs_failure(None)
    def add_input(self, name: str, dtype: DataType, shape: Sequence[int]) -> ITensor | None:
        if any(tensor.name == name for tensor in self._inputs):
            raise ArgumentError(f"the network has an input named '{name}' already")
        tensor = ITensor(self, name)
        self._inputs.append(tensor)
        tensor.dtype, tensor.shape = dtype, Dims(shape)
        return tensor

    def mark_output(self, tensor: ITensor) -> None:
        if self._own(tensor) not in self._outputs:
            self._outputs.append(tensor)

    def mark_output_for_shapes(self, tensor: ITensor) -> bool:
        self.mark_output(tensor)
        return True

    def unmark_output(self, tensor: ITensor) -> None:
        if tensor in self._outputs:
            self._outputs.remove(tensor)

    def remove_tensor(self, tensor: ITensor) -> None:
        """Takes away an input that no layer reads any more."""
        if any(tensor in layer._inputs for layer in self._layers) or tensor in self._outputs:
            raise ValueError(f"'{tensor.name}' is still in use")
        if tensor in self._inputs:
            self._inputs.remove(tensor)
            self._changed()

    @logs_failure(False)
    def set_weights_name(self, weights: Any, name: str) -> bool:
        new = Weights(weights)
        if identity_of(self._named_weights.setdefault(name, new)) != identity_of(new):
            raise ArgumentError(f"other weights are named '{name}' already")
        return True

    def _own(self, tensor: ITensor) -> ITensor:
        if not isinstance(tensor, ITensor):
            hint = "; pass its get_output(0)" if isinstance(tensor, ILayer) else ""
            raise TypeError(f"an ITensor is needed, not {type(tensor).__name__}{hint}")
        if tensor._network is not self:
            raise ValueError(f"'{tensor.name}' belongs to another network")
        return tensor

    def _changed(self, layer: ILayer | None = None) -> None:
        if self._lowering and not (layer and self._lowering.forget(layer)):
            self._lowering = None

    def _draft(self) -> Lowering:
        """For questions about shapes and types. It grows with the network."""
        if not self._lowering or self._lowering.is_implicit != self.has_implicit_batch_dimension:
            self._lowering = Lowering(self)
        return self._lowering

    def _shape_tensors(self) -> set[ITensor]:
        work = [layer.get_input(index) for layer in self._layers for index in layer._size_inputs]
        found: set[ITensor] = set()
        while work:
            tensor = work.pop()
            if not tensor or tensor in found or len(tensor.shape) > 1:
                continue
            if tensor.dtype in (DataType.INT32, DataType.INT64):
                found.add(tensor)
                if tensor._layer and tensor._layer.type != LayerType.SHAPE:
                    work += tensor._layer._inputs
        return found

    def _adopt(self, parse: Callable[[Network], None], is_uff: bool = False) -> None:
        """Adds the model that `parse` puts into a kiln_network, unless something in it is wrong."""
        if self._parse:
            raise UnsupportedError("the network holds a model already; create another")
        model = Network()
        parse(model)
        for name in model.output_names():
            model.tensor(name)
        nodes = model.layers()
        names = [name for node in nodes for name in (*node.inputs, *node.outputs) if name]
        names += model.input_names() + model.output_names()
        tensors = {name: ITensor(self, name) for name in names}
        for name, tensor in tensors.items():
            tensor._source = name
        for name in model.input_names():
            tensors[name]._shape = Dims(model.shape(name)[is_uff:])
        self._parse, self._parsed, self._is_uff = parse, tensors, is_uff
        self._inputs += [tensors[name] for name in model.input_names()]
        self._outputs += [tensors[name] for name in model.output_names()]
        for node in nodes:
            ParsedLayer(self, node, tensors)
        self._changed()
