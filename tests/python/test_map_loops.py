"""Loops whose iterations are independent become batched operators."""

import numpy as np
import pytest

from support import compare, make_graph, make_model, node, operators, random

STEP = {"i": (np.int64, []), "going": (np.bool_, [])}


def loop_over_rows(body_nodes, outputs, shape, weights=None, before=(), state=None):
    """A model whose Loop has `row` = x[i] at hand, and stacks the body's `outputs`."""
    state = state or {}
    nodes = [node("Identity", "going", "still"), node("Gather", "x i", "row"), *body_nodes]
    body = make_graph(nodes, STEP | dict.fromkeys(state), ["still", *outputs])
    results = [f"all_{name}" for name in outputs]
    nodes = [
        *before,
        node("Shape", "x", "rows", end=1),
        node("Squeeze", "rows", "count"),
        node("Loop", ["count", "", *state.values()], results, body=body),
    ]
    return make_model(nodes, {"x": shape}, results, weights)


def test_resizing_each_picture_is_one_resize(device):
    body = [
        node("Unsqueeze", "row zero", "one"),
        node("Resize", ["one", "", "", "size"], "resized", mode="linear"),
        node("Squeeze", "resized zero", "picture"),
        node("Shape", "picture", "true_shape"),
    ]
    weights = {"zero": [0], "size": [1, 3, 6, 5]}
    model = loop_over_rows(body, ["picture", "true_shape"], ["n", 3, "h", "w"], weights)
    engine = compare(model, {"x": random(3, 3, 9, 4)}, {"x": random(1, 3, 5, 7)}, device=device)
    found = operators(engine)
    assert found["Resize"] == 1
    assert not {"Loop", "Gather", "ListStack"} & set(found)
    assert engine.run({"x": random(0, 3, 9, 4)})["all_picture"].shape == (0, 3, 6, 5)


def test_the_iteration_number_is_each_samples_own(device):
    body = [node("Cast", "i", "number", to=1), node("Mul", "row number", "y")]
    engine = compare(loop_over_rows(body, ["y"], ["n", 4]), {"x": random(5, 4)}, device=device)
    assert "Loop" not in operators(engine)


def test_a_loop_that_carries_state_stays(device):
    body = [node("Add", "sum row", "next"), node("Neg", "next", "y")]
    model = loop_over_rows(body, ["next", "y"], ["n", 4], {"w": random(4)}, state={"sum": "w"})
    assert operators(compare(model, {"x": random(5, 4)}, device=device))["Loop"] == 1


def test_a_loop_with_sizes_from_data_stays_and_reads_repeated_rows_as_constants(device):
    before = [
        node("Shape", "x", "shape"),
        node("Expand", "limits shape", "repeated"),
        node("Slice", "repeated zero one one", "first"),
    ]
    body = [
        node("Gather", "first i", "limit"),
        node("Greater", "row limit", "above"),
        node("Compress", "row above", "kept"),
        node("ReduceSum", "kept", "y"),
    ]
    weights = {"limits": random(4) / 4, "zero": [0], "one": [1]}
    model = loop_over_rows(body, ["y"], ["n", 4], weights, before)
    found = operators(compare(model, {"x": random(5, 4, seed=1)}, device=device))
    assert found["Loop"] == 1
    assert "Expand" not in found


def test_a_loop_that_keeps_a_huge_table_in_pieces_stays(device):
    body = [
        node("Transpose", "row", "column"),
        node("Sub", "row column", "pairs"),
        node("ReduceMax", "pairs", "y"),
    ]
    model = loop_over_rows(body, ["y"], ["n", 1, 2000])
    assert operators(compare(model, {"x": random(2, 1, 2000)}, device=device))["Loop"] == 1


@pytest.mark.parametrize(
    "shared",
    [
        [node("Gather", "x start", "first")],
        [node("Slice", "x zero one", "top"), node("Reshape", "top four", "first")],
        [
            node("TopK", "x one", "top places", axis=0),
            node("ReduceSum", "top", "first", keepdims=0),
        ],
    ],
)
def test_a_loop_of_no_trips_does_not_run_what_its_iterations_share(shared, device):
    weights = {"start": np.int64(0), "zero": [0], "one": [1], "four": [4]}
    body = [*shared, node("Sub", "row first", "y")]
    engine = compare(
        loop_over_rows(body, ["y"], ["n", 4], weights), {"x": random(3, 4)}, device=device
    )
    assert engine.run({"x": random(0, 4)})["all_y"].shape == (0, 4)
    fixed = compare(
        loop_over_rows(body, ["y"], [3, 4], weights), {"x": random(3, 4)}, device=device
    )
    assert "Loop" not in operators(fixed)
