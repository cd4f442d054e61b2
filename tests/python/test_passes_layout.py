"""Transposes are removed, and layers take in what surrounds them."""

import numpy as np
import pytest

from nets import Net, kernels, titles
from support import random

TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]


def image(channels=8, size=6):
    return Net(x=["n", channels, size, size])


def test_residual_block_is_three_kernels(device):
    net = image()
    stem = net.Relu(net.batch_norm(net.conv("x", 8, 16, 3), 16))
    inner = net.Relu(net.batch_norm(net.conv(stem, 16, 16, 3), 16))
    block = net.Relu(net.Add(stem, net.batch_norm(net.conv(inner, 16, 16), 16)))
    engine = net.check(net.Flatten(net.GlobalAveragePool(block)), device=device)
    assert titles(engine) == [
        "Transpose",
        "Conv 3x3 + relu",
        "Conv 3x3 + relu",
        "Conv 1x1 + add + relu",
        "Reduce mean",
    ]


def test_source_names_survive():
    net = image()
    y = net.Relu(net.batch_norm(net.conv("x", 8, 16, 3, name="conv"), 16), name="relu")
    engine = net.check(net.Flatten(net.GlobalMaxPool(y)))
    (conv,) = (n for n in engine.inspect()["nodes"] if n["operator"] == "Conv")
    assert set(conv["sources"]) == {n.name for n in net.nodes[:3]}


def test_channels_last_model_has_no_transpose(device):
    net = Net(x=["n", 6, 6, 3])
    y = net.Pad(net.Mul("x", random(3)), [0, 1, 1, 0, 0, 1, 1, 0])
    y = net.Transpose(net.conv(net.Transpose(y, perm=TO_NCHW), 3, 8, 3, pads=[0] * 4), perm=TO_NHWC)
    y = net.Relu(net.Add(net.Mul(y, random(8)), random(8, seed=1)))
    y = net.MaxPool(net.Transpose(y, perm=TO_NCHW), kernel_shape=[2, 2], strides=[2, 2])
    engine = net.check(net.Transpose(y, perm=TO_NHWC), device=device)
    assert titles(engine) == ["Pointwise mul", "Conv 3x3 + relu", "Pool max 2x2/2"]


def shuffle_channels(net, y):
    y = net.Transpose(net.Reshape(y, [0, 2, 4, 6, 6]), perm=[0, 2, 1, 3, 4])
    return net.Reshape(y, [0, 8, 6, 6])


def group_norm(net, y):
    groups = net.Reshape(y, [0, 2, -1])
    groups = net.InstanceNormalization(groups, np.ones(2, np.float32), np.zeros(2, np.float32))
    y = net.Reshape(groups, net.Shape(y))
    return net.Add(net.Mul(y, random(8, 1, 1)), random(8, 1, 1, seed=1))


def squeeze_excite(net, y):
    gate = net.Relu(net.conv(net.GlobalAveragePool(y), 8, 4))
    return net.Mul(net.Sigmoid(net.conv(gate, 4, 8)), y)


BETWEEN_CONVS = {
    "concat": lambda net, y: net.Concat(
        *net.Split(y, axis=1, num_outputs=2, outputs=2)[::-1], axis=1
    ),
    "slice": lambda net, y: net.Slice(y, [1, 5], [5, 0], [2, 3], [1, -2]),
    "pad": lambda net, y: net.Pad(y, [0, 0, 1, 2, 0, 0, 0, 1], mode="reflect"),
    "resize": lambda net, y: net.Resize(y, "", [1.0, 1.0, 2.0, 1.5], mode="linear"),
    "softmax": lambda net, y: net.Softmax(y, axis=1),
    "reduce": lambda net, y: net.Sub(y, net.ReduceMax(y, [1, 3])),
    "gather": lambda net, y: net.Gather(y, [3, 1, 1], axis=2),
    "cumsum": lambda net, y: net.CumSum(y, 3),
    "prelu": lambda net, y: net.PRelu(y, random(8, 1, 1)),
    "table": lambda net, y: net.Add(y, random(8, 6, 6)),
    "instance_norm": lambda net, y: net.InstanceNormalization(y, random(8), random(8, seed=1)),
    "group_norm": group_norm,
    "squeeze_excite": squeeze_excite,
}


