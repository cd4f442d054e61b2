"""Operators whose meaning or operands changed between opsets."""

import numpy as np
import pytest

import tensorkiln
from support import compare, make_model, node, random, reference

X = random(2, 3, 4, 5)
WEIGHTS = {
    "channels": np.abs(random(3, seed=1)) + 0.1,
    "slopes": random(3, 1, 1),
    "scales": np.float32([1, 1, 1.5, 2.6]),
    "mixed_scales": np.float32([1, 1, 1.5, 0.6]),
    "far": np.int64([-9]),
    "farther": np.int64([-99]),
    "nothing": np.float32([]),
    "one": np.int64([1]),
    "last": np.int64([-1]),
    "three": np.int64([3]),
    "parts": np.int64([1, 2]),
    "pads": np.int64([0, 0, 1, 2, 0, 0, 2, 1]),
    "half": np.float32(0.5),
    "places": np.int64([[[[2]], [[0]]]]),
    "updates": random(1, 2, 1, 1),
    "grid": random(2, 3, 3, 2),
    "boxes": np.float32([[0.2, 0.4, 3.1, 2.5]]),
}
CASES = [
    ("Softmax", "x", "y", (7, 11, 13), {}),
    ("Softmax", "x", "y", (7, 11, 13), {"axis": 2}),
    ("LogSoftmax", "x", "y", (7, 12, 13), {"axis": 1}),
    ("Hardmax", "x", "y", (7, 12, 13), {"axis": 1}),
    ("Clip", "x", "y", (7, 10), {"min": -0.5}),
    ("Clip", "x half", "y", (11, 13), {}),
    ("Pad", "x", "y", (7, 10), {"pads": [0, 0, 1, -1, 0, 0, 2, 1], "value": 2.0}),
    ("Pad", "x pads", "y", (11, 18, 21), {"mode": "reflect"}),
    ("Pad", "x pads", "y", (19,), {"mode": "wrap"}),
    ("Slice", "x", "y", (7, 9), {"starts": [1, -3], "ends": [99, -1], "axes": [1, 3]}),
    ("Slice", "x three one last last", "y", (11, 13), {}),
    ("Slice", "x far farther last last", "y", (11, 13), {}),
    ("Split", "x", "y z", (7, 11), {"axis": 1, "split": [1, 2]}),
    ("Split", "x", "y z", (7, 13), {"axis": 2}),
    ("Split", "x parts", "y z", (13, 18), {"axis": 1}),
    ("Split", "x", "y z", (18,), {"axis": 3, "num_outputs": 2}),
    ("Unsqueeze", "x", "y", (7, 11), {"axes": [4, 0]}),
    ("Unsqueeze", "x last", "y", (13,), {}),
    ("ReduceSum", "x", "y", (7, 11), {"axes": [1], "keepdims": 0}),
    ("ReduceSum", "x one", "y", (13,), {}),
    ("ReduceSum", "x", "y", (13,), {"noop_with_empty_axes": 1}),
    ("ReduceMax", "x", "y", (7, 13, 17), {"axes": [1, 3]}),
    ("ReduceL2", "x last", "y", (18,), {}),
    ("TopK", "x", "y z", (7, 9), {"k": 2}),
    ("TopK", "x three", "y z", (10,), {"axis": 2}),
    ("TopK", "x three", "y z", (11,), {"largest": 0}),
    ("Upsample", "x", "y", (7,), {"scales": [1.0, 1.0, 2.0, 3.0]}),
    ("Upsample", "x scales", "y", (9,), {}),
    ("Upsample", "x scales", "y", (9,), {"mode": "linear"}),
    ("Resize", "x scales", "y", (10,), {}),
    ("Resize", "x mixed_scales", "y", (10,), {}),
    ("Resize", "x scales", "y", (10,), {"mode": "linear"}),
    ("Resize", "x nothing scales", "y", (11, 13, 18, 19), {}),
    ("Resize", "x nothing scales", "y", (11, 18), {"mode": "cubic"}),
    (
        "Resize",
        "x nothing scales",
        "y",
        (11,),
        {"coordinate_transformation_mode": "tf_half_pixel_for_nn"},
    ),
    ("BatchNormalization", "x" + " channels" * 4, "y", (7, 9, 14, 15), {}),
    ("PRelu", "x slopes", "y", (7, 9, 16), {}),
    ("Dropout", "x", "y", (7, 10), {"ratio": 0.3}),
    ("Dropout", "x half", "y", (12, 13), {}),
    ("Scatter", "x places updates", "y", (9, 10), {"axis": 2}),
    ("AveragePool", "x", "y", (7, 11, 19), {"kernel_shape": [3, 2], "pads": [1, 1, 1, 0]}),
    ("MaxPool", "x", "y z", (8, 12), {"kernel_shape": [2, 2], "storage_order": 1}),
    (
        "MaxPool",
        "x",
        "y",
        (10, 12, 22),
        {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1},
    ),
    ("GridSample", "x grid", "y", (16,), {"mode": "bicubic"}),
    ("GridSample", "x grid", "y", (20,), {"mode": "cubic"}),
    ("RoiAlign", "x boxes one", "y", (10, 16), {"output_height": 2, "output_width": 3}),
    ("GroupNormalization", "x channels channels", "y", (21,), {"num_groups": 1}),
]


