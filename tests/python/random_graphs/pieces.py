"""What recipes are written with. A recipe takes a Draft and a float32 Value, and gives another."""

import numpy as np
from onnx import TensorProto

from .values import require

END = 2**63 - 1


def any_axis(g, x):
    require(x.rank)
    return g.between(-x.rank, x.rank - 1)


def some_axes(g, x):
    require(x.rank)
    return g.rng.permutation(x.rank)[: g.between(1, x.rank)].tolist()


def filled(x):
    require(all(array.size for array in x.arrays))
    return x


def weight_like(g, x):
    """A constant that broadcasts into x, often along one axis alone."""
    only = g.between(-x.rank, x.rank)
    keeps = [i == only if only >= 0 else g.chance() for i in range(x.rank)]
    shape = [size if size and keep else 1 for size, keep in zip(x.shape, keeps)]
    shape = shape[g.between(0, x.rank) if g.chance() else 0 :]
    return g.normal(*shape) if g.chance(0.9) else np.full(shape, g.pick(0, 1, 0.7), np.float32)


def size_of(g, x, axis):
    return g.add("Gather", g.add("Shape", x), [axis])


def count_to(g, size):
    return g.add("Range", 0, g.add("Squeeze", size), 1)


def reshaped(g, x, *sizes):
    return g.add("Reshape", x, g.add("Concat", *sizes, axis=0), allowzero=1)


def either_order(g, op, a, b):
    return g.add(op, *((a, b) if g.chance() else (b, a)))


def above(g, x):
    """Compares with a threshold in the widest gap between the middle values."""
    ranked = np.sort(np.concatenate([[-0.5, 0.5], *(array.ravel() for array in x.arrays)]))
    middle = ranked[len(ranked) // 8 : len(ranked) - len(ranked) // 8]
    at = np.diff(middle).argmax()
    return g.add("Greater", x, float(middle[at : at + 2].mean()))


def as_float(g, x):
    return g.add("Cast", x, to=TensorProto.FLOAT)


def swap_last(g, x):
    require(x.rank >= 2)
    return g.add("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
