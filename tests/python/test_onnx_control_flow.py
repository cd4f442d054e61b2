"""ONNX's branches, loops, sequences, recurrent layers and functions."""

import numpy as np
import pytest
from onnx import helper

import tensorkiln
from support import compare, make_graph, make_model, node, random

FLAG, COUNT = (np.bool_, []), (np.int64, [])
ZERO, ONE = {"zero": np.int64([0])}, {"one": np.int64([1])}


def branch(*nodes):
    return make_graph(nodes, {}, nodes[-1].output)


def squeeze_if_one_row():
    """How PyTorch exports squeeze(0) of an open size."""
    sides = {
        "then_branch": branch(node("Squeeze", "x zero", "flat")),
        "else_branch": branch(node("Identity", "x", "same")),
    }
    return [
        node("Shape", "x", "rows", end=1),
        node("Equal", "rows one", "is_one"),
        node("If", "is_one", "squeezed", **sides),
    ]


def test_branches_of_different_shapes(device):
    sides = {
        "then_branch": branch(node("Concat", "x x", "twice", axis=0)),
        "else_branch": branch(node("Transpose", "x", "turned")),
    }
    nodes = [node("If", "flag", "either", **sides), node("Softmax", "either", "y")]
    feeds = ({"x": random(n, 3), "flag": np.bool_(n % 2)} for n in (1, 2, 3, 4))
    compare(make_model(nodes, {"x": ["n", 3], "flag": FLAG}, "y"), *feeds, device=device)


def test_branches_of_different_ranks_specialise_their_readers(device):
    nodes = [*squeeze_if_one_row(), node("Softmax", "squeezed", "shares", axis=0)]
    nodes.append(node("Flatten", "shares", "y", axis=0))
    model = make_model(nodes, {"x": ["n", 3]}, "y", ZERO | ONE)
    compare(model, *({"x": random(n, 3)} for n in (1, 2)), device=device)


def test_an_output_of_either_rank_is_refused():
    model = make_model(squeeze_if_one_row(), {"x": ["n", 3]}, "squeezed", ZERO | ONE)
    with pytest.raises(tensorkiln.UnsupportedError, match="'squeezed'.*one rank"):
        tensorkiln.build(model, device="cpu")


def test_a_loop_that_grows_a_value_and_stops_on_data(device):
    nodes = [
        node("Concat", "rows x", "more", axis=0),
        node("ReduceL1", "more", "total", keepdims=0),
        node("Less", "total limit", "go_on"),
    ]
    inputs = {"turn": COUNT, "going": FLAG, "rows": [None, 3]}
    body = make_graph(nodes, inputs, {"go_on": FLAG, "more": [None, 3], "total": []})
    loop = node("Loop", "most start x", "y totals", body=body)
    model = make_model([loop], {"x": ["n", 3], "most": COUNT, "limit": []}, "y totals")
    model.graph.initializer.append(helper.make_tensor("start", 9, [], [True]))
    limits = [(9, 20), (2, 1e9), (9, 0)]
    feeds = ({"x": random(2, 3), "most": np.int64(n), "limit": np.float32(m)} for n, m in limits)
    compare(model, *feeds, device=device)


