"""Seeded models of many independent, oddly shaped layers, for the GPU's matrix kernels."""

import math
from random import Random

import numpy as np

from support import make_model, node, random


class Layers:
    """Each method of KINDS adds one branch, with an input and an output of its own."""

    def __init__(self, seed):
        self.choices = Random(seed)
        self.nodes, self.inputs, self.outputs, self.weights = [], {}, [], {}

    def pick(self, *options):
        return self.choices.choice(options)

    def model(self):
        return make_model(self.nodes, self.inputs, self.outputs, self.weights, opset=20)

    def feed(self, batch):
        return {
            name: random(*(batch if size == "batch" else size for size in shape), seed=seed)
            for seed, (name, shape) in enumerate(self.inputs.items())
        }

    def input(self, *shape):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = ["batch", *shape]
        return name

    def constant(self, array):
        name = f"w{len(self.weights)}"
        self.weights[name] = np.asarray(array)
        return name

    def weight(self, *shape, fan_in=1):
        return self.constant(random(*shape, seed=len(self.weights)) * np.float32(fan_in**-0.5))

    def op(self, kind, *inputs, **attributes):
        self.nodes.append(node(kind, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def reshape(self, x, *shape):
        return self.op("Reshape", x, self.constant(shape))

    def conv(self, x, channels, filters, kernel=(1, 1), group=1, **attributes):
        depth = channels // group
        weights = self.weight(filters, depth, *kernel, fan_in=depth * math.prod(kernel))
        bias = [self.weight(filters, fan_in=9)] * self.pick(0, 1, 1, 1)
        return self.op("Conv", x, weights, *bias, group=group, **attributes)

    def linear(self, x, depth, width):
        product = self.op("MatMul", x, self.weight(depth, width, fan_in=depth))
        return self.op("Add", product, self.weight(width, fan_in=9))

    def rounded(self, x, scale, zero):
        coding = self.constant(np.float32(scale)), self.constant(zero)
        codes = self.op("QuantizeLinear", x, *coding, axis=0)
        return self.op("DequantizeLinear", codes, *coding, axis=0)

    def byte_conv(self, x, channels, filters, size, stride=1):
        fan_in = channels * size * size
        steps = fan_in**-0.5 / self.pick(40, np.linspace(30, 50, filters))
        zero = np.zeros(np.shape(steps), np.int8)
        weights = self.rounded(
            self.weight(filters, channels, size, size, fan_in=fan_in), steps, zero
        )
        window = {"pads": [size // 2] * 4, "strides": [stride] * 2}
        return self.op("Conv", x, weights, self.weight(filters, fan_in=9), **window)

    def rectified_bytes(self, x):
        return self.rounded(self.op("Relu", x), 0.03, np.uint8(0))

    def quantised(self):
        """Residual blocks on bytes, as Q/DQ. They are not among KINDS, whose results are floats."""
        wide, narrow, side = self.pick(64, 96, 256), self.pick(32, 48, 64, 72), self.pick(5, 9, 23)
        x = self.rounded(self.input(wide, side, side), 0.03, np.int8(0))
        for stride in (1, 2, 1):
            y = self.rectified_bytes(self.byte_conv(x, wide, narrow, 3, stride))
            if stride > 1:
                x = self.rounded(self.byte_conv(x, wide, wide, 1, stride), 0.04, np.int8(0))
            x = self.rectified_bytes(self.op("Add", self.byte_conv(y, narrow, wide, 1), x))
        self.outputs.append(self.byte_conv(x, wide, 24, 1))

    def activated(self, x):
        kind = self.pick("Identity", "Relu", "Relu", "Gelu", "HardSwish", "silu")
        return self.op("Mul", x, self.op("Sigmoid", x)) if kind == "silu" else self.op(kind, x)

    def end_picture(self, x, channels, rank=2):
        """A last layer stores float32, so another must follow the one under test."""
        self.outputs.append(self.conv(self.op("Abs", x), channels, 8, [1] * rank))

    def window(self, rank):
        kernel = [self.pick(1, 2, 3, 3, 5 if rank < 3 else 1) for _ in range(rank)]
        dilations = [self.pick(1, 1, 2) for _ in range(rank)]
        extents = [(k - 1) * d + 1 for k, d in zip(kernel, dilations)]
        sizes = [extent + self.choices.randrange(14 if rank < 3 else 3) for extent in extents]
        return sizes, {
            "kernel": kernel,
            "dilations": dilations,
            "strides": [self.pick(1, 1, 1, 2, 3) for _ in range(rank)],
            "pads": [self.pick(0, 1, 2) for _ in range(2 * rank)],
        }

    def convolution(self):
        rank, group = self.pick(1, 2, 2, 2, 2, 3), self.pick(1, 1, 1, 2, 8)
        channels = group * self.pick(4, 5, 8, 24, 64 // group, 72 // group)
        filters = group * self.pick(3, 8, 24, 136 // group)
        sizes, window = self.window(rank)
        y = self.conv(self.input(channels, *sizes), channels, filters, group=group, **window)
        if self.pick(False, False, True):
            y = self.op("Mul", y, self.input(self.pick(1, filters), *[1] * rank))
        self.end_picture(self.activated(y), filters, rank)

    def grouped(self):
        group, (sizes, window) = self.pick(4, 6, 16), self.window(2)
        channels, filters = group * self.pick(2, 4, 12), group * self.pick(4, 6, 8)
        y = self.conv(self.input(channels, *sizes), channels, filters, group=group, **window)
        self.end_picture(self.activated(y), filters)

    def depthwise(self):
        channels, (sizes, window) = self.pick(5, 6, 24, 72), self.window(2)
        y = self.conv(self.input(channels, *sizes), channels, channels, group=channels, **window)
        self.end_picture(self.activated(y), channels)

    def transposed(self):
        """Most give whole cells of pixels. An extra one at the end leaves a part of a cell."""
        channels, filters, rank = self.pick(6, 16, 72), self.pick(5, 24), self.pick(1, 2, 2, 2)
        strides = [self.pick(1, 2, 2, 3) for _ in range(rank)]
        overlaps = [self.pick(0, 1, 2, 3) * self.pick(0, 1, 1) for _ in range(rank)]
        fronts = [self.choices.randint(0, overlap) for overlap in overlaps]
        backs = [overlap - front for overlap, front in zip(overlaps, fronts)]
        backs[0] *= self.pick(0, 1, 1, 1)
        x = self.input(channels, *[self.pick(3, 5), self.pick(5, 16)][-rank:])
        weights = self.weight(channels, filters, *np.add(strides, overlaps), fan_in=channels)
        window = {"strides": strides, "pads": fronts + backs}
        y = self.op("ConvTranspose", x, weights, self.weight(filters), **window)
        self.end_picture(self.activated(y), filters, rank)

    def residual(self):
        """Two blocks, one with a shortcut to fold, that end in parts of one Concat."""
        channels, width, strides = self.pick(24, 64), self.pick(40, 128), [self.pick(1, 2)] * 2
        x = self.input(channels, self.pick(9, 30), self.pick(13, 31))
        y = self.op("Relu", self.conv(x, channels, 32, (3, 3), pads=[1] * 4, strides=strides))
        shortcut = self.conv(x, channels, width, strides=strides)
        y = self.op("Relu", self.op("Add", self.conv(y, 32, width), shortcut))
        z = self.activated(self.op("Add", self.conv(y, width, width, (3, 3), pads=[1] * 4), y))
        self.outputs.append(self.conv(self.op("Concat", y, z, axis=1), 2 * width, 8))

    def chain(self):
        """A layer whose results stay in registers for the 1x1 layer after it."""
        hidden, width = self.pick(32, 64, 96, 128), self.pick(2, 40, 144, 256)
        size, kernel = [self.pick(9, 30), self.pick(13, 31)], self.pick(1, 3, 3)
        window = {"kernel": [kernel] * 2, "pads": [kernel // 2] * 4}
        x = self.conv(self.input(8, *size), 8, width)
        y = self.conv(self.input(24, *size), 24, hidden, **window)
        y = self.conv(self.activated(y), hidden, width)
        self.end_picture(self.op("Add", self.op("Relu", y), x), width)
        z = self.activated(self.conv(self.input(64, *size), 64, hidden, **window))
        self.outputs.append(self.conv(z, hidden, width))

    def stem(self):
        channels, filters = self.pick(1, 3, 3, 4), self.pick(16, 24, 64, 96)
        kernel, stride, pad = self.pick((3, 1, 1), (3, 2, 0), (5, 2, 2), (7, 2, 3), (8, 8, 0))
        x = self.input(channels, self.pick(24, 37), self.pick(32, 51))
        if self.pick(False, True):
            x = self.op("Sub", x, self.weight(channels, 1, 1))
        y = self.conv(x, channels, filters, [kernel] * 2, strides=[stride] * 2, pads=[pad] * 4)
        y, size = self.activated(y), self.pick(0, 2, 3, 3)
        if size:
            pool = {"pads": [self.pick(0, size - 2)] * 4, "ceil_mode": self.pick(0, 1)}
            y = self.op("MaxPool", y, kernel_shape=[size] * 2, strides=[2, 2], **pool)
        self.outputs.append(self.conv(y, filters, 8))

    def pooled_stem(self):
        """The usual start of a classifier, in pictures wider than a tile."""
        channels, filters, kernel = self.pick(1, 3, 4), self.pick(24, 64, 96), self.pick(3, 5, 7)
        x = self.input(channels, self.pick(19, 40), self.pick(37, 150, 261))
        window = {"strides": [self.pick(1, 2, 2), 2], "pads": [self.pick(0, kernel // 2)] * 4}
        y = self.activated(self.conv(x, channels, filters, [kernel] * 2, **window))
        pool = {"pads": [self.pick(0, 1)] * 4, "ceil_mode": self.pick(0, 1)}
        y = self.op("MaxPool", y, kernel_shape=[3, 3], strides=[2, 2], **pool)
        self.outputs.append(self.conv(y, filters, 8))

    def bottleneck(self):
        channels, hidden = self.pick(16, 24), self.pick(40, 96)
        kernel, stride = self.pick(3, 3, 5), self.pick(1, 2)
        x = self.input(channels, self.pick(50, 75), self.pick(57, 64))
        window = {"strides": [stride] * 2, "pads": [kernel // 2] * 4}
        y = self.activated(self.conv(x, channels, hidden))
        y = self.activated(self.conv(y, hidden, hidden, [kernel] * 2, hidden, **window))
        y = self.conv(y, hidden, channels)
        self.end_picture(self.op("Add", y, x) if stride == 1 else y, channels)

    def gate(self):
        """Squeeze-and-excite, through convolutions or through matrices and views."""
        channels, hidden = self.pick(6, 40, 144, 520), self.pick(1, 6, 20, 70)
        x = self.conv(self.input(8, self.pick(2, 7, 23), self.pick(7, 30)), 8, channels)
        y = self.op("GlobalAveragePool", x)
        if self.pick(False, True):
            y = self.conv(self.activated(self.conv(y, channels, hidden)), hidden, channels)
        else:
            hidden += 4  # A shallower MatMul would stay in float32.
            y = self.activated(self.linear(self.reshape(y, 0, -1), channels, hidden))
            y = self.reshape(self.linear(y, hidden, channels), 0, -1, 1, 1)
        y = self.op("Mul", self.op(self.pick("Sigmoid", "HardSigmoid"), y), x)
        if self.pick(False, True):
            y = self.op("Add", y, self.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4))
        self.end_picture(y, channels)

    def matmul(self):
        rows, depth, width = self.pick(1, 7, 136), self.pick(3, 24, 70, 520), self.pick(1, 9, 200)
        if self.pick(False, True):
            y = self.linear(self.input(rows, depth), depth, width)
        else:
            a = self.pick(
                lambda: self.input(3, rows, depth),
                lambda: self.op("Transpose", self.input(3, depth, rows), perm=[0, 1, 3, 2]),
            )()
            y = self.op("MatMul", a, self.input(self.pick(1, 3), depth, width))
        self.outputs.append(self.linear(self.op("Abs", self.activated(y)), width, 8))

    def attention(self):
        self.attend(self.pick(5, 64, 130, 197), self.pick(2, 3), self.pick(32, 40, 64), 48)

    def short_attention(self):
        """Enough heads over few enough tokens that one kernel takes the projection too."""
        self.attend(self.pick(7, 49, 70, 128), 12, self.pick(32, 64), self.pick(48, 328))

    def attend(self, tokens, heads, depth, width):
        x = self.input(tokens, width)

        def projected(*perm):
            split = self.reshape(self.linear(x, width, heads * depth), 0, 0, heads, depth)
            return self.op("Transpose", split, perm=perm)

        scores = self.op("MatMul", projected(0, 2, 1, 3), projected(0, 2, 3, 1))
        scores = self.op("Mul", scores, self.constant(np.float32(depth**-0.5)))
        mask = self.pick(None, "keys", "pairs", "causal")
        if mask == "causal":
            later = np.triu(np.full((tokens, tokens), -np.inf, np.float32), 1)
            scores = self.op("Add", scores, self.constant(later))
        elif mask:
            scores = self.op("Add", scores, self.input(1, 1 if mask == "keys" else tokens, tokens))
        y = self.op("MatMul", self.op("Softmax", scores, axis=-1), projected(0, 2, 1, 3))
        y = self.reshape(self.op("Transpose", y, perm=[0, 2, 1, 3]), 0, 0, heads * depth)
        self.outputs.append(self.linear(y, heads * depth, 8))

    def slice(self, x, axis, start, end, step=1):
        return self.op("Slice", x, *(self.constant([n]) for n in (start, end, axis, step)))

    def formula(self):
        """Steps that move and combine elements, around one that must stay apart."""
        lines, length = self.pick(9, 40), self.pick(12, 36)
        x = self.op("Softmax", self.input(lines, length))
        left, right = self.slice(x, 2, 0, length // 3), self.slice(x, 2, -1, -99, -3)
        y = self.op("Mul", self.op("Sub", left, right), self.weight(lines, 1))
        y = self.op("Concat", y, self.op("Sigmoid", y), self.input(lines, 5), axis=2)
        y = self.op("Transpose", self.reshape(y, 0, -1, lines), perm=[0, 2, 1])
        z = self.op("Expand", self.input(1, 1), self.constant([1, lines, 3]))
        self.outputs.append(self.op("Concat", self.activated(y), z, axis=2))

    def formula_in_runs(self):
        """The same where whole runs of the last axis stay together."""
        lines, length = self.pick(4, 6), self.pick(8, 12, 32)
        x = self.op("Softmax", self.input(lines, 3, 2 * length))
        y = self.op("Concat", self.slice(x, 1, 1, lines), self.slice(x, 1, 0, 1), axis=1)
        y = self.op("Transpose", self.slice(y, 3, length, 2 * length), perm=[0, 2, 1, 3])
        y = self.op("Add", self.reshape(y, 0, -1, length), self.input(3 * lines, 1))
        self.outputs.append(self.op("Concat", y, self.op("Mul", y, self.weight(length)), axis=2))

    def formula_of_rows(self):
        """Rows that are scaled by their own reductions, and those reductions read as one row."""
        lines, length = self.pick(8, 11), self.pick(6, 12, 32, 64)
        x = self.op("Softmax", self.input(lines, 2 * length))

        def reduced(kind, y):
            return self.op(kind, self.op("Mul", y, y), self.constant([-1]))

        y = self.slice(x, 2, length, 2 * length)
        size = self.op("Sqrt", reduced(self.pick("ReduceSum", "ReduceMean", "ReduceMax"), y))
        self.outputs.append(self.op("Div", y, self.op("Add", size, self.input(lines, 1))))
        totals = self.reshape(reduced("ReduceSum", self.slice(x, 2, 0, 4)), 0, lines)
        self.outputs.append(self.op("Mul", totals, self.input(lines)))

    def pool(self):
        channels, kernel = self.pick(6, 24), [self.pick(2, 3, 5), self.pick(1, 3)]
        x = self.conv(self.input(8, self.pick(6, 13), self.pick(7, 16)), 8, channels)
        window = {
            "kernel_shape": kernel,
            "strides": [self.pick(1, 2), self.pick(1, 2)],
            "pads": [self.pick(0, size // 2) for size in kernel * 2],
            "ceil_mode": self.pick(0, 1),
        }
        self.end_picture(self.op("MaxPool", x, **window), channels)
        average = self.op("AveragePool", x, count_include_pad=self.pick(0, 1), **window)
        self.end_picture(average, channels)

    def norm(self):
        rows, length = self.pick(1, 37), self.pick(8, 96, 200, 768)
        x = self.linear(self.input(rows, 8), 8, length)
        parameters = [self.weight(length) for _ in range(self.pick(1, 2))]
        y = self.op("LayerNormalization", x, *parameters)
        self.outputs.append(self.linear(self.op("Abs", y), length, 8))


KINDS = (
    "convolution",
    "grouped",
    "depthwise",
    "transposed",
    "residual",
    "chain",
    "stem",
    "pooled_stem",
    "bottleneck",
    "gate",
    "matmul",
    "attention",
    "short_attention",
    "formula",
    "formula_in_runs",
    "formula_of_rows",
    "pool",
    "norm",
)


def random_layers(kinds, count, seed=0):
    layers = Layers(seed)
    for kind in kinds:
        for _ in range(count):
            getattr(layers, kind)()
    return layers
