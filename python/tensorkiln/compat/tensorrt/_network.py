"""The methods that add layers, with TensorRT's names for their arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from . import _enums as e
from ._arithmetic import (
    IActivationLayer,
    IAttention,
    ICumulativeLayer,
    IDequantizeLayer,
    IEinsumLayer,
    IElementWiseLayer,
    IFullyConnectedLayer,
    IMatrixMultiplyLayer,
    INormalizationLayer,
    IParametricReLULayer,
    IQuantizeLayer,
    IReduceLayer,
    IScaleLayer,
    ISelectLayer,
    ISoftMaxLayer,
    IUnaryLayer,
)
from ._control import IIfConditional, ILoop
from ._definition import Definition
from ._indexing import (
    IGatherLayer,
    INMSLayer,
    INonZeroLayer,
    IOneHotLayer,
    IReverseSequenceLayer,
    IScatterLayer,
    ITopKLayer,
)
from ._layer import ITensor
from ._movement import (
    ICastLayer,
    IConcatenationLayer,
    IConstantLayer,
    IFillLayer,
    IIdentityLayer,
    IShapeLayer,
    IShuffleLayer,
    ISliceLayer,
    ISqueezeLayer,
    IUnsqueezeLayer,
)
from ._plugins import IPluginV2Layer, IPluginV3Layer, Plugin
from ._recurrent import IRNNv2Layer
from ._spatial import (
    IConvolutionLayer,
    IDeconvolutionLayer,
    IGridSampleLayer,
    ILRNLayer,
    IPaddingLayer,
    IPoolingLayer,
    IResizeLayer,
    kernel_defaults,
    window_defaults,
)

Sizes = Sequence[int]


class INetworkDefinition(Definition):
    """Layers are checked when a shape is asked for, and by the build."""

    def add_convolution_nd(
        self,
        input: ITensor,
        num_output_maps: int,
        kernel_shape: Sizes,
        kernel: Any,
        bias: Any = None,
    ) -> IConvolutionLayer:
        return IConvolutionLayer(
            self,
            [input],
            num_output_maps=num_output_maps,
            kernel=kernel,
            bias=bias,
            **kernel_defaults(kernel_shape),
        )

    def add_deconvolution_nd(
        self,
        input: ITensor,
        num_output_maps: int,
        kernel_shape: Sizes,
        kernel: Any,
        bias: Any = None,
    ) -> IDeconvolutionLayer:
        return IDeconvolutionLayer(
            self,
            [input],
            num_output_maps=num_output_maps,
            kernel=kernel,
            bias=bias,
            **kernel_defaults(kernel_shape),
        )

    def add_pooling_nd(
        self, input: ITensor, type: e.PoolingType, window_size: Sizes
    ) -> IPoolingLayer:
        return IPoolingLayer(self, [input], type=type, **window_defaults(window_size))

    def add_padding_nd(
        self, input: ITensor, pre_padding: Sizes, post_padding: Sizes
    ) -> IPaddingLayer:
        return IPaddingLayer(self, [input], pre_padding=pre_padding, post_padding=post_padding)

    def add_lrn(
        self, input: ITensor, window: int, alpha: float, beta: float, k: float
    ) -> ILRNLayer:
        return ILRNLayer(self, [input], window_size=window, alpha=alpha, beta=beta, k=k)

    def add_resize(self, input: ITensor) -> IResizeLayer:
        return IResizeLayer(self, [input])

    def add_grid_sample(self, input: ITensor, grid: ITensor) -> IGridSampleLayer:
        return IGridSampleLayer(self, [input, grid])

    def add_activation(self, input: ITensor, type: e.ActivationType) -> IActivationLayer:
        return IActivationLayer(self, [input], type=type)

    def add_parametric_relu(self, input: ITensor, slopes: ITensor) -> IParametricReLULayer:
        return IParametricReLULayer(self, [input, slopes])

    def add_elementwise(
        self, input1: ITensor, input2: ITensor, op: e.ElementWiseOperation
    ) -> IElementWiseLayer:
        return IElementWiseLayer(self, [input1, input2], op=op)

    def add_unary(self, input: ITensor, op: e.UnaryOperation) -> IUnaryLayer:
        return IUnaryLayer(self, [input], op=op)

    def add_select(
        self, condition: ITensor, then_input: ITensor, else_input: ITensor
    ) -> ISelectLayer:
        return ISelectLayer(self, [condition, then_input, else_input])

    def add_scale(
        self,
        input: ITensor,
        mode: e.ScaleMode,
        shift: Any = None,
        scale: Any = None,
        power: Any = None,
    ) -> IScaleLayer:
        return IScaleLayer(self, [input], mode=mode, shift=shift, scale=scale, power=power)

    def add_scale_nd(
        self,
        input: ITensor,
        mode: e.ScaleMode,
        shift: Any = None,
        scale: Any = None,
        power: Any = None,
        channel_axis: int = 1,
    ) -> IScaleLayer:
        return IScaleLayer(
            self,
            [input],
            mode=mode,
            shift=shift,
            scale=scale,
            power=power,
            channel_axis=channel_axis,
        )

    def add_matrix_multiply(
        self, input0: ITensor, op0: e.MatrixOperation, input1: ITensor, op1: e.MatrixOperation
    ) -> IMatrixMultiplyLayer:
        return IMatrixMultiplyLayer(self, [input0, input1], op0=op0, op1=op1)

    def add_fully_connected(
        self, input: ITensor, num_outputs: int, kernel: Any, bias: Any = None
    ) -> IFullyConnectedLayer:
        return IFullyConnectedLayer(
            self, [input], num_output_channels=num_outputs, kernel=kernel, bias=bias
        )

    def add_einsum(self, inputs: Sequence[ITensor], equation: str) -> IEinsumLayer:
        return IEinsumLayer(self, inputs, equation=equation)

    def add_attention(
        self,
        query: ITensor,
        key: ITensor,
        value: ITensor,
        norm_op: e.AttentionNormalizationOp,
        causal: bool,
    ) -> IAttention:
        return IAttention(self, [query, key, value], norm_op=norm_op, causal=causal)

    def add_softmax(self, input: ITensor) -> ISoftMaxLayer:
        return ISoftMaxLayer(self, [input])

    def add_reduce(
        self, input: ITensor, op: e.ReduceOperation, axes: int, keep_dims: bool
    ) -> IReduceLayer:
        return IReduceLayer(self, [input], op=op, axes=axes, keep_dims=keep_dims)

    def add_cumulative(
        self,
        input: ITensor,
        axis: ITensor,
        op: e.CumulativeOperation,
        exclusive: bool,
        reverse: bool,
    ) -> ICumulativeLayer:
        return ICumulativeLayer(self, [input, axis], op=op, exclusive=exclusive, reverse=reverse)

    def add_normalization(
        self, input: ITensor, scale: ITensor, bias: ITensor, axesMask: int
    ) -> INormalizationLayer:
        return INormalizationLayer(self, [input, scale, bias], axes=axesMask)

    def add_quantize(
        self, input: ITensor, scale: ITensor, output_type: e.DataType = e.DataType.INT8
    ) -> IQuantizeLayer:
        return IQuantizeLayer(self, [input, scale], to_type=output_type)

    def add_dequantize(
        self, input: ITensor, scale: ITensor, output_type: e.DataType = e.DataType.FLOAT
    ) -> IDequantizeLayer:
        return IDequantizeLayer(self, [input, scale], to_type=output_type)

    def add_constant(self, shape: Sizes, weights: Any) -> IConstantLayer:
        return IConstantLayer(self, [], shape=shape, weights=weights)

    def add_fill(
        self, shape: Sizes, op: e.FillOperation, output_type: e.DataType | None = None
    ) -> IFillLayer:
        return IFillLayer(
            self, [], shape=shape, operation=op, **({"to_type": output_type} if output_type else {})
        )

    def add_identity(self, input: ITensor) -> IIdentityLayer:
        return IIdentityLayer(self, [input])

    def add_cast(self, input: ITensor, to_type: e.DataType) -> ICastLayer:
        return ICastLayer(self, [input], to_type=to_type)

    def add_shape(self, input: ITensor) -> IShapeLayer:
        return IShapeLayer(self, [input])

    def add_squeeze(self, input: ITensor, axes: ITensor) -> ISqueezeLayer:
        return ISqueezeLayer(self, [input, axes])

    def add_unsqueeze(self, input: ITensor, axes: ITensor) -> IUnsqueezeLayer:
        return IUnsqueezeLayer(self, [input, axes])

    def add_concatenation(self, inputs: Sequence[ITensor]) -> IConcatenationLayer:
        return IConcatenationLayer(self, inputs)

    def add_shuffle(self, input: ITensor) -> IShuffleLayer:
        return IShuffleLayer(self, [input])

    def add_slice(self, input: ITensor, start: Sizes, shape: Sizes, stride: Sizes) -> ISliceLayer:
        return ISliceLayer(self, [input], start=start, shape=shape, stride=stride)

    def add_gather(self, input: ITensor, indices: ITensor, axis: int) -> IGatherLayer:
        return IGatherLayer(self, [input, indices], axis=axis)

    def add_gather_v2(self, input: ITensor, indices: ITensor, mode: e.GatherMode) -> IGatherLayer:
        return IGatherLayer(self, [input, indices], mode=mode)

    def add_scatter(
        self, data: ITensor, indices: ITensor, updates: ITensor, mode: e.ScatterMode
    ) -> IScatterLayer:
        return IScatterLayer(self, [data, indices, updates], mode=mode)

    def add_one_hot(
        self, indices: ITensor, values: ITensor, depth: ITensor, axis: int
    ) -> IOneHotLayer:
        return IOneHotLayer(self, [indices, values, depth], axis=axis)

    def add_topk(
        self,
        input: ITensor,
        op: e.TopKOperation,
        k: int,
        axes: int,
        indices_type: e.DataType = e.DataType.INT32,
    ) -> ITopKLayer:
        return ITopKLayer(self, [input], 2, op=op, k=k, axes=axes, indices_type=indices_type)

    def add_non_zero(
        self, input: ITensor, indices_type: e.DataType = e.DataType.INT32
    ) -> INonZeroLayer:
        return INonZeroLayer(self, [input], indices_type=indices_type)

    def add_nms(
        self,
        boxes: ITensor,
        scores: ITensor,
        max_output_boxes_per_class: ITensor,
        indices_type: e.DataType = e.DataType.INT32,
    ) -> INMSLayer:
        return INMSLayer(
            self, [boxes, scores, max_output_boxes_per_class], 2, indices_type=indices_type
        )

    def add_reverse_sequence(self, input: ITensor, sequence_lens: ITensor) -> IReverseSequenceLayer:
        return IReverseSequenceLayer(self, [input, sequence_lens])

    def add_rnn_v2(
        self,
        input: ITensor,
        layer_count: int,
        hidden_size: int,
        max_seq_length: int,
        op: e.RNNOperation,
    ) -> IRNNv2Layer:
        return IRNNv2Layer(
            self,
            [input],
            3 if op == e.RNNOperation.LSTM else 2,
            num_layers=layer_count,
            hidden_size=hidden_size,
            max_seq_length=max_seq_length,
            op=op,
        )

    def add_plugin_v2(self, inputs: Sequence[ITensor], plugin: Plugin) -> IPluginV2Layer:
        return IPluginV2Layer(self, inputs, plugin.num_outputs, plugin=plugin)

    def add_plugin_v3(
        self, inputs: Sequence[ITensor], shape_inputs: Sequence[ITensor], plugin: Plugin
    ) -> IPluginV3Layer:
        return IPluginV3Layer(self, [*inputs, *shape_inputs], plugin.num_outputs, plugin=plugin)

    def add_loop(self) -> ILoop:
        return ILoop(self)

    def add_if_conditional(self) -> IIfConditional:
        return IIfConditional(self)

    add_convolution = add_convolution_nd
    add_deconvolution = add_deconvolution_nd
    add_pooling = add_pooling_nd
    add_padding = add_padding_nd
