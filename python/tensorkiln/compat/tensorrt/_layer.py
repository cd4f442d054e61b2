"""Tensors, and what all layers have in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Callable, Generic, TypeVar, overload

from ..._errors import KilnError
from ._enums import DataType, LayerType, Severity, TensorFormat, TensorLocation
from ._graph import Graph, Node
from ._values import Closed, Dims

if TYPE_CHECKING:
    from ._definition import Definition

_Value = TypeVar("_Value")


class ITensor(Closed):
    """An input, or the output of a layer."""

    def __init__(self, network: Definition, name: str, layer: ILayer | None = None) -> None:
        self._network = network
        self._name = name
        self._layer = layer
        self._source = ""  # Its name in the parsed model.
        self._dtype: DataType | None = None  # As the script declared it.
        self._shape: Dims | None = None
        self.dynamic_range: tuple[float, float] | None = None
        self.allowed_formats = 1 << TensorFormat.LINEAR
        self.location = TensorLocation.DEVICE

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name
        if self.is_network_input:
            self._network._changed()

    @property
    def shape(self) -> Dims:
        """Empty, with an error in the log, if a layer that it comes from is wrong."""
        if self._shape is not None:
            return Dims(self._shape)
        try:
            return self._network._draft().shape_of(self)
        except KilnError as error:
            self._network.logger.log(Severity.ERROR, str(error))
            return Dims()

    @shape.setter
    def shape(self, shape: Sequence[int]) -> None:
        if not self.is_network_input:
            raise ValueError(f"'{self.name}' is no input, so its shape follows from its layer")
        self._shape = Dims(shape)
        self._network._changed()

    @property
    def dtype(self) -> DataType:
        return self._dtype or self._network._draft().dtype_of(self)

    @dtype.setter
    def dtype(self, dtype: DataType) -> None:
        self._dtype = DataType(dtype)
        if self.is_network_input:
            self._network._changed()

    @property
    def is_network_input(self) -> bool:
        return self in self._network._inputs

    @property
    def is_network_output(self) -> bool:
        return self in self._network._outputs

    @property
    def is_shape_tensor(self) -> bool:
        """True for an integer tensor of rank 0 or 1 that gives some layer a size."""
        return self in self._network._shape_tensors()

    @property
    def is_execution_tensor(self) -> bool:
        return not self.is_shape_tensor

    def set_dynamic_range(self, min: float, max: float) -> bool:
        self.dynamic_range = min, max
        return True

    def reset_dynamic_range(self) -> None:
        self.dynamic_range = None

    def __repr__(self) -> str:
        return f"<ITensor '{self.name}'>"


class Field(Generic[_Value]):
    """A layer's attribute. Setting it converts the value, and has shapes worked out again."""

    def __init__(self, convert: Callable[[Any], _Value], default: Any = None) -> None:
        self._convert, self._default = convert, default
        self._key = ""

    def __set_name__(self, _owner: type, name: str) -> None:
        self._key = self._key or f"_{name}"  # A second name is an alias.

    @overload
    def __get__(self, layer: None, _kind: type) -> Field[_Value]: ...
    @overload
    def __get__(self, layer: ILayer, _kind: type) -> _Value: ...
    def __get__(self, layer: ILayer | None, _kind: type) -> Any:
        if layer is None:
            return self
        default = None if self._default is None else self._convert(self._default)
        return vars(layer).get(self._key, default)

    def __set__(self, layer: ILayer, value: Any) -> None:
        vars(layer)[self._key] = self._convert(value)
        layer._network._changed(layer)


