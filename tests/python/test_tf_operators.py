"""TensorFlow's operators, with fixed and with open sizes, against TensorFlow."""

import inspect

import numpy as np
import pytest

import tensorkiln
from support import operators, random
from tf_support import compare, raw, tf, v1


def ints(*values):
    return np.array(values, np.int32)


def corners(*shape, seed=0):
    low = np.random.default_rng(seed).random((*shape, 2), np.float32) * 0.7 - 0.05
    return np.concatenate([low, low + 0.4], -1)


X, Y, ROW = random(3, 4, 5), random(3, 4, 5, seed=1), random(5, seed=2)
UNIT = np.abs(np.tanh(X)) * 0.9 + 0.05
IMAGE, VOLUME = random(2, 9, 8, 4), random(2, 5, 4, 6, 3)
WHOLE = (X * 20).astype(np.int32)
FILTER, IDS = random(3, 2, 4, 6, seed=3), ints(0, 0, 3)
NORM = [random(4, seed=1), random(4, seed=2), random(4, seed=3), np.abs(random(4, seed=4))]
BOXES, SCORES = corners(30), np.round(np.abs(random(30)), 1)
FILTERS = "lanczos1 lanczos3 lanczos5 gaussian box triangle keyscubic mitchellcubic"
UNARY = """Abs Acos Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Inv IsFinite
LeakyRelu Lgamma Log Log1p Neg Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh
Softplus Softsign Sqrt Square Tan Tanh Softmax LogSoftmax L2Loss ZerosLike OnesLike"""
BINARY = """Add AddV2 Sub Mul RealDiv FloorDiv FloorMod TruncateDiv TruncateMod Maximum Minimum Less
LessEqual Greater GreaterEqual Equal NotEqual SquaredDifference"""


def by_name(names):
    def call(name, inputs):
        op = getattr(raw, name)
        return op(**dict(zip(inspect.signature(op).parameters, inputs)))

    return lambda *inputs: [call(name, inputs) for name in names.split()]


def transposed(x, stride, padding, size, dilation=1):
    shape = tf.stack([tf.shape(x)[0], *size(tf.shape(x)[1], tf.shape(x)[2]), 6])
    return tf.nn.conv2d_transpose(
        x, FILTER.transpose(0, 1, 3, 2), shape, stride, padding, dilations=dilation
    )


def combined(boxes, scores, per_class, total, **options):
    return list(
        tf.image.combined_non_max_suppression(boxes, scores, per_class, total, 0.4, 0.3, **options)
    )


def block_lstm(op, x, **options):
    state = tf.zeros([tf.shape(x)[1], 3]) + 0.1
    peepholes = {name: random(3, seed=i) for i, name in enumerate(["wci", "wcf", "wco"])}
    return list(
        op(
            seq_len_max=3,
            x=x,
            cs_prev=state,
            h_prev=state,
            w=random(8, 12),
            b=random(12),
            **peepholes,
            **options,
        )
    )


