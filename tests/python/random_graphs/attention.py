"""Attention on x[batch, length, features], in the many ways that exporters spell it."""

import numpy as np
from onnx import TensorProto

from .pieces import END, above, count_to, either_order, filled, reshaped, size_of, swap_last
from .sequences import linear, softmax
from .values import require

LONGEST = 40


def projections(g, x, source, widths):
    if source is x and g.chance(0.3):
        return g.add("Split", linear(g, x, sum(widths)), widths, outputs=3, axis=-1)
    return [linear(g, y, width) for y, width in zip((x, source, source), widths)]


def by_head(g, x, depth):
    y = g.add("Reshape", x, [0, 0, x.size(-1) // depth, depth])
    return g.add("Transpose", y, perm=[0, 2, 1, 3])


def rotate(g, x):
    half = x.size(-1) // 2
    steps = g.add("Cast", count_to(g, size_of(g, x, 2)), to=TensorProto.FLOAT)
    angles = g.add("Mul", g.add("Unsqueeze", steps, [1]), g.normal(2 * half, scale=0.1))
    upper = g.add("Neg", g.add("Slice", x, [half], [END], [-1]))
    turned = g.add("Concat", upper, g.add("Slice", x, [0], [half], [-1]), axis=-1)
    sines = g.add("Mul", turned, g.add("Sin", angles))
    return g.add("Add", g.add("Mul", x, g.add("Cos", angles)), sines)


def repeat_heads(g, x, repeats):
    batch, length, depth = (size_of(g, x, axis) for axis in (0, 2, 3))
    y = g.add("Expand", g.add("Unsqueeze", x, [g.pick(2, 2, 2, 1)]), [1, 1, repeats, 1, 1])
    return reshaped(g, y, batch, [x.size(1) * repeats], length, depth)


def causal(g, scores):
    """True for the keys that a query sees."""
    queries, keys = size_of(g, scores, -2), size_of(g, scores, -1)
    past = g.add("Sub", keys, queries)
    kind = g.pick("table", "positions", "positions", "triangle", "constant")
    if kind == "constant":
        rows, columns = scores.size(-2), scores.size(-1)
        return np.tri(rows, columns, g.pick(columns - rows, 0), dtype=bool)
    if kind == "table":
        rows = g.add("Slice", np.tri(LONGEST, dtype=bool)[None, None], past, keys, [2])
        return g.add("Slice", rows, [0], keys, [3])
    if kind == "triangle":
        ones = g.add("Expand", True, g.add("Concat", queries, keys, axis=0))
        return g.add("Trilu", ones, g.add("Squeeze", past), upper=0)
    own = g.add("Unsqueeze", g.add("Add", count_to(g, queries), past), [1])
    if g.chance():
        return g.add("LessOrEqual", count_to(g, keys), own)
    return g.add("Not", g.add("Less", own, count_to(g, keys)))


def unpadded(g, k):
    return g.add("Unsqueeze", above(g, g.add("ReduceMean", k, [1, 3], keepdims=0)), [1, 2])


def masked(g, scores, k):
    kind = g.pick("bias", "causal", "causal", "padding", "both")
    if kind == "bias":
        bias = g.add("Unsqueeze", g.add("ReduceMean", k, [3], keepdims=0), [2])
        return g.add("Add", scores, g.pick(bias, g.normal(scores.size(1), 1, 1)))
    seen = unpadded(g, k) if kind == "padding" else causal(g, scores)
    seen = either_order(g, "And", seen, unpadded(g, k)) if kind == "both" else seen
    seen = g.add("Expand", seen, g.add("Shape", scores)) if g.chance(0.2) else seen
    lowest = float(np.finfo(np.float16 if g.dtype == np.float16 else np.float32).min)
    # The judge computes in float32, where 1e9 absorbs a score. In float64 it does not.
    fill = g.pick(-np.inf, lowest, -1e4, -1e9 if g.dtype == np.float32 else lowest)
    if g.chance(0.2):
        return g.add("Where", g.add("Not", seen), fill, scores)
    if g.chance(0.3):
        return g.add("Where", seen, scores, fill)
    scores = either_order(g, "Add", scores, g.add("Where", seen, 0.0, fill))
    return g.add("Max", scores, lowest) if g.chance(0.1) else scores


def merge_heads(g, x):
    return reshaped(g, x, [-1], g.add("Shape", x, start=2))


def split_heads(g, x, like):
    return reshaped(g, x, g.add("Shape", like, end=2), g.add("Shape", x, start=1))


def multiply(g, a, b, is_flat):
    if is_flat:
        return split_heads(g, g.add("MatMul", merge_heads(g, a), merge_heads(g, b)), a)
    return g.add("MatMul", a, b)


def weigh(g, q, k, v):
    scale, where, is_flat = q.size(-1) ** -0.5, g.pick(*"qksdb-"), g.chance(0.2)
    q = g.add("Mul", q, scale if where == "q" else scale**0.5) if where in "qb" else q
    keys = swap_last(g, k)
    keys = g.add("Mul", keys, scale if where == "k" else scale**0.5) if where in "kb" else keys
    scores = multiply(g, q, keys, is_flat)
    with g.changed(is_masking=True):
        scores = g.add("Mul", scores, scale) if where == "s" else scores
        for _ in range(g.pick(0, 1, 1, 1, 2)):
            scores = masked(g, scores, k)
        scores = g.add("Div", scores, 1 / scale) if where == "d" else scores
        weights = softmax(g, scores, -1)
        if g.chance(0.3):
            weights = g.add("Where", g.add("IsNaN", weights), 0.0, weights)
    return multiply(g, weights, v, is_flat)


def attention(g, x):
    require(x.rank == 3 and x.size(-1) <= 128 and all(0 < s[1] <= LONGEST // 2 for s in x.shapes))
    groups, repeats, depth = g.pick(1, 2, 3), g.pick(1, 1, 2), g.pick(2, 8, 16, 64)
    source = x if g.chance(0.8) else g.add("Slice", x, [1], [END], [1])
    widths = [groups * repeats * depth, groups * depth, groups * depth]
    q, k, v = (by_head(g, y, depth) for y in projections(g, x, source, widths))
    if g.chance(0.2):
        q, k = rotate(g, q), rotate(g, k)
    if g.chance(0.2):
        past = g.between(0, 3)
        k, v = (
            g.add("Concat", g.add("Slice", y, [0], [past], [2]), z, axis=2)
            for y, z in [(v, k), (k, v)]
        )
    if g.chance(0.1):
        y = g.add("Attention", q, k, v, is_causal=g.between(0, 1))
    else:
        if repeats > 1 and (groups > 1 or g.chance()):
            k, v = repeat_heads(g, k, repeats), repeat_heads(g, v, repeats)
        y = weigh(g, q, k, v)
    return g.add("Reshape", g.add("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, widths[0]])


def bare_attention(g, x):
    """On tensors of any rank, with no heads."""
    k, v = (g.pick(*(y for y in [x, *g.pool] if y.shapes == x.shapes)) for _ in range(2))
    scores = g.add("MatMul", g.add("Tanh", filled(x)), swap_last(g, k))
    scores = g.add("Add", scores, g.normal(scores.size(-1))) if g.chance(0.3) else scores
    return g.add("MatMul", softmax(g, g.add("Mul", scores, 0.3), -1), v)


RECIPES = [attention] * 4 + [bare_attention]
