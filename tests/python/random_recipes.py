"""The pieces of random graphs. Each takes a Draft and a float32 Value, and gives another."""

import numpy as np
from onnx import TensorProto

from random_graphs import Value, require
from support import make_graph, node

END = 2**63 - 1
MARGIN = 1e-3  # Rounding must not be able to change a comparison.


def any_axis(g, x):
    require(x.rank)
    return g.between(-x.rank, x.rank - 1)


def some_axes(g, x):
    require(x.rank)
    return [int(a) for a in g.rng.permutation(x.rank)[: g.between(1, x.rank)]]


def filled(x):
    """ONNX Runtime leaves some results of empty inputs unwritten, or gives them odd shapes."""
    require(all(array.size for array in x.arrays))
    return x


def filled_images(x, least_rank=3):
    require(least_rank <= x.rank <= 5 and all(all(array.shape[1:]) for array in x.arrays))
    return x.rank - 2


def weight_like(g, x):
    shape = [size if size and g.chance() else 1 for size in x.shape]
    return g.normal(*shape[g.between(0, x.rank) :])


def size_of(g, x, axis):
    return g.add("Gather", g.add("Shape", x), [axis])


def above(g, x, threshold):
    require(all(np.all(np.abs(array - threshold) > MARGIN) for array in x.arrays))
    return g.add("Greater", x, threshold)


def distinct(x, axis):
    require(all(np.all(np.diff(np.sort(a, axis), axis=axis) > MARGIN) for a in filled(x).arrays))
    return x


def as_float(g, x):
    return g.add("Cast", x, to=TensorProto.FLOAT)


def activation(g, x):
    kind = g.pick("plain", "plain", "clip", "silu", "gelu", "prelu", "root")
    if kind == "clip":
        return g.add("Clip", x, g.pick(0.0, -1.0, None), g.pick(6.0, 0.5))
    if kind == "silu":
        return g.add("Mul", x, g.add("Sigmoid", x))
    if kind == "gelu":
        bell = g.add("Add", g.add("Erf", g.add("Div", x, 2**0.5)), 1.0)
        return g.add("Mul", g.add("Mul", x, bell), 0.5)
    if kind == "prelu":
        return g.add("PRelu", x, weight_like(g, x))
    if kind == "root":
        return g.add(g.pick("Sqrt", "Log", "Reciprocal"), g.add("Add", g.add("Abs", x), 1.0))
    plain = "Relu Relu Tanh Sigmoid LeakyRelu HardSwish HardSigmoid Elu Softplus Neg Exp Sin"
    return g.add(g.pick(*plain.split()), x)


def arithmetic(g, x):
    other = g.pick(*g.pool[-4:]) if g.chance() else g.pick(weight_like(g, x), 0.0, 1.0, 2.0)
    operands = (x, other) if g.chance() else (other, x)
    return g.add(g.pick("Add", "Add", "Mul", "Mul", "Sub", "Min", "Max"), *operands)


def where(g, x):
    return g.add("Where", above(g, x, 0.31), g.pick(x, weight_like(g, x)), g.pick(*g.pool))


