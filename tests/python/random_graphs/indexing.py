"""Recipes whose positions or sizes depend on data."""

import numpy as np

from .pieces import END, above, any_axis, as_float, filled, size_of
from .pointwise import activation
from .values import require


def best(g, x):
    axis, flags = any_axis(g, x), {"largest": g.between(0, 1)}
    values, places = g.add("TopK", x, [g.between(1, 2)], outputs=2, axis=axis, **flags)
    kind = g.pick("values", "gather", "scatter")
    if kind == "scatter":
        mode = g.pick("none", "add", "max")
        return g.add("ScatterElements", x, places, g.add("Neg", values), axis=axis, reduction=mode)
    return g.add("GatherElements", x, places, axis=axis) if kind == "gather" else values


def look_up(g, x):
    axis, kind = any_axis(g, x), g.pick("table", "own", "nd", "scatter nd")
    place = g.add(g.pick("ArgMax", "ArgMin"), x, axis=axis, keepdims=g.between(0, 1))
    if kind == "table":
        require(x.size(axis) <= 64)
        return g.add("Gather", g.normal(x.size(axis), x.size(axis)), place, axis=g.between(0, 1))
    if kind == "own":
        return g.add("Gather", x, place, axis=axis)
    rows = g.add("Unsqueeze", g.add("Mod", place, size_of(g, x, 0)), [-1])
    found = g.add("GatherND", x, rows)
    return found if kind == "nd" else g.add("ScatterND", x, rows, found, reduction="add")


def summary(g, x, axis):
    """One number for each place along the axis."""
    others = [i for i in range(x.rank) if i != axis % x.rank]
    return g.add("ReduceMean", x, others, keepdims=0) if others else x


def select_elements(g, x):
    """Passes through sizes that depend on data, and mostly comes back to fixed ones."""
    flat = g.add("Reshape", filled(x), [-1])
    places = g.add("Squeeze", g.add("NonZero", above(g, flat)), [0])
    kept = activation(g, g.add("Gather", flat, places))
    if g.chance(0.3):
        return kept
    total = g.add("ReduceSum", g.add("Mul", kept, 0.01), keepdims=g.between(0, 1))
    if g.chance():
        total = g.add("ReduceSum", g.add("Mul", kept, g.add("Tanh", g.add("Mul", total, 0.1))))
    return g.add("Add", x, total) if g.chance() else total


def select_rows(g, x):
    axis = any_axis(g, x)
    scores = summary(g, filled(x), axis)
    if g.chance():
        return g.add("Compress", x, above(g, scores), axis=axis)
    place = g.add("ArgMax", scores, axis=0)
    return g.add("Slice", x, *g.pick(([0], place), (place, [END])), [axis])


def suppress(g, x):
    """The boxes are on a grid on which no overlap is near the threshold."""
    axis = any_axis(g, x)
    count = x.size(axis)
    require(count <= 20)
    scores, _ = g.add("TopK", summary(g, x, axis), [count], outputs=2, axis=0)
    corners = g.rng.integers(0, 4, (1, count, 2))
    boxes = np.float32(np.concatenate([corners, corners + g.rng.integers(1, 4, corners.shape)], 2))
    scores = g.add("Reshape", g.add("Gather", scores, g.rng.permutation(count)), [1, 1, -1])
    chosen = g.add("NonMaxSuppression", boxes, scores, [g.between(1, 6)], np.float32([0.3137]))
    places = g.add("Gather", chosen, 2, axis=1)
    return g.add("Gather", x, places, axis=axis) if g.chance(0.8) else as_float(g, places)


RECIPES = [best, look_up, select_elements, select_rows, select_rows, suppress]