class ILayer(Closed):
    """A subclass declares its attributes as Fields, and defines _emit()."""

    type: Any = LayerType.OTHER
    name = metadata = ""
    precision: DataType | None = None
    _input_limit = 1
    _size_inputs: Sequence[int] = ()  # Those whose values decide the output's shape.

    def __init__(
        self, network: Definition, inputs: Sequence[ITensor | None], outputs: int = 1, **fields: Any
    ) -> None:
        self._network = network
        self._inputs = [network._own(tensor) if tensor else None for tensor in inputs]
        self._output_types: dict[int, DataType] = {}
        title = type(self).__name__.removeprefix("I").removesuffix("Layer")
        self.name = f"(Unnamed Layer* {len(network._layers)}) [{title}]"
        endings = [f"_{index + 1}" for index in range(outputs)] if outputs != 1 else [""]
        self._outputs = [ITensor(network, f"{self.name}_output{end}", self) for end in endings]
        for field, value in fields.items():
            setattr(self, field, value)
        network._layers.append(self)

    @property
    def num_inputs(self) -> int:
        return len(self._inputs)

    @property
    def num_outputs(self) -> int:
        return len(self._outputs)

    def get_input(self, index: int) -> ITensor | None:
        return self._inputs[index] if 0 <= index < self.num_inputs else None

    def get_output(self, index: int) -> ITensor | None:
        return self._outputs[index] if 0 <= index < self.num_outputs else None

    def set_input(self, index: int, tensor: ITensor) -> None:
        limit = max(self._input_limit, self.num_inputs)
        if not 0 <= index < limit:
            raise IndexError(f"layer '{self.name}' takes inputs 0 to {limit - 1}, not {index}")
        self._inputs += [None] * (index + 1 - self.num_inputs)
        self._inputs[index] = self._network._own(tensor)
        self._network._changed(self)

    @property
    def precision_is_set(self) -> bool:
        return self.precision is not None

    def reset_precision(self) -> None:
        self.precision = None

    def set_output_type(self, index: int, dtype: DataType) -> None:
        self._output_types[index] = DataType(dtype)
        self._network._changed(self)

    def get_output_type(self, index: int) -> DataType:
        return self._output_types.get(index) or self._outputs[index].dtype

    def output_type_is_set(self, index: int) -> bool:
        return index in self._output_types

    def reset_output_type(self, index: int) -> None:
        self._output_types.pop(index, None)
        self._network._changed(self)

    def _needs(self) -> Sequence[ITensor | None]:
        """The tensors whose values _emit() gets."""
        return self._inputs + [None] * (self._input_limit - self.num_inputs)

    def _emit(self, g: Graph, x: Sequence[str]) -> str | Sequence[str]:
        raise NotImplementedError


_PARSED_TYPES = {
    op: LayerType[kind]
    for kind, ops in {
        "ACTIVATION": "Relu Sigmoid Tanh LeakyRelu Elu Selu Softsign Softplus Clip HardSigmoid",
        "CAST": "Cast",
        "CONCATENATION": "Concat",
        "CONSTANT": "Constant",
        "CONVOLUTION": "Conv",
        "DECONVOLUTION": "ConvTranspose",
        "DEQUANTIZE": "DequantizeLinear",
        "ELEMENTWISE": "Add Sub Mul Div Pow Max Min Sum And Or Xor Equal Greater Less",
        "GATHER": "Gather GatherElements GatherND",
        "IDENTITY": "Identity Dropout",
        "MATRIX_MULTIPLY": "MatMul Gemm",
        "NORMALIZATION": "LayerNormalization InstanceNormalization GroupNormalization",
        "POOLING": "MaxPool AveragePool",
        "QUANTIZE": "QuantizeLinear",
        "REDUCE": "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd GlobalAveragePool",
        "RESIZE": "Resize Upsample",
        "SCALE": "BatchNormalization",
        "SELECT": "Where",
        "SHAPE": "Shape",
        "SHUFFLE": "Reshape Transpose Flatten Squeeze Unsqueeze",
        "SLICE": "Slice Split Pad Expand Tile",
        "SOFTMAX": "Softmax",
        "TOPK": "TopK ArgMax ArgMin",
        "UNARY": "Exp Log Sqrt Reciprocal Abs Neg Sin Cos Ceil Floor Erf Not Sign Round",
    }.items()
    for op in ops.split()
}
_PARSED_SIZE_INPUTS = {
    "ConstantOfShape": [0],
    "Expand": [1],
    "Pad": [1],
    "Range": [0, 1, 2],
    "Reshape": [1],
    "Resize": [3],
    "Slice": [1, 2, 4],
    "Tile": [1],
    "TopK": [1],
}


class ParsedLayer(ILayer):
    """One node of a parsed model. It can be renamed and given other inputs."""

    def __init__(self, network: Definition, node: Node, tensors: dict[str, ITensor]) -> None:
        super().__init__(network, [tensors.get(name) for name in node.inputs], 0)
        self._node = node
        self._outputs = [tensors[name] for name in node.outputs if name]
        self._size_inputs = _PARSED_SIZE_INPUTS.get(node.op, ())
        for tensor in self._outputs:
            tensor._layer = self
        self.name = node.name or self.name
        self.type = _PARSED_TYPES.get(node.op, LayerType.OTHER)