CASES = {
    "unary": (by_name(UNARY), UNIT),
    "signed unary": (by_name("Elu Selu Relu6 LeakyRelu Softsign Sign Round"), X * 4),
    "binary": (by_name(BINARY + " Atan2 DivNoNan MulNoNan Xdivy"), X * 3, ROW),
    "integer binary": (
        by_name(BINARY.replace("RealDiv", "Div") + " BitwiseXor LeftShift RightShift"),
        WHOLE,
        ints(3, -4, 7, 40, -1),
    ),
    "zero operands": (
        by_name("DivNoNan Xlogy Xlog1py Xdivy"),
        np.float32([0, 0, 2]),
        np.float32([0, 1, 3]),
    ),
    "select": (
        lambda x, y: [v1.where(x[:, 0, 0] > 0, x, y), tf.where(x > 0, x, y[0]), tf.where(x > y)],
        X,
        Y,
    ),
    "clip and cast": (
        lambda x: [
            raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=1.0),
            tf.cast(x * 9, tf.int8),
            tf.bitcast(x, tf.int32),
        ],
        X,
    ),
    "reductions": (
        lambda x: [
            f(x, axis, keep)
            for f in (tf.reduce_sum, tf.reduce_prod, tf.reduce_min, tf.math.reduce_euclidean_norm)
            for axis, keep in (([], False), ([0, -1], True), (None, False))
        ],
        X,
    ),
    "integer mean": (lambda x: tf.reduce_mean(x, 1), WHOLE),
    "scans": (
        lambda x: [tf.cumsum(x, 1, True, True), tf.math.cumprod(x, -1), tf.argmin(x, 1, tf.int32)],
        X,
    ),
    "losses": (
        lambda x, k: [
            tf.nn.sparse_softmax_cross_entropy_with_logits(k, x[:, 0]),
            tf.nn.softmax_cross_entropy_with_logits(tf.abs(x[:, 1]), x[:, 0]),
        ],
        X,
        IDS,
    ),
    "products": (
        lambda x, y: [
            tf.matmul(x, y, transpose_a=True),
            tf.matmul(x, y[0], adjoint_b=True),
            tf.einsum("abc,adc->bd", x, y),
            tf.tensordot(x, y, [[1], [1]]),
            tf.linalg.cross(x[..., :3], y[..., 2:]),
        ],
        X,
        Y,
    ),
    "strided slices": (
        lambda x: [
            x[::-1, 1],
            x[..., None, -1],
            x[-1, 7:-9:-2],
            x[None, :, None, 1:3],
            x[2:1],
            x[..., ::2],
        ],
        X,
    ),
    "computed slices": (
        lambda x, k: [
            x[k[0]],
            x[:, k[1] : k[2], :: k[0]],
            tf.slice(x, [0, k[0] + 1, 1], [k[0], 2, k[1]]),
            tf.roll(x, k[:2], [0, 2]),
        ],
        X,
        ints(-1, 1, 3),
    ),
    "splits": (lambda x: [tf.split(x, 2, 1), tf.split(x, [1, -1, 2], -1), tf.unstack(x, 4, 1)], X),
    "joins": (
        lambda x, y: [
            tf.stack([x, y], -1),
            raw.Concat(concat_dim=1, values=[x, y]),
            tf.tile(x, [2, 1, 3]),
            tf.broadcast_to(y[0], tf.broadcast_dynamic_shape(tf.shape(x), [1])),
        ],
        X,
        Y,
    ),
    "reversal": (
        lambda x, k: [
            tf.reverse(x, [0, -1]),
            raw.Reverse(tensor=x, dims=[False, True, False]),
            tf.reverse_sequence(x, k, 2, 0),
        ],
        X,
        ints(5, 0, 3),
    ),
    "pads": (
        lambda x: [
            tf.pad(x, [[0, 1], [2, 0], [1, 1]], mode, 1.5)
            for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")
        ],
        X,
    ),
    "sizes": (
        lambda x: [
            tf.shape_n([x, x[0]]),
            tf.size(x, tf.int64),
            tf.range(tf.size(x), 2, -7),
            raw.LinSpace(start=1.0, stop=3.0, num=tf.shape(x)[0]),
            tf.ensure_shape(x, [3, None, 5]),
        ],
        X,
    ),
    "gathers": (
        lambda x, k: [
            tf.gather(x, k, axis=1),
            tf.gather(x, k, batch_dims=1),
            tf.gather_nd(x, tf.stack([k // 2, k], 1)),
            tf.one_hot(k - 1, 4, 2.0, -1.0, 0),
            tf.boolean_mask(x, k < 1),
        ],
        X,
        IDS,
    ),
    "scatters": (
        lambda x, k: [
            tf.scatter_nd(k[:, None], x, [5, 4, 5]),
            *(
                f(x, k[1:, None] // 2, x[:2] * 2)
                for f in (
                    tf.tensor_scatter_nd_update,
                    tf.tensor_scatter_nd_sub,
                    tf.tensor_scatter_nd_max,
                )
            ),
            raw.SparseToDense(
                sparse_indices=k[1:], output_shape=[5], sparse_values=2.0, default_value=-1.0
            ),
        ],
        X,
        IDS,
    ),
    "matrices": (
        lambda x: [
            tf.linalg.band_part(x, 1, -1),
            tf.linalg.diag(x),
            tf.linalg.diag_part(x),
            tf.eye(tf.shape(x)[0]),
        ],
        X,
    ),
    "sorted segments": (
        lambda x, k: (
            [getattr(tf.math, f"segment_{f}")(x, k) for f in ("sum", "mean", "min", "max", "prod")]
            + [tf.sparse.segment_mean(x, k // 2, k)]
        ),
        X,
        IDS,
    ),
    "unsorted segments": (
        lambda x, k: [
            getattr(tf.math, f"unsorted_segment_{f}")(x, k, 4)
            for f in ("sum", "min", "max", "prod")
        ],
        WHOLE,
        ints(2, -1, 2),
    ),
    "sets": (
        lambda k: [
            list(tf.unique_with_counts(k)),
            list(raw.ListDiff(x=k, y=k[:2])),
            tf.math.bincount(k),
            tf.math.invert_permutation(tf.argsort(k)),
        ],
        ints(7, 2, 7, 1, 9, 2, 2),
    ),
    "counts with weights that are empty, or ignored": (
        lambda k, none, w: [
            raw.Bincount(arr=k, size=4, weights=none),
            raw.Bincount(arr=k, size=4, weights=w),
            raw.DenseBincount(input=k, size=4, weights=w, binary_output=True),
        ],
        IDS,
        np.float32([]),
        np.float32([0.5, 0.25, -1]),
    ),
    "segments of infinities": (
        lambda x: [tf.math.segment_max(x, IDS), tf.math.segment_min(-x, IDS)],
        np.float32([-np.inf, -np.inf, 1]),
    ),
    "an unsigned range that is measured": (
        lambda x: raw.QuantizeAndDequantizeV2(
            input=x, input_min=0.0, input_max=0.0, signed_input=False
        ),
        X,
    ),
    "partitions": (
        lambda x, k: [
            tf.dynamic_partition(x, k, 4),
            tf.dynamic_stitch([k[1:] // 3, [2]], [x[1:], x[:1]]),
        ],
        X,
        IDS,
    ),
    "convolutions": (
        lambda x: [
            tf.nn.conv2d(x, FILTER, 2, "SAME"),
            tf.nn.conv2d(x, FILTER, 1, [[0, 0], [2, 1], [0, 3], [0, 0]], dilations=2),
            tf.nn.conv2d(x, FILTER[:, :, :2], 1, "VALID"),
            tf.nn.depthwise_conv2d(x, FILTER, [1, 2, 2, 1], "SAME"),
        ],
        IMAGE,
    ),
    # TensorFlow's own kernel differs from MirrorPad and Conv2D on every sample but the first.
    "fused pads": (
        lambda x: [
            raw.FusedPadConv2D(
                input=x,
                paddings=[[0, 0], [1, 2], [1, 0], [0, 0]],
                filter=FILTER,
                mode="REFLECT",
                strides=[1] * 4,
                padding="VALID",
            ),
            raw.FusedResizeAndPadConv2D(
                input=x,
                size=[5, 11],
                paddings=[[0, 0]] * 4,
                filter=FILTER,
                mode="SYMMETRIC",
                strides=[1] * 4,
                padding="SAME",
            ),
        ],
        IMAGE[:1],
    ),
    "transposed convolutions": (
        lambda x: [
            transposed(x, 2, "SAME", lambda h, w: (2 * h, 2 * w - 1)),
            transposed(x, 3, "SAME", lambda h, w: (3 * h, 3 * w)),
            transposed(x, 2, "VALID", lambda h, w: (2 * h + 2, 2 * w)),
        ],
        IMAGE,
    ),
    "volumes": (
        lambda x: [
            tf.nn.conv3d(x, random(2, 3, 2, 3, 4), [1, 2, 1, 2, 1], "SAME"),
            tf.nn.max_pool3d(x, 2, 2, "SAME"),
            tf.nn.avg_pool3d(x, 3, 1, "SAME"),
        ],
        VOLUME,
    ),
    "pools": (
        lambda x: [
            tf.nn.avg_pool2d(x, 3, 2, "SAME"),
            raw.MaxPoolV2(input=x, ksize=[1, 2, 3, 1], strides=[1, 2, 1, 1], padding="VALID"),
            list(tf.nn.max_pool_with_argmax(x, 2, 2, "SAME", include_batch_in_index=True)),
        ],
        IMAGE,
    ),
    "patches": (
        lambda x: [
            tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 3, 1], [1, 2, 1, 1], padding)
            for padding in ("SAME", "VALID")
        ],
        IMAGE,
    ),
    "blocks": (
        lambda x: [
            tf.nn.depth_to_space(x, 2),
            tf.nn.space_to_depth(x[:, 1:], 2),
            tf.space_to_batch(x, [2, 3], [[1, 0], [0, 1]]),
            tf.batch_to_space(x, [2], [[1, 2]]),
            raw.SpaceToBatch(input=x, paddings=[[0, 1], [0, 0]], block_size=2),
        ],
        IMAGE,
    ),
    "norms": (
        lambda x: [
            v1.nn.fused_batch_norm(x, *NORM, is_training=False)[0],
            v1.nn.fused_batch_norm(x, *NORM[:2]),
            v1.nn.fused_batch_norm(x, *NORM, exponential_avg_factor=0.3),
            tf.nn.lrn(x, 1, 2.0, 0.3, 0.75),
            tf.image.adjust_contrast(x, 1.5),
        ],
        IMAGE,
    ),
    "resizes": (
        lambda x: [
            op(images=x, size=size, align_corners=align, half_pixel_centers=half)
            for op in (raw.ResizeBilinear, raw.ResizeNearestNeighbor, raw.ResizeBicubic)
            for size in ([21, 13], [1, 5])
            for align, half in ((False, False), (True, False), (False, True))
        ],
        IMAGE,
    ),
    "resizes by area": (
        lambda x: [
            raw.ResizeArea(images=x, size=size, align_corners=align)
            for size in ([21, 13], [1, 5], [4, 3])
            for align in (False, True)
        ],
        IMAGE,
    ),
    "filtered resizes": (
        lambda x: [
            tf.image.resize(x, [4, 13], "bilinear", antialias=True),
            *(
                raw.ScaleAndTranslate(
                    images=x,
                    size=[6, 15],
                    scale=[0.43, 1.7],
                    translation=[0.8, -0.3],
                    kernel_type=kind,
                    antialias=antialias,
                )
                for kind in FILTERS.split()
                for antialias in (False, True)
            ),
        ],
        IMAGE,
    ),
    "crops": (
        lambda x, boxes: [
            tf.image.crop_and_resize(x, boxes, [1, 0, 1], [4, 3], method, 0.5)
            for method in ("bilinear", "nearest")
        ],
        IMAGE,
        corners(3, seed=3),
    ),
    "suppression spelled as loops": (
        lambda boxes, scores: list(
            tf.image.non_max_suppression_padded(boxes, scores, 12, 0.4, 0.2, True)
        ),
        BOXES,
        SCORES,
    ),
    "top k with ties": (lambda x: list(tf.math.top_k(x, 7)), SCORES),
    "suppression with ties": (
        lambda b, s: [
            raw.NonMaxSuppression(boxes=b, scores=s, max_output_size=9),
            raw.NonMaxSuppressionV2(boxes=b, scores=s, max_output_size=40, iou_threshold=0.2),
            tf.image.non_max_suppression(b, s, 9, 0.3, 99.0),
            list(
                raw.NonMaxSuppressionV4(
                    boxes=b,
                    scores=s,
                    max_output_size=40,
                    iou_threshold=0.3,
                    score_threshold=0.5,
                    pad_to_max_output_size=True,
                )
            ),
            list(tf.image.non_max_suppression_with_scores(b, s, 12, 0.6, 0.1, 0.5)),
        ],
        BOXES,
        SCORES,
    ),
    "combined suppression": (
        lambda b, s, k: [
            combined(b, s, 3, 20),
            combined(b[:, :, :1], s, 2, 20, pad_per_class=True, clip_boxes=False),
            combined(b, s, k, 5),
            combined(b, s, k, 50),
        ],
        corners(2, 11, 3),
        random(2, 11, 3),
        np.int32(4),
    ),
    "fake quantization": (
        lambda x: [
            tf.quantization.fake_quant_with_min_max_args(x * 4),
            tf.quantization.fake_quant_with_min_max_vars(x, -0.7, 1.9, 4, True),
            tf.quantization.fake_quant_with_min_max_vars_per_channel(
                x, -np.abs(ROW), np.abs(ROW) + 1
            ),
            tf.quantization.quantize_and_dequantize_v2(x, -1.0, 1.5, range_given=True),
            tf.quantization.quantize_and_dequantize_v2(
                x, np.zeros(4, "f"), np.zeros(4, "f"), num_bits=4, narrow_range=True, axis=1
            ),
        ],
        X,
    ),
    "quantized weights": (
        lambda x: [
            x + tf.quantization.dequantize(tf.constant(WHOLE[0] + offset, dtype), -1.3, 2.1, mode)
            for dtype, offset in ((tf.quint8, 100), (tf.qint8, 0))
            for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")
        ],
        X,
    ),
    "fused cells": (
        lambda x: [
            block_lstm(raw.BlockLSTM, x, use_peephole=True, cell_clip=0.4),
            block_lstm(raw.BlockLSTMV2, x),
            list(
                raw.GRUBlockCell(
                    x=x[0],
                    h_prev=x[1, :, :3],
                    w_ru=random(8, 6),
                    w_c=random(8, 3),
                    b_ru=random(6),
                    b_c=random(3),
                )
            ),
        ],
        X,
    ),
}


@pytest.mark.parametrize("open_axes", [0, 1, 3])
@pytest.mark.parametrize("name", CASES)
def test_operators_match_tensorflow(name, open_axes, device):
    function, *arrays = CASES[name]
    compare(function, arrays, open_axes=open_axes, device=device)


def test_channels_first_layers_match_channels_last(device):
    def network(x, layout):
        x = tf.nn.bias_add(
            tf.nn.conv2d(x, FILTER[..., :4], [2, 1], "SAME", layout), NORM[0], layout
        )
        x = v1.nn.fused_batch_norm(x, *NORM, data_format=layout, is_training=False)[0]
        x = tf.nn.max_pool2d(x, [2, 3], 1, "SAME", layout)
        return tf.nn.depth_to_space(tf.nn.avg_pool2d(x, 2, [1, 2], "VALID", layout), 2, layout)

    def reference(x):
        return tf.transpose(network(tf.transpose(x, [0, 2, 3, 1]), "NHWC"), [0, 3, 1, 2])

    compare(lambda x: network(x, "NCHW"), [random(2, 4, 9, 8)], reference=reference, device=device)


@pytest.mark.parametrize("open_axes", [0, 3])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_space_to_batch_convolutions_become_dilated(padding, open_axes, device):
    def network(x):
        plain = tf.nn.atrous_conv2d(x, FILTER, 2, padding)
        depthwise = v1.nn.with_space_to_batch(
            x,
            [3, 2],
            padding,
            lambda x, _, p: raw.DepthwiseConv2dNative(
                input=x, filter=FILTER, strides=[1] * 4, padding=p
            ),
            FILTER.shape,
        )
        return plain, depthwise, tf.nn.conv1d(x[:, 0], FILTER[:, 0], 1, padding, dilations=3)

    runs = [[IMAGE], [random(1, 12, 11, 4)]] if open_axes else [[IMAGE]]
    found = operators(compare(network, *runs, open_axes=open_axes, device=device))
    assert (found["Conv"], found["Transpose"], found["Pad"]) == (3, 0, 0)


def test_unfused_batch_norm_folds_into_the_convolution(device):
    def network(x):
        y = tf.nn.conv2d(x, FILTER[..., :4], 1, "SAME")
        return tf.nn.relu(tf.nn.batch_normalization(y, NORM[2], NORM[3], NORM[1], NORM[0], 1e-3))

    assert operators(compare(network, [IMAGE], device=device)) == {"Conv": 1}


def test_random_numbers_have_their_distributions(device):
    with tf.Graph().as_default() as graph:
        size = v1.placeholder(tf.int32, [1], "size")
        tf.identity(tf.random.uniform(size), "uniform")
        tf.identity(tf.random.normal(size), "normal")
    engine = tensorkiln.build(graph.as_graph_def(), device=device)
    got = engine.run({"size": ints(40000)})
    assert 0 <= got["uniform"].min() < got["uniform"].max() < 1
    moments = [f(got[name]) for name in ("uniform", "normal") for f in (np.mean, np.var)]
    np.testing.assert_allclose(moments, [0.5, 1 / 12, 0, 1], atol=0.05)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tf.gather_nd(x, [[-1]], bad_indices_policy="IGNORE"), "bad_indices_policy"),
        (
            lambda x: tf.scatter_nd([[-1], [0], [1]], x, [4, 4, 5], bad_indices_policy="IGNORE"),
            "bad_indices_policy",
        ),
        (
            lambda x: (
                raw.TensorListConcatV2(
                    input_handle=raw.TensorListFromTensor(tensor=x, element_shape=-1),
                    element_shape=-1,
                    leading_dims=np.int64([4, 4, 4, 2]),
                    element_dtype=tf.float32,
                ).tensor
            ),
            "leading_dims",
        ),
    ],
)
def test_options_that_would_change_the_result_are_refused(function, message):
    with pytest.raises(tensorkiln.UnsupportedError, match=message):
        compare(function, [X])
