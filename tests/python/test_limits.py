"""Models that ask for too much are refused, runs can be stopped, and engines work afterwards."""

import os
import signal
import threading

import numpy as np
import pytest
from onnx import external_data_helper, helper, numpy_helper
from tests.fuzz.cases import encode

import tensorkiln
from support import kiln, make_graph, make_model, node, value_info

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


def test_nothing_is_prepared_for_a_tensor_that_cannot_fit():
    model = make_model(
        [node("Resize", ["x", "", "", "n"], "y")], {"x": [2], "n": np.int64([1])}, "y"
    )
    with pytest.raises(tensorkiln.LimitError, match="--max-memory"):
        tensorkiln.build(model, device="cpu").run({"x": np.float32([1, 2]), "n": np.int64([2**42])})


def test_each_threads_scratch_meets_the_memory_limit_before_it_is_taken():
    nodes = [node("Expand", "x n", "row"), node("AveragePool", "row", "y", kernel_shape=[1, 2])]
    feeds = {"x": np.ones((1, 1, 1, 1), np.float32), "n": np.int64([2**45])}
    with pytest.raises(tensorkiln.LimitError, match="--max-memory"):
        tensorkiln.build(make_model(nodes, feeds, "y"), device="cpu").run(feeds)


def doubling_functions(depth, name=""):
    """Each level calls the one below twice."""
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
    functions, op, domain = [], "Neg", ""
    for level in range(depth):
        calls = [node(op, "a", "b", name=name, domain=domain), node(op, "b", "c", domain=domain)]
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


def doubling_tf_functions(depth, name="n", outer_name="y"):
    """As a GraphDef. Each level calls the one below twice."""

    def tf_node(name, op, source, **attributes):
        entries = [encode({1: key, 2: encode(value)}) for key, value in attributes.items()]
        return encode({1: name, 2: op, 3: source, 5: entries})

    functions, op = [], "Neg"
    for level in range(depth):
        calls = [tf_node(name, op, "a"), tf_node("last", op, f"{name}:y:0")]
        op = f"Level{level}"
        signature = encode({1: op, 2: encode({1: "a"}), 3: encode({1: "y"})})
        functions.append(encode({1: signature, 3: calls, 4: encode({1: "y", 2: "last:y:0"})}))
    x = tf_node("x", "Placeholder", None, dtype={6: 1}, shape={7: encode({2: encode({1: 1})})})
    return encode({1: [x, tf_node(outer_name, op, "x")], 2: encode({1: functions})})


def test_tensorflow_functions_are_counted_before_they_are_inlined():
    """Inlining would meet the limit on nesting first."""
    with pytest.raises(tensorkiln.LimitError, match="4194304 nodes; --max-nodes"):
        tensorkiln.build(doubling_tf_functions(40), device="cpu", max_nesting=2)
    engine = tensorkiln.build(doubling_tf_functions(6), device="cpu", max_nodes=200)
    assert list(engine.run(np.float32([2])).values()) == [2]


@pytest.mark.parametrize("make", [doubling_functions, doubling_tf_functions])
def test_functions_cannot_multiply_their_text_without_bound(make):
    with pytest.raises(tensorkiln.LimitError, match="--max-folded"):
        tensorkiln.build(make(18, "n" * 60000), device="cpu")


def test_diff_takes_the_flags_that_its_errors_name(tmp_path):
    path = tmp_path / "model.pb"
    path.write_bytes(doubling_tf_functions(6))
    assert "--max-nodes raises" in kiln("diff", path, path, "--max-nodes", 100, status=2).stderr
    kiln("diff", path, path, "--max-nodes", 200)


def test_a_callers_name_counts_for_each_inlined_node():
    model = doubling_tf_functions(8, outer_name="y" * 60000)
    with pytest.raises(tensorkiln.LimitError, match="--max-folded"):
        tensorkiln.build(model, device="cpu", max_folded=1 << 20)


