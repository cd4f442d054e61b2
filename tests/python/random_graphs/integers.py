"""Recipes that start from a further input of integers, and quantised layers."""

import numpy as np
from onnx import helper

from . import images, movement
from .pieces import any_axis, as_float, either_order, some_axes
from .values import require

TYPES = [np.int8, np.uint8, np.int16, np.int32, np.int32, np.uint32, np.int64, np.int64]


def integers(g, dtype, low, high, shape=None):
    return g.add_input(shape, lambda dims: np.asarray(g.rng.integers(low, high, dims), dtype))


def cast(g, x, dtype):
    return g.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def integer_step(g, x):
    number = np.asarray(g.pick(0, 1, 2, 3, 7, -1, -3)).astype(x.dtype)
    kind = g.pick("binary", "binary", "binary", "move", "cast", "unary", "reduce", "choose")
    if kind == "binary":
        op = g.pick("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "BitwiseAnd", "BitwiseXor")
        return either_order(g, op, x, g.pick(number, number, x))
    if kind == "move":
        return g.pick(*movement.ANY_TYPE)(g, x)
    if kind == "cast":
        return cast(g, cast(g, x, g.pick(bool, *TYPES)), g.pick(*TYPES))
    if kind == "unary":
        return g.add(g.pick("Neg", "Abs", "Sign", "BitwiseNot"), x)
    if kind == "choose":
        return g.add(
            "Where", g.add(g.pick("Equal", "Less", "GreaterOrEqual"), x, number), number, x
        )
    require(all(np.all(np.abs(array.astype(np.float64)) < 1000) for array in x.arrays))
    if g.chance(0.3):
        return g.add("ArgMax", x, axis=any_axis(g, x), select_last_index=g.between(0, 1))
    return g.add(g.pick("ReduceSum", "ReduceMax", "ReduceMin"), x, some_axes(g, x))


def integer_arithmetic(g, x):
    y = integers(g, g.pick(*TYPES), -9, 10)
    for _ in range(g.between(1, 5)):
        y = integer_step(g, y)
    if y not in g.inputs:
        g.exposed.append(y)
    y = g.add("Tanh", g.add("Mul", as_float(g, y), 0.1))
    return g.add("Add", x, y) if y.shapes == x.shapes else y


def embed(g, _):
    require(g.depth == 0)
    ids = integers(g, g.pick(np.int32, np.int64), -3, 40, g.declared[g.inputs[0].name][:2])
    table = g.normal(40, g.pick(8, 16, 19))
    y = g.add("Gather", table, ids)
    if g.chance(0.7):
        return y
    return g.add("MatMul", g.add("Mul", y, 0.2), g.add("Transpose", table, perm=[1, 0]))


def picture(g, _):
    y = as_float(g, integers(g, np.uint8, 0, 256))
    y = images.resize(g, y) if g.chance(0.7) else y
    return g.add("Sub", g.add(*g.pick(("Mul", y, 2 / 255), ("Div", y, 127.5))), 1.0)


def decoded_weights(g, shape, axis):
    codes = g.rng.integers(-127, 128, shape).astype(np.int8)
    step = (codes.size / shape[axis]) ** -0.5 / 70
    steps = np.float32(step * g.rng.uniform(0.5, 1.5, g.pick((), shape[axis])))
    return g.add("DequantizeLinear", codes, steps, np.zeros_like(steps, np.int8), axis=axis)


def rounded(g, x):
    """Rounding to a code is a decision, which only INT8's tolerance allows for."""
    require(g.precision == "int8")
    dtype = g.pick(np.uint8, np.int8)
    largest = max(np.abs(array).max(initial=0.1) for array in x.arrays)
    grid = np.float32(largest / 120), dtype(g.pick(0, 0, 5) + 128 * (dtype == np.uint8))
    return g.add("DequantizeLinear", g.add("QuantizeLinear", x, *grid), *grid)


def quantised_layer(g, x):
    if g.precision == "int8" and g.chance(0.8):
        x = rounded(g, x)
    else:
        codes = integers(g, np.uint8, 0, 256)
        x = g.add("DequantizeLinear", codes, np.float32(0.02), np.uint8(g.pick(0, 128, 117)))
    width = g.pick(3, 16, 32)
    if x.rank == 4 and g.chance(0.8):
        attributes, groups = images.window(g, 2), g.pick(1, 1, x.size(1))
        width = width if groups == 1 else groups
        weights = decoded_weights(g, (width, x.size(1) // groups, *attributes["kernel_shape"]), 0)
        y = g.add("Conv", x, weights, g.normal(width), group=groups, **attributes)
    else:
        y = g.add("MatMul", x, decoded_weights(g, (x.size(-1), width), 1))
    y = g.add("Relu", y) if g.chance() else y
    return rounded(g, y) if g.precision == "int8" and g.chance() else y


RECIPES = [integer_arithmetic, integer_arithmetic, embed, picture, quantised_layer]
