"""Folding, algebra, dead code, loops and activation functions."""

import math

import numpy as np
import pytest

import tensorkiln
from nets import Net, kernels, titles, weight_bytes
from support import random


def test_large_constants_fold():
    net = Net(x=["n", 300])
    weights = net.Mul(net.Transpose(net.weight(200, 300)), net.Sqrt(1 + random(200) ** 2))
    assert titles(net.check(net.MatMul("x", weights))) == ["MatMul"]


def test_slices_of_one_weight_fold():
    net = Net(x=["n", 256])
    parts = net.Split(net.weight(256, 768), axis=1, num_outputs=3, outputs=3)
    engine = net.check(*(net.MatMul("x", part) for part in parts))
    assert kernels(engine) == {"MatMul": 3}


@pytest.mark.parametrize("is_also_used_raw", [False, True])
def test_standardised_weights_fold_unless_that_keeps_two_copies(is_also_used_raw):
    net = Net(x=["n", 400])
    raw = net.weight(400, 400)
    centred = net.Sub(raw, net.ReduceMean(raw, [0]))
    deviation = net.Sqrt(net.ReduceMean(net.Mul(centred, centred), [0]))
    y = net.MatMul("x", net.Div(net.Sub(raw, net.ReduceMin(raw, [0])), deviation))
    engine = net.check(net.MatMul(y, raw) if is_also_used_raw else y)
    assert weight_bytes(engine) < 1.02 * 400 * 400 * 4
    assert is_also_used_raw or titles(engine) == ["MatMul"]


@pytest.mark.parametrize("op", ["Expand", "Tile", "Mul"])
def test_folding_never_inflates_an_engine(op):
    net = Net(x=[512, 512])
    second = {"Expand": [512, 512], "Tile": [512, 1], "Mul": random(512, 1)}[op]
    engine = net.check(net.MatMul("x", getattr(net, op)(net.weight(1, 512), second)))
    assert weight_bytes(engine) < 10_000


def test_shared_weight_is_stored_once_and_scaled_in_the_epilogue(device):
    net = Net(x=["n", 64, 3, 3])
    weights, y = net.weight(64, 64, 3, 3, scale=0.05), "x"
    for _ in range(3):
        y = net.Relu(net.batch_norm(net.Conv(y, weights, pads=[1] * 4), 64))
    engine = net.check(y, device=device)
    assert titles(engine)[1:4] == ["Conv 3x3 + mul + add + relu"] * 3
    assert weight_bytes(engine) < 1.02 * 64 * 64 * 9 * 4


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("stored_twice", [False, True])
def test_tied_embeddings_are_one_copy(stored_twice, precision, device):
    net = Net(ids=(np.int64, ["n"]))
    table = random(1600, 64)
    name = net.constant(table)
    head = np.ascontiguousarray(table.T) if stored_twice else net.Transpose(name)
    y = net.MatMul(net.Tanh(net.Gather(name, "ids")), head)
    feeds = [{"ids": np.array([5, 1599, 0])}]
    engine = net.check(y, feeds=feeds, device=device, precision=precision)
    assert weight_bytes(engine) < 1.02 * table.nbytes / (2 if precision == "fp16" else 1)


def test_weight_that_is_used_both_ways_is_one_copy(device):
    net = Net(x=["n", 320])
    weights = net.weight(320, 256)
    y = net.MatMul(net.Relu(net.MatMul("x", weights)), net.Transpose(weights))
    assert weight_bytes(net.check(y, device=device)) < 1.02 * 320 * 256 * 4


def test_common_subexpressions_merge():
    net = Net(x=["n", 5])
    y = net.Add(net.Softmax(net.Exp("x")), net.Softmax(net.Exp("x")))
    assert kernels(net.check(y, net.Softmax(net.Exp("x"), axis=0)))["Softmax"] == 2