def test_filled_tensorflow_constants_count_as_folded():
    from tf_support import compare, tf

    def add(x):
        return x + tf.constant(2.0, shape=[1000])

    compare(add, [np.float32([1])], max_folded=4000)
    with pytest.raises(tensorkiln.LimitError, match="--max-folded"):
        compare(add, [np.float32([1])], max_folded=3999)


def test_overlapping_external_data_counts_as_folded_and_shared_data_does_not(tmp_path):
    def build(offsets, **options):
        names = [f"w{i}" for i in range(len(offsets))]
        weights = dict.fromkeys(names, data[:1000])
        model = make_model([node("Sum", ["x", *names], "y")], {"x": [1000]}, "y", weights)
        for i, (tensor, offset) in enumerate(zip(model.graph.initializer, offsets, strict=True)):
            external_data_helper.set_external_data(tensor, "./" * i + "data", 4 * offset, 4000)
            tensor.ClearField("raw_data")
        (tmp_path / "model").write_bytes(model.SerializeToString())
        engine = tensorkiln.build(tmp_path / "model", device="cpu", **options)
        want = sum(data[offset : offset + 1000] for offset in offsets)
        assert np.array_equal(engine.run(np.zeros(1000, np.float32))["y"], want)

    data = np.arange(2000, dtype=np.float32)
    data.tofile(tmp_path / "data")
    build([0, 1000, 0, 1000], max_folded=1)
    build([0, 1, 2, 3], max_folded=8000)
    with pytest.raises(tensorkiln.LimitError, match="--max-folded"):
        build([0, 1, 2, 3], max_folded=7999)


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


def test_rank_is_bounded():
    with pytest.raises(tensorkiln.UnsupportedError, match="more than 12 axes"):
        tensorkiln.build(make_model([node("Neg", "x", "y")], {"x": [1] * 13}, "y"), device="cpu")


def nested_branches(depth):
    """As bytes, since protobuf's own libraries stop at about 32 graphs in one another."""
    flat = make_graph([node("Abs", "x", "z")], {}, "z")
    inner = node("Neg", "x", "y0").SerializeToString()
    for level in range(depth):
        branch = make_graph([], {}, f"y{level}").SerializeToString() + encode({1: inner})
        outer = node("If", "c", f"y{level + 1}", else_branch=flat).SerializeToString()
        inner = outer + encode({5: encode({1: "then_branch", 6: branch, 20: 5})})
    rest = make_model([], {"x": [1], "c": np.True_}, f"y{depth}")
    return rest.SerializeToString() + encode({7: encode({1: inner})})


def test_nesting_is_bounded_and_the_bound_can_be_raised(tmp_path):
    tensorkiln.build(nested_branches(64), device="cpu")
    with pytest.raises(tensorkiln.LimitError, match="more than 64 deep; --max-nesting"):
        tensorkiln.build(nested_branches(65), device="cpu")
    with pytest.raises(tensorkiln.LimitError, match="more than 256 deep"):
        tensorkiln.build(nested_branches(2000), device="cpu", max_nesting=256)
    with pytest.raises(tensorkiln.ArgumentError, match="from 1 to 256"):
        tensorkiln.build(nested_branches(1), device="cpu", max_nesting=257)
    tensorkiln.build(nested_branches(256), device="cpu", max_nesting=256).save(tmp_path / "deep")
    assert tensorkiln.load(tmp_path / "deep").run({"x": np.float32([2]), "c": np.True_}) == {
        "y256": -2
    }


def test_branches_that_differ_in_rank_cannot_multiply_nodes_without_bound():
    """Each If gets its own copies of all that follows, up to the Reshape."""

    def build(count):
        sides = {
            side: make_graph([node(op, "x", "e")], {}, "e")
            for side, op in (("then_branch", "Neg"), ("else_branch", "Flatten"))
        }
        names = [f"a{i}" for i in range(count)]
        nodes = [node("If", "c", name, **sides) for name in names]
        nodes += [node("Sum", names, "sum"), node("Reshape", "sum flat", "y")]
        model = make_model(nodes, {"x": [1], "c": np.True_}, "y", {"flat": np.int64([-1])})
        return tensorkiln.build(model, device="cpu", max_nodes=1000)

    assert build(3).run({"x": np.float32([2]), "c": np.True_}) == {"y": -6}
    with pytest.raises(tensorkiln.LimitError, match="122 nodes turn into.*--max-nodes"):
        build(40)


