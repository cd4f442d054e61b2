"""Recipes of convolutional networks, on x[batch, channels, ...]."""

import numpy as np

from .movement import pad
from .pieces import filled, reshaped, size_of
from .pointwise import activation, affine
from .values import require


def spatial_rank(x):
    require(3 <= x.rank <= 5)
    return x.rank - 2


def window(g, rank, may_dilate=True):
    side = g.pick(1, 2, 3, 3, 5 if rank < 3 else 1)
    kernel = [side] * rank if g.chance(0.7) else [g.between(1, 3) for _ in range(rank)]
    strides = [g.pick(1, 1, 2)] * rank if g.chance(0.9) else [g.between(1, 3) for _ in kernel]
    attributes = {"kernel_shape": kernel, "strides": strides}
    if g.chance():
        return attributes | {"pads": [(k - 1) // 2 for k in kernel] * 2}
    if g.chance(0.3):
        return attributes
    if may_dilate and g.chance(0.3) and min(kernel) >= max(strides):
        return attributes | {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER")}
    if may_dilate:
        attributes["dilations"] = [g.pick(1, 1, 2) for _ in kernel]
    return attributes | {"pads": [g.between(0, k - 1) for k in kernel * 2]}


def layer(g, x, outputs, side=1, groups=1, **attributes):
    attributes = attributes or {"pads": [side // 2] * 2 * spatial_rank(x)}
    taps = attributes.get("kernel_shape", [side] * spatial_rank(x))
    depth = x.size(1) // groups
    weights = g.normal(outputs, depth, *taps, scale=(np.prod(taps) * depth) ** -0.5)
    return g.add("Conv", x, weights, g.pick(g.normal(outputs), None), group=groups, **attributes)


def conv(g, x):
    attributes, channels = window(g, spatial_rank(x)), x.size(1)
    groups = g.pick(1, 1, 1, channels, 2 - channels % 2)
    outputs = g.pick(channels, groups * g.pick(1, 2, 3, 8, 16, 17, 32))
    require(outputs <= 128)
    if g.chance(0.85) or "pads" not in attributes:
        return layer(g, x, outputs, groups=groups, **attributes)
    taps = attributes["kernel_shape"]
    scale = (np.prod(taps) * channels / groups) ** -0.5
    weights = g.normal(channels, outputs // groups, *taps, scale=scale)
    attributes["output_padding"] = [g.between(0, stride - 1) for stride in attributes["strides"]]
    bias = g.pick(g.normal(outputs), None)
    return g.add("ConvTranspose", x, weights, bias, group=groups, **attributes)


def batch_norm(g, x):
    require(all(all(shape[1:]) for shape in x.shapes))
    scale, bias, mean, spread = g.normal(4, x.size(1))
    return g.add("BatchNormalization", x, scale, bias, mean, np.abs(spread) + 0.5)


def conv_block(g, x):
    y = conv(g, pad(g, x) if g.chance(0.2) else x)
    y = g.pick(batch_norm, affine)(g, y) if g.chance() else y
    y = g.add("Add", y, x) if y.shapes == x.shapes and g.chance(0.7) else y
    return activation(g, y)


def rectify(g, x):
    return g.add("Relu", x) if g.chance(0.7) else g.add("Clip", x, 0.0, 6.0)


def bottleneck(g, x):
    """ResNet's block or MobileNet's, which back ends run as one chain."""
    width, outputs = g.pick(8, 16, 32, 48, 64), g.pick(x.size(1), 16, 64)
    y = rectify(g, layer(g, x, width))
    y = rectify(g, layer(g, y, width, 3, g.pick(1, width)))
    y = layer(g, y, outputs)
    if g.chance(0.8):
        y = g.add("Add", y, x if outputs == x.size(1) else layer(g, x, outputs))
    return rectify(g, y) if g.chance() else y


def squeeze_and_excite(g, x):
    gate = layer(g, rectify(g, layer(g, g.add("GlobalAveragePool", x), 4)), x.size(1))
    return g.add("Mul", x, g.add(g.pick("Sigmoid", "HardSigmoid"), gate))


def branches(g, x):
    """An Inception block, or a dense one."""
    parts, is_late = [x] * g.between(0, 1), g.chance(0.3)
    for _ in range(g.between(2, 3)):
        source = g.add("Concat", *parts, axis=1) if len(parts) > 1 and parts[0] is x else x
        y = layer(g, source, g.pick(16, 16, 32, 5), g.pick(1, 1, 3))
        parts.append(y if is_late else g.add("Relu", y))
    y = g.add("Concat", *parts, axis=1)
    return rectify(g, y) if is_late else y


def pool(g, x):
    rank = spatial_rank(x)
    if g.chance(0.15):
        return g.add(g.pick("GlobalAveragePool", "GlobalMaxPool"), x)
    attributes = window(g, rank, may_dilate=False)
    if g.chance(0.1) and None not in x.shape[2:] and len(set(x.shape[2:])) == 1:
        attributes = {"kernel_shape": x.shape[2:]}
    x = g.pick(rectify, conv, lambda g, x: layer(g, x, 8))(g, x) if g.chance() else x
    x = pad(g, x) if g.chance(0.3) else x
    if g.chance():
        return g.add("MaxPool", x, ceil_mode=g.between(0, 1), **attributes)
    y = g.add("AveragePool", x, count_include_pad=g.between(0, 1), **attributes)
    return layer(g, y, g.pick(1, 3)) if g.chance(0.3) else y


def resize(g, x):
    require(x.rank == 4 and all(min(shape[2:]) > 3 for shape in x.shapes))
    mode = g.pick("nearest", "nearest", "linear", "linear", "cubic")
    coordinates = g.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinates}
    if mode != "nearest" and g.chance(0.3):
        sizes = g.add("Concat", g.add("Shape", x, end=2), [g.between(2, 11), 7], axis=0)
        return g.add("Resize", x, None, None, sizes, **attributes)
    scales = np.float32([1, 1, g.pick(2, 2, 3, 0.5), g.pick(2, 2, 1.5)])
    return g.add("Resize", x, None, scales, nearest_mode="floor", **attributes)


def pixel_shuffle(g, x):
    require(filled(x).rank == 4)
    if g.chance():
        return g.add("DepthToSpace", x, blocksize=2, mode=g.pick("DCR", "CRD"))
    return g.add("SpaceToDepth", x, blocksize=2)


def group_norm(g, x):
    spatial_rank(x)
    channels = x.size(1)
    groups = g.pick(*(count for count in (1, 2, 4, channels) if channels % count == 0))
    if g.chance(0.3):
        parameters = g.normal(2, channels)
        return g.add("GroupNormalization", x, *parameters, num_groups=groups, epsilon=0.05)
    idle = np.ones(groups, np.float32), np.zeros(groups, np.float32)
    y = g.add("InstanceNormalization", g.add("Reshape", x, [0, groups, -1]), *idle, epsilon=0.05)
    return affine(g, g.add("Reshape", y, g.add("Shape", x)))


def classify(g, x):
    spatial_rank(x)
    depth = int(np.prod([x.size(axis) for axis in range(1, x.rank)]))
    require(depth <= 2000)
    flat = g.add("Flatten", x) if g.chance() else reshaped(g, x, size_of(g, x, 0), [depth])
    return g.add("Gemm", flat, g.normal(5, depth, scale=depth**-0.5), g.normal(5), transB=1)


def sample(g, x):
    require(filled(x).rank == 4)
    if g.chance():
        corners = np.float32(np.sort(g.rng.uniform(0, 3, (3, 2, 2)), axis=1).reshape(3, 4))
        require(min(min(shape[2:]) for shape in x.shapes) > 3)  # At the edge a sample drops to 0.
        shift = g.add("Sigmoid", g.add("ReduceMax", x, keepdims=0))
        boxes = g.add("Add", corners, shift)
        return g.add("RoiAlign", x, boxes, [0, 0, 0], output_height=2, sampling_ratio=2)
    grid = g.add("Add", g.add("Tanh", g.add("ReduceMean", x, [1, 2, 3])), g.normal(1, 3, 2, 2))
    return g.add("GridSample", x, grid, padding_mode=g.pick("zeros", "border", "reflection"))


RECIPES = [conv, conv_block, conv_block, conv_block, batch_norm, bottleneck, squeeze_and_excite]
RECIPES += [branches, pool, pool, resize, pixel_shuffle, group_norm, classify, sample]