def test_idle_arithmetic_and_moves_vanish():
    net = Net(x=["n", 6])
    y = net.Div(net.Add(net.Mul(np.ones(6, np.float32), "x"), 0.0), 1.0)
    y = net.Cast(net.Cast(net.Neg(net.Neg(y)), to=11), to=1)
    y = net.Concat(*net.Split(y, axis=1, num_outputs=3, outputs=3), axis=1)
    y = net.Reshape(net.Reshape(net.Pad(y, [0] * 4), [-1, 2, 3]), [-1, 6])
    assert titles(net.check(net.Softmax(y))) == ["Softmax"]


def test_constant_that_enlarges_the_result_is_no_identity():
    net = Net(x=["n", 1])
    net.check(net.Mul("x", np.ones((2, 1, 4), np.float32)))


@pytest.mark.parametrize("through", [6, 9, 10])
def test_lossy_casts_stay(through):
    net = Net(x=["n", 50])
    y = net.Cast(net.Cast(net.Mul("x", 100.0), to=through), to=1)
    dtype = {6: np.int32, 9: np.bool_, 10: np.float16}[through]
    x = random(2, 50)
    got = tensorkiln.build(net.model(y), device="cpu").run({"x": x})[y]
    np.testing.assert_array_equal(got, (x * np.float32(100)).astype(dtype).astype(np.float32))


def test_division_still_rounds_as_written():
    net = Net(x=[200])
    feeds = [{"x": np.arange(200, dtype=np.float32) * 41}]
    net.check(net.Cast(net.Div("x", 41.0), to=6), feeds=feeds)


def test_long_chain_is_cut_into_programs(device):
    net = Net(x=["n", 4], **{f"y{i}": ["n", 4] for i in range(20)})
    y = "x"
    for i in range(60):
        y = net.Add(net.Mul(net.Sin(y), 0.5 + i / 200), f"y{i % 20}")
    counts = kernels(net.check(y, device=device))
    assert set(counts) == {"Pointwise"}
    assert counts["Pointwise"] <= 5


def gelu(net, x, root_two=2**0.5, half=0.5):
    return net.Mul(net.Mul(x, net.Add(net.Erf(net.Div(x, root_two)), 1.0)), half)


def gelu_tanh(net, x, cubic=0.044715):
    inner = net.Mul(math.sqrt(2 / math.pi), net.Add(x, net.Mul(cubic, net.Pow(x, 3.0))))
    return net.Mul(net.Mul(0.5, x), net.Add(1.0, net.Tanh(inner)))


def hard_swish(net, x, top=6.0):
    return net.Div(net.Mul(x, net.Clip(net.Add(x, 3.0), 0.0, top)), 6.0)


ACTIVATIONS = [
    ("gelu", gelu),
    ("gelu_tanh", gelu_tanh),
    ("hard_swish", hard_swish),
    ("hard_swish", lambda net, x: net.Mul(net.HardSigmoid(x, alpha=1 / 6), x)),
    ("silu", lambda net, x: net.Mul(x, net.Sigmoid(x))),
    ("silu", lambda net, x: net.Div(x, net.Add(1.0, net.Exp(net.Neg(x))))),
    ("relu", lambda net, x: net.Max(0.0, x)),
    ("clamp", lambda net, x: net.Min(net.Relu(x), 6.0)),
    ("prelu", lambda net, x: net.Max(net.Mul(x, 0.1), x)),
]


@pytest.mark.parametrize(("name", "spell"), ACTIVATIONS)
def test_activation_is_recognised(name, spell, device):
    net = Net(x=["n", 8])
    y = spell(net, net.linear(net.Softsign("x"), 8, 40))
    assert titles(net.check(y, device=device))[-1] == f"MatMul + {name}"