def test_a_refit_keeps_raised_limits():
    engine = tensorkiln.build(nested_branches(70), device="cpu", max_nesting=70, refittable=True)
    assert engine.refit({}).run({"x": np.float32([2]), "c": np.True_}) == {"y70": -2}


def test_a_deep_case_statement_from_tensorflow():
    from tf_support import compare, tf, v1

    def choose(x):
        return v1.case([(x[0] < i, lambda i=i: x * i) for i in range(40)], lambda: tf.abs(x))

    compare(choose, [np.float32([37.5])], [np.float32([99])])
    with pytest.raises(tensorkiln.LimitError, match="--max-nesting"):
        compare(choose, [np.float32([1])], max_nesting=30)


def nested_loops(depth, op):
    inner = node(op, "x0 other", "y0")
    for level in range(depth):
        arguments = {f"i{level}": np.int64(0), f"go{level}": np.True_, f"x{level}": None}
        body = make_graph([inner], arguments, f"go{level} y{level}")
        inner = node("Loop", ["n", "", f"x{level + 1}"], f"y{level + 1}", body=body)
    return make_model([inner], {f"x{depth}": [2], "n": np.int64(1), "other": [2, 2]}, f"y{depth}")


def test_a_fault_deep_inside_loops_is_not_sought_again_at_each_level():
    feeds = {"x28": np.float32([1, 2]), "n": np.int64(1), "other": np.float32([[0, 1], [1, 0]])}
    engine = tensorkiln.build(nested_loops(28, "MatMul"), device="cpu")
    assert engine.run(feeds)["y28"].tolist() == [2, 1]
    with pytest.raises(tensorkiln.KilnError, match="same type and rank"):
        tensorkiln.build(nested_loops(28, "Add"), device="cpu")


def test_a_fixed_input_counts_as_folded():
    model = make_model([node("Add", "x k", "y")], {"x": [1], "k": [2**20, 2**20]}, "y")
    with pytest.raises(tensorkiln.LimitError, match="--max-folded"):
        tensorkiln.build(model, device="cpu", constants={"k": 1})


def test_a_model_too_large_to_try_is_rebatched_with_a_notice():
    model = make_model([node("Neg", "x", "y")], {"x": [1, 2**40]}, "y")
    with pytest.warns(tensorkiln.KilnWarning, match="could not be checked.*--max-folded"):
        tensorkiln.build(model, device="cpu", shapes={"x": f"1..4x{2**40}"})


def passing_through(count, rank):
    """As bytes: a model whose inputs are its outputs, with every size open."""
    kind = value_info("", [None] * rank).type.SerializeToString()
    port = encode({1: "x" * 40 + "######", 2: kind})
    both = encode({11: port, 12: port})
    graph = b"".join(both.replace(b"######", b"%06d" % i) for i in range(count))
    return make_model([], {}, []).SerializeToString() + encode({7: graph})


def test_open_sizes_are_not_compared_pair_by_pair():
    """There would be 10^11 pairs."""
    assert len(tensorkiln.build(passing_through(30000, 12), device="cpu").inputs) == 30000


def test_outputs_are_not_compared_pair_by_pair():
    """There would be 10^11 pairs of names before the last output is refused."""
    text = helper.make_tensor_value_info("x" * 40 + "000000", helper.TensorProto.STRING, [])
    model = passing_through(300000, 0) + encode({7: encode({12: text.SerializeToString()})})
    with pytest.raises(tensorkiln.UnsupportedError, match="output 'x+0+'.*string"):
        tensorkiln.build(model, device="cpu")
