"""FP16 halves the weights, and leaves alone what it would spoil."""

import numpy as np
import pytest

import tensorkiln
from nets import Net, weight_bytes
from support import assert_close, random, reference


def test_weights_halve_and_ports_keep_their_types(device):
    net = Net(x=["n", 16, 6, 6])
    y = net.Relu(net.batch_norm(net.conv("x", 16, 64, 3), 64))
    y = net.Add(y, net.conv(net.MaxPool(y, kernel_shape=[3, 3], pads=[1] * 4), 64, 64, 3))
    y = net.Softmax(net.linear(net.Flatten(net.GlobalAveragePool(y)), 64, 32))
    full, half = (net.check(y, device=device, precision=p) for p in ("fp32", "fp16"))
    assert weight_bytes(half) < 0.52 * weight_bytes(full)


@pytest.mark.parametrize("scale", [1e6, 1e-9])
def test_weights_out_of_range_stay_wide(scale, device):
    net = Net(x=["n", 32])
    net.check(net.MatMul("x", net.weight(32, 32, scale=scale)), device=device, precision="fp16")


def test_squares_do_not_overflow(device):
    net = Net(x=["n", 32])
    y = net.linear(net.Mul(net.linear("x", 32, 32), 400.0), 32, 32)
    y = net.Div(y, net.Sqrt(net.ReduceSum(net.Mul(y, y), [1])))
    net.check(net.linear(y, 32, 32), device=device, precision="fp16")


def linear_attention(style):
    """Its sums reach about 1e6."""
    net = Net(x=["n", 500, 32])
    q, k, v = (net.Relu(net.linear(net.Mul("x", 20.0), 32, 32)) for _ in range(3))
    if style == "padded":
        v = net.Pad(v, [0, 0, 0, 0, 0, 1], 1.0)
        both = net.MatMul(q, net.MatMul(net.Transpose(k, perm=[0, 2, 1]), v))
        y, total = net.Split(both, [32, 1], axis=2, outputs=2)
        y = net.Div(y, net.Add(total, 1e-5))
    else:
        total = net.Einsum(q, net.ReduceSum(k, [1], keepdims=0), equation="nld,nd->nl")
        y = net.Einsum(q, net.Einsum(k, v, equation="nsd,nsv->nvd"), equation="nld,nvd->nlv")
        y = net.Mul(y, net.Unsqueeze(net.Reciprocal(net.Add(total, 1e-5)), [2]))
    return net, net.linear(y, 32, 32)


@pytest.mark.parametrize("style", ["padded", "einsum"])
def test_linear_attention_does_not_overflow(style, device):
    net, y = linear_attention(style)
    net.check(y, device=device, precision="fp16")


def test_box_decoding_keeps_its_digits(device):
    net = Net(x=["n", 32])
    anchors = 3000.3 + np.arange(32, dtype=np.float32)
    boxes = net.Add(net.Sigmoid(net.linear(net.Relu(net.linear("x", 32, 32)), 32, 32)), anchors)
    boxes = net.Concat(boxes, boxes, axis=1)
    net.check(boxes, device=device, precision="fp16", tolerance=1e-6)


def test_positions_keep_their_digits(device):
    net = Net(x=["n", 32], at=(np.int64, ["n", 1]))
    angles = net.MatMul(net.Cast("at", to=1), random(1, 32))
    y = net.linear(net.Mul(net.linear("x", 32, 32), net.Sin(angles)), 32, 32)
    feeds = [{"x": random(2, 32), "at": np.array([[2049], [3001]])}]
    net.check(y, feeds=feeds, device=device, precision="fp16")


def test_float16_model_runs_and_keeps_its_weights(device):
    def make(dtype):
        net = Net(x=(dtype, ["n", 64]))
        first, second = (
            random(64, 64, seed=i).astype(np.float16).astype(dtype) / 8 for i in (1, 2)
        )
        y = net.Add(net.MatMul(net.Softmax(net.MatMul("x", first)), second), "x")
        return net.model(net.Concat(y, "x", axis=1))

    x = random(3, 64, dtype=np.float16)
    engine = tensorkiln.build(make(np.float16), device=device)
    (got,) = engine.run({"x": x}).values()
    (want,) = reference(make(np.float32), {"x": x.astype(np.float32)}).values()
    assert_close(got, want.astype(np.float16), 2e-3)
    assert weight_bytes(engine) < 1.02 * 2 * 64 * 64 * 2