def window(g, rank, may_dilate=True):
    kernel = (
        [g.pick(1, 2, 3, 3, 5)] * rank if g.chance(0.7) else [g.between(1, 3) for _ in range(rank)]
    )
    attributes = {"kernel_shape": kernel, "strides": [g.pick(1, 1, 2)] * rank}
    if g.chance():
        return attributes | {"pads": [(k - 1) // 2 for k in kernel] * 2}
    if may_dilate and g.chance(0.3):
        return attributes | {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER")}
    if may_dilate:
        attributes["dilations"] = [g.pick(1, 1, 2) for _ in kernel]
    return attributes | {"pads": [g.between(0, k - 1) for k in kernel * 2]}


def conv(g, x):
    rank, channels = filled_images(x), x.size(1)
    groups = g.pick(1, 1, 1, channels, 2 - channels % 2)
    outputs = g.pick(channels, groups * g.pick(1, 2, 3, 8, 16, 17, 32))
    attributes = window(g, rank) | {"group": groups}
    taps = attributes["kernel_shape"]
    scale = (np.prod(taps) * channels / groups) ** -0.5
    bias = g.pick(g.normal(outputs), None)
    if g.chance(0.15) and "pads" in attributes:
        weights = g.normal(channels, outputs // groups, *taps, scale=scale)
        return g.add("ConvTranspose", x, weights, bias, **attributes)
    weights = g.normal(outputs, channels // groups, *taps, scale=scale)
    return g.add("Conv", x, weights, bias, **attributes)


def batch_norm(g, x):
    filled_images(x, 2)
    scale, bias, mean, spread = g.normal(4, x.size(1))
    return g.add("BatchNormalization", x, scale, bias, mean, np.abs(spread) + 0.5)


def conv_block(g, x):
    y = conv(g, pad(g, x) if g.chance(0.2) else x)
    y = batch_norm(g, y) if g.chance() else y
    y = g.add("Add", y, x) if y.shape == x.shape and g.chance(0.7) else y
    return activation(g, y)


def pool(g, x):
    rank = filled_images(x)
    if g.chance(0.2):
        return g.add(g.pick("GlobalAveragePool", "GlobalMaxPool"), filled(x))
    attributes = window(g, rank, may_dilate=False)
    require(all(min(a.shape[2:]) >= max(attributes["kernel_shape"]) for a in x.arrays))
    if g.chance():
        return g.add("MaxPool", x, ceil_mode=g.between(0, 1), **attributes)
    return g.add("AveragePool", x, count_include_pad=g.between(0, 1), **attributes)


def resize(g, x):
    require(x.rank == 4)
    mode = g.pick("nearest", "nearest", "linear", "cubic")
    coordinates = g.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    scales = np.float32([1, 1, g.pick(2, 2, 3, 0.5), g.pick(2, 2, 1.5)])
    require(all(min(array.shape[2:]) > 3 for array in filled(x).arrays))
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates}
    return g.add("Resize", x, None, scales, nearest_mode="floor", **attributes)


def dense(g, x):
    depth, width = x.size(-1), g.pick(1, 3, 8, 16, 33)
    weights = g.normal(depth, width, scale=depth**-0.5)
    if x.rank == 2 and g.chance():
        return g.add("Gemm", x, weights.T.copy(), g.normal(width), transB=1, alpha=g.pick(1.0, 0.5))
    y = g.add("MatMul", x, weights)
    return g.add("Add", y, g.normal(width)) if g.chance() else y


def swap_last(g, x):
    require(x.rank >= 2)
    return g.add("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


def product(g, x):
    if g.chance():
        return g.add("MatMul", g.normal(g.between(1, 4), filled(x).size(-2), scale=0.3), x)
    pair = [filled(x), swap_last(g, filled(g.pick(x, *g.pool[-3:])))]
    return g.add("Mul", g.add("MatMul", *(pair if g.chance() else pair[::-1])), 0.1)


def attention(g, x):
    require(filled(x).rank == 3)
    heads, depth = g.pick(1, 2, 3), g.pick(2, 8)

    def project(perm):
        y = g.add("MatMul", x, g.normal(x.size(-1), heads * depth, scale=x.size(-1) ** -0.5))
        return g.add("Transpose", g.add("Reshape", y, [0, 0, heads, depth]), perm=perm)

    scores = g.add("Div", g.add("MatMul", project([0, 2, 1, 3]), project([0, 2, 3, 1])), 2.0)
    if g.chance():
        mask = g.add("Unsqueeze", g.add("ReduceMean", x, [2], keepdims=0), [1, 2])
        scores = g.add("Add", scores, g.pick(mask, weight_like(g, scores)))
    y = g.add("MatMul", g.add("Softmax", scores, axis=-1), project([0, 2, 1, 3]))
    return g.add("Reshape", g.add("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1])


def recurrent(g, x):
    require(filled(x).rank == 3)
    (op, gates), hidden = g.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1)), g.between(1, 5)
    direction = g.pick("forward", "reverse", "bidirectional")
    sides = 2 if direction == "bidirectional" else 1
    shapes = [(gates * hidden, x.size(2)), (gates * hidden, hidden), (2 * gates * hidden,)]
    weights = [g.normal(sides, *shape, scale=0.3) for shape in shapes]
    return g.pick(*g.add(op, x, *weights, outputs=2, hidden_size=hidden, direction=direction))


def normalise(g, x):
    kind = g.pick("softmax", "layer", "instance", "spelt out")
    if kind == "softmax":
        return g.add(g.pick("Softmax", "LogSoftmax"), x, axis=any_axis(g, x))
    if kind == "layer":
        return g.add("LayerNormalization", filled(x), *g.normal(2, x.size(-1)), epsilon=0.05)
    if kind == "instance":
        return g.add("InstanceNormalization", filled(x), *g.normal(2, x.size(1)), epsilon=0.05)
    axes = some_axes(g, filled(x))
    centred = g.add("Sub", x, g.add("ReduceMean", x, axes)) if g.chance() else x
    variance = g.add("ReduceMean", g.add("Pow", centred, 2.0), axes)
    return g.add("Div", centred, g.add("Sqrt", g.add("Add", variance, 0.05)))


def reduce(g, x):
    if g.chance(0.2):
        flags = {"exclusive": g.between(0, 1), "reverse": g.between(0, 1)}
        return g.add("CumSum", x, any_axis(g, x), **flags)
    op = g.pick("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2")
    axes = some_axes(g, x)
    require(all(array.shape[axis] for array in x.arrays for axis in axes))
    return g.add(op, x, axes, keepdims=g.between(0, 1))


def transpose(g, x):
    require(x.rank >= 2)
    last = [0, *range(2, x.rank), 1]
    perm = g.pick(last, np.argsort(last), g.rng.permutation(x.rank))
    return g.add("Transpose", x, perm=[int(axis) for axis in perm])


def reshape(g, x):
    axis = any_axis(g, x) % x.rank
    kind = g.pick("flatten", "unsqueeze", "squeeze", "merge", "split")
    if kind == "flatten":
        return g.add("Flatten", x, axis=axis)
    if kind != "merge" and kind != "split":
        require(kind == "unsqueeze" or x.size(axis) == 1)
        return g.add(kind.capitalize(), x, [axis])
    sizes = [size_of(g, x, i) for i in range(x.rank)]
    if kind == "merge":
        require(axis > 0)
        sizes[axis - 1 : axis + 1] = [g.add("Mul", sizes[axis - 1], sizes[axis])]
    else:
        sizes[axis : axis + 1] = [[2], g.add("Div", sizes[axis], 2)]
    return g.add("Reshape", x, g.add("Concat", *sizes, axis=0), allowzero=1)


def cut(g, x):
    axis = any_axis(g, x)
    if g.chance(0.3):
        first, second = g.add("Split", filled(x), outputs=2, axis=axis, num_outputs=2)
        return g.pick(first, second, g.add("Concat", activation(g, second), first, axis=axis))
    half = g.add("Div", size_of(g, x, axis), 2)
    bounds = [([0], half, 1), (half, [END], 1), ([1], [-1], 1), ([0], [END], 2), ([-2], [END], 1)]
    start, end, step = g.pick(*bounds, ([-1], [-END], -1), ([0], [1], 1))
    return g.add("Slice", x, start, end, [axis], [step])


def concat(g, x):
    axis = any_axis(g, x)
    parts = [x, g.pick(activation, conv_block, lambda g, _: g.pick(*g.pool))(g, x)]
    if None not in x.shape and g.chance(0.3):
        parts.append(g.normal(*x.shape))
    require(all(part.rank == x.rank for part in parts if isinstance(part, Value)))
    others = [[np.delete(a.shape, axis).tolist() for a in part.arrays] for part in parts[:2]]
    require(others[0] == others[1])
    return g.add("Concat", *parts[:: g.pick(1, -1)], axis=axis)


def pad(g, x):
    require(filled(x).rank)
    padded = range(2, x.rank) if g.chance() else some_axes(g, x)
    pads = [g.between(0, 2) if axis in padded else 0 for axis in [*range(x.rank)] * 2]
    mode = g.pick("constant", "constant", "edge", "reflect")
    require(mode != "reflect" or all(a.shape[i] > 2 for a in x.arrays for i in padded))
    return g.add("Pad", x, pads, g.pick(None, 0.0, 1.5), mode=mode)


def repeat(g, x):
    require(x.rank)
    if g.chance():
        return g.add("Tile", x, [g.pick(1, 1, 2) for _ in x.shape])
    return g.add("Expand", x, g.add("Shape", g.pick(*g.pool)) if g.chance() else [2, *[1] * x.rank])


def gather(g, x):
    axis = any_axis(g, x)
    return g.add("Gather", x, g.pick(0, -1, [1, 0, 0], [[0, -1], [1, 1]]), axis=axis)


def best_places(g, x, axis):
    return g.add("TopK", distinct(x, axis), [g.between(1, 2)], outputs=2, axis=axis)[1]


def index_by_data(g, x):
    axis = any_axis(g, x)
    kind = g.pick("elements", "scatter", "table", "own", "nd", "scatter nd")
    if kind in ("elements", "scatter"):
        places = best_places(g, x, axis)
        best = g.add("GatherElements", x, places, axis=axis)
        if kind == "elements":
            return best
        return g.add("ScatterElements", x, places, g.add("Neg", best), axis=axis)
    place = g.add(
        g.pick("ArgMax", "ArgMin"), distinct(x, axis), axis=axis, keepdims=g.between(0, 1)
    )
    if kind == "table":
        return g.add("Gather", g.normal(x.size(axis), x.size(axis)), place, axis=g.between(0, 1))
    if kind == "own":
        return g.add("Gather", x, place, axis=axis)
    rows = g.add("Unsqueeze", g.add("Mod", place, size_of(g, x, 0)), [-1])
    found = g.add("GatherND", x, rows)
    return found if kind == "nd" else g.add("ScatterND", x, rows, found, reduction="add")


def select_by_data(g, x):
    """Passes through sizes that depend on data, and mostly comes back to fixed ones."""
    flat = g.add("Reshape", filled(x), [-1])
    places = g.add("Squeeze", g.add("NonZero", above(g, flat, 0.31)), [0])
    kept = activation(g, g.add("Gather", flat, places))
    if g.chance(0.3):
        return kept
    total = g.add("ReduceSum", g.add("Mul", kept, 0.01), keepdims=g.between(0, 1))
    if g.chance():
        total = g.add("ReduceSum", g.add("Mul", kept, g.add("Tanh", g.add("Mul", total, 0.1))))
    total.is_ragged = x.is_ragged
    return g.add("Add", x, total) if g.chance() else total


def sample(g, x):
    require(filled(x).rank == 4)
    if g.chance():
        corners = np.float32(np.sort(g.rng.uniform(-1, 8, (3, 2, 2)), axis=1).reshape(3, 4))
        boxes = g.add("Add", corners, g.add("Tanh", g.add("ReduceMax", x, keepdims=0)))
        return g.add("RoiAlign", x, boxes, [0, 0, 0], output_height=2, sampling_ratio=2)
    grid = g.add("Add", g.add("Tanh", g.add("ReduceMean", x, [1, 2, 3])), g.normal(1, 3, 2, 2))
    return g.add("GridSample", x, grid, padding_mode=g.pick("zeros", "border", "reflection"))


def branch(g, x):
    if g.chance():
        condition = above(g, g.add("ReduceMean", filled(x), keepdims=0), 0.011)
    else:
        condition = g.add("Greater", g.add("Size", g.pick(*g.inputs)), g.between(0, 400))
    branches = {}
    for side, op in [("then_branch", "Tanh"), ("else_branch", g.pick("Abs", "Identity"))]:
        result = g.name()
        branches[side] = make_graph([node(op, [x.name], result)], {}, result)
    return g.add("If", condition, captures=[x], **branches)


def loop(g, x):
    step, going, state, still, mixed, following, seen = (g.name() for _ in range(7))
    body = [
        node("Identity", going, still),
        node(g.pick("Add", "Mul"), [state, x.name], mixed),
        node("Sin", mixed, following),
        node("Abs", g.pick(mixed, state), seen),
    ]
    kind = (np.float32, [None] * x.rank)
    inputs = {step: (np.int64, []), going: (np.bool_, []), state: kind}
    graph = make_graph(body, inputs, {still: (np.bool_, []), following: kind, seen: kind})
    trips, start = g.between(1, 3), g.pick(x, g.add("ConstantOfShape", g.add("Shape", filled(x))))
    if g.chance(0.3):
        positive = above(g, g.add("ReduceMean", x, keepdims=0), 0.011)
        trips = g.add("Add", g.add("Cast", positive, to=TensorProto.INT64), 1)
    last, history = g.add("Loop", trips, True, start, outputs=2, captures=[x], body=graph)
    history.is_ragged |= isinstance(trips, Value)
    return g.pick(last, history)


def map_rows(g, x):
    """A Scan with no state, whose body is a random graph."""
    require(filled(x).rank)
    require(not x.is_ragged and max(map(len, x.arrays)) <= 5)
    body = g.inner([np.asarray(row) for array in x.arrays for row in array])
    body.grow(g.pick(*MIXES), g.between(1, 4))
    (row,), result = body.inputs, body.pool[-1]
    require(result is not row and not result.is_ragged)
    inputs, outputs = ({v.name: (np.float32, [None] * v.rank)} for v in (row, result))
    graph = make_graph(body.nodes, inputs, outputs, body.used_weights())
    return g.add("Scan", x, body=graph, num_scan_inputs=1)


def positions(g, x):
    steps = g.add("Range", 0, g.add("Squeeze", size_of(g, x, -1)), 1)
    return g.add("Add", x, g.add("Sin", as_float(g, steps)))


IMAGE = [conv, conv_block, conv_block, batch_norm, pool, resize, sample]
SEQUENCE = [dense, dense, product, attention, recurrent, normalise, reduce, positions]
MOVEMENT = [transpose, transpose, reshape, reshape, cut, concat, pad, repeat, gather]
DYNAMIC = [where, index_by_data, select_by_data, branch, loop, map_rows, map_rows]
POINTWISE = [activation, arithmetic, arithmetic]
MIXES = [
    IMAGE * 3 + POINTWISE * 2 + [concat, concat, cut, pad, transpose],
    SEQUENCE * 2 + POINTWISE * 2 + MOVEMENT,
    IMAGE + SEQUENCE + MOVEMENT + DYNAMIC * 2 + POINTWISE,
]
