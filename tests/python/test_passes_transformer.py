"""Norms and attention are recognised in their exported spellings, and only in those."""

import numpy as np
import pytest

from nets import Net, kernels, titles
from support import random

LOWEST = float(np.finfo(np.float32).min)
HEADS, DEPTH = 4, 8
WIDTH = HEADS * DEPTH


def mean(net, x, axis=-1):
    return net.ReduceMean(x, [axis])


def torch_layer_norm(net, x, variance_axis=-1):
    centred = net.Sub(x, mean(net, x))
    variance = mean(net, net.Pow(centred, 2.0), variance_axis)
    y = net.Div(centred, net.Sqrt(net.Add(variance, 1e-3)))
    return net.Add(net.Mul(y, random(WIDTH)), random(WIDTH, seed=1))


def tensorflow_layer_norm(net, x):
    average = mean(net, x)
    difference = net.Sub(x, average)
    variance = mean(net, net.Mul(difference, difference))
    factor = net.Mul(net.Reciprocal(net.Sqrt(net.Add(variance, 1e-3))), random(WIDTH))
    return net.Add(net.Mul(x, factor), net.Sub(random(WIDTH, seed=1), net.Mul(average, factor)))


def flax_layer_norm(net, x):
    average = mean(net, x)
    variance = net.Max(net.Sub(mean(net, net.Mul(x, x)), net.Mul(average, average)), 0.0)
    factor = net.Mul(net.Pow(net.Add(variance, 1e-3), -0.5), random(WIDTH))
    return net.Mul(net.Sub(x, average), factor)


def keras_layer_norm(net, x):
    centred = net.Sub(x, mean(net, x))
    rest = mean(net, centred)
    variance = net.Max(net.Sub(mean(net, net.Mul(centred, centred)), net.Mul(rest, rest)), 0.0)
    factor = net.Mul(net.Pow(net.Add(variance, 1e-3), -0.5), random(WIDTH))
    return net.Add(net.Mul(centred, factor), random(WIDTH, seed=1))


def rms_norm(net, x, numerator=None):
    squares = net.Div(net.ReduceSum(net.Pow(x, 2.0), [-1]), float(WIDTH))
    return net.Mul(
        random(WIDTH), net.Mul(numerator or x, net.Div(1.0, net.Sqrt(net.Add(squares, 1e-3))))
    )


@pytest.mark.parametrize(
    "norm", [torch_layer_norm, tensorflow_layer_norm, flax_layer_norm, keras_layer_norm, rms_norm]
)
def test_norm_is_recognised(norm, device):
    net = Net(x=["n", 5, WIDTH])
    assert titles(net.check(norm(net, "x"), device=device)) == ["Norm"]


@pytest.mark.parametrize(
    "norm",
    [
        lambda net, x: torch_layer_norm(net, x, variance_axis=1),
        lambda net, x: rms_norm(net, x, numerator=net.Abs(x)),
        lambda net, x: rms_norm(net, x, numerator=net.Sub(x, mean(net, x))),
    ],
)
def test_near_miss_is_no_norm(norm):
    net = Net(x=["n", 5, WIDTH])
    assert "Reduce" in kernels(net.check(norm(net, "x")))


@pytest.mark.parametrize(("sum_axis", "matches"), [(1, True), (0, False)])
def test_softmax_is_recognised(sum_axis, matches):
    net = Net(x=["n", 7])
    powers = net.Exp(net.Sub("x", net.ReduceMax("x", [1])))
    engine = net.check(net.Div(powers, net.ReduceSum(powers, [sum_axis])))
    assert (titles(engine) == ["Softmax"]) == matches


def test_softmax_without_a_shift_keeps_the_nan_that_the_model_looks_for():
    net = Net(x=["n", 3])
    powers = net.Exp("x")
    weights = net.Div(powers, net.ReduceSum(powers, [1]))
    x = np.float32([[1, 2, 3], [-1e4] * 3])
    net.check(net.Where(net.IsNaN(weights), 0.0, weights), feeds=[{"x": x}])


def split_heads(net, x, heads=HEADS, perm=(0, 2, 1, 3)):
    return net.Transpose(net.Reshape(x, [0, 0, heads, DEPTH]), perm=perm)


def project(net, heads=HEADS, **options):
    return split_heads(net, net.linear("x", WIDTH, heads * DEPTH), heads, **options)


def join_heads(net, y):
    return net.Reshape(net.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, WIDTH])


def attend(net, mask=lambda scores: scores, weigh=lambda weights: weights, axis=-1):
    q, k, v = project(net), project(net, perm=(0, 2, 3, 1)), project(net)
    weights = net.Softmax(mask(net.Div(net.MatMul(q, k), DEPTH**0.5)), axis=axis)
    return net.linear(join_heads(net, net.MatMul(weigh(weights), v)), WIDTH, WIDTH)


def masked_net():
    return Net(x=["n", "s", WIDTH], keep=(np.bool_, ["n", 1, 1, "s"]))