@pytest.mark.parametrize("name", BETWEEN_CONVS)
def test_transposes_cancel_through(name, device):
    net = image()
    y = BETWEEN_CONVS[name](net, net.conv("x", 8, 8, 3))
    engine = net.check(net.Transpose(net.conv(y, 8, 4, 3), perm=TO_NHWC), device=device)
    assert kernels(engine)["Transpose"] == 1


def test_group_norm_is_one_kernel():
    net = image()
    y = net.conv(group_norm(net, net.conv("x", 8, 8, 3)), 8, 4, 3)
    engine = net.check(net.Transpose(y, perm=TO_NHWC))
    assert kernels(engine) == {"Transpose": 1, "Conv": 2, "Norm": 1}


@pytest.mark.parametrize("kind", ["channels", "pixels"])
def test_a_shuffle_is_one_transpose(kind, device):
    net = image()
    y = net.conv("x", 8, 8, 3)
    if kind == "channels":
        y = net.conv(net.Slice(shuffle_channels(net, y), [2], [4], [1]), 2, 4, 3)
    else:
        y = net.conv(net.DepthToSpace(y, blocksize=2, mode="CRD"), 2, 4, 3)
    assert kernels(net.check(net.Transpose(y, perm=TO_NHWC), device=device))["Transpose"] == 2


def test_flattening_reorders_the_weights(device):
    net = image(size=3)
    flat = net.Flatten(net.Relu(net.conv("x", 8, 5, 3)))
    y = net.Gemm(flat, net.weight(7, 45), net.weight(7), transB=1)
    assert titles(net.check(y, device=device)) == ["Transpose", "Conv 3x3 + relu", "MatMul"]


def test_output_is_transposed_before_it_is_enlarged():
    net = image()
    y = net.Resize(net.Sigmoid(net.conv("x", 8, 2)), "", [1.0, 1.0, 4.0, 4.0], mode="linear")
    assert titles(net.check(y)) == ["Transpose", "Conv 1x1 + sigmoid", "Transpose", "Resize"]


def test_input_is_transposed_before_it_is_normalised():
    net = image(3)
    y = net.conv(net.Div(net.Sub("x", random(3, 1, 1)), 2 + random(3, 1, 1) ** 2), 3, 4, 3)
    engine = net.check(net.Transpose(y, perm=TO_NHWC))
    assert titles(engine) == ["Transpose", "Pointwise sub + div", "Conv 3x3"]


@pytest.mark.parametrize(
    ("pads", "value", "folds"),
    [
        ([0, 0, 1, 0, 0, 0, 2, 1], 0.0, True),
        ([0, 0, 1, 0, 0, 0, 2, 1], 1.0, False),
        ([0, 0, -1, 0, 0, 0, 2, 1], 0.0, False),
        ([1, 0, 1, 1, 0, 0, 1, 1], 0.0, False),
    ],
)
def test_pad_folds_into_conv(pads, value, folds):
    net = image()
    engine = net.check(net.conv(net.Pad("x", pads, value), 8, 4, 3, strides=[2, 2]))
    assert ("Pad" not in kernels(engine)) == folds


@pytest.mark.parametrize(
    ("pool", "after_relu", "own_pads", "folds"),
    [
        ("MaxPool", True, 0, True),
        ("MaxPool", False, 0, False),
        ("AveragePool", False, 0, True),
        ("AveragePool", False, 1, False),
    ],
)
def test_pad_folds_into_pool(pool, after_relu, own_pads, folds):
    net = image()
    y = net.Pad(net.Relu("x") if after_relu else "x", [0, 0, 1, 1, 0, 0, 1, 1])
    y = getattr(net, pool)(y, kernel_shape=[3, 3], strides=[2, 2], pads=[own_pads] * 4)
    assert ("Pad" not in kernels(net.check(y))) == folds


