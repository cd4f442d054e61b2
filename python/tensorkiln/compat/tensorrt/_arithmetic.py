"""Layers that compute element by element, reduce, or multiply matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._errors import ArgumentError
from ._enums import (
    ActivationType,
    AttentionNormalizationOp,
    CumulativeOperation,
    DataType,
    ElementWiseOperation,
    LayerType,
    MatrixOperation,
    ReduceOperation,
    ScaleMode,
    UnaryOperation,
    WeightsRole,
)
from ._graph import Graph
from ._layer import Field, ILayer, ITensor
from ._values import FLOATS, Dims, Weights, volume

# The ONNX operator, and its names for alpha and beta.
_ACTIVATIONS = {
    ActivationType.LEAKY_RELU: ("LeakyRelu", "alpha"),
    ActivationType.ELU: ("Elu", "alpha"),
    ActivationType.SELU: ("Selu", "alpha", "gamma"),
    ActivationType.HARD_SIGMOID: ("HardSigmoid", "alpha", "beta"),
    ActivationType.THRESHOLDED_RELU: ("ThresholdedRelu", "alpha"),
    ActivationType.GELU_ERF: ("Gelu",),
}


class IActivationLayer(ILayer):
    """An alpha or a beta that is not set has the function's usual value."""

    type = Field(ActivationType)
    alpha, beta = Field(float), Field(float)

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        def both(*usual: float) -> list[str]:
            given = self.alpha, self.beta
            return [g.like(u if v is None else v, x[0]) for v, u in zip(given, usual)]

        if self.type == ActivationType.CLIP:
            return g.op("Clip", x[0], *both(-math.inf, math.inf))
        if self.type in (ActivationType.SOFTPLUS, ActivationType.SCALED_TANH):
            alpha, beta = both(1, 1)
            op = "Softplus" if self.type == ActivationType.SOFTPLUS else "Tanh"
            return g.op("Mul", g.op(op, g.op("Mul", x[0], beta)), alpha)
        if self.type == ActivationType.GELU_TANH:
            return g.op("Gelu", x[0], approximate="tanh")
        op, *names = _ACTIVATIONS.get(self.type, (self.type.name.title(),))
        given = zip(names, (self.alpha, self.beta))
        return g.op(op, x[0], **{name: value for name, value in given if value is not None})


class IParametricReLULayer(ILayer):
    type = LayerType.PARAMETRIC_RELU

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        return g.op("PRelu", *g.unify(*x))


class IElementWiseLayer(ILayer):
    type = LayerType.ELEMENTWISE
    op = Field(ElementWiseOperation)

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        a, b = g.unify(*x)
        if self.op != ElementWiseOperation.FLOOR_DIV:
            name = self.op.name.title()
            return g.op({"Sum": "Add", "Prod": "Mul"}.get(name, name), a, b)
        if g.dtype(a) in FLOATS:
            return g.op("Floor", g.op("Div", a, b))
        return g.op("Div", g.op("Sub", a, g.op("Mod", a, b)), b)


class IUnaryLayer(ILayer):
    type = LayerType.UNARY
    op = Field(UnaryOperation)

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        name = self.op.name.title()
        return g.op({"Recip": "Reciprocal", "Isinf": "IsInf", "Isnan": "IsNaN"}.get(name, name), *x)


class ISelectLayer(ILayer):
    type = LayerType.SELECT

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        return g.op("Where", x[0], *g.unify(*x[1:]))


class IScaleLayer(ILayer):
    type = LayerType.SCALE
    mode, channel_axis = Field(ScaleMode), Field(int)
    shift, scale, power = Field(Weights), Field(Weights), Field(Weights)

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        axis = g.channel_axis(x[0]) if self.channel_axis is None else self.channel_axis
        sizes = g.shape(x[0])[axis:]
        shape = ((), (*sizes[:1], *[1] * len(sizes[1:])), sizes)[self.mode]
        y = x[0]
        for op, weights, role in (
            ("Mul", self.scale, WeightsRole.SCALE),
            ("Add", self.shift, WeightsRole.SHIFT),
            ("Pow", self.power, WeightsRole.ANY),
        ):
            # Scripts pass a power of ones with every batch norm, which would keep it from fusing.
            if weights and not (op == "Pow" and (weights.numpy() == 1).all()):
                y = g.op(op, y, g.cast_like(g.weights(weights, role, shape), y))
        return y


class IMatrixMultiplyLayer(ILayer):
    type = LayerType.MATRIX_MULTIPLY
    op0, op1 = Field(MatrixOperation), Field(MatrixOperation)

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        operands, added = g.unify(*x), []
        for index, op in enumerate((self.op0, self.op1)):
            rank = g.rank(operands[index])
            if op == MatrixOperation.TRANSPOSE:
                operands[index] = g.transpose(operands[index], *range(rank - 2), rank - 1, rank - 2)
            elif op == MatrixOperation.VECTOR:
                added.append(index - 2)
                operands[index] = g.unsqueeze(operands[index], added[-1])
        return g.squeeze(g.op("MatMul", *operands), *added)


