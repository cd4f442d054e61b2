"""Random graphs give the same results with and without the passes."""

from random import Random

import numpy as np
import pytest

import tensorkiln
from nets import Net
from support import random

BATCH = 5  # No other size is a multiple of it, so it shows which axes are open.


class Grower:
    """Adds random operators to a net. A tensor is a name with its shape at a batch of 5."""

    def __init__(self, seed):
        self.rng = Random(seed)
        shape = [self.rng.choice([BATCH, BATCH, 1]), *self.rng.choices([1, 2, 3, 4, 6], k=3)]
        self.net = Net(x=["n" if size == BATCH else size for size in shape])
        self.tensors = [("x", shape)]

    def constant(self, shape):
        kind = self.rng.random()
        if kind < 0.3:
            return self.rng.choice([0.0, 1.0, 0.5, -1.5, 2.0])
        axis = self.rng.randrange(len(shape))
        kept = [s if s % BATCH and (i == axis or kind > 0.8) else 1 for i, s in enumerate(shape)]
        return random(*kept[self.rng.randrange(axis + 1) :], seed=self.rng.randrange(3))

    def fixed_axis(self, shape):
        return self.rng.choice([i for i, size in enumerate(shape) if size % BATCH] or [None])

    def partner(self, accepts):
        return self.rng.choice([t for t in self.tensors if accepts(t[1])])

    def unary(self, x, shape):
        op = self.rng.choice(["Relu", "Sigmoid", "Tanh", "Neg", "Abs", "HardSwish", "Softsign"])
        return getattr(self.net, op)(x), shape

    def with_constant(self, x, shape):
        op = self.rng.choice(["Add", "Add", "Mul", "Mul", "Sub", "Max", "Min"])
        return getattr(self.net, op)(*self.rng.sample([x, self.constant(shape)], 2)), shape

    def binary(self, x, shape):
        def fits(other):
            return len(other) <= len(shape) and all(
                a in (1, b) for a, b in zip(other[::-1], shape[::-1])
            )

        operands = self.rng.sample([x, self.partner(fits)[0]], 2)
        return getattr(self.net, self.rng.choice(["Add", "Mul", "Sub", "Max"]))(*operands), shape

    def transpose(self, x, shape):
        perm = self.rng.sample(range(len(shape)), len(shape))
        return self.net.Transpose(x, perm=perm), [shape[axis] for axis in perm]

    def reshape(self, x, shape):
        new = list(shape)
        for _ in range(self.rng.randint(1, 2)):
            at = self.rng.randrange(len(new))
            if len(new) > 4 or (len(new) > 2 and self.rng.random() < 0.5):
                new[at : at + 2] = [int(np.prod(new[at : at + 2]))]
            else:
                factor = self.rng.choice([f for f in (1, 2, 3) if new[at] % f == 0])
                new[at : at + 1] = self.rng.sample([factor, new[at] // factor], 2)
        return self.net.Reshape(x, [size if size % BATCH else -1 for size in new]), new

    def concat(self, x, shape):
        axis = self.fixed_axis(shape)
        parts = [x, self.partner(lambda other: other == shape)[0]]
        if axis is None or shape[axis] > 12:
            return x, shape
        return self.net.Concat(*parts, axis=axis), resized(shape, axis, 2 * shape[axis])

    def slice(self, x, shape):
        axis = self.fixed_axis(shape)
        if axis is None:
            return x, shape
        size = self.rng.choice([s for s in (1, 2, 3, 4, 6) if s <= shape[axis]])
        begin = self.rng.randint(0, shape[axis] - size)
        return self.net.Slice(x, [begin], [begin + size], [axis]), resized(shape, axis, size)

    def pad(self, x, shape):
        axis = self.fixed_axis(shape)
        if axis is None or (shape[axis] + 2) % BATCH == 0:
            return x, shape
        pads = self.rng.choice([[1, 1], [0, 2]])
        return self.net.Pad(x, pads, 0.0, [axis]), resized(shape, axis, shape[axis] + 2)

    def expand(self, x, shape):
        new = [2 if size == 1 else 1 for size in shape]
        return self.net.Expand(x, new), [a * b for a, b in zip(shape, new)]

    def reduce(self, x, shape):
        axis = self.rng.randrange(len(shape))
        op = self.rng.choice(["ReduceMean", "ReduceSum", "ReduceMax"])
        return getattr(self.net, op)(x, [axis]), resized(shape, axis, 1)

    def softmax(self, x, shape):
        return self.net.Softmax(x, axis=self.rng.randrange(len(shape))), shape

    def norm(self, x, shape):
        if shape[-1] % BATCH == 0:
            return x, shape
        return self.net.LayerNormalization(x, random(shape[-1]), epsilon=0.1), shape

    def linear(self, x, shape):
        if shape[-1] % BATCH == 0:
            return x, shape
        width = self.rng.choice([1, 4, 6, 16])
        return self.net.linear(x, shape[-1], width), resized(shape, len(shape) - 1, width)

    def conv(self, x, shape):
        if len(shape) != 4 or shape[1] % BATCH == 0:
            return x, shape
        width = self.rng.choice([1, 4, 16])
        return self.net.conv(x, shape[1], width, self.rng.choice([1, 3])), resized(shape, 1, width)

    def pool(self, x, shape):
        if len(shape) != 4:
            return x, shape
        op = getattr(self.net, self.rng.choice(["MaxPool", "AveragePool"]))
        return op(x, kernel_shape=[3, 3], pads=[1] * 4), shape

    def attention(self, x, shape):
        k, v = (self.partner(lambda other: other == shape)[0] for _ in range(2))
        perm = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        scores = self.net.MatMul(self.net.Tanh(x), self.net.Transpose(k, perm=perm))
        for _ in range(self.rng.randrange(3)):
            scores, _ = self.with_constant(scores, [*shape[:-1], shape[-2]])
        return self.net.MatMul(self.net.Softmax(scores), v), shape

    def grow(self):
        steps = [self.unary, self.with_constant, self.binary, self.transpose, self.reshape] * 2
        steps += [self.concat, self.slice, self.pad, self.expand, self.reduce, self.softmax]
        steps += [self.norm, self.linear, self.conv, self.conv, self.pool, self.attention]
        for _ in range(self.rng.randint(4, 30)):
            source = self.rng.choice([self.tensors[-1]] * 3 + self.tensors[-4:])
            grown = self.rng.choice(steps)(*source)
            if np.prod(grown[1]) < 20_000:
                self.tensors.append(grown)
        results = {self.tensors[-1][0], self.rng.choice(self.tensors)[0]}
        return self.net.model(*(self.net.Identity(name) for name in sorted(results)))


def resized(shape, axis, size):
    return [*shape[:axis], size, *shape[axis + 1 :]]


@pytest.mark.parametrize("first", range(0, 600, 100))
def test_passes_change_no_result(first):
    for seed in range(first, first + 100):
        check_seed(seed)


def check_seed(seed):
    grower = Grower(seed)
    model = grower.grow()
    plain = tensorkiln.build(model, device="cpu", unoptimized=True)
    engine = tensorkiln.build(model, device="cpu")
    for batch in (BATCH, 1):
        feeds = grower.net.feeds(batch)
        want = plain.run(feeds)
        for name, got in engine.run(feeds).items():
            margin = 1e-4 * max(1, np.abs(want[name]).max())
            assert got.shape == want[name].shape, f"seed {seed}"
            np.testing.assert_allclose(got, want[name], atol=margin, err_msg=f"seed {seed}")
