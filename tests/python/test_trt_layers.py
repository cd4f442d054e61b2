"""Every add_... layer of tensorkiln.compat.tensorrt, against NumPy or PyTorch."""

import math

import numpy as np
import pytest

import tensorkiln.compat.tensorrt as trt
from trt_support import Trial, conv, greedy_nms, infer, padded, random, softmax, windows

OP = trt.ElementWiseOperation


@pytest.fixture
def t(device):
    return Trial()


def test_convolution(t):
    x, w, b = random(2, 4, 9, 8), random(6, 4, 3, 2), random(6)
    given, half, mode = t.input(x), w[:, :2].copy(), trt.PaddingMode
    t.expect(t.add_convolution(given, 6, (3, 2), w, b), conv(x, w) + b[:, None, None])
    t.expect(
        t.add_convolution_nd(given, 6, (3, 2), trt.Weights(half)),
        conv(padded(x, (2, 1), (2, 1)), half, (2, 1), (1, 2), 2),
        stride_nd=(2, 1), padding_nd=(2, 1), dilation_nd=(1, 2), num_groups=2,
    )  # fmt: skip
    for pre, post, attributes in [
        ((1, 0), (0, 2), {"pre_padding": (1, 0), "post_padding": (0, 2)}),
        ((0, 0), (0, 0), {"padding_mode": mode.SAME_UPPER}),
        ((0, 0), (2, 2), {"padding_mode": mode.EXPLICIT_ROUND_UP}),
    ]:
        want = conv(padded(x, pre, post), w, (3, 3))
        t.expect(t.add_convolution_nd(given, 6, (3, 2), w), want, stride=(3, 3), **attributes)
    lower = conv(padded(x, (1, 1), (1, 0)), w)
    t.expect(t.add_convolution_nd(given, 6, (3, 2), w), lower, padding_mode=mode.SAME_LOWER)
    by_tensor = t.add_convolution_nd(given, 6, (3, 2), trt.Weights())
    by_tensor.set_input(1, t.constant(w))
    t.expect(by_tensor, conv(x, w))
    t.expect(t.add_convolution_nd(t.input(x[0]), 6, (3, 2), w), conv(x, w)[0])
    t.expect(t.add_convolution_nd(t.input(x[:, None]), 6, (3, 2), w), conv(x, w)[:, None])
    t.check()


def test_deconvolution(t):
    x, w, b = random(2, 4, 5, 4), random(4, 3, 3, 3), random(3)
    spread = np.zeros((2, 4, 9, 7), np.float32)
    spread[:, :, ::2, ::2] = x
    full = conv(padded(spread, (2, 2), (2, 2)), w.transpose(1, 0, 2, 3)[:, :, ::-1, ::-1])
    given = t.input(x)
    layer = t.add_deconvolution(given, 3, (3, 3), w, b)
    t.expect(layer, full[:, :, 1:-1] + b[:, None, None], stride=(2, 2), padding=(1, 0))
    layer = t.add_deconvolution_nd(given, 3, (3, 3), w)
    t.expect(layer, full[:, :, :-1, :-1], stride_nd=(2, 2), padding_mode=trt.PaddingMode.SAME_UPPER)
    t.check()


