"""Layers that make, convert or rearrange tensors."""

from __future__ import annotations

from collections.abc import Sequence

from ..._errors import ArgumentError
from ._enums import DataType, FillOperation, LayerType, SampleMode, WeightsRole
from ._graph import Graph
from ._layer import Field, ILayer
from ._values import FLOATS, Dims, Permutation, Weights


class IConstantLayer(ILayer):
    type = LayerType.CONSTANT
    shape, weights = Field(Dims), Field(Weights)
    _input_limit = 0

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        return g.weights(self.weights, WeightsRole.CONSTANT, self.shape)


class IFillLayer(ILayer):
    """Inputs 0 to 2 take the place of shape, alpha and beta."""

    type = LayerType.FILL
    shape, operation, to_type = Field(Dims), Field(FillOperation), Field(DataType)
    alpha, beta = Field(float, 0), Field(float, 1)
    _input_limit, _size_inputs = 3, [0]

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        shape = g.vector(x[0], self.shape)
        dtype = self.to_type or self._output_types.get(0) or (x[1] and g.dtype(x[1]))
        dtype = dtype or DataType.FLOAT
        exact = DataType.FLOAT if dtype in FLOATS else DataType.INT64
        y = g.cast(x[1], exact) or g.constant(self.alpha, exact)
        if self.operation == FillOperation.LINSPACE:
            rank = g.shape(shape)[0]
            steps = g.cast(x[2], exact) or g.constant([self.beta] * rank, exact)
            for axis in range(rank):
                places = g.along(g.cast(g.iota(g.element(shape, axis)), exact), axis, rank)
                y = g.op("Add", y, g.op("Mul", places, g.element(steps, axis)))
            return g.cast(y, dtype)
        beta = g.cast(x[2], exact) or g.constant(self.beta, exact)
        blank = g.op("ConstantOfShape", shape)
        if self.operation == FillOperation.RANDOM_UNIFORM:
            noise = g.op("Mul", g.op("RandomUniformLike", blank), g.op("Sub", beta, y))
        else:
            noise = g.op("Mul", g.op("RandomNormalLike", blank), beta)
        return g.cast(g.op("Add", y, noise), dtype)


class IIdentityLayer(ILayer):
    """With set_output_type(), it is how scripts cast before version 8.6.

    INT8 for floats is a precision, as on any layer.
    """

    type = LayerType.IDENTITY

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        dtype = self._output_types.get(0)
        is_precision = dtype == DataType.INT8 and g.dtype(x[0]) in FLOATS
        return g.cast(x[0], dtype) if dtype and not is_precision else x[0]


class ICastLayer(ILayer):
    type = LayerType.CAST
    to_type = Field(DataType)

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        return g.cast(x[0], self.to_type)


class IShapeLayer(ILayer):
    type = LayerType.SHAPE

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        return g.op("Shape", x[0])


class ISqueezeLayer(ILayer):
    type = LayerType.SQUEEZE

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        return g.op("Squeeze", x[0], g.int64(x[1]))


class IUnsqueezeLayer(ILayer):
    type = LayerType.UNSQUEEZE

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        return g.op("Unsqueeze", x[0], g.int64(x[1]))


class IConcatenationLayer(ILayer):
    type = LayerType.CONCATENATION
    axis = Field(int)

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        axis = g.channel_axis(x[0]) if self.axis is None else self.axis
        return g.op("Concat", *g.unify(*x), axis=axis)


class IShuffleLayer(ILayer):
    type = LayerType.SHUFFLE
    first_transpose, second_transpose = Field(Permutation, ()), Field(Permutation, ())
    reshape_dims, zero_is_placeholder = Field(Dims), Field(bool, True)
    _input_limit, _size_inputs = 2, [1]

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        def permute(y: str, order: Permutation) -> str:
            return g.transpose(y, *order[: g.rank(y)]) if order else y

        y = permute(x[0], self.first_transpose)
        if x[1] or self.reshape_dims is not None:
            shape = g.vector(x[1], self.reshape_dims or ())
            y = g.op("Reshape", y, shape, allowzero=not self.zero_is_placeholder)
        return permute(y, self.second_transpose)


class ISliceLayer(ILayer):
    """Inputs 1 to 5 are start, shape, stride, the fill value and axes."""

    type = LayerType.SLICE
    start, shape, stride, axes = Field(Dims), Field(Dims), Field(Dims), Field(Dims, ())
    mode = Field(SampleMode, SampleMode.STRICT_BOUNDS)
    _input_limit, _size_inputs = 6, [1, 2, 3]

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        rank = g.rank(x[0])
        if x[5] and g.value(x[5]) is None:
            raise ArgumentError("its axes must be a constant")
        axes = g.sizes_in(x[5]) if x[5] else self.axes or range(rank)
        bounds = [g.vector(*pair) for pair in zip(x[1:], (self.start, self.shape, self.stride))]
        if any(g.shape(bound) != (len(axes),) for bound in bounds):
            raise ArgumentError(f"its start, shape and stride must each have {len(axes)} numbers")
        if not all(-rank <= axis < rank for axis in axes):
            raise ArgumentError(f"its axes, {axes}, are not all the input's")
        steps = g.value(bounds[2])
        if self.mode == SampleMode.STRICT_BOUNDS and not any(x[1:3]) and steps is not None:
            self._check_bounds(g.shape(x[0]), axes, steps.tolist())
        if self.mode == SampleMode.STRICT_BOUNDS and steps is not None and (steps > 0).all():
            ends = g.op("Add", bounds[0], g.op("Mul", bounds[1], bounds[2]))
            return g.op("Slice", x[0], bounds[0], ends, g.constant(axes), bounds[2])
        y = x[0]
        for index, axis in enumerate(axes):
            start, count, step = (g.element(bound, index) for bound in bounds)
            places = g.op("Add", start, g.op("Mul", g.iota(count), step))
            y = self._sample(g, y, places, axis % rank, x[4])
        return y

    def _check_bounds(self, sizes: Sequence[int], axes: Sequence[int], steps: list[int]) -> None:
        for axis, start, count, step in zip(axes, self.start, self.shape, steps):
            ends = start, start + (count - 1) * step
            if count < 0 or (count and (min(ends) < 0 or 0 <= sizes[axis] <= max(ends))):
                raise ArgumentError(
                    f"{count} elements from {start} on lie outside axis {axis}; for an open size, "
                    "give the shape with set_input(2, ...)"
                )

    def _sample(self, g: Graph, x: str, places: str, axis: int, fill: str) -> str:
        size, one = g.size(x, axis), g.constant(1)
        last, inside = g.op("Sub", size, one), places
        if self.mode == SampleMode.WRAP:
            inside = g.op("Mod", places, size)
        elif self.mode == SampleMode.REFLECT:
            period = g.op("Max", g.op("Add", last, last), one)
            phase = g.op("Mod", places, period)
            inside = g.op("Min", phase, g.op("Sub", period, phase))
        elif self.mode != SampleMode.STRICT_BOUNDS:
            inside = g.op("Min", g.op("Max", places, g.constant(0)), last)
        y = g.op("Gather", x, inside, axis=axis)
        if self.mode != SampleMode.FILL:
            return y
        is_inside = g.along(g.op("Equal", inside, places), axis, g.rank(x))
        return g.op("Where", is_inside, y, g.scalar(g.cast_like(fill, x)) if fill else g.like(0, x))