@pytest.mark.parametrize("opset", [9, 16])
def test_scan_along_other_axes_and_backwards(opset, device):
    nodes = [node("Add", "sum row", "next"), node("Tanh", "next", "shown")]
    body = make_graph(nodes, {"sum": [3], "row": [3]}, {"next": [3], "shown": [3]})
    options = {"scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [1]}
    scan = node("Scan", "start x", "last all", body=body, num_scan_inputs=1, **options)
    model = make_model([scan], {"x": [3, "n"]}, "last all", {"start": random(3)}, opset)
    compare(model, *({"x": random(3, n)} for n in (1, 6)), device=device)


def test_sequences_of_unequal_parts(device):
    nodes = [
        node("SplitToSequence", "x size", "parts", axis=1),
        node("SequenceAt", "parts back", "tail"),
        node("SequenceErase", "parts", "rest"),
        node("SequenceInsert", "rest tail front", "turned"),
        node("ConcatFromSequence", "turned", "y", axis=1),
        node("SequenceLength", "turned", "count"),
    ]
    weights = {"size": np.int64(3), "back": np.int64(-1), "front": np.int64(0)}
    model = make_model(nodes, {"x": [2, "n"]}, "y count", weights)
    compare(model, *({"x": random(2, n)} for n in (4, 11)), device=device)


def test_parts_of_size_one_have_known_shapes(device):
    """How TorchScript exports repeat_interleave."""
    steps = [
        node("SequenceAt", "counts turn", "count"),
        node("Concat", "count one", "shape", axis=0),
        node("SequenceAt", "rows turn", "row"),
        node("Expand", "row shape", "repeated"),
        node("SequenceInsert", "before repeated", "after"),
        node("Identity", "going", "go_on"),
    ]
    body = make_graph(steps, {"turn": COUNT, "going": FLAG, "before": None}, "go_on after")
    nodes = [
        node("Shape", "repeats", "length"),
        node("ConstantOfShape", "length", "ones", value=helper.make_tensor("", 7, [1], [1])),
        node("SplitToSequence", "repeats ones", "counts"),
        node("SplitToSequence", "x ones", "rows"),
        node("SequenceEmpty", "", "none"),
        node("Loop", ["length", "", "none"], "parts", body=body),
        node("ConcatFromSequence", "parts", "y", axis=0),
    ]
    model = make_model(nodes, {"x": ["n", 3], "repeats": (np.int64, ["n"])}, "y", ONE)
    feeds = ({"x": random(len(n), 3), "repeats": np.int64(n)} for n in ([2], [1, 0, 4]))
    compare(model, *feeds, device=device)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [
        ("RNN", 1, {"clip": 0.8}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {}),
    ],
)
def test_recurrent_layers_with_lengths(op, gates, attributes, direction, device):
    ways, size = 1 + (direction == "bidirectional"), 5
    shapes = {"w": (gates * size, 3), "r": (gates * size, size), "b": (2 * gates * size,)}
    weights = {name: random(ways, *shape, seed=len(shape)) / 2 for name, shape in shapes.items()}
    outputs = "y h c" if op == "LSTM" else "y h"
    options = {"hidden_size": size, "direction": direction} | attributes
    inputs = {"x": ["t", "n", 3], "lengths": (np.int32, ["n"]), "start": [ways, "n", size]}
    model = make_model(
        [node(op, "x w r b lengths start", outputs, **options)], inputs, outputs, weights
    )
    feeds = (
        {
            "x": random(max(n), len(n), 3),
            "lengths": np.int32(n),
            "start": random(ways, len(n), size),
        }
        for n in ([1], [6, 2, 4])
    )
    compare(model, *feeds, device=device)


def test_functions_are_inlined_with_their_attributes(device):
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("own", 1)]
    leaky, call = node("LeakyRelu", "a", "b"), node("Inner", "a", "b", domain="own")
    for inner, name, outer in ((leaky, "alpha", "slope"), (call, "slope", "leak")):
        inner.attribute.append(helper.make_attribute_ref(name, 1))
        inner.attribute[-1].ref_attr_name = outer
    nodes = [
        node("Outer", "x", "t", domain="own", leak=0.5),
        node("Outer", "t", "y", domain="own", leak=-2.0),
    ]
    model = make_model(nodes, {"x": ["n", 3]}, "y")
    model.opset_import.append(opsets[1])
    for name, body, attribute in (("Inner", leaky, "slope"), ("Outer", call, "leak")):
        model.functions.append(
            helper.make_function("own", name, "a", "b", [body], opsets, [attribute])
        )
    compare(model, {"x": random(4, 3)}, device=device)
