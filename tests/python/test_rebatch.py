"""Opening a batch that a model fixes at 1. test_random_graphs.py covers the operators at large."""

import warnings

import numpy as np
import pytest
from onnx import helper

import tensorkiln
from support import assert_close, make_graph, make_model, node, operators, random, reference


def rebatch(model, shapes, device="cpu"):
    """The engine, and the notices about rebatching."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        engine = tensorkiln.build(model, device=device, shapes=shapes)
    return engine, [str(w.message) for w in caught if "one sample at a time" in str(w.message)]


def check(engine, model, batched, shared=None):
    """The engine must give ONNX Runtime's results for each sample alone."""
    shared = shared or {}
    singles = [
        reference(model, shared | {name: array[i : i + 1] for name, array in batched.items()})
        for i in range(len(next(iter(batched.values()))))
    ]
    for name, got in engine.run(batched | shared).items():
        parts = [single[name] for single in singles]
        assert_close(got, (np.concatenate if parts[0].shape[:1] == (1,) else np.stack)(parts))


def classifier(batch):
    nodes = [
        node("Conv", "x w1", "a", pads=[1] * 4),
        node("Relu", "a", "b"),
        node("Conv", "b w2", "c"),
        node("Add", "c b", "d"),
        node("MaxPool", "d", "e", kernel_shape=[2, 2], strides=[2, 2]),
        node("Resize", ["e", "", "scales"], "f"),
        node("Concat", "f b", "g", axis=1),
        node("GlobalAveragePool", "g", "h"),
        node("Reshape", "h flat", "i"),
        node("Gemm", "i w3 bias", "j"),
        node("Softmax", "j", "y"),
    ]
    weights = {
        "w1": random(16, 3, 3, 3, seed=1) / 4,
        "w2": random(16, 16, 1, 1, seed=2) / 4,
        "w3": random(32, 5, seed=3) / 4,
        "bias": random(5, seed=4),
        "scales": np.float32([1, 1, 2, 2]),
        "flat": [1 if batch == 1 else -1, 32],
    }
    return make_model(nodes, {"x": [batch, 3, 8, 8]}, "y", weights)


def test_a_convolutional_network_becomes_the_natively_batched_one(device):
    engine, notices = rebatch(classifier(1), {"x": "1..8x3x8x8"}, device)
    assert not notices
    assert operators(engine) == operators(tensorkiln.build(classifier("n"), device=device))
    for count in (1, 5, 11):
        check(engine, classifier(1), {"x": random(count, 3, 8, 8, seed=count)})
    assert engine.run({"x": random(0, 3, 8, 8)})["y"].shape == (0, 5)


def test_without_a_range_the_error_names_the_flag():
    with pytest.raises(tensorkiln.KilnError, match=r"--shape '?x=1\.\."):
        tensorkiln.build(classifier(1), device="cpu").run({"x": random(4, 3, 8, 8)})


def test_samples_never_mix(device):
    nodes = [
        node("Reshape", "x rows", "table"),
        node("Softmax", "table", "columns", axis=0),
        node("ReduceMean", "x", "mean", keepdims=0),
        node("Sub", "x mean", "centred"),
        node("Shape", "x", "shape"),
    ]
    model = make_model(nodes, {"x": [1, 12]}, "columns mean centred shape", {"rows": [-1, 4]})
    engine, notices = rebatch(model, {"x": "1..4x12"}, device)
    assert not notices
    check(engine, model, {"x": random(3, 12)})


def test_inputs_without_a_range_serve_every_sample(device):
    nodes = [node("MatMul", "x w", "a"), node("Add", "a z", "b"), node("Add", "b offset", "y")]
    inputs = {"x": [1, "batch", 4], "z": [1, 1, 3], "w": [4, 3], "offset": [1, "batch", 3]}
    model = make_model(nodes, inputs, "y")
    helper.set_model_props(model, {"labels": "a,b,c"})
    engine, _ = rebatch(model, {"x": "1..4x?x4", "z": "1..4x1x3"}, device)
    shared = {"w": random(4, 3, seed=1), "offset": random(1, 5, 3, seed=2)}
    check(engine, model, {"x": random(3, 5, 4), "z": random(3, 1, 3, seed=3)}, shared)
    assert engine.inspect()["metadata"] == {"labels": "a,b,c"}
    with pytest.raises(tensorkiln.KilnError, match="batch"):
        engine.run(shared | {"x": random(3, 5, 4), "z": random(2, 1, 3)})


def positive_elements(outputs):
    nodes = [
        node("Relu", "x", "positive"),
        node("NonZero", "positive", "places", name="find"),
        node("Transpose", "places", "rows"),
        node("GatherND", "x rows", "kept"),
        node("ReduceSum", "kept", "total"),
        node("Mul", "x total", "y"),
    ]
    return make_model(nodes, {"x": [1, 6]}, outputs)


