"""Recipes that move elements."""

import numpy as np

from .pieces import END, any_axis, count_to, filled, reshaped, size_of, some_axes
from .pointwise import activation
from .values import require


def transpose(g, x):
    require(x.rank >= 2)
    last = [0, *range(2, x.rank), 1]
    perm = g.pick(last, np.argsort(last), g.rng.permutation(x.rank))
    return g.add("Transpose", x, perm=[int(axis) for axis in perm])


def reshape(g, x):
    axis = any_axis(g, x) % x.rank
    kind = g.pick("Flatten", "Unsqueeze", "Squeeze", "merge", "merge", "split", "split")
    if kind == "Flatten":
        return g.add(kind, x, axis=axis)
    if kind in ("Unsqueeze", "Squeeze"):
        require(kind == "Unsqueeze" or x.size(axis) == 1)
        return g.add(kind, x, [axis])
    sizes = [
        [size] if size and g.chance(0.7) else size_of(g, x, i) for i, size in enumerate(x.shape)
    ]
    if kind == "merge":
        require(axis > 0)
        product = [-1] if g.chance() else g.add("Mul", sizes[axis - 1], sizes[axis])
        sizes[axis - 1 : axis + 1] = [product]
    else:
        factor = g.pick(*(f for f in (1, 2, 2, 3, 4) if all(s[axis] % f == 0 for s in x.shapes)))
        rest = [-1] if g.chance() else g.add("Div", sizes[axis], factor)
        sizes[axis : axis + 1] = [[factor], rest][:: g.pick(1, -1)]
    return reshaped(g, x, *sizes)


def shuffle(g, x):
    """Moves in a row, which the rules merge or carry past each other."""
    for _ in range(g.between(2, 4)):
        x = g.pick(transpose, reshape)(g, x)
    return x


def cut(g, x):
    axis = any_axis(g, x)
    for _ in range(g.pick(1, 1, 2)):
        half = g.add("Div", size_of(g, x, axis), 2)
        bounds = [([0], half, 1), (half, [END], 1), ([1], [-1], 1), ([0], [END], 2), ([0], [1], 1)]
        bounds += [([-2], [END], 1), ([-1], [-END], -1), ([0], [END], 1), ([1], [4], 1)]
        start, end, step = g.pick(*bounds, ([3], [0], -2), ([2], [2], 1))
        x = g.add("Slice", x, start, end, [axis], [step])
        axis = g.pick(axis, any_axis(g, x))
    return x


def crop(g, x):
    axes = some_axes(g, x)
    starts, ends = ([g.pick(*choices) for _ in axes] for choices in [(0, 0, 1), (END, END, -1, 3)])
    return g.add("Slice", x, starts, ends, axes)


def split(g, x):
    axis, count = any_axis(g, x), g.between(2, 3)
    parts = g.add("Split", filled(x), outputs=count, axis=axis, num_outputs=count)
    if g.chance(0.3):
        return g.add("Mul", parts[0], g.add("Sigmoid", parts[1]))
    parts = [activation(g, part) if g.chance(0.3) else part for part in parts]
    return g.add("Concat", *parts[:: g.pick(1, -1)], axis=axis)


def concat(g, x):
    axis = any_axis(g, x)
    parts = [x, g.pick(activation, lambda g, _: g.pick(*g.pool))(g, x)]
    if None not in x.shape and g.chance(0.3):
        parts.append(g.normal(*x.shape))
    if g.chance(0.2):
        parts.append(g.add("Slice", x, [0], [0], [axis]))
    y = g.add("Concat", *parts[:: g.pick(1, -1)], axis=axis)
    if g.chance(0.7):
        return y
    return g.add("Slice", y, [g.between(0, x.size(axis))], [g.between(1, 2) * x.size(axis)], [axis])


def columns(g, x):
    """The same steps on each column, as in decoding boxes and in normalising colours."""
    axis = g.pick(-1, -1, 1)
    places = g.rng.integers(x.size(axis), size=(2, g.between(2, 4))).tolist()
    if x.size(axis) <= 8 and g.chance():
        places[0] = list(range(x.size(axis)))
    ops = [g.pick("Add", "Sub", "Mul", "Max", "Tanh", "corner") for _ in range(g.between(1, 3))]
    parts = []
    for i, place in enumerate(places[0]):
        y = g.add("Slice", x, [place], [place + 1], [axis])
        for op in ops:
            if op == "corner":
                other = g.add("Gather", x, [places[1][i % 2]], axis=axis)
                y = g.add(["Sub", "Add"][i // 2 % 2], y, g.add("Mul", other, 0.5))
            else:
                y = g.add(op, y) if op == "Tanh" else g.add(op, y, float(g.normal()))
        parts.append(y)
    return g.add("Concat", *parts, axis=axis)


def pad(g, x):
    require(x.rank)
    padded = range(2, x.rank) if g.chance() else some_axes(g, x)
    pads = [g.between(0, 2) if axis in padded else 0 for axis in [*range(x.rank)] * 2]
    mode = g.pick("constant", "constant", "constant", "edge", "reflect", "wrap")
    return g.add("Pad", x, pads, g.pick(None, 0.0, 1.5, -1.0), mode=mode)


def repeat(g, x):
    require(x.rank)
    if g.chance():
        return g.add("Tile", x, [g.pick(1, 1, 2) for _ in x.shape])
    return g.add("Expand", x, g.add("Shape", g.pick(*g.pool)) if g.chance() else [2, *[1] * x.rank])


def gather(g, x):
    axis = any_axis(g, x)
    if g.chance(0.3):
        return g.add("Gather", x, count_to(g, size_of(g, x, g.pick(axis, 0))), axis=axis)
    return g.add("Gather", x, g.pick(0, -1, [1, 0, 0], [0, 1, 2], [[0, -1], [1, 1]]), axis=axis)


def triangle(g, x):
    return g.add("Trilu", filled(x), g.between(-1, 1), upper=g.between(0, 1))


ANY_TYPE = [transpose, transpose, reshape, reshape, shuffle, shuffle, cut, crop, repeat, gather]
RECIPES = [*ANY_TYPE, split, concat, concat, columns, pad, triangle]
