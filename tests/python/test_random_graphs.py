"""Optimised engines against ONNX Runtime on random graphs.

To search further: KILN_TEST_SEEDS=1000..3000 pytest tests/python/test_random_graphs.py
"""

import os

import numpy as np
import pytest

import tensorkiln
from random_graphs import Draft, assert_matches
from random_recipes import MIXES

SEEDS = range(*map(int, os.environ.get("KILN_TEST_SEEDS", "0..60").split("..")))


def draft(seed, batch, all_sizes):
    g = Draft(seed)
    mix = seed % len(MIXES)
    rank = g.pick(*[(4, 4, 4, 4, 3, 5), (2, 3, 3, 4), (1, 2, 3, 4, 4)][mix])
    height = "h" if all_sizes[0] and g.chance() else g.between(4, 12)
    shape = [batch, g.pick(1, 3, 4, 8, 16, 19), height, g.between(4, 9), 3][:rank]
    for _ in range(g.pick(1, 1, 2)):
        g.add_input(shape, all_sizes)
    g.grow(MIXES[mix], g.between(2, 10))
    return g


def open_sizes_case(seed):
    """A model, build options, and pairs of inputs and expected outputs."""
    all_sizes = [{"n": 2, "h": 9}, {"n": 1, "h": 12}, {"n": 0 if seed % 4 == 0 else 3, "h": 6}]
    g = draft(seed, "n", all_sizes) if seed % 5 else draft(seed, 1 + seed % 2, [{}])
    outputs = g.ends()
    runs = [
        tuple({v.name: v.arrays[i] for v in values} for values in (g.inputs, outputs))
        for i in range(len(g.inputs[0].arrays))
    ]
    return g.model(outputs), {}, runs


def batch_of(value, samples):
    joins = value.rank and value.shape[0] == 1
    return (np.concatenate if joins else np.stack)(value.arrays)[samples]


def rebatching_case(seed):
    g = draft(seed, 1, [{"h": 7} if seed % 4 == 0 else {}] * 3)
    outputs = [
        g.add("Tanh", g.add("ReduceSum", g.add("Mul", g.add("Sin", v), 1e-3), keepdims=0))
        if v.is_ragged
        else v
        for v in g.ends()
    ]
    shapes = {
        name: "x".join(["1..4", *(str(size).replace("h", "?") for size in shape[1:])])
        for name, shape in g.declared.items()
    }
    runs = [
        tuple({v.name: batch_of(v, samples) for v in values} for values in (g.inputs, outputs))
        for samples in ([0, 1, 2], [1], [2, 2, 0, 1, 0])
    ]
    return g.model(outputs), {"shapes": shapes}, runs


@pytest.mark.filterwarnings("ignore::tensorkiln.KilnWarning")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("make_case", [open_sizes_case, rebatching_case])
def test_random_graph(make_case, seed, device):
    model, options, runs = make_case(seed)
    engine = tensorkiln.build(model, device=device, **options)
    for inputs, expected in runs:
        got = engine.run(inputs)
        for name, want in expected.items():
            assert_matches(got[name], want, name)
