"""Models that ask for too much are refused, runs can be stopped, and engines work afterwards."""

import os
import signal
import threading

import numpy as np
import pytest
from onnx import helper, numpy_helper

import tensorkiln
from support import make_graph, make_model, node

FOR_EVER = {"trips": np.int64(2**62), "x": np.zeros(4, np.float32)}
THREE_TRIPS = FOR_EVER | {"trips": np.int64(3)}


def counter(device, collects=False):
    steps = [node("Add", "sum one", "next"), node("Identity", "next", "each")]
    arguments = {"i": np.int64(0), "go": np.bool_(True), "sum": [4]}
    body = make_graph(steps, arguments, "go next each", {"one": np.float32(1)})
    loop = node("Loop", ["trips", "", "x"], "y all", body=body)
    return tensorkiln.build(
        make_model([loop], FOR_EVER, "y all" if collects else "y"), device=device
    )


def assert_counts(engine):
    assert engine.run(THREE_TRIPS)["y"].tolist() == [3] * 4


def test_a_time_limit_ends_an_endless_loop(device):
    engine = counter(device)
    with pytest.raises(tensorkiln.TimeLimitError, match="0.02 s"):
        engine.run(FOR_EVER, time_limit=0.02)
    assert_counts(engine)


def test_another_thread_cancels_a_run(device):
    engine, cancel = counter(device), threading.Event()
    threading.Timer(0.03, cancel.set).start()
    with pytest.raises(tensorkiln.CancelledError):
        engine.run(FOR_EVER, cancel=cancel, time_limit=60)
    assert_counts(engine)


def test_ctrl_c_ends_a_run():
    engine = counter("cpu")
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        engine.run(FOR_EVER, time_limit=60)
    signal.signal(signal.SIGINT, earlier)
    assert_counts(engine)


def test_a_loop_that_hoards_results_meets_the_memory_limit(device):
    engine = counter(device, collects=True)
    with pytest.raises(tensorkiln.LimitError, match="--max-memory"):
        engine.run(FOR_EVER, max_memory=1 << 16, time_limit=60)
    assert_counts(engine)


def test_a_tensor_larger_than_the_machine_is_refused():
    nodes = [node("Expand", "x shape", "y")]
    model = make_model(nodes, {"x": [1], "shape": np.zeros(1, np.int64)}, "y")
    engine = tensorkiln.build(model, device="cpu")
    with pytest.raises(tensorkiln.LimitError, match="--max-memory"):
        engine.run({"x": np.ones(1, np.float32), "shape": np.array([2**44])})
    for size in (1 << 20, 1 << 19, 3 << 18):  # What earlier runs left must not count.
        feed = {"x": np.ones(1, np.float32), "shape": np.array([size])}
        assert engine.run(feed, max_memory=5 << 20)["y"].sum() == size


def doubling_functions(depth):
    """Each level calls the one below twice."""
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
    functions, op, domain = [], "Neg", ""
    for level in range(depth):
        calls = [node(op, "a", "b", domain=domain), node(op, "b", "c", domain=domain)]
        op, domain = f"Level{level}", "local"
        functions.append(helper.make_function(domain, op, ["a"], ["c"], calls, opsets))
    graph = make_graph([node(op, "x", "y", domain=domain)], {"x": [1]}, "y")
    return helper.make_model(graph, opset_imports=opsets, functions=functions)


def test_functions_cannot_multiply_nodes_without_bound():
    with pytest.raises(tensorkiln.LimitError, match="4194304 nodes; --max-nodes"):
        tensorkiln.build(doubling_functions(40), device="cpu")
    with pytest.raises(tensorkiln.LimitError, match="100 nodes"):
        tensorkiln.build(doubling_functions(6), device="cpu", max_nodes=100)
    engine = tensorkiln.build(doubling_functions(6), device="cpu", max_nodes=200)
    assert engine.run(np.float32([2]))["y"] == 2


def sparse_model(size):
    values, places = numpy_helper.from_array(np.float32([5]), "w"), np.int64([1])
    model = make_model([node("Gather", "w x", "y")], {"x": places}, "y")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(places), [size])
    model.graph.sparse_initializer.append(sparse)
    return model


def test_a_sparse_constant_cannot_expand_without_bound():
    with pytest.raises(tensorkiln.LimitError, match="--max-folded"):
        tensorkiln.build(sparse_model(2**40), device="cpu")
    with pytest.raises(tensorkiln.LimitError, match="--max-folded"):
        tensorkiln.build(sparse_model(1000), device="cpu", max_folded=3999)
    engine = tensorkiln.build(sparse_model(1000), device="cpu", max_folded=4000)
    assert engine.run(np.int64([1]))["y"] == 5


def test_rank_and_nesting_are_bounded():
    with pytest.raises(tensorkiln.UnsupportedError, match="12"):
        tensorkiln.build(make_model([node("Neg", "x", "y")], {"x": [1] * 13}, "y"), device="cpu")
    inner, flat = node("Neg", "x", "y0"), make_graph([node("Abs", "x", "z")], {}, "z")
    for level in range(26):
        branch = make_graph([inner], {}, f"y{level}")
        inner = node("If", "c", f"y{level + 1}", then_branch=branch, else_branch=flat)
    with pytest.raises(tensorkiln.KilnError, match="deep"):
        tensorkiln.build(make_model([inner], {"x": [1], "c": np.True_}, "y26"), device="cpu")