NEAR_MISSES = [
    lambda net, x: gelu(net, x, root_two=1.41),
    lambda net, x: gelu(net, x, half=0.501),
    lambda net, x: gelu_tanh(net, x, cubic=0.0447 * 1.01),
    lambda net, x: hard_swish(net, x, top=600.0),
    lambda net, x: net.Mul(x, net.HardSigmoid(x)),
    lambda net, x: net.Mul(x, net.Sigmoid(net.Mul(x, 1.702))),
    lambda net, x: net.Mul("other", net.Sigmoid(x)),
    lambda net, x: net.Max(net.Mul(x, 1.5), x),
    lambda net, x: net.Max(net.Min(x, -1.0), 1.0),
]


@pytest.mark.parametrize("spell", NEAR_MISSES)
def test_near_miss_is_computed_as_written(spell):
    net = Net(x=["n", 40], other=["n", 40])
    (title,) = titles(net.check(spell(net, "x"), tolerance=1e-6))
    assert not any(name in title for name in ("gelu", "silu", "hard_swish", "prelu"))


SCALAR = {"i": (np.int64, []), "go": (np.bool_, [])}


def find(engine, operator):
    return [n for n in engine.inspect()["nodes"] if n["operator"] == operator]


def test_loop_drops_unused_and_unchanged_values(device):
    net = Net(x=["n", 4])
    body = net.region(
        lambda: ["go", net.Add("used", "fixed"), net.Softmax("unused"), "fixed"],
        **SCALAR,
        **{name: ["n", 4] for name in ("used", "unused", "fixed")},
    )
    used, _, _ = net.Loop(3, True, "x", "x", net.Abs("x"), body=body, outputs=3)
    engine = net.check(used, device=device)
    assert "Softmax" not in kernels(engine)
    assert len(find(engine, "Loop")[0]["outputs"]) == 1


def test_loop_keeps_a_value_that_only_feeds_another():
    net = Net(x=[4])
    body = net.region(lambda: ["go", net.Add("a", "b"), net.Sin("b")], **SCALAR, a=[4], b=[4])
    a, _ = net.Loop(3, True, "x", "x", body=body, outputs=2)
    assert len(find(net.check(a), "Loop")[0]["outputs"]) == 2


def test_invariants_leave_a_loop_unless_they_may_fail(device):
    net = Net(x=[4, 4], trips=(np.int64, []), at=(np.int64, []))
    body = net.region(
        lambda: ["go", net.Add(net.Mul("y", net.linear("x", 4, 4)), net.Gather("x", "at"))],
        **SCALAR,
        y=[4, 4],
    )
    feeds = [
        {"x": random(4, 4), "trips": np.array(n), "at": np.array(at)} for n, at in [(2, 1), (0, 9)]
    ]
    engine = net.check(net.Loop("trips", True, "x", body=body), feeds=feeds, device=device)
    assert "inside" not in find(engine, "MatMul")[0]
    assert "inside" in find(engine, "Gather")[0]


def test_division_by_the_trip_count_waits_for_a_trip(device):
    net = Net(x=["n", 4], y=["s"])
    trips = net.Squeeze(net.Shape("x", end=1))
    body = net.region(
        lambda: ["go", net.Add("z", net.Mul("y", net.Cast(net.Div(net.Shape("y"), trips), to=1)))],
        **SCALAR,
        z=["s"],
    )
    feeds = [{"x": random(n, 4), "y": random(6)} for n in (2, 0)]
    net.check(net.Loop(trips, True, "y", body=body), feeds=feeds, device=device)


def test_if_drops_unused_results(device):
    net = Net(x=[4], flag=(np.bool_, []))
    first = net.region(lambda: [net.Softmax("x"), net.Abs("x")])
    second = net.region(lambda: [net.Softmax(net.Sin("x")), net.Neg("x")])
    _, kept = net.If("flag", then_branch=first, else_branch=second, outputs=2)
    feeds = [{"x": random(4), "flag": np.array(flag)} for flag in (True, False)]
    assert "Softmax" not in kernels(net.check(kept, feeds=feeds, device=device))
