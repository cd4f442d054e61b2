"""Layers over the last, spatial axes: windows and resampling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._errors import ArgumentError
from ._enums import (
    DataType,
    InterpolationMode,
    LayerType,
    PaddingMode,
    PoolingType,
    ResizeCoordinateTransformation,
    ResizeRoundMode,
    ResizeSelector,
    SampleMode,
    WeightsRole,
)
from ._graph import Graph
from ._layer import Field, ILayer
from ._values import Dims, Weights


class _Planar(ILayer):
    """Takes channels and spatial axes, with any number of axes in front."""

    def _spatial_rank(self) -> int:
        return 2

    def _emit_batch(self, g: Graph, x: Sequence[str]) -> str:
        raise NotImplementedError

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        inner = self._spatial_rank() + 1
        outer = g.rank(x[0]) - inner
        if outer < 0:
            raise ArgumentError(f"its input needs channels and {inner - 1} more axes")
        if outer == 0:
            return g.squeeze(self._emit_batch(g, [g.unsqueeze(x[0], 0), *x[1:]]), 0)
        if outer == 1:
            return self._emit_batch(g, x)
        joined = g.op("Concat", g.constant([-1]), g.op("Shape", x[0], start=outer), axis=0)
        y = self._emit_batch(g, [g.op("Reshape", x[0], joined), *x[1:]])
        shape = g.op("Concat", g.op("Shape", x[0], end=outer), g.op("Shape", y, start=1), axis=0)
        return g.op("Reshape", y, shape)


class _Windowed(_Planar):
    stride_nd = stride = Field(Dims)
    pre_padding, post_padding = Field(Dims), Field(Dims)
    padding_mode = Field(PaddingMode, PaddingMode.EXPLICIT_ROUND_DOWN)
    _window = Field(Dims)

    @property
    def padding_nd(self) -> Dims:
        return self.pre_padding

    @padding_nd.setter
    def padding_nd(self, sizes: Sequence[int]) -> None:
        self.pre_padding = self.post_padding = sizes

    padding = padding_nd

    def _spatial_rank(self) -> int:
        return len(self._window)

    def _attributes(self) -> dict[str, Any]:
        common = {"kernel_shape": self._window, "strides": self.stride_nd}
        if self.padding_mode in (PaddingMode.SAME_UPPER, PaddingMode.SAME_LOWER):
            return {**common, "auto_pad": self.padding_mode.name}
        return {**common, "pads": [*self.pre_padding, *self.post_padding]}


def window_defaults(window: Sequence[int]) -> dict[str, Any]:
    return {"_window": window, "stride_nd": [1] * len(window), "padding_nd": [0] * len(window)}


def kernel_defaults(window: Sequence[int]) -> dict[str, Any]:
    return window_defaults(window) | {"dilation_nd": [1] * len(window)}


class _Weighted(_Windowed):
    num_output_maps, num_groups = Field(int), Field(int, 1)
    kernel_size_nd = kernel_size = _Windowed._window
    dilation_nd = dilation = Field(Dims)
    kernel, bias = Field(Weights), Field(Weights)
    _input_limit = 3

    def _apply(
        self, g: Graph, x: Sequence[str], op: str, channels: tuple[int, int], **attributes: Any
    ) -> str:
        if self.num_groups < 1 or self.num_output_maps % self.num_groups:
            raise ArgumentError(f"{self.num_groups} groups do not divide its output maps")
        kernel = x[1] or g.weights(self.kernel, WeightsRole.KERNEL, (*channels, *self._window))
        bias = x[2] and g.reshape(x[2], [-1])
        if not bias and self.bias:
            bias = g.weights(self.bias, WeightsRole.BIAS, [self.num_output_maps])
        operands = x[0], g.cast_like(kernel, x[0]), g.cast_like(bias, x[0])
        return g.op(op, *operands, group=self.num_groups, dilations=self.dilation_nd, **attributes)


class IConvolutionLayer(_Weighted):
    type = LayerType.CONVOLUTION

    def _emit_batch(self, g: Graph, x: Sequence[str]) -> str:
        attributes = self._attributes()
        if self.padding_mode == PaddingMode.EXPLICIT_ROUND_UP:
            backs = [pad + stride - 1 for pad, stride in zip(self.post_padding, self.stride_nd)]
            attributes["pads"] = [*self.pre_padding, *backs]
        channels = g.shape(x[0])[1] // max(self.num_groups, 1)
        return self._apply(g, x, "Conv", (self.num_output_maps, channels), **attributes)


class IDeconvolutionLayer(_Weighted):
    type = LayerType.DECONVOLUTION

    def _emit_batch(self, g: Graph, x: Sequence[str]) -> str:
        channels = g.shape(x[0])[1], self.num_output_maps // max(self.num_groups, 1)
        return self._apply(g, x, "ConvTranspose", channels, **self._attributes())


class IPoolingLayer(_Windowed):
    type = Field(PoolingType)
    window_size_nd = window_size = _Windowed._window
    blend_factor = Field(float, 0)
    average_count_excludes_padding = Field(bool, True)

    def _emit_batch(self, g: Graph, x: Sequence[str]) -> str:
        attributes = self._attributes()
        attributes["ceil_mode"] = self.padding_mode == PaddingMode.EXPLICIT_ROUND_UP
        if self.type == PoolingType.MAX:
            return g.op("MaxPool", x[0], **attributes)
        counts_padding = not self.average_count_excludes_padding
        mean = g.op("AveragePool", x[0], count_include_pad=counts_padding, **attributes)
        if self.type == PoolingType.AVERAGE:
            return mean
        most = g.op("MaxPool", x[0], **attributes)
        step = g.op("Mul", g.op("Sub", mean, most), g.like(self.blend_factor, mean))
        return g.op("Add", most, step)


class ILRNLayer(_Planar):
    type = LayerType.LRN
    window_size, alpha, beta, k = Field(int), Field(float), Field(float), Field(float)

    def _emit_batch(self, g: Graph, x: Sequence[str]) -> str:
        return g.op(
            "LRN", x[0], size=self.window_size, alpha=self.alpha, beta=self.beta, bias=self.k
        )


class IPaddingLayer(ILayer):
    type = LayerType.PADDING
    pre_padding_nd = pre_padding = Field(Dims)
    post_padding_nd = post_padding = Field(Dims)

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        pads = g.constant([*self.pre_padding, *self.post_padding])
        return g.op("Pad", x[0], pads, "", g.constant(range(-len(self.pre_padding), 0)))


_ROUNDINGS = "round_prefer_ceil", "round_prefer_floor", "floor", "ceil"


class IResizeLayer(ILayer):
    type = LayerType.RESIZE
    resize_mode = Field(InterpolationMode, InterpolationMode.NEAREST)
    coordinate_transformation = Field(
        ResizeCoordinateTransformation, ResizeCoordinateTransformation.ASYMMETRIC
    )
    nearest_rounding = Field(ResizeRoundMode, ResizeRoundMode.FLOOR)
    selector_for_single_pixel = Field(ResizeSelector, ResizeSelector.FORMULA)
    cubic_coeff, exclude_outside = Field(float, -0.75), Field(bool, False)
    align_corners = Field(bool, False)
    shape = Field(Dims, ())
    scales = Field(lambda scales: [float(scale) for scale in scales], ())
    _input_limit, _size_inputs = 2, [1]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "scales":  # Whichever was set last decides.
            self.shape = ()
        super().__setattr__(name, value)

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        coordinates = self.coordinate_transformation.name.lower()
        if self.align_corners:
            coordinates = "align_corners"
        if coordinates == "half_pixel" and self.selector_for_single_pixel == ResizeSelector.UPPER:
            coordinates = "pytorch_half_pixel"
        return g.op(
            "Resize",
            x[0],
            "",
            *self._scales_and_sizes(g, x),
            mode=self.resize_mode.name.lower(),
            coordinate_transformation_mode=coordinates,
            nearest_mode=_ROUNDINGS[self.nearest_rounding],
            cubic_coeff_a=self.cubic_coeff,
            exclude_outside=self.exclude_outside,
        )

    def _scales_and_sizes(self, g: Graph, x: Sequence[str]) -> tuple[str, str]:
        if self.scales and not x[1] and not self.shape:
            return g.constant(self.scales, DataType.FLOAT), ""
        old, new = Dims(g.shape(x[0])), g.sizes_in(x[1]) if x[1] else self.shape
        if not new:
            raise ArgumentError("set its shape or its scales")
        if len(old) != len(new):
            raise ArgumentError(
                f"it cannot resize {old} to {new}, since a resize keeps the number of axes; give "
                f"its input {len(new)} axes, in add_input() or with add_shuffle()"
            )
        if x[1] or -1 not in new:
            return "", g.vector(x[1], new)
        sizes = [
            g.op("Shape", x[0], start=axis, end=axis + 1) if size == -1 else g.constant([size])
            for axis, size in enumerate(new)
        ]
        return "", g.op("Concat", *sizes, axis=0)


class IGridSampleLayer(ILayer):
    type = LayerType.GRID_SAMPLE
    interpolation_mode = Field(InterpolationMode, InterpolationMode.LINEAR)
    sample_mode = Field(SampleMode, SampleMode.FILL)
    align_corners = Field(bool, False)

    def _emit(self, g: Graph, x: Sequence[str]) -> str:
        borders = {
            SampleMode.FILL: "zeros",
            SampleMode.CLAMP: "border",
            SampleMode.REFLECT: "reflection",
        }
        if self.sample_mode not in borders:
            raise ArgumentError("its sample_mode must be FILL, CLAMP or REFLECT")
        return g.op(
            "GridSample",
            *g.unify(*x),
            mode=self.interpolation_mode.name.lower(),
            padding_mode=borders[self.sample_mode],
            align_corners=self.align_corners,
        )
