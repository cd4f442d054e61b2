"""Small networks for the tests of INT8 and of the accuracy guard. Each: a Net and its output."""

import re

import numpy as np

from nets import Net
from support import random


def residual_network():
    net = Net(x=["n", 3, 12, 12])
    x = net.Relu(net.conv("x", 3, 16, 3, name="stem"))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = net.Relu(net.Add(net.conv(net.Relu(net.conv(x, 16, 16, 3)), 16, 16, 3), x))
    main = net.conv(net.Relu(net.conv(x, 16, 16, 3, strides=[2, 2])), 16, 32, name="widen")
    x = net.Relu(net.Add(main, net.conv(x, 16, 32, strides=[2, 2], name="shortcut")))
    x = net.Flatten(net.GlobalAveragePool(x))
    return net, net.Gemm(x, net.weight(32, 10), net.weight(10), name="head")


def mobile_network():
    net = Net(x=["n", 8, 9, 9])
    x = net.conv("x", 8, 16)
    wide = net.Clip(net.conv(x, 16, 48), 0.0, 6.0)
    wide = net.HardSwish(net.conv(wide, 48, 48, 3, group=48))
    gate = net.Sigmoid(net.conv(net.GlobalAveragePool(wide), 48, 48))
    return net, net.conv(net.Add(net.conv(net.Mul(wide, gate), 48, 16), x), 16, 24, 3)


def branching_network():
    net = Net(x=["n", 8, 8, 8])
    x = net.conv("x", 8, 32, 3, auto_pad="SAME_UPPER", pads=None)
    x = net.Mul(x, net.Sigmoid(x))
    left, right = net.Split(x, axis=1, num_outputs=2, outputs=2)
    small = net.LeakyRelu(net.conv(right, 16, 32, 3, strides=[2, 2], group=2))
    large = net.Resize(small, "", np.float32([1, 1, 2, 2]), mode="nearest")
    joined = net.conv(net.Concat(left, large, axis=1), 48, 64, 3, dilations=[2, 2])
    return net, net.ConvTranspose(joined, net.weight(64, 64, 2, 2, scale=0.1), strides=[2, 2])


def encoder():
    """One channel of the norm is far wider than the others, as in trained transformers."""
    net = Net(x=["n", 6, 32])
    gain = np.ones(32, np.float32)
    gain[5] = 30
    x = net.LayerNormalization("x", gain)
    weights = random(32, 64, seed=1) / gain[:, None] / 6
    hidden = net.Relu(net.Add(net.MatMul(x, weights), net.weight(64)))
    return net, net.Tanh(net.Add(net.linear(hidden, 64, 32), "x"))


NETWORKS = (residual_network, mobile_network, branching_network, encoder)


def samples(net, count=16, seed=50):
    shape = net.inputs["x"][1:]
    return [{"x": random(1, *shape, seed=seed + i)} for i in range(count)]


def layer_types(engine):
    """By each Conv's and MatMul's name, the type of the tensor that it multiplies."""
    lines = [line for line in engine.graph().splitlines() if " = " in line or "region" in line]
    types = {}
    for line in lines:
        for value, dtype in re.findall(r"(%\d+): (\w+)", line):
            types[value] = dtype
    layers = (re.search(r'= (?:Conv|MatMul)\((%\d+).*"(.*)"', line) for line in lines)
    return {layer[2]: types[layer[1]].removeprefix("u") for layer in layers if layer}
