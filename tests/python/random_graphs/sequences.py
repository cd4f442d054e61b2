"""Recipes of products, norms, reductions and recurrent layers."""

import numpy as np

from .pieces import any_axis, either_order, filled, reshaped, some_axes, swap_last
from .pointwise import activation, affine
from .values import require

REDUCTIONS = "Sum Sum Mean Mean Max Min L1 L2 LogSumExp SumSquare Prod"


def linear(g, x, width):
    y = g.add("MatMul", x, g.normal(x.size(-1), width, scale=x.size(-1) ** -0.5))
    return either_order(g, "Add", y, g.normal(width)) if g.chance() else y


def gemm(g, x, width):
    """On rows that are flattened and restored, as exporters do."""
    depth, is_transposed = x.size(-1), g.between(0, 1)
    weights = g.normal(*[depth, width][:: -1 if is_transposed else 1], scale=depth**-0.5)
    scales = {"alpha": g.pick(1.0, 0.5), "beta": g.pick(1.0, 2.0)}
    rows = g.add("Reshape", x, [-1, depth])
    y = g.add("Gemm", rows, weights, g.normal(width), transB=is_transposed, **scales)
    return reshaped(g, y, g.add("Shape", x, end=-1), [width])


def dense(g, x):
    require(x.size(-1) <= 500)
    y = g.pick(linear, linear, gemm)(g, x, g.pick(1, 3, 8, 16, 33, 64))
    return g.pick(affine, activation)(g, y) if g.chance() else y


def tied_weights(g, x):
    require(x.size(-1) <= 500)
    weights = g.normal(x.size(-1), g.pick(5, 16), scale=x.size(-1) ** -0.5)
    y = affine(g, g.add("MatMul", x, weights))
    return g.add("MatMul", g.add("Tanh", y), g.add("Transpose", weights, perm=[1, 0]))


def product(g, x):
    kind = g.pick("left", "vector", "own", "own", "einsum")
    if kind == "left":
        return g.add("MatMul", g.normal(g.between(1, 4), filled(x).size(-2), scale=0.3), x)
    if kind == "vector":
        return g.add("MatMul", filled(x), g.normal(x.size(-1), scale=0.3))
    other = g.pick(x, *g.pool[-3:])
    if kind == "einsum":
        require(other.shapes == x.shapes)
        equation = g.pick("...ij,...kj->...ik", "...ij,...ik->...kj", "...i,...i->...")
        return g.add("Mul", g.add("Einsum", x, other, equation=equation), 0.1)
    return g.add("Mul", either_order(g, "MatMul", x, swap_last(g, other)), 0.1)


def recurrent(g, x):
    require(x.rank == 3)
    (op, gates), hidden = g.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1)), g.pick(1, 3, 5, 16)
    attributes = {"direction": g.pick("forward", "reverse", "bidirectional"), "hidden_size": hidden}
    if op == "GRU":
        attributes["linear_before_reset"] = g.between(0, 1)
    sides = 2 if attributes["direction"] == "bidirectional" else 1
    shapes = [(gates * hidden, x.size(2)), (gates * hidden, hidden), (2 * gates * hidden,)]
    weights = [g.normal(sides, *shape, scale=0.3) for shape in shapes]
    return g.pick(*g.add(op, x, *weights, outputs=2, **attributes))


def softmax(g, x, axis=None):
    axis = any_axis(g, x) if axis is None else axis
    if g.chance(0.7):
        return g.add("Softmax", x, axis=axis)
    powers = g.add("Exp", g.add("Sub", x, g.add("ReduceMax", x, [axis])) if g.chance(0.7) else x)
    return g.add("Div", powers, g.add("ReduceSum", powers, [axis]))


def mean(g, x, axes):
    if g.chance(0.8):
        return g.add("ReduceMean", x, axes)
    return g.add("Div", g.add("ReduceSum", x, axes), float(np.prod([x.size(a) for a in axes])))


def square(g, x):
    return g.add("Pow", x, 2.0) if g.chance() else g.add("Mul", x, x)


def spelt_norm(g, x):
    axes = [-1] if g.chance() else some_axes(g, x)
    kind = g.pick("centred", "centred", "moments", "rms", "sum")
    centre = mean(g, x, axes)
    top = x if kind == "rms" else g.add("Sub", x, centre)
    if kind == "moments":
        y = g.pick(x, top)
        variance = g.add("Sub", mean(g, square(g, y), axes), square(g, mean(g, y, axes)))
        variance = g.add("Relu", variance) if g.chance() else variance
    else:
        variance = mean(g, square(g, top), axes)
    deviation = g.add("Sqrt", g.add("Add", variance, 0.05))
    if kind != "sum" and g.chance():
        return g.add("Div", top, deviation)
    factor = g.add("Reciprocal", deviation) if g.chance() else g.add("Div", 1.0, deviation)
    factor = g.add("Mul", factor, g.normal(x.size(-1))) if g.chance() else factor
    if kind != "sum":
        return either_order(g, "Mul", top, factor)
    offset = g.add("Sub", g.normal(x.size(-1)), g.add("Mul", centre, factor))
    return g.add("Add", g.add("Mul", x, factor), offset)


def normalise(g, x):
    kind = g.pick("Layer", "RMS", "Instance", "log", "spelt", "spelt", "spelt")
    if kind == "log":
        return g.add("LogSoftmax", x, axis=any_axis(g, x))
    if kind == "spelt":
        y = spelt_norm(g, filled(x))
    else:
        parameters = g.normal(1 if kind == "RMS" else 2, x.size(1 if kind == "Instance" else -1))
        y = g.add(f"{kind}Normalization", x, *parameters, epsilon=0.05)
    return affine(g, y) if g.chance() else y


def reduce(g, x):
    if g.chance(0.2):
        flags = {"exclusive": g.between(0, 1), "reverse": g.between(0, 1)}
        return g.add("CumSum", x, any_axis(g, x), **flags)
    op = "Reduce" + g.pick(*REDUCTIONS.split())
    x = g.add("Cos", x) if op == "ReduceProd" else x
    for _ in range(g.pick(1, 1, 2)):
        x = g.add(op, x, some_axes(g, x), keepdims=g.between(0, 1))
    return x


RECIPES = [dense, dense, dense, tied_weights, product, recurrent, softmax, normalise, normalise]
RECIPES += [reduce, reduce]