def test_two_layers_keep_their_own_activations():
    net = image()
    y = net.Add(net.Relu(net.conv("x", 8, 4, 3)), net.Tanh(net.conv("x", 8, 4)))
    assert titles(net.check(y))[1:3] == ["Conv 3x3 + relu", "Conv 1x1 + tanh + add"]


def test_epilogue_never_enlarges_a_result():
    net = Net(x=["n", 1, 8], other=["n", 5, 4])
    engine = net.check(net.Add(net.Relu(net.linear("x", 8, 4)), "other"))
    assert titles(engine) == ["MatMul + relu", "Pointwise add"]


def test_result_that_is_also_an_output_is_kept():
    net = Net(x=["n", 8])
    raw = net.linear("x", 8, 4)
    engine = net.check(raw, net.Relu(net.Mul(raw, random(4))))
    assert titles(engine) == ["MatMul", "Pointwise mul + relu"]


def test_dense_block_grows_one_concat(device):
    net = image()
    features = [net.conv("x", 8, 16)]
    for layer in range(1, 4):
        y = net.Relu(net.batch_norm(net.Concat(*features, axis=1), 16 * layer))
        features.append(net.conv(y, 16 * layer, 16, 3))
    y = net.Relu(net.batch_norm(net.Concat(*features, axis=1), 64))
    y = net.AveragePool(net.conv(y, 64, 40), kernel_shape=[2, 2], strides=[2, 2])
    engine = net.check(net.Transpose(y, perm=TO_NHWC), device=device)
    joins = [n for n in engine.inspect()["nodes"] if n["operator"] == "Concat"]
    assert [len(n["inputs"]) for n in joins] == [2, 2, 2]
    assert titles(engine)[-3:] == ["Pointwise mul + add + relu", "Pool average 2x2/2", "Conv 1x1"]


@pytest.mark.parametrize(("second", "convs"), [("Relu", 3), ("Tanh", 4)])
def test_sibling_convs_merge_if_their_activations_match(second, convs, device):
    net = image()
    left = net.conv(net.Relu(net.conv("x", 8, 16)), 16, 4, 3)
    right = net.conv(getattr(net, second)(net.conv("x", 8, 32)), 32, 4, 3)
    assert kernels(net.check(left, right, device=device))["Conv"] == convs


def test_colours_that_are_scaled_one_by_one():
    net = image(3)
    colours = [net.Unsqueeze(net.Gather("x", c, axis=1), [1]) for c in range(3)]
    colours = [net.Add(net.Mul(y, 0.4 + c), 0.1 - c - 1) for c, y in enumerate(colours)]
    engine = net.check(net.Transpose(net.conv(net.Concat(*colours, axis=1), 3, 4, 3), perm=TO_NHWC))
    assert titles(engine) == ["Transpose", "Pointwise mul + add", "Conv 3x3"]


def test_detection_head_has_one_transpose_and_no_extra_pass(device):
    net = image()
    levels = [net.Reshape(net.conv("x", 8, 5, 3, strides=[s, s]), [0, 5, -1]) for s in (1, 2)]
    feeds = [net.feeds(2)]
    engine = net.check(net.Sigmoid(net.Concat(*levels, axis=2)), feeds=feeds, device=device)
    assert kernels(engine) == {"Transpose": 2, "Conv": 2, "Concat": 1}


def test_slices_of_different_axes_merge():
    net = image()
    y = net.Slice(net.Slice("x", [1], [99], [2], [2]), [-1], [-99], [3], [-2])
    assert titles(net.check(y)) == ["Slice"]