class IFullyConnectedLayer(ILayer):
    type = LayerType.FULLY_CONNECTED
    num_output_channels, kernel, bias = Field(int), Field(Weights), Field(Weights)
    _input_limit = 2

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        shape, count = g.shape(x[0]), self.num_output_channels
        if len(shape) < 3:
            raise ArgumentError("its input needs at least 3 axes")
        depth = -1 if -1 in shape[-3:] else volume(shape[-3:])
        if x[1]:
            kernel = g.reshape(x[1], [count, depth])
        else:
            kernel = g.weights(self.kernel, WeightsRole.KERNEL, [count, depth])
        rows = g.reshape(x[0], [*[0] * len(shape[:-3]), g.shape(kernel)[1]])
        y = g.op("MatMul", rows, g.transpose(g.cast_like(kernel, rows), 1, 0))
        if self.bias:
            y = g.op("Add", y, g.cast_like(g.weights(self.bias, WeightsRole.BIAS, [count]), y))
        return g.unsqueeze(y, -2, -1)


class IEinsumLayer(ILayer):
    type = LayerType.EINSUM
    equation = Field(str)

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        return g.op("Einsum", *g.unify(*x), equation=self.equation)


class IAttention(ILayer):
    """Over [batch, heads, length, size]. The script scales the query itself."""

    type = LayerType.ATTENTION_OUTPUT
    norm_op, causal = Field(AttentionNormalizationOp), Field(bool)
    decomposable = True
    _input_limit = 4

    @property
    def mask(self) -> ITensor | None:
        return self.get_input(3)

    @mask.setter
    def mask(self, tensor: ITensor) -> None:
        self.set_input(3, tensor)

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        query, key, value = g.unify(*x[:3])
        if self.norm_op == AttentionNormalizationOp.SOFTMAX:
            return g.op("Attention", query, key, value, x[3], is_causal=self.causal, scale=1.0)
        if self.causal or x[3]:
            raise ArgumentError("a mask needs AttentionNormalizationOp.SOFTMAX")
        return g.op("MatMul", g.op("MatMul", query, g.transpose(key, 0, 1, 3, 2)), value)


class ISoftMaxLayer(ILayer):
    type = LayerType.SOFTMAX
    axes = Field(int)

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        axis = g.channel_axis(x[0]) if self.axes is None else g.axis(self.axes, x[0])
        return g.op("Softmax", x[0], axis=axis)


class IReduceLayer(ILayer):
    type = LayerType.REDUCE
    op, axes, keep_dims = Field(ReduceOperation), Field(int), Field(bool)

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        name = "Mean" if self.op == ReduceOperation.AVG else self.op.name.title()
        axes = g.constant(g.axes(self.axes, x[0]))
        return g.op(f"Reduce{name}", x[0], axes, keepdims=self.keep_dims)


class ICumulativeLayer(ILayer):
    type = LayerType.CUMULATIVE
    op, exclusive, reverse = Field(CumulativeOperation), Field(bool), Field(bool)

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        return g.op("CumSum", *x, exclusive=self.exclusive, reverse=self.reverse)


class INormalizationLayer(ILayer):
    type = LayerType.NORMALIZATION
    axes, epsilon, num_groups = Field(int), Field(float, 1e-5), Field(int, 1)
    compute_precision = DataType.FLOAT  # Moments are always taken in FP32.

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        data, scale, bias = g.unify(*x)
        groups = self.num_groups
        if groups == 1:
            y = self._normalize(g, data, g.axes(self.axes, data))
            return g.op("Add", g.op("Mul", y, scale), bias)
        y = self._normalize(g, g.reshape(data, [0, groups, -1]), [2])
        if volume(g.shape(scale)) != groups:
            y = g.op("Reshape", y, g.op("Shape", data))
            return g.op("Add", g.op("Mul", y, scale), bias)
        y = g.op("Mul", y, g.reshape(scale, [groups, 1]))
        y = g.op("Add", y, g.reshape(bias, [groups, 1]))
        return g.op("Reshape", y, g.op("Shape", data))

    def _normalize(self, g: Graph, x: str, listed: Sequence[int]) -> str:
        axes, wide = g.constant(listed), g.cast(x, DataType.FLOAT)
        centred = g.op("Sub", wide, g.op("ReduceMean", wide, axes))
        variance = g.op("ReduceMean", g.op("Mul", centred, centred), axes)
        deviation = g.op("Sqrt", g.op("Add", variance, g.like(self.epsilon, wide)))
        return g.cast_like(g.op("Div", centred, deviation), x)


class _Scaled(ILayer):
    axis, to_type, block_shape = Field(int, -1), Field(DataType), Field(Dims, ())
    _input_limit = 3

    def _apply(self, g: Graph, op: str, x: Sequence[str], stored: DataType) -> str:
        scale, shape = x[1], g.shape(x[0])
        zero = x[2] or g.op("Expand", g.constant(0, stored), g.op("Shape", scale))
        zero, counts = g.cast(zero, stored), g.shape(scale)
        if volume(counts) == 1:
            return g.op(op, x[0], g.scalar(scale), g.scalar(zero))
        if len(counts) == 1:
            return g.op(op, x[0], scale, zero, axis=self.axis)
        blocked = [axis for axis, pair in enumerate(zip(shape, counts)) if pair[0] != pair[1]]
        if len(blocked) != 1 or len(shape) != len(counts):
            raise ArgumentError("its scale must be one number, a vector, or blocks along one axis")
        axis = blocked[0]
        size = self.block_shape[axis] if self.block_shape else -(-shape[axis] // counts[axis])
        return g.op(op, x[0], scale, zero, axis=axis, block_size=size)


class IQuantizeLayer(_Scaled):
    type = LayerType.QUANTIZE

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        return self._apply(g, "QuantizeLinear", [*g.unify(*x[:2]), x[2]], self.to_type)


class IDequantizeLayer(_Scaled):
    type = LayerType.DEQUANTIZE

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        return g.cast(self._apply(g, "DequantizeLinear", x, g.dtype(x[0])), self.to_type)