def test_what_has_no_rule_runs_in_a_loop_and_is_named(device):
    model = positive_elements("y")
    engine, notices = rebatch(model, {"x": "1..4x6"}, device)
    assert len(notices) == 1
    assert "'find' (NonZero)" in notices[0]
    assert operators(engine)["Loop"] == 1
    check(engine, model, {"x": np.concatenate([random(3, 6), -np.ones((1, 6), np.float32)])})
    assert engine.run({"x": random(0, 6)})["y"].shape == (0, 6)


def test_outputs_whose_sizes_depend_on_data_must_agree(device):
    model = positive_elements("kept")
    engine, _ = rebatch(model, {"x": "1..4x6"}, device)
    x = np.float32([[1, -1, 2, -1, -1, -1], [-1, -1, -1, 3, -1, 4], [5, 5, 5, 5, 5, 5]])
    check(engine, model, {"x": x[:2]})
    with pytest.raises(tensorkiln.KilnError, match="shape"):
        engine.run({"x": x})


def test_a_loop_with_shared_control_runs_once_for_the_batch(device):
    body = make_graph(
        [
            node("MatMul", "state w", "a"),
            node("Add", "a item", "b"),
            node("Tanh", "b", "next"),
            node("Identity", "next", "seen"),
        ],
        {"state": [1, 3], "item": [1, 3]},
        {"next": [1, 3], "seen": [1, 3]},
    )
    scan = node("Scan", "start x", "last all", body=body, num_scan_inputs=1, scan_input_axes=[1])
    weights = {"w": random(3, 3), "start": random(1, 3, seed=1)}
    model = make_model([scan], {"x": [1, "t", 3]}, "last all", weights)
    engine, notices = rebatch(model, {"x": "1..4x?x3"}, device)
    assert not notices
    check(engine, model, {"x": random(4, 5, 3)})


def test_suppression_is_batched_and_only_its_selection_loops(device):
    nodes = [
        node("NonMaxSuppression", "boxes scores limit iou", "chosen"),
        node("Gather", "chosen last", "places", axis=1),
        node("Gather", "boxes places", "kept", axis=1),
        node("ReduceSum", "kept one", "y"),
    ]
    weights = {"limit": [5], "iou": np.float32([0.1]), "last": 2, "one": [1]}
    model = make_model(nodes, {"boxes": [1, 9, 4], "scores": [1, 2, 9]}, "y", weights)
    engine, notices = rebatch(model, {"boxes": "1..4x9x4", "scores": "1..4x2x9"}, device)
    assert "(NMS)" not in notices[0]
    check(engine, model, {"boxes": random(3, 9, 4), "scores": random(3, 2, 9, seed=1)})


def test_each_sample_gets_its_own_random_numbers(device):
    nodes = [node("RandomUniform", [], "noise", shape=[1, 8]), node("Add", "x noise", "y")]
    engine, _ = rebatch(make_model(nodes, {"x": [1, 8]}, "y"), {"x": "1..4x8"}, device)
    first, second = engine.run({"x": np.zeros((2, 8), np.float32)})["y"]
    assert np.all(first != second)


def overflowing_layer():
    """Winograd's method, which pays only for the batch, makes NaN of an infinite weight."""
    weights = {"w": random(256, 256, 3, 3)}
    weights["w"][:128, 0, 0, 0] = -np.inf
    return [node("Conv", "x w", "c"), node("Relu", "c", "y")], weights


def test_kernels_that_overflow_differently_are_not_blamed_on_rebatching():
    nodes, weights = overflowing_layer()
    model = make_model(nodes, {"x": [1, 256, 6, 6]}, "y", weights)
    with pytest.warns(tensorkiln.KilnWarning, match="'y' depends on the batch size"):
        engine = tensorkiln.build(model, device="cpu", shapes={"x": "1..4x256x6x6"})
    x = random(3, 256, 6, 6)
    expected = [reference(model, {"x": sample[None]})["y"] for sample in x]
    assert_close(engine.run(x)["y"][:, 128:], np.concatenate(expected)[:, 128:])


def test_a_difference_stands_if_the_reference_kernels_cannot_finish():
    """Only they need room for all of the expanded strip: the fast ones chain it to its pool."""
    nodes, weights = overflowing_layer()
    weights["expansion"] = random(512, 4, 1, 1)
    nodes += [
        node("Conv", "strip expansion", "expanded"),
        node("MaxPool", "expanded", "z", kernel_shape=[1, 16]),
    ]
    model = make_model(nodes, {"x": [1, 256, 6, 6], "strip": [1, 4, 4096, 16]}, "y z", weights)
    shapes = {"x": "1..4x256x6x6", "strip": "1..4x4x4096x16"}
    with (
        pytest.warns(tensorkiln.KilnWarning, match="'y' depends on the batch size"),
        pytest.raises(tensorkiln.KilnError, match=r"(?s)'y' of the rebatched model.*memory"),
    ):
        tensorkiln.build(model, device="cpu", shapes=shapes, max_folded=200 << 20)