def masked_feeds():
    """The second sample has no key at all."""
    keep = np.array([[1, 1, 1, 0, 0], [0, 0, 0, 0, 0], [0, 1, 1, 1, 1]], bool)
    return [
        {"x": random(3, 5, WIDTH), "keep": keep.reshape(3, 1, 1, 5)},
        {"x": random(1, 2, WIDTH), "keep": np.ones((1, 1, 1, 2), bool)},
    ]


def test_self_attention_has_one_projection(device):
    net = Net(x=["n", "s", WIDTH])
    engine = net.check(attend(net), device=device)
    assert kernels(engine) == {"MatMul": 2, "Slice": 3, "Attention": 1}


MASKS = {
    "added": lambda net, s: net.Add(s, net.Mul(net.Sub(1.0, net.Cast("keep", to=1)), LOWEST)),
    "subtracted": lambda net, s: net.Sub(s, net.Where("keep", 0.0, 100.0)),
    "selected": lambda net, s: net.Where("keep", s, LOWEST),
    "filled": lambda net, s: net.Where(net.Not("keep"), -1e4, s),
    "biased": lambda net, s: net.Where("keep", net.Add(random(HEADS, 1, 1), s), LOWEST),
    "scaled_after": lambda net, s: net.Mul(net.Add(s, net.Where("keep", 0.0, -3.0)), 0.5),
}


@pytest.mark.parametrize("name", MASKS)
def test_masks_keep_their_meaning_for_rows_with_no_key(name, device):
    net = masked_net()
    y = attend(net, lambda scores: MASKS[name](net, scores))
    counts = kernels(net.check(y, feeds=masked_feeds(), device=device))
    assert (counts["Attention"], counts["MatMul"]) == (1, 2)
    assert "Transpose" not in counts


def test_guard_against_nan_is_part_of_attention(device):
    net = masked_net()
    y = attend(
        net,
        lambda scores: net.Add(scores, net.Where("keep", 0.0, -np.inf)),
        lambda weights: net.Where(net.IsNaN(weights), 0.0, weights),
    )
    assert "Attention" in kernels(net.check(y, feeds=masked_feeds(), device=device))


NOT_ATTENTION = {
    "other_axis": lambda net: attend(net, axis=2),
    "mild_fill": lambda net: attend(net, lambda s: net.Where("keep", s, -2.0)),
    "two_mild_masks": lambda net: attend(
        net, lambda s: net.Add(net.Where("keep", s, -1e4), random(HEADS, 1, 1))
    ),
    "capped_scores": lambda net: attend(net, net.Tanh),
    "reweighted": lambda net: attend(net, weigh=lambda w: net.Mul(w, random(HEADS, 1, 1))),
}


@pytest.mark.parametrize("name", NOT_ATTENTION)
def test_near_miss_is_no_attention(name):
    net = masked_net()
    engine = net.check(NOT_ATTENTION[name](net), feeds=masked_feeds())
    assert "Attention" not in kernels(engine)


def test_weights_that_are_an_output_are_kept():
    net = Net(x=["n", "s", WIDTH])
    kept = []
    y = attend(net, weigh=lambda weights: kept.append(weights) or weights)
    assert "Attention" not in kernels(net.check(y, *kept))


def has_mask(engine):
    (attention,) = (n for n in engine.inspect()["nodes"] if n["operator"] == "Attention")
    return len([operand for operand in attention["inputs"] if operand]) == 4


@pytest.mark.parametrize(("diagonal", "is_causal"), [(0, True), (1, False), (-1, False)])
def test_triangle_becomes_the_causal_flag(diagonal, is_causal, device):
    net = Net(x=["n", 12, WIDTH])
    triangle = np.tril(np.ones((12, 12), bool), diagonal)
    engine = net.check(attend(net, lambda s: net.Where(triangle, s, LOWEST)), device=device)
    assert has_mask(engine) != is_causal