def test_pooling_padding_and_lrn(t):
    x, kind = random(2, 5, 8, 7), trt.PoolingType
    given, common = t.input(x), {"stride_nd": (2, 2), "padding_nd": (1, 1)}
    cells = windows(padded(x, (1, 1), (1, 1), np.nan), (3, 3), (2, 2))
    most, mean = np.nanmax(cells, (4, 5)), np.nanmean(cells, (4, 5))
    t.expect(t.add_pooling(given, kind.MAX, (3, 3)), most, **common)
    t.expect(t.add_pooling_nd(given, kind.AVERAGE, (3, 3)), mean, **common)
    layer = t.add_pooling_nd(given, kind.AVERAGE, (3, 3))
    t.expect(layer, np.nansum(cells, (4, 5)) / 9, average_count_excludes_padding=False, **common)
    layer = t.add_pooling_nd(given, kind.MAX_AVERAGE_BLEND, (3, 3))
    t.expect(layer, 0.75 * most + 0.25 * mean, blend_factor=0.25, **common)
    up = windows(padded(x, (0, 0), (0, 1), -np.inf), (2, 2), (2, 2)).max((4, 5))
    layer = t.add_pooling_nd(given, kind.MAX, trt.DimsHW(2, 2))
    t.expect(layer, up, stride=(2, 2), padding_mode=trt.PaddingMode.EXPLICIT_ROUND_UP)
    t.expect(t.add_padding(given, (1, 0), (2, 3)), padded(x, (1, 0), (2, 3)))
    t.expect(t.add_padding_nd(given, (-1, 1), (0, -2)), padded(x, (0, 1), (0, 0))[:, :, 1:, :-2])
    squares = np.pad(x * x, [(0, 0), (1, 1), (0, 0), (0, 0)])
    sums = squares[:, :-2] + squares[:, 1:-1] + squares[:, 2:]
    t.expect(t.add_lrn(given, 3, 0.6, 0.75, 2), x / (2 + 0.2 * sums) ** 0.75)
    t.check()


def test_activations(t):
    x, a, b = random(3, 20), 0.3, 0.7
    given, erf = t.input(x), np.vectorize(math.erf)
    wanted = {
        "RELU": np.maximum(x, 0),
        "SIGMOID": 1 / (1 + np.exp(-x)),
        "TANH": np.tanh(x),
        "LEAKY_RELU": np.where(x > 0, x, a * x),
        "ELU": np.where(x > 0, x, a * np.expm1(x)),
        "SELU": b * np.where(x > 0, x, a * np.expm1(x)),
        "SOFTSIGN": x / (1 + abs(x)),
        "SOFTPLUS": a * np.log1p(np.exp(b * x)),
        "CLIP": x.clip(a, b),
        "HARD_SIGMOID": (a * x + b).clip(0, 1),
        "SCALED_TANH": a * np.tanh(b * x),
        "THRESHOLDED_RELU": np.where(x > a, x, 0),
        "GELU_ERF": x / 2 * (1 + erf(x / 2**0.5)),
        "GELU_TANH": x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
    }
    for kind in trt.ActivationType:
        t.expect(t.add_activation(given, kind), wanted[kind.name], alpha=a, beta=b)
    slopes = random(1, 20)
    t.expect(t.add_parametric_relu(given, t.constant(slopes)), np.where(x > 0, x, slopes * x))
    t.check()


