"""Recipes of elementwise arithmetic."""

from math import pi

import numpy as np

from .pieces import above, any_axis, as_float, count_to, either_order, size_of, weight_like
from .values import require

PLAIN = (
    "Relu Relu Relu Tanh Sigmoid LeakyRelu HardSwish HardSigmoid Elu Softplus Neg Exp Sin Cos Abs "
    "Gelu Mish Selu Celu Softsign Erf Atan Asinh"
)


def plain_activation(g, x):
    return g.add(g.pick(*PLAIN.split()), x)


def clamp(g, x):
    for _ in range(g.between(1, 2)):
        low, high = g.pick(0.0, 0.0, -1.0, 0.7), g.pick(6.0, 0.5)
        kind = g.pick("Clip", "Clip", "Max", "Min", "Relu")
        if kind == "Clip":
            x = g.add(kind, x, *g.pick((low, high), (low, high), (None, high), (low,)))
        elif kind == "Relu":
            x = g.add(kind, x)
        else:
            x = either_order(g, kind, x, low if kind == "Max" else high)
    return x


def gated(g, x):
    """SiLU, hard-swish and GELU, as exporters spell them."""
    kind = g.pick("sigmoid", "exp", "hard", "erf", "tanh")
    if kind == "sigmoid":
        return either_order(g, "Mul", x, g.add("Sigmoid", x))
    if kind == "exp":
        return g.add("Div", g.pick(x, 1.0), g.add("Add", g.add("Exp", g.add("Neg", x)), 1.0))
    if kind == "hard":
        gate, factor = g.add("Clip", g.add("Add", x, 3.0), 0.0, 6.0), 1 / 6
    elif kind == "erf":
        gate, factor = g.add("Add", g.add("Erf", g.add("Div", x, 2**0.5)), 1.0), 0.5
    else:
        cubic = g.add("Add", x, g.add("Mul", g.add("Pow", x, 3.0), 0.044715))
        gate, factor = g.add("Add", g.add("Tanh", g.add("Mul", cubic, (2 / pi) ** 0.5)), 1.0), 0.5
    first, second, third = g.pick((x, gate, factor), (x, factor, gate), (gate, factor, x))
    return either_order(g, "Mul", g.add("Mul", first, second), third)


def leaky(g, x):
    if g.chance():
        return g.add("PRelu", x, weight_like(g, x))
    return either_order(g, "Max", x, g.add("Mul", x, g.pick(0.1, 0.2, 1.5)))


def root(g, x):
    y = g.add("Add", g.add("Abs", x), 1.0)
    if g.chance(0.4):
        return g.add("Pow", y, g.pick(0.5, -0.5, 1.0, 2.0, -1.0, 1.5))
    y = g.add(g.pick("Sqrt", "Sqrt", "Log", "Reciprocal"), y)
    return g.add("Div", 1.0, y) if g.chance(0.3) else y


def activation(g, x):
    return g.pick(*[plain_activation] * 4, clamp, clamp, gated, gated, leaky, root)(g, x)


def arithmetic(g, x):
    other = g.pick(*g.pool[-4:]) if g.chance() else g.pick(weight_like(g, x), 0.0, 1.0, 2.0)
    if g.chance(0.1):
        other = g.add("Expand", other, g.add("Shape", x))
    return either_order(g, g.pick("Add", "Add", "Mul", "Mul", "Sub", "Min", "Max"), x, other)


def affine(g, x):
    """A chain of scales and shifts along one axis."""
    axis = g.pick(1, -1, any_axis(g, x))
    shape = [x.size(axis)] + [1] * (x.rank - 1 - axis % x.rank)
    for _ in range(g.between(1, 4)):
        op = g.pick("Add", "Sub", "Mul", "Div")
        operand = g.normal(*shape) if g.chance(0.8) else g.normal()
        x = g.add(op, x, np.float32(np.abs(operand) + 0.5) if op == "Div" else operand)
    return x


def long_formula(g, x):
    """More steps and operands than one fused program holds."""
    steps = [x]
    for _ in range(g.between(8, 24)):
        other = g.pick(g.pick(*steps), weight_like(g, x) * np.float32(0.5))
        y = g.add(g.pick("Add", "Sub", "Mul"), steps[-1], other)
        steps.append(g.add("Tanh", y) if g.chance() else y)
    return steps[-1]


def where(g, x):
    condition = above(g, x) if g.chance(0.8) else weight_like(g, x) > 0
    if g.chance(0.3):
        condition = g.add("Not", condition)
    if g.chance(0.3):
        condition = g.add(
            g.pick("And", "Or"), condition, g.pick(True, False, weight_like(g, x) > 0)
        )
    return g.add("Where", condition, g.pick(x, weight_like(g, x), 0.0), g.pick(x, *g.pool[-3:]))


def positions(g, x):
    require(x.rank)
    steps = count_to(g, size_of(g, x, -1))
    if g.chance():
        return g.add("Add", x, g.add("Sin", as_float(g, steps)))
    steps = g.add(g.pick("Add", "Sub", "Mul"), steps, g.between(-1, 2))
    limit = g.pick(0, -1, 2, size_of(g, x, -1))
    return g.add("Where", either_order(g, g.pick("Less", "GreaterOrEqual"), steps, limit), x, 0.5)


RECIPES = [activation] * 4 + [arithmetic] * 5 + [affine, affine, where, positions, long_formula]