@pytest.mark.parametrize("groups", [HEADS, 2, 1])
def test_decoder_step_with_cache_and_shared_keys(groups, device):
    cache = ["n", groups, "past", DEPTH]
    net = Net(x=["n", "s", WIDTH], past_k=cache, past_v=cache)
    q = project(net)
    k, v = (net.Concat(past, project(net, groups), axis=2) for past in ("past_k", "past_v"))

    def repeat(x):
        copies = net.Expand(net.Unsqueeze(x, [2]), [1, 1, HEADS // groups, 1, 1])
        return net.Reshape(copies, net.Concat([-1, HEADS], net.Shape(x, start=2), axis=0))

    past, total = (net.Shape(x, start=2, end=3) for x in ("past_k", k))
    table = np.tril(np.ones((1, 1, 16, 16), bool))
    causal = net.Slice(net.Slice(table, past, total, [2]), [0], total, [3])
    scores = net.MatMul(net.Mul(q, 0.3), net.Transpose(repeat(k), perm=[0, 1, 3, 2]))
    y = join_heads(net, net.MatMul(net.Softmax(net.Where(causal, scores, LOWEST)), repeat(v)))
    feeds = [
        {"x": random(2, new, WIDTH)}
        | {
            name: random(2, groups, old, DEPTH, seed=i)
            for i, name in enumerate(["past_k", "past_v"])
        }
        for old, new in [(3, 4), (0, 5), (7, 1)]
    ]
    engine = net.check(y, k, v, feeds=feeds, device=device)
    assert not has_mask(engine)
    assert "Expand" not in kernels(engine)


def test_heads_folded_into_the_batch(device):
    net = Net(x=["n", 5, WIDTH], bias=["n", 1, 5, 5])
    q, k, v = (net.Reshape(project(net), [-1, 5, DEPTH]) for _ in range(3))
    scores = net.Reshape(net.MatMul(q, net.Transpose(k, perm=[0, 2, 1])), [-1, HEADS, 5, 5])
    weights = net.Softmax(net.Reshape(net.Add(scores, "bias"), [-1, 5, 5]))
    y = join_heads(net, net.Reshape(net.MatMul(weights, v), [-1, HEADS, 5, DEPTH]))
    assert kernels(net.check(y, device=device)) == {"MatMul": 1, "Slice": 3, "Attention": 1}


def test_windows_with_a_mask_for_each(device):
    net = Net(x=[6, 5, WIDTH])

    def mask(scores):
        windows = net.Reshape(net.Add(scores, random(HEADS, 5, 5)), [2, 3, HEADS, 5, 5])
        return net.Reshape(net.Add(windows, random(3, 1, 5, 5)), [6, HEADS, 5, 5])

    assert "Attention" in kernels(net.check(attend(net, mask), device=device))


def test_single_head_without_a_batch(device):
    net = Net(q=["s", 8], k=[7, 8], v=[7, 3])
    y = net.MatMul(net.Softmax(net.MatMul("q", net.Transpose("k"))), "v")
    assert titles(net.check(y, device=device)) == ["Attention"]


def test_gemm_between_reshapes_keeps_its_epilogue():
    net = Net(x=["n", 5, 8])
    y = net.Gemm(net.Reshape("x", [-1, 8]), net.weight(8, 8), net.weight(8))
    y = net.Add(net.Reshape(y, net.Shape("x")), "x")
    assert titles(net.check(y)) == ["MatMul + add"]


def positions(net, shape, shift=0):
    count = net.Squeeze(net.Shape("x", start=1, end=2))
    return net.Reshape(net.Add(net.Range(0, count, 1), shift), shape)


@pytest.mark.parametrize(
    ("compare", "shift", "is_causal"),
    [
        ("LessOrEqual", 0, True),
        ("Less", 1, True),
        ("LessOrEqual", 1, False),
        ("GreaterOrEqual", 0, False),
    ],
)
def test_comparison_of_positions_becomes_the_causal_flag(compare, shift, is_causal, device):
    net = Net(x=["n", "s", WIDTH])
    seen = getattr(net, compare)(positions(net, [1, -1]), positions(net, [-1, 1], shift))
    engine = net.check(attend(net, lambda s: net.Where(seen, s, LOWEST)), device=device)
    assert has_mask(engine) != is_causal


@pytest.mark.parametrize(("fill", "splits"), [(-np.inf, True), (LOWEST, False)])
def test_causal_mask_with_padding(fill, splits, device):
    net = masked_net()
    seen = net.And(net.LessOrEqual(positions(net, [1, -1]), positions(net, [-1, 1])), "keep")
    y = attend(
        net,
        lambda scores: net.Add(scores, net.Where(seen, 0.0, fill)),
        lambda weights: net.Where(net.IsNaN(weights), 0.0, weights),
    )
    counts = kernels(net.check(y, feeds=masked_feeds(), device=device))
    assert "Attention" in counts
    assert ("Iota" not in counts) == splits


@pytest.mark.parametrize(("least", "vanishes"), [(0, True), (1, False)])
def test_mask_that_is_gathered_by_position(least, vanishes):
    net = Net(x=["n", "s"])
    samples = net.Reshape(net.Range(0, net.Squeeze(net.Shape("x", end=1)), 1), [-1, 1])
    places = net.Add(net.Mul(samples, net.Shape("x", start=1)), positions(net, [1, -1]))
    y = net.Gather(net.Reshape("x", [-1]), places)
    engine = net.check(net.Where(net.GreaterOrEqual(positions(net, [1, -1]), least), y, 7.0))
    assert "Gather" not in kernels(engine)
    assert ("Iota" not in kernels(engine)) == vanishes


@pytest.mark.parametrize(("cut", "matches"), [(4, True), (3, False)])
def test_rotary_embedding_is_two_kernels(cut, matches, device):
    net = Net(x=["n", 5, HEADS, DEPTH])
    lower, upper = net.Slice("x", [0], [cut], [3]), net.Slice("x", [cut], [99], [3])
    turned = net.Concat(net.Neg(upper), lower, axis=3)
    y = net.Add(net.Mul("x", random(5, 1, DEPTH)), net.Mul(turned, random(5, 1, DEPTH, seed=1)))
    assert (kernels(net.check(y, device=device)) == {"Slice": 1, "Pointwise": 1}) == matches