def test_elementwise_and_select(t):
    x, y = abs(random(3, 8)) + 0.1, random(1, 8)
    names = "add multiply maximum minimum subtract divide power floor_divide logical_and logical_or"
    functions = (names + " logical_xor equal greater less").split()
    floats, flags = (t.input(x), t.input(y)), (t.input(x > 1), t.input(y > 0))
    for op, function in zip(OP, functions):
        is_logical = function.startswith("logical")
        want = getattr(np, function)(*((x > 1, y > 0) if is_logical else (x, y)))
        t.expect(t.add_elementwise(*(flags if is_logical else floats), op), want)
    i, k = np.int32([-7, 7, -8, 0]), np.int64([2, -2, 4, 3])
    integers = t.input(i), t.input(k)
    t.expect(t.add_elementwise(*integers, OP.FLOOR_DIV), i // k)
    t.expect(t.add_elementwise(*integers, OP.DIV), np.trunc(i / k).astype(int))
    t.expect(t.add_select(flags[0], *floats), np.where(x > 1, x, y))
    t.check()


def test_unary(t):
    x = np.float32([0.1, 0.4, 0.6, 0.9])
    special = {"RECIP": np.reciprocal, "NEG": np.negative, "ERF": np.vectorize(math.erf)}
    odd = np.float32([1.5, np.inf, np.nan, -2.5])
    arrays = {"ACOSH": x + 1, "NOT": x > 0.5, "ISINF": odd, "ISNAN": odd, "SIGN": x - 0.5}
    for op in trt.UnaryOperation:
        name = op.name.lower().replace("not", "logical_not")
        function = special.get(op.name) or getattr(np, name, None) or getattr(np, "arc" + name[1:])
        array = arrays.get(op.name, x)
        t.expect(t.add_unary(t.input(array), op), function(array))
    t.check()


def test_scale_and_normalization(t):
    x, c, e = random(2, 4, 3, 5), random(4, 1, 1), random(4, 3, 5)
    given, mode, one = t.input(x), trt.ScaleMode, np.float32([1])
    t.expect(t.add_scale(given, mode.UNIFORM, one, 3 * one, 2 * one), (3 * x + 1) ** 2)
    t.expect(t.add_scale(given, mode.CHANNEL, shift=c, scale=2 * c), 2 * c * x + c)
    t.expect(t.add_scale(given, mode.ELEMENTWISE, scale=e), e * x)
    t.expect(t.add_scale_nd(given, mode.CHANNEL, e[0, 0], channel_axis=3), x + e[0, 0])

    def normal(v, axes):
        return (v - v.mean(axes, keepdims=True)) / np.sqrt(v.var(axes, keepdims=True) + 1e-3)

    grouped = normal(x.reshape(2, 2, -1), 2).reshape(x.shape)
    for w, mask, groups, want in [
        (e[None, :1, :1], 0b1000, 1, normal(x, 3)),
        (c[None], 0b1100, 1, normal(x, (2, 3))),
        (c[None], 0b1100, 2, grouped),
        (c[None, :2], 0b1100, 2, grouped),
    ]:
        layer = t.add_normalization(given, t.constant(w), t.constant(w + 1), axesMask=mask)
        w = w.repeat(2, 1) if w.shape[1] == 2 else w
        t.expect(layer, want * w + w + 1, epsilon=1e-3, num_groups=groups)
    t.check()


def test_products(t):
    a, b, v, op = random(2, 3, 4), random(2, 5, 4), random(2, 4), trt.MatrixOperation
    left, right, vector = t.input(a), t.input(b), t.input(v)
    product = np.einsum("bik,bjk->bij", a, b)
    t.expect(t.add_matrix_multiply(left, op.NONE, right, op.TRANSPOSE), product)
    t.expect(t.add_einsum([left, right], "bik,bjk->bij"), product)
    t.expect(t.add_matrix_multiply(left, op.NONE, vector, op.VECTOR), (a * v[:, None]).sum(2))
    t.expect(t.add_matrix_multiply(vector, op.VECTOR, right, op.TRANSPOSE), (b * v[:, None]).sum(2))
    x, w, bias = random(2, 3, 2, 2), random(5, 12), random(5)
    want = (x.reshape(2, 12) @ w.T + bias).reshape(2, 5, 1, 1)
    t.expect(t.add_fully_connected(t.input(x), 5, w, bias), want)
    q, k, values = (random(1, 2, 5, 8, seed=seed) for seed in range(3))
    operands, scores = [t.input(x) for x in (q, k, values)], q @ k.swapaxes(2, 3)
    norm, seen = trt.AttentionNormalizationOp, np.tri(5, dtype=bool)[None, None]
    causal = softmax(np.where(seen, scores, -np.inf), 3) @ values
    t.expect(t.add_attention(*operands, norm.SOFTMAX, True), causal)
    t.expect(t.add_attention(*operands, norm.SOFTMAX, False), causal, mask=t.input(seen))
    t.expect(t.add_attention(*operands, norm.NONE, False), scores @ values)
    t.check()


def test_reductions(t):
    x = random(2, 3, 4, 5)
    given = t.input(x)
    for op, function in zip(trt.ReduceOperation, (np.sum, np.prod, np.max, np.min, np.mean)):
        keeps = bool(op % 2)
        t.expect(t.add_reduce(given, op, 0b1010, keeps), function(x, (1, 3), keepdims=keeps))
    t.expect(t.add_softmax(given), softmax(x, 1))
    t.expect(t.add_softmax(given), softmax(x, 3), axes=1 << 3)
    order = np.argsort(x, 2)
    for op, picked in zip(trt.TopKOperation, (order[:, :, :1:-1], order[:, :, :2])):
        t.expect(t.add_topk(given, op, 2, 1 << 2), np.take_along_axis(x, picked, 2), picked)
    axis, op = t.constant(1), trt.CumulativeOperation.SUM
    t.expect(t.add_cumulative(given, axis, op, False, False), x.cumsum(1))
    t.expect(t.add_cumulative(given, axis, op, True, True), x.sum(1, keepdims=True) - x.cumsum(1))
    t.check()


def test_rearranging(t):
    x = random(2, 3, 4)
    given, axes = t.input(x, (-1, 3, 4)), t.constant([0, 2], np.int32)
    t.expect(
        t.add_shuffle(given),
        x.transpose(0, 2, 1).reshape(2, 6, 2).transpose(1, 0, 2),
        first_transpose=(0, 2, 1), reshape_dims=(0, -1, 2), second_transpose=[1, 0, 2],
    )  # fmt: skip
    shape = t.add_shape(given)
    t.expect(shape, x.shape)
    sizes = t.add_concatenation([t.constant([1], np.int32), shape.get_output(0)])
    layer = t.add_shuffle(given)
    layer.set_input(1, sizes.get_output(0))
    t.expect(layer, x[None])
    t.expect(t.add_concatenation([given, given]), np.concatenate([x, x]))
    t.expect(t.add_concatenation([given, given]), np.concatenate([x, x], 2), axis=2)
    wider = t.add_unsqueeze(given, axes)
    t.expect(wider, x[None, :, None])
    t.expect(t.add_squeeze(wider.get_output(0), axes), x)
    t.expect(t.add_identity(given), x)
    t.expect(t.add_cast(given, trt.int32), x.astype(np.int32))
    layer = t.add_identity(given)
    layer.set_output_type(0, trt.int32)
    t.expect(layer, x.astype(np.int32))
    t.expect(t.add_constant((4, 6), x), x.reshape(4, 6))
    turned = x.copy()
    turned[:, 0], turned[:, 2] = x[::-1, 0], x[::-1, 2]
    t.expect(t.add_reverse_sequence(given, t.input(np.int32([2, 1, 2]))), turned)
    t.check()


def test_slice(t):
    x, mode = random(4, 6), trt.SampleMode
    given = t.input(x)
    t.expect(t.add_slice(given, (1, 0), (2, 3), (1, 2)), x[1:3, ::2])
    t.expect(t.add_slice(given, (3, 2), (4, 3), (-1, 0)), x[::-1, [2, 2, 2]])
    t.expect(t.add_slice(given, (2,), (3,), (1,)), x[:, 2:5], axes=(1,))
    for kind, name in zip(list(mode)[1:], ("wrap", "edge", "constant", "reflect")):
        want = np.pad(x, [(2, 3), (0, 9)], name)
        t.expect(t.add_slice(given, (-2, 0), want.shape, (1, 1)), want, mode=kind)
    layer = t.add_slice(given, (), (), ())
    for index, value in enumerate(([1, -1], [2, 8], [1, 1]), 1):
        layer.set_input(index, t.constant(value, np.int32))
    layer.set_input(4, t.constant(7, np.float32))
    t.expect(layer, np.pad(x[1:3], [(0, 0), (1, 1)], constant_values=7), mode=mode.FILL)
    t.check()


def test_gather_and_scatter(t):
    x, picks = random(2, 3, 4, 5), np.int32([[3, 0, 1], [2, 2, 0]])
    given, indices, mode = t.input(x), t.input(picks), trt.GatherMode
    t.expect(t.add_gather(given, indices, 2), x.take(picks, 2))
    each = np.stack([sample.take(row, 1) for sample, row in zip(x, picks)])
    t.expect(t.add_gather(given, indices, 2), each, num_elementwise_dims=1)
    order, places = np.argsort(x, 3).astype(np.int32)[..., :2], np.int32([[1, 2], [0, 1]])
    layer = t.add_gather_v2(given, t.input(order), mode.ELEMENT)
    t.expect(layer, np.take_along_axis(x, order, 3), axis=3)
    t.expect(t.add_gather_v2(given, t.input(places), mode.ND), x[tuple(places.T)])
    by_element, by_place, updates = x.copy(), x.copy(), random(2, 4, 5)
    np.put_along_axis(by_element, order, 9 * x[..., :2], 3)
    by_place[tuple(places.T)] = updates
    layer = t.add_scatter(given, t.input(order), t.input(9 * x[..., :2]), trt.ScatterMode.ELEMENT)
    t.expect(layer, by_element, axis=3)
    t.expect(t.add_scatter(given, t.input(places), t.input(updates), trt.ScatterMode.ND), by_place)
    layer = t.add_one_hot(indices, t.constant([-1, 2], np.float32), t.constant(4, np.int32), -1)
    t.expect(layer, np.eye(4)[picks] * 3 - 1)
    t.expect(t.add_non_zero(indices), np.nonzero(picks))
    t.check()


def test_fill(t):
    kind = trt.FillOperation
    t.expect(t.add_fill((4,), kind.LINSPACE), 1.5 + 2 * np.arange(4), alpha=1.5, beta=2)
    layer = t.add_fill((), kind.LINSPACE, trt.int32)
    for index, value in enumerate(([2, 3], 5, [10, 1])):
        layer.set_input(index, t.constant(value, np.int32))
    t.expect(layer, [[5, 6, 7], [15, 16, 17]])
    t.input(random(1))
    t.check()
    t.expect(t.add_fill((4000,), kind.RANDOM_UNIFORM), None, alpha=2, beta=5)
    t.expect(t.add_fill((4000,), kind.RANDOM_NORMAL), None, alpha=2, beta=5)
    *_, uniform, normal = infer(t.build().create_execution_context(), **t.feeds).values()
    assert 2 <= uniform.min() < 2.1 and 4.9 < uniform.max() <= 5
    assert abs(normal.mean() - 2) < 0.5 and abs(normal.std() - 5) < 0.5


def test_quantize(t):
    x = random(4, 6)
    given = t.input(x)
    for scale, spread, axis in [
        (np.float32([0.01]), 0.01, -1),
        (np.float32([0.1, 0.02, 0.3, 0.04]), np.float32([[0.1], [0.02], [0.3], [0.04]]), 0),
        (abs(x[:, :2]) / 9, (abs(x[:, :2]) / 9).repeat(3, 1), -1),
    ]:
        steps, factor = np.rint(x / spread).clip(-128, 127), t.constant(scale)
        quantize = t.add_quantize(given, factor, trt.int8)
        t.expect(quantize, steps.astype(np.int8), axis=axis)
        t.expect(t.add_dequantize(quantize.get_output(0), factor), steps * spread, axis=axis)
    t.check()


@pytest.mark.parametrize(("box_sets", "top"), [(1, 5000), (3, 9)])
def test_nms(t, box_sets, top):
    low, scores = random(2, 20, box_sets, 2) / 2, random(2, 20, 3)
    boxes = np.concatenate([low, low + 1], 3)
    given = t.input(boxes[:, :, 0] if box_sets == 1 else boxes)
    layer = t.add_nms(given, t.input(scores), t.constant(4, np.int32))
    layer.set_input(3, t.constant(0.3, np.float32))
    layer.set_input(4, t.constant(0.1, np.float32))
    least = np.sort(scores.reshape(2, -1))[:, -min(top, 60), None, None]
    rows = greedy_nms(boxes, np.where(scores < least, -9, scores), 4, 0.3, 0.1)
    t.expect(layer, rows, len(rows), topk_box_limit=top)
    t.check()


def test_resize_and_grid_sample(t):
    torch = pytest.importorskip("torch")
    x, grid, f = random(2, 3, 5, 4), random(2, 3, 6, 2), torch.nn.functional
    given, mode, where = t.input(x), trt.InterpolationMode, trt.ResizeCoordinateTransformation
    t.expect(t.add_resize(given), x.repeat(2, 2).repeat(3, 3), scales=(1, 1, 2, 3))
    for kind, name in zip(mode, ("nearest", "bilinear", "bicubic")):
        for aligns in (False, True) if kind != mode.NEAREST else (None,):
            want = f.interpolate(torch.tensor(x), (8, 7), mode=name, align_corners=aligns)
            place = {None: where.ASYMMETRIC, False: where.HALF_PIXEL, True: where.ALIGN_CORNERS}
            attributes = {"resize_mode": kind, "coordinate_transformation": place[aligns]}
            t.expect(t.add_resize(given), want, shape=(2, 3, 8, 7), **attributes)
    layer = t.add_resize(given)
    layer.set_input(1, t.constant([2, 3, 10, 4], np.int32))
    t.expect(layer, x.repeat(2, 2))
    for border, name in {"FILL": "zeros", "CLAMP": "border", "REFLECT": "reflection"}.items():
        aligns = border == "CLAMP"
        want = f.grid_sample(torch.tensor(x), torch.tensor(grid), "bilinear", name, aligns)
        layer = t.add_grid_sample(given, t.input(grid))
        t.expect(layer, want, sample_mode=trt.SampleMode[border], align_corners=aligns)
    t.check()


@pytest.mark.parametrize("op", trt.RNNOperation)
def test_rnn(t, op):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    gates = {"LSTM": "INPUT FORGET CELL OUTPUT", "GRU": "RESET UPDATE HIDDEN"}.get(op.name, "INPUT")
    options = {"num_layers": 2, "batch_first": True, "bidirectional": True}
    if gates == "INPUT":
        options["nonlinearity"] = op.name.lower()
    module = getattr(torch.nn, op.name, torch.nn.RNN)(3, 4, **options).requires_grad_(False)
    x, state = random(2, 5, 3), random(2, 4, 4)
    layer = t.add_rnn_v2(t.input(x), 2, 4, 5, op)
    for place, parts in enumerate(module.all_weights):
        setters = [layer.set_weights_for_gate] * 2 + [layer.set_bias_for_gate] * 2
        for store, is_w, whole in zip(setters, (True, False) * 2, parts):
            for gate, part in zip(gates.split(), whole.split(4)):
                store(place, trt.RNNGateType[gate], is_w, part.numpy())
    first = torch.tensor(state).transpose(0, 1).contiguous()
    y, last = module(torch.tensor(x), (first, 0 * first) if op.name == "LSTM" else first)
    states = [v.transpose(0, 1) for v in (last if op.name == "LSTM" else [last])]
    t.expect(layer, y, *states, direction=trt.RNNDirection.BIDIRECTION, hidden_state=t.input(state))
    t.check()


def combine(t, a, b, op=OP.SUM):
    return t.add_elementwise(a, b, op).get_output(0)


def test_counted_loops(t):
    x, kind = random(3, 4, 2), trt.LoopOutput
    given, outer = t.input(x), t.add_loop()
    outer.add_trip_limit(t.constant(4, np.int32), trt.TripLimit.COUNT)
    row = outer.add_iterator(given, axis=1, reverse=True).get_output(0)
    assert row.shape == (3, 2)
    total = outer.add_recurrence(t.constant(np.zeros((3, 2), np.float32)))

    inner = t.add_loop()
    inner.add_trip_limit(t.input(np.int32(2)), trt.TripLimit.COUNT)
    power = inner.add_recurrence(row)
    power.set_input(1, combine(t, power.get_output(0), row, OP.PROD))
    cube = inner.add_loop_output(power.get_output(0), kind.LAST_VALUE).get_output(0)

    updated = combine(t, total.get_output(0), cube)
    total.set_input(1, updated)
    sums = (x[:, ::-1] ** 3).cumsum(1)
    t.expect(outer.add_loop_output(total.get_output(0), kind.LAST_VALUE), sums[:, -1])
    t.expect(outer.add_loop_output(updated, kind.CONCATENATE, 1), sums)
    layer = outer.add_loop_output(updated, kind.REVERSE, 1)
    layer.set_input(1, t.constant(6, np.int32))
    t.expect(layer, np.pad(sums[:, ::-1], [(0, 0), (0, 2), (0, 0)]))
    t.check()


@pytest.mark.parametrize(("start", "last"), [(3, 192), (500, 500)])
def test_while_loop(t, start, last):
    loop = t.add_loop()
    value = loop.add_recurrence(t.input(np.float32(start)))
    x = value.get_output(0)
    loop.add_trip_limit(combine(t, x, t.constant(100, np.float32), OP.LESS), trt.TripLimit.WHILE)
    value.set_input(1, combine(t, x, x))
    t.expect(loop.add_loop_output(x, trt.LoopOutput.LAST_VALUE), np.float32(last))
    t.check()


@pytest.mark.parametrize("holds", [True, False])
def test_conditional(t, holds):
    x, branch = random(5), t.add_if_conditional()
    branch.set_condition(t.input(np.bool_(holds)))
    inside = branch.add_input(t.input(x)).get_output(0)
    # This index is out of range when the other branch is taken.
    picked = t.add_gather(inside, t.input(np.int32([1 if holds else 99] * 5)), 0).get_output(0)
    t.expect(branch.add_output(picked, combine(t, inside, inside)), x[[1] * 5] if holds else 2 * x)
    t.expect(branch.add_output(inside, t.constant(-x)), x if holds else -x)
    t.check()


def test_a_changed_layer_changes_the_shapes_behind_it(t):
    x, w = random(1, 2, 8, 8), random(3, 2, 3, 3)
    first = t.add_convolution_nd(t.input(x), 3, (3, 3), w)
    second = t.add_activation(first.get_output(0), trt.ActivationType.RELU)
    assert second.get_output(0).shape == (1, 3, 6, 6)
    first.stride_nd = (2, 2)
    assert second.get_output(0).shape == (1, 3, 3, 3)
    with pytest.raises(AttributeError, match="strides"):
        first.strides = (1, 1)
    t.expect(second, conv(x, w, (2, 2)).clip(0))
    t.check()


@pytest.mark.parametrize(
    ("add", "words"),
    [
        (lambda t, x: t.add_convolution_nd(x, 4, (3, 3), random(7)), "7 weights.*\\(4, 2, 3, 3\\)"),
        (lambda t, x: t.add_elementwise(x, t.constant(random(3)), OP.SUM), "and \\(3,\\)"),
        (lambda t, x: t.add_slice(x, [0] * 4, [1, 3, 1, 1], [1] * 4), "outside axis 1"),
        (lambda t, x: t.add_topk(x, trt.TopKOperation.MAX, 1, 3), "1 << axis"),
        (lambda t, x: t.add_cast(x, trt.fp8), "no FP8"),
    ],
)
def test_a_wrong_layer_is_named(t, add, words):
    layer = add(t, t.input(random(1, 2, 8, 8)))
    layer.name = "culprit"
    t.mark_output(layer.get_output(0))
    with pytest.raises(ValueError, match=f"layer 'culprit', given \\(1, 2, 8, 8\\).*{words}"):
        raise ValueError(t.failure())


def test_a_later_setting_replaces_an_earlier_one():
    t, x = Trial(), random(1, 2, 3, 3)
    given = t.input(x)
    doubled = x.repeat(2, 2).repeat(2, 3)
    t.expect(t.add_resize(given), doubled, shape=(1, 2, 9, 9), scales=(1, 1, 2, 2))
    t.expect(t.add_resize(given), doubled, scales=(1, 1, 3, 3), shape=(1, 2, 6, 6))
    loop = t.add_loop()
    loop.add_trip_limit(t.constant(2, np.int32), trt.TripLimit.COUNT)
    plane = loop.add_iterator(given, 1).get_output(0)
    layer = loop.add_loop_output(plane, trt.LoopOutput.CONCATENATE)
    assert layer.get_output(0).shape[1:] == (1, 3, 3)
    t.expect(layer, x, axis=1)
    assert layer.get_output(0).shape[0] == 1
    t.check()