@pytest.mark.parametrize(("op", "inputs", "outputs", "opsets", "attributes"), CASES, ids=str)
def test_each_version_keeps_its_own_meaning(op, inputs, outputs, opsets, attributes, device):
    weights = {name: WEIGHTS[name] for name in inputs.split()[1:]}
    for opset in opsets:
        nodes = [node(op, inputs, outputs, **attributes)]
        compare(make_model(nodes, {"x": X}, outputs, weights, opset), {"x": X}, device=device)


def test_the_first_resize_rounds_by_scales_that_come_in_the_run(device):
    runs = [{"x": X, "s": np.float32([1, 1, *pair])} for pair in ((0.75, 2.5), (2, 0.6))]
    compare(make_model([node("Resize", "x s", "y")], runs[0], "y", opset=10), *runs, device=device)


def test_a_resize_leaves_open_axes_of_unchanged_size_alone(device):
    modes = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "ceil"}
    nodes = [node("Resize", "x nothing nothing sizes", "y", **modes)]
    weights = {"nothing": WEIGHTS["nothing"], "sizes": np.int64([2, 3, 3, 8])}
    compare(make_model(nodes, {"x": list("nchw")}, "y", weights, 11), {"x": X}, device=device)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32])
@pytest.mark.parametrize(("mode", "antialias"), [("linear", 0), ("linear", 1), ("cubic", 1)])
def test_interpolated_integers_keep_their_type(mode, antialias, dtype, device):
    feeds = {"x": np.where(X > 0.5, 255, abs(X) * 90).astype(np.uint8).astype(dtype)}
    nodes = [node("Resize", ["x", "", "s"], "y", mode=mode, antialias=antialias)]
    weights = {"s": np.float32([1, 1, 0.5, 2])}
    got = tensorkiln.build(make_model(nodes, feeds, "y", weights), device=device).run(feeds)["y"]
    if antialias:  # ONNX Runtime's integer kernels clip after each axis.
        feeds = {"x": np.float32(feeds["x"])}
    want = reference(make_model(nodes, feeds, "y", weights), feeds)["y"]
    assert got.dtype == dtype
    limits = np.iinfo(dtype)
    want = np.clip(np.float64(want), limits.min, limits.max)
    np.testing.assert_allclose(got, want, atol=0.501)


def test_a_power_of_float16_keeps_its_whole_exponent(device):
    feeds = {"x": np.float16([-1, -1, 2]), "n": np.int64([4097, 4098, 3])}
    engine = tensorkiln.build(make_model([node("Pow", "x n", "y")], feeds, "y"), device=device)
    np.testing.assert_array_equal(engine.run(feeds)["y"], np.float16([-1, 1, 8]), strict=True)


@pytest.mark.parametrize(
    "drawing",
    [node("Dropout", "x half yes", "y", seed=1), node("RandomUniformLike", "x", "y", seed=1.0)],
)
def test_a_seed_is_said_to_have_no_effect(drawing):
    weights = {"half": np.float32(0.5), "yes": np.bool_(True)}
    with pytest.warns(UserWarning, match="its seed has no effect"):
        tensorkiln.build(make_model([drawing], {"x": X}, "y", weights), device="cpu")


@pytest.mark.parametrize("follows_convolution", [False, True])
def test_a_batch_norm_of_float16_keeps_its_digits_far_from_zero(follows_convolution, device):
    x = np.float16(1000 + 2 * random(2, 8, 5, 5))
    mean, variance = np.float16(1000 + random(8)), np.float16(np.abs(random(8, seed=1)) + 1)
    scale, bias = np.float16(random(8, seed=2)), np.float16(random(8, seed=3))
    weights = {"scale": scale, "bias": bias, "mean": mean, "variance": variance}
    nodes = [node("BatchNormalization", "x scale bias mean variance", "y")]
    if follows_convolution:
        weights["same"] = np.eye(8, dtype=np.float16)[:, :, None, None]
        nodes.insert(0, node("Conv", "x same", "copy"))
        nodes[1].input[0] = "copy"
    got = tensorkiln.build(make_model(nodes, {"x": x}, "y", weights), device=device).run(x)["y"]
    want = (np.float64(x).transpose(0, 2, 3, 1) - mean) / np.sqrt(np.float64(variance) + 1e-5)
    np.testing.assert_allclose(got.transpose(0, 2, 3, 1), want * scale + bias, 1e-3, 1e-3)
